//! Where a request goes, and what goes with it.

use cachecar_tests::gateway::{Gateway, SendExt, check};
use cachecar_tests::manifests::cache_config;
use cachecar_tests::provider::{Provider, Reply};
use cachecar_tests::requests::{
    CHAT, EMBEDDINGS, MESSAGES, RESPONSES, SYSTEM_ONE, ask, chat, with,
};
use serde_json::json;

use super::{NO_RETRIES, OWN_KEY, Pair, manifest, target, to};

/// A gateway with one provider, `p`. `URL` in its fields stands for the scripted one's.
async fn single(fields: &str) -> (Provider, Gateway) {
    let provider = Provider::start().await;
    let fields = fields.replace("URL", &provider.url());
    let gateway = Gateway::start(&manifest(&format!("providers: [{{name: p, {fields}}}]"))).await;
    (provider, gateway)
}

#[tokio::test]
async fn any_other_model_goes_to_the_first_provider_that_speaks_the_endpoint() {
    let pair = Pair::start("").await;
    for (path, expected) in [
        (CHAT, "first/m"),
        (RESPONSES, "first/m"),
        (EMBEDDINGS, "first/m"),
        (MESSAGES, "claude/m"),
        (SYSTEM_ONE, "one/m"),
        ("/v1/systemone/permute", "one/m"),
        ("/v1/systemone/separate", "one/m"),
    ] {
        let seen = pair.gateway.call(path, &ask(path, "hi")).await;
        assert_eq!((seen.status, target(&seen)), (200, expected), "{path}");
        assert_eq!(pair.first.last_call().path, path);
    }
}

#[tokio::test]
async fn with_no_such_provider_nothing_is_sent() {
    let (provider, gateway) = single("type: anthropic, baseUrl: 'URL'").await;
    let seen = gateway.chat("hi").await;
    assert_eq!((seen.status, provider.count()), (404, 0));
    assert!(seen.body_text().contains("no provider of type openai"));
}

#[tokio::test]
async fn a_virtual_model_changes_its_name_and_no_other_byte() {
    let pair = Pair::start("").await;
    let body = r#"{ "z": 1.10, "model" : "NAME",
        "messages":[{"content":[{"text":"\u00e9","cache_control":{"type":"ephemeral"}}]}] }"#;
    let nested = r#"{"seed": 1, "request": {"state": 1.0, "model": "NAME"}}"#;
    for (path, body, name) in [
        (CHAT, body, "gpt"),
        (MESSAGES, body, "sonnet"),
        ("/v1/systemone/permute", nested, "kev"),
    ] {
        pair.gateway
            .post_raw(path, body.replace("NAME", name))
            .seen()
            .await;
        assert_eq!(pair.first.last_call().text(), body.replace("NAME", "a"));
    }
}

#[tokio::test]
async fn the_callers_credential_goes_only_to_the_first_targets_provider() {
    let pair = Pair::start(NO_RETRIES).await;
    let call = async |model| {
        pair.first.script([Reply::error(503)]);
        let request = pair.gateway.post(CHAT, &to(model, CHAT, "hi"));
        let request = request.bearer_auth("mine").header("openai-project", "mine");
        assert_eq!(request.seen().await.status, 200);
    };
    for model in ["gpt", "across", "back"] {
        call(model).await;
        let headers = format!("{:?}", pair.backup.last_call().headers);
        assert!(!headers.contains("mine"), "{model}: {headers}");
    }
    assert_eq!(pair.backup.calls()[1].header("x-api-key"), Some("own-key"));
    assert_eq!(pair.first.calls()[0].header("openai-project"), Some("mine"));
    assert_eq!(pair.first.last_call().header("x-api-key"), Some("mine"));

    call("sibling").await;
    let second = pair.first.last_call();
    assert_eq!(second.json()["model"], "b");
    assert_eq!(second.header("authorization"), Some("Bearer mine"));
}

#[tokio::test]
async fn a_configured_key_replaces_the_callers() {
    let (provider, gateway) = single(&format!("type: openai, baseUrl: 'URL/v1/', {OWN_KEY}")).await;
    for (key, outcome) in [("one", "MISS"), ("two", "HIT (exact)")] {
        let request = gateway
            .post(CHAT, &chat("hi"))
            .bearer_auth(key)
            .header("api-key", key);
        assert_eq!(request.seen().await.cache(), outcome);
    }
    let call = provider.last_call();
    assert_eq!(call.header("authorization"), Some("Bearer own-key"));
    assert_eq!((call.header("api-key"), &*call.path), (None, CHAT));
}

#[tokio::test]
async fn a_missing_secret_disables_its_provider_and_no_other() {
    let (first, backup) = (Provider::start().await, Provider::start().await);
    let missing = format!(
        "{{name: first, {}, ",
        OWN_KEY.replace("key: key", "key: absent")
    );
    let gateway = Gateway::start(&Pair::manifest(&first, &backup, "")).await;
    gateway
        .reload(&Pair::manifest(&first, &backup, "").replace("{name: first, ", &missing))
        .await;

    let direct = gateway
        .post(CHAT, &chat("hi"))
        .bearer_auth("mine")
        .seen()
        .await;
    assert_eq!(
        (direct.status, &direct.json()["error"]["code"]),
        (503, &json!("provider_disabled"))
    );
    let virtual_model = gateway.call(CHAT, &to("gpt", CHAT, "hi")).await;
    assert_eq!((target(&virtual_model), first.count()), ("backup/b", 0));
}

#[tokio::test]
async fn only_listed_headers_are_forwarded_and_those_are_in_the_key() {
    let (provider, gateway) =
        single("type: openai, baseUrl: 'URL/v1', forwardHeaders: [X-Lora]").await;
    let private = [
        "cookie",
        "x-user-path",
        "x-session-id",
        "x-custom",
        "x-api-key",
        "cache-control",
    ];
    provider.script([Reply::numbered()
        .header("set-cookie", "a=b")
        .header("x-request-id", "r1")]);
    for adapter in ["law", "medicine"] {
        let request = gateway.post(CHAT, &chat("hi")).header("x-lora", adapter);
        let seen = private
            .iter()
            .fold(request, |it, name| it.header(*name, "/a"))
            .seen()
            .await;
        assert_eq!((seen.cache(), seen.header("set-cookie")), ("MISS", ""));
        assert_eq!(seen.header("x-request-id") == "r1", adapter == "law");
        let call = provider.last_call();
        assert_eq!(call.header("x-lora"), Some(adapter));
        assert_eq!(private.map(|name| call.header(name)), [None; 6]);
    }
}

#[tokio::test]
async fn azure_gets_its_deployment_routes_version_and_key_header() {
    let fields =
        format!("type: openai, baseUrl: 'URL', azure: {{apiVersion: '2024-10-21'}}, {OWN_KEY}");
    let (provider, gateway) = single(&fields).await;
    for (path, model, expected) in [
        (CHAT, "prod", "/openai/deployments/prod/chat/completions"),
        (
            EMBEDDINGS,
            "../x?y",
            "/openai/deployments/..%2Fx%3Fy/embeddings",
        ),
        (RESPONSES, "prod", "/openai/responses"),
    ] {
        gateway.call(path, &to(model, path, "hi")).await;
        let call = provider.last_call();
        assert_eq!(
            (&*call.path, call.query.as_deref()),
            (expected, Some("api-version=2024-10-21"))
        );
        assert_eq!(
            (call.header("api-key"), call.header("authorization")),
            (Some("own-key"), None)
        );
    }
    assert_eq!(gateway.call(CHAT, &to("..", CHAT, "hi")).await.status, 400);
}

#[tokio::test]
async fn a_target_that_cannot_take_a_request_is_skipped() {
    let pair = Pair::start("").await;
    let biased = with(to("back", CHAT, "hi"), json!({"logit_bias": {"1": 5}}));
    let hosted = with(to("back", RESPONSES, "hi"), json!({"top_logprobs": 2}));
    for (path, request) in [(CHAT, biased), (RESPONSES, hosted)] {
        for _ in 0..2 {
            let seen = pair.gateway.call(path, &request).await;
            assert_eq!((target(&seen), seen.cache()), ("backup/b", "MISS"));
        }
    }
    let seen = pair
        .gateway
        .call(MESSAGES, &to("kev", MESSAGES, "hi"))
        .await;
    assert_eq!((seen.status, pair.counts()), (400, (0, 4)));
    assert!(seen.body_text().contains("`model` leads to one/a"));
}

#[tokio::test]
async fn a_bad_provider_or_model_is_reported_by_its_path() {
    let (passed, report) = check(cache_config(
        "providers:
- {name: a, type: openai, baseUrl: 'http://me:hunter2@127.0.0.1', region: eu, failover: {retries: 11}}
- {name: a, type: bedrock, forwardHeaders: [Authorization]}
- {name: 'b/c', type: gemini, baseUrl: '127.0.0.1', azure: {apiVersion: v1}}
models: [{name: m, targets: [{provider: z, model: ''}]}, {name: m, targets: []}]
failover: {idleTimeout: 0s}",
    ))
    .await;
    assert!(!passed && !report.contains("hunter2"), "{report}");
    for path in [
        "providers[0].baseUrl",
        "providers[0].region",
        "providers[0].failover.retries",
        "providers[1].name",
        "providers[1].region",
        "providers[1].forwardHeaders[0]",
        "providers[2].name",
        "providers[2].baseUrl",
        "providers[2].azure",
        "models[0].targets[0].provider",
        "models[0].targets[0].model",
        "models[1].name",
        "models[1].targets",
        "failover.idleTimeout",
    ] {
        assert!(
            report.contains(&format!("spec.{path}: ")),
            "{path}: {report}"
        );
    }
}

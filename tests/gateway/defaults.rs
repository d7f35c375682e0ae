//! What a user who has set nothing must never get: a replay of a bad, live or deleted answer.

use cachecar_tests::gateway::{Gateway, SendExt};
use cachecar_tests::manifests::{cache_config, chain, config};
use cachecar_tests::provider::{Call, Provider, Reply};
use cachecar_tests::requests::*;
use reqwest::Method;
use serde_json::{Value, json};

use crate::start;

const HIT: &str = "HIT (exact)";

fn completion(text: &str, more: Value) -> Value {
    let choice = json!({"message": {"content": text}, "finish_reason": "stop"});
    with(json!({"model": "m", "choices": [choice]}), more)
}

/// Whether the same request, sent again, is answered from the cache.
async fn is_replayed(gateway: &Gateway, path: &str, request: &Value) -> bool {
    assert_eq!(gateway.call(path, request).await.status, 200, "{request}");
    gateway.call(path, request).await.cache() == HIT
}

fn to(gateway: &Gateway, method: Method, path: &str) -> reqwest::RequestBuilder {
    let (client, request) = gateway.get(path).build_split();
    client.request(method, request.unwrap().url().clone())
}

#[tokio::test]
async fn an_empty_answer_and_broken_json_are_not_replayed() {
    let (provider, gateway) = start("").await;
    let schema = json!({"type": "json_schema", "schema": {}, "json_schema": {"schema": {}}});
    let formats = [
        json!({"response_format": schema}),
        json!({"text": {"format": {"type": "json_object"}}, "store": false}),
        json!({"output_config": {"format": schema}}),
    ];
    for (path, format) in GENERATING.into_iter().zip(formats) {
        for (text, wants_json, replayed) in [
            ("", false, false),
            (" \n", false, false),
            (r#"{"city": "Par"#, true, false),
            (r#"{"city": "Par"#, false, true),
            (r#"{"city": "Paris"}"#, true, true),
        ] {
            provider.always(move |_| Reply::text(text));
            let request = with(
                ask(path, &format!("say {text}")),
                if wants_json {
                    format.clone()
                } else {
                    json!({})
                },
            );
            for request in [streamed(request.clone()), request] {
                assert_eq!(
                    is_replayed(&gateway, path, &request).await,
                    replayed,
                    "{request}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_search_is_not_replayed_whether_the_request_or_the_answer_shows_it() {
    let (provider, gateway) = start("").await;
    for (more, replayed) in [
        (json!({"model": "openai/gpt-5:online"}), false),
        (json!({"model": "sonar"}), false),
        (json!({"model": "groq/compound"}), false),
        (json!({"plugins": [{"id": "web"}]}), false),
        (json!({"search_parameters": {"mode": "on"}}), false),
        (json!({"enable_search": true}), false),
        (json!({"model": "Sonar-Pro"}), false),
        (json!({"tools": [{"googleSearch": {}}]}), false),
        (
            json!({"venice_parameters": {"enable_web_search": "on"}}),
            false,
        ),
        (json!({"enable_search": false}), true),
        (json!({"search_parameters": {"mode": "off"}}), true),
        (json!({"model": "nousresearch/hermes-4"}), true),
    ] {
        assert_eq!(
            is_replayed(&gateway, CHAT, &with(chat("hi"), more.clone())).await,
            replayed,
            "{more}"
        );
    }
    let cited = json!({"content": "x", "annotations": [{"type": "url_citation"}]});
    for (more, replayed) in [
        (json!({"citations": ["https://example.org"]}), false),
        (json!({"usage": {"num_sources_used": 2}}), false),
        (
            json!({"usage": {"prompt_tokens_details": {"web_search_requests": 1}}}),
            false,
        ),
        (
            json!({"choices": [{"message": cited, "finish_reason": "stop"}]}),
            false,
        ),
        (
            json!({"citations": [], "usage": {"num_sources_used": 0}}),
            true,
        ),
    ] {
        let answer = completion("x", more.clone());
        provider.always(move |_| Reply::json(200, answer.clone()));
        assert_eq!(
            is_replayed(&gateway, CHAT, &chat(&more.to_string())).await,
            replayed,
            "{more}"
        );
    }
}

#[tokio::test]
async fn a_providers_own_fallback_is_not_replayed_and_a_snapshot_is() {
    let (provider, gateway) = start("").await;
    let models = json!({"model": "openai/gpt-5", "models": ["mistralai/mistral-small", "openai/gpt-5-mini"]});
    for (answered, replayed) in [
        ("mistralai/mistral-small", false),
        ("openai/gpt-5-mini-2025-08-07", false),
        ("openai/gpt-5-2025-08-07", true),
    ] {
        provider.always(move |_| Reply::json(200, completion("x", json!({"model": answered}))));
        assert_eq!(
            is_replayed(&gateway, CHAT, &with(chat(answered), models.clone())).await,
            replayed
        );
        assert!(is_replayed(&gateway, CHAT, &chat(answered)).await);
    }
}

#[tokio::test]
async fn other_words_for_a_whole_answer_and_tools_that_the_app_runs_still_hit() {
    let (provider, gateway) = start("").await;
    let namespace = |kind| json!({"type": "namespace", "name": "n", "tools": [{"type": kind}]});
    for (tool, replayed) in [
        (namespace("function"), true),
        (json!({"type": "apply_patch"}), true),
        (namespace("web_search"), false),
    ] {
        let request = with(
            ask(RESPONSES, "hi"),
            json!({"store": false, "tools": [tool]}),
        );
        assert_eq!(
            is_replayed(&gateway, RESPONSES, &request).await,
            replayed,
            "{tool}"
        );
    }
    let choice = json!({"message": {"content": "x"}, "finish_reason": "eos"});
    provider.script([Reply::json(200, json!({"choices": [choice]}))]);
    assert!(is_replayed(&gateway, CHAT, &chat("hi")).await);
}

/// A stand-in for a provider that keeps its responses. The Nth call makes `resp_N`.
fn keeping_responses(call: &Call) -> Reply {
    let id = call
        .path
        .strip_prefix("/v1/responses/")
        .map_or(format!("resp_{}", call.number), String::from);
    let output = json!([{"type": "message", "content": [{"type": "output_text", "text": "x"}]}]);
    let response = json!({"id": id, "status": "completed", "store": true, "output": output});
    match call.json()["stream"] == true {
        true => Reply::sse([format!(
            "data: {}\n\n",
            json!({"type": "response.completed", "response": response})
        )]),
        false => Reply::json(200, response),
    }
}

#[tokio::test]
async fn a_hit_on_a_stored_response_has_an_id_of_its_own() {
    for request in [ask(RESPONSES, "hi"), streamed(ask(RESPONSES, "hi"))] {
        let (provider, gateway) = start("").await;
        provider.always(keeping_responses);
        let ask_again = async || {
            let seen = gateway.call(RESPONSES, &request).await;
            let response = seen
                .events()
                .pop()
                .map_or_else(|| seen.json(), |it| it["response"].clone());
            (
                seen.cache() == HIT,
                response["id"].as_str().unwrap().to_owned(),
            )
        };
        let by_id = async |method, id: &str| {
            to(&gateway, method, &format!("{RESPONSES}/{id}"))
                .seen()
                .await
        };
        assert_eq!(ask_again().await, (false, "resp_1".into()));
        let (is_hit, alias) = ask_again().await;
        assert!(is_hit && alias != "resp_1" && alias != ask_again().await.1);

        assert_eq!(by_id(Method::GET, &alias).await.json()["id"], alias);
        assert_eq!(provider.last_call().path, "/v1/responses/resp_1");
        gateway
            .call(
                RESPONSES,
                &with(
                    ask(RESPONSES, "more"),
                    json!({"previous_response_id": alias}),
                ),
            )
            .await;
        assert_eq!(
            provider.last_call().json()["previous_response_id"],
            "resp_1"
        );

        assert_eq!(by_id(Method::DELETE, &alias).await.json()["deleted"], true);
        assert_eq!(
            (by_id(Method::GET, &alias).await.status, provider.count()),
            (404, 3)
        );
        assert!(ask_again().await.0);

        assert_eq!(by_id(Method::DELETE, "resp_1").await.status, 200);
        assert_eq!(ask_again().await, (false, "resp_5".into()));
        assert!(ask_again().await.1.starts_with("resp_5_"));
    }
}

#[tokio::test]
async fn a_key_that_the_provider_has_rejected_gets_no_more_hits() {
    let (provider, gateway) = start("").await;
    let with_key = async |key: &str, text| {
        gateway
            .post(CHAT, &chat(text))
            .bearer_auth(key)
            .seen()
            .await
    };
    with_key("revoked", "old").await;
    with_key("good", "old").await;
    provider.script([Reply::error(401), Reply::error(401)]);
    assert_eq!(with_key("revoked", "new").await.status, 401);
    assert_eq!(with_key("revoked", "old").await.status, 401);
    assert_eq!(with_key("good", "old").await.cache(), HIT);

    assert_eq!(with_key("revoked", "new").await.status, 200);
    assert_eq!(with_key("revoked", "old").await.cache(), HIT);
}

#[tokio::test]
async fn moderations_and_deletions_are_served_under_a_chain() {
    let provider = Provider::start().await;
    let steps = chain(
        "c",
        "prompt: [{name: names, replace: {pattern: Falcon, with: X}}]",
    );
    let gateway = Gateway::start(&(config(&provider, "guardrailChain: c") + &steps)).await;
    provider.always(|_| Reply::json(200, json!({})));
    let seen = gateway
        .call(
            "/v1/moderations",
            &json!({"input": [{"type": "text", "text": "Hi Falcon"}]}),
        )
        .await;
    assert_eq!(
        (
            seen.status,
            &provider.last_call().json()["input"][0]["text"]
        ),
        (200, &json!("Hi X"))
    );
    let seen = to(&gateway, Method::DELETE, "/v1/responses/resp_1")
        .seen()
        .await;
    assert_eq!(
        (seen.status, provider.last_call().method),
        (200, Method::DELETE)
    );
}

/// The virtual model `both` has a target at each of two providers, and `far` at the second only.
async fn two_providers() -> (Provider, Provider, Gateway) {
    let (first, second) = (Provider::start().await, Provider::start().await);
    let gateway = Gateway::start(&cache_config(&format!(
        "providers:
- {{name: a, type: openai, baseUrl: '{0}/v1'}}
- {{name: b, type: openai, baseUrl: '{1}/v1'}}
- {{name: c, type: anthropic, baseUrl: '{1}'}}
failover: {{retries: 0}}
models:
- {{name: both, targets: [{{provider: a, model: one}}, {{provider: b, model: two}}]}}
- {{name: far, targets: [{{provider: b, model: two}}]}}
- {{name: foreign, targets: [{{provider: c, model: three}}]}}",
        first.url(),
        second.url()
    )))
    .await;
    (first, second, gateway)
}

#[tokio::test]
async fn a_failure_that_is_the_requests_own_goes_to_no_backup_and_opens_no_breaker() {
    let (first, backup, gateway) = two_providers().await;
    let request = |text| streamed(with(ask(RESPONSES, text), json!({"model": "both"})));
    let failing = |code| {
        let response = json!({"status": "failed", "error": {"code": code, "message": "No."}});
        Reply::sse([format!(
            "data: {}\n\n",
            json!({"type": "response.failed", "response": response})
        )])
    };
    for code in [
        "image_content_policy_violation",
        "invalid_image",
        "bio_policy",
    ]
    .repeat(2)
    {
        first.script([failing(code)]);
        assert!(
            gateway
                .call(RESPONSES, &request(code))
                .await
                .body_text()
                .contains(code)
        );
    }
    gateway.call(RESPONSES, &request("good")).await;
    assert_eq!((first.count(), backup.count()), (7, 0));

    first.script([failing("server_error")]);
    assert_eq!(
        gateway
            .call(RESPONSES, &request("next"))
            .await
            .header("x-cachecar-target"),
        "b/two"
    );
}

#[tokio::test]
async fn an_id_that_one_provider_holds_goes_to_no_other() {
    let (first, backup, gateway) = two_providers().await;
    first.always(|_| Reply::error(500));
    let file = json!([{"role": "user", "content": [{"type": "input_file", "file_id": "file_1"}]}]);
    for state in [
        json!({"previous_response_id": "resp_1"}),
        json!({"input": file}),
    ] {
        let request = with(with(ask(RESPONSES, "hi"), json!({"model": "both"})), state);
        assert_eq!(
            (
                gateway.call(RESPONSES, &request).await.status,
                backup.count()
            ),
            (500, 0)
        );
    }
}

#[tokio::test]
async fn a_virtual_model_leads_to_its_target_on_every_route() {
    let (first, second, gateway) = two_providers().await;
    second.always(|_| Reply::json(200, json!({})));
    for path in ["/v1/responses/compact", "/v1/completions"] {
        assert_eq!(
            gateway
                .call(path, &json!({"model": "far", "prompt": "hi"}))
                .await
                .status,
            200
        );
        assert_eq!(
            (
                second.last_call().path,
                second.last_call().json()["model"].take()
            ),
            (path.into(), json!("two"))
        );
        assert_eq!(
            gateway
                .call(path, &json!({"model": "foreign"}))
                .await
                .status,
            400
        );
    }
    let form = |model| {
        format!("--x\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\n{model}\r\n--x--\r\n")
    };
    gateway
        .post_raw("/v1/audio/transcriptions", form("far"))
        .seen()
        .await;
    assert_eq!((second.last_call().text(), first.count()), (form("two"), 0));
}

#[tokio::test]
async fn a_batchs_results_are_fetched_through_the_gateway() {
    let (provider, gateway) = start("").await;
    let batch = json!({"id": "b1", "results_url": "https://provider.invalid/v1/messages/batches/b1/results"});
    provider.script([
        Reply::json(200, batch.clone()),
        Reply::json(200, json!({"data": [batch]})),
    ]);
    let expected = format!("{}/anthropic/v1/messages/batches/b1/results", gateway.url);
    let one = gateway
        .get("/anthropic/v1/messages/batches/b1")
        .seen()
        .await
        .json();
    let all = gateway.get("/v1/messages/batches").seen().await.json();
    assert_eq!(
        [&one["results_url"], &all["data"][0]["results_url"]],
        [&json!(expected); 2]
    );
}

#[tokio::test]
async fn the_only_target_is_tried_however_often_it_has_failed() {
    let (provider, gateway) = start("failover: {retries: 0, breaker: {coolDown: 1h}}").await;
    provider.script((0..8).map(|_| Reply::error(500)));
    for _ in 0..8 {
        assert_eq!(gateway.chat("hi").await.status, 500);
    }
    assert_eq!(gateway.chat("hi").await.status, 200);
}

#[tokio::test]
async fn a_resting_target_is_tried_when_its_backup_fails() {
    let (first, backup, gateway) = two_providers().await;
    let request = |text: &str| with(chat(text), json!({"model": "both"}));
    first.script((0..5).map(|_| Reply::error(500)));
    for number in 0..6 {
        gateway.call(CHAT, &request(&number.to_string())).await;
    }
    assert_eq!((first.count(), backup.count()), (5, 6));
    backup.script([Reply::error(500)]);
    assert_eq!(
        gateway
            .call(CHAT, &request("last"))
            .await
            .header("x-cachecar-target"),
        "a/one"
    );
}

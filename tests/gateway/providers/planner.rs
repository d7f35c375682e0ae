//! The directives that the planner adds for OpenAI, Anthropic and Bedrock.

use cachecar_tests::gateway::{Gateway, SendExt};
use cachecar_tests::manifests::config;
use cachecar_tests::provider::{Provider, Reply};
use cachecar_tests::requests::{CHAT, MESSAGES, RESPONSES, with};
use serde_json::{Value, json};

use super::{NO_RETRIES, OWN_KEY, Pair, conversation, manifest, refusal, tokens};
use crate::start;

/// A question after a system prompt of this many tokens.
fn long(model: &str, size: usize) -> Value {
    conversation(model, &[("system", &tokens(size)), ("user", "hi")])
}

/// The body that the provider gets for a request.
async fn sent((provider, gateway): &(Provider, Gateway), path: &str, request: &Value) -> Value {
    let call = gateway
        .post(path, request)
        .header("cache-control", "no-cache");
    assert_eq!(call.seen().await.status, 200);
    provider.last_call().json()
}

#[tokio::test]
async fn a_plan_only_adds_to_the_bytes_that_the_app_sent() {
    let (provider, gateway) = start("").await;
    let text = tokens(1100);
    let body =
        format!(r#"{{ "z":1.10, "model":"m", "messages": [{{"content":"\u00e9{text}"}}, {{}}] }}"#);
    let kept = body.trim_end_matches('}');

    gateway.post_raw(MESSAGES, body.clone()).seen().await;
    let expected = format!(r#"{kept},"cache_control":{{"type":"ephemeral"}}}}"#);
    assert_eq!(provider.last_call().text(), expected);

    gateway.post_raw(CHAT, body.clone()).seen().await;
    let key = &provider.last_call().json()["prompt_cache_key"];
    assert_eq!(
        provider.last_call().text(),
        format!(r#"{kept},"prompt_cache_key":{key}}}"#)
    );
}

#[tokio::test]
async fn openais_key_lasts_a_conversation_and_names_its_provider_and_model() {
    let pair = Pair::start(NO_RETRIES).await;
    let key = async |model, messages: &[(&str, &str)]| {
        pair.gateway
            .call(CHAT, &conversation(model, messages))
            .await;
        pair.first.last_call().json()["prompt_cache_key"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let (text, other) = (tokens(1100), tokens(1101));
    let turns = [
        ("user", "one"),
        ("assistant", "1"),
        ("user", "two"),
        ("assistant", "2"),
        ("user", "three"),
    ];
    for role in ["system", "user"] {
        let messages = [&[(role, &*text)], &turns[..]].concat();
        let first = key("a", &messages[..2]).await;
        assert_eq!(key("a", &messages[..4]).await, first);
        assert_eq!(key("a", &messages).await, first);
        assert_ne!(key("b", &messages).await, first);
        assert_ne!(key("a", &[(role, &other), turns[0]]).await, first);
    }
    pair.first.script([Reply::error(503)]);
    let at_first = key("gpt", &[("user", &text), turns[2]]).await;
    let at_backup = pair.backup.last_call().json()["prompt_cache_key"].clone();
    assert!(at_backup.is_string() && at_backup != at_first);
    assert_ne!(at_backup, key("b", &[("user", &text), turns[2]]).await);
}

#[tokio::test]
async fn newer_openai_models_get_a_breakpoint_after_the_prefix() {
    let both = start("").await;
    let (text, explicit) = (tokens(1100), json!({"mode": "explicit"}));
    let request = conversation(
        "gpt-5.6",
        &[("user", &text), ("assistant", "yes"), ("user", "hi")],
    );
    let marked =
        |kind, text| json!([{"type": kind, "text": text, "prompt_cache_breakpoint": explicit}]);

    let body = sent(&both, CHAT, &request).await;
    assert_eq!(body["messages"][1]["content"], marked("text", "yes"));
    assert_eq!(
        (&body["prompt_cache_options"], &body["messages"][2]),
        (&explicit, &request["messages"][2])
    );

    let input = json!({"model": "gpt-5.6", "input": request["messages"]});
    let body = sent(&both, RESPONSES, &input).await;
    assert_eq!(body["input"][0]["content"], marked("input_text", &text));

    let nowhere = json!({"model": "gpt-5.6", "instructions": text, "input": "hi"});
    for (path, request) in [
        (RESPONSES, nowhere),
        (CHAT, with(request, json!({"model": "gpt-5"}))),
    ] {
        let body = sent(&both, path, &request).await;
        assert_eq!(
            body,
            with(
                request,
                json!({"prompt_cache_key": body["prompt_cache_key"]})
            )
        );
    }
}

#[tokio::test]
async fn only_a_prefix_that_reaches_the_models_minimum_is_planned() {
    let both = start(
        "promptCache: {models: [{model: 'mine-*', minTokens: 100}, {model: '*-opus-5', enabled: false}]}",
    )
    .await;
    let alone = conversation(
        "claude-sonnet-5",
        &[("user", "hi"), ("user", &tokens(5000))],
    );
    for (request, is_planned) in [
        (long("claude-sonnet-5", 950), false),
        (long("claude-sonnet-5", 1100), true),
        (long("claude-haiku-4-5", 4000), false),
        (long("claude-haiku-4-5", 4100), true),
        (long("mine-1", 100), true),
        (long("claude-opus-5", 5000), false),
        (alone, false),
    ] {
        assert_eq!(
            sent(&both, MESSAGES, &request).await != request,
            is_planned,
            "{}",
            request["model"]
        );
    }
}

#[tokio::test]
async fn a_directive_anywhere_leaves_the_request_alone() {
    let both = start("").await;
    let mark = json!({"type": "ephemeral"});
    let last = |part: Value| json!({"messages": [{"content": tokens(1100)}, {"content": [part]}]});
    let schema = json!({"properties": {"cache_control": {"type": "string"}}});
    for (fields, is_directive) in [
        (json!({"prompt_cache_key": "mine"}), true),
        (json!({"prompt_cache_retention": "24h"}), true),
        (json!({"cache_control": mark}), true),
        (
            json!({"tools": [{"name": "t", "cache_control": mark}]}),
            true,
        ),
        (last(json!({"text": "hi", "cache_control": mark})), true),
        (
            last(json!({"text": "hi", "prompt_cache_breakpoint": {"mode": "explicit"}})),
            true,
        ),
        (
            last(json!({"text": r#"What is "cache_control": for?"#})),
            false,
        ),
        (
            json!({"tools": [{"name": "t", "input_schema": schema}]}),
            false,
        ),
    ] {
        let request = with(long("m", 1100), fields.clone());
        for path in [CHAT, MESSAGES] {
            assert_eq!(
                sent(&both, path, &request).await == request,
                is_directive,
                "{fields:.80}"
            );
        }
    }
}

#[tokio::test]
async fn each_target_gets_its_own_plan_and_no_other() {
    let pair = Pair::start(NO_RETRIES).await;
    pair.first.always(|_| Reply::error(503));
    for (model, openai, anthropic) in [
        ("across", &pair.first, &pair.backup),
        ("back", &pair.backup, &pair.first),
    ] {
        pair.gateway.call(CHAT, &long(model, 1100)).await;
        let directives = |provider: &Provider| {
            ["prompt_cache", "cache_control"].map(|name| provider.last_call().text().contains(name))
        };
        assert_eq!(
            (directives(openai), directives(anthropic)),
            ([true, false], [false, true])
        );
    }
}

#[tokio::test]
async fn the_spec_turns_it_off_and_the_cache_key_does_not_notice() {
    let both = start("").await;
    let (provider, gateway) = &both;
    let request = long("m", 1100);
    gateway.call(CHAT, &request).await;
    assert_ne!(provider.last_call().json(), request);

    let off = config(provider, "promptCache: {enabled: false}");
    gateway
        .reload(&off.replace(
            "{name: claude, ",
            "{name: claude, promptCache: {enabled: true}, ",
        ))
        .await;
    assert_eq!(gateway.call(CHAT, &request).await.cache(), "HIT (exact)");
    assert_eq!(sent(&both, CHAT, &request).await, request);
    assert_ne!(sent(&both, MESSAGES, &request).await, request);

    let on = config(provider, "");
    gateway
        .reload(&on.replace(
            "{name: claude, ",
            "{name: claude, promptCache: {enabled: false}, ",
        ))
        .await;
    assert_eq!(sent(&both, MESSAGES, &request).await, request);
}

#[tokio::test]
async fn the_variable_turns_it_off_and_a_bad_value_is_reported_at_start() {
    const NAME: &str = "PROVIDER_PROMPT_CACHE_PLANNER_ENABLED";
    let provider = Provider::start().await;
    let on = ["", "1", "t", "T", "TRUE", "true", "True"].map(|value| (value, true, false));
    let off = ["0", "f", "F", "FALSE", "false", "False"].map(|value| (value, false, false));
    let bad = ["no", "fALSE", " 0"].map(|value| (value, true, true));
    for (value, is_on, warns) in [&on[..], &off, &bad].concat() {
        let manifest = config(&provider, "promptCache: {enabled: true}");
        let gateway = Gateway::start_with(&manifest, |command| command.env(NAME, value)).await;
        assert_eq!(gateway.logs().contains(NAME), warns, "`{value}`");
        gateway.call(CHAT, &long("m", 1100)).await;
        assert_eq!(
            provider.last_call().text().contains("prompt_cache_key"),
            is_on,
            "`{value}`"
        );
    }
}

#[tokio::test]
async fn a_refused_plan_costs_one_extra_call_and_no_error() {
    let both = start("").await;
    both.0
        .always(|call| match call.json().get("prompt_cache_key") {
            Some(_) => refusal(400, "property 'prompt_cache_key' is unsupported"),
            None => Reply::numbered(),
        });
    for _ in 0..2 {
        assert_eq!(sent(&both, CHAT, &long("m", 1100)).await, long("m", 1100));
    }
    assert_eq!(both.0.count(), 3);
}

#[tokio::test]
async fn bedrock_gets_a_cache_point_after_the_prefix_on_models_that_take_one() {
    let provider = Provider::start().await;
    let spec = format!(
        "providers:
- name: aws
  type: bedrock
  region: us-east-1
  baseUrl: {}
  {OWN_KEY}
  promptCache: {{models: [{{model: 'arn:*'}}]}}
models:
- {{name: claude, targets: [{{provider: aws, model: anthropic.claude-sonnet-5}}]}}
- {{name: llama, targets: [{{provider: aws, model: meta.llama3}}]}}
- {{name: profile, targets: [{{provider: aws, model: 'arn:aws:bedrock:profile'}}]}}",
        provider.url()
    );
    provider.always(|_| Reply::json(200, json!({"stopReason": "end_turn"})));
    let both = (provider, Gateway::start(&manifest(&spec)).await);
    let text = tokens(1100);
    let tools = json!({"tools": [{"function": {"name": "t", "description": text}}]});
    let (document, question) = (("user", &*text), ("user", "hi"));
    for (request, place) in [
        (long("claude", 1100), Some("/system/1")),
        (long("profile", 1100), Some("/system/1")),
        (
            conversation("claude", &[document, ("assistant", "yes"), question]),
            Some("/messages/1/content/1"),
        ),
        (
            conversation("claude", &[document, question]),
            Some("/messages/0/content/1"),
        ),
        (
            with(conversation("claude", &[question]), tools),
            Some("/toolConfig/tools/1"),
        ),
        (long("claude", 900), None),
        (long("llama", 5000), None),
    ] {
        let body = sent(&both, CHAT, &request).await;
        assert_eq!(
            body.to_string().matches("cachePoint").count(),
            place.iter().count(),
            "{place:?}"
        );
        if let Some(place) = place {
            assert_eq!(
                body.pointer(place),
                Some(&json!({"cachePoint": {"type": "default"}}))
            );
        }
    }
}

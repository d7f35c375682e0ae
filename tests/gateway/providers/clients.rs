//! What clients and platform teams expect of names, keys and routes.

use cachecar_tests::gateway::{Gateway, SendExt};
use cachecar_tests::provider::{Provider, Reply};
use cachecar_tests::requests::{CHAT, MESSAGES, RESPONSES, with};
use serde_json::json;

use super::{NO_RETRIES, OWN_KEY, Pair, manifest, refusal, target, to};

/// Two providers with keys of their own, and `fields` for the second.
async fn keyed(models: &str, fields: &str) -> (Provider, Provider, Gateway) {
    let (first, second) = (Provider::start().await, Provider::start().await);
    let spec = format!(
        "providers:
- {{name: first, type: openai, baseUrl: '{}/v1', {OWN_KEY}}}
- {{name: second, type: openai, baseUrl: '{}/v1', {OWN_KEY}, {fields}}}
models: {models}
{NO_RETRIES}",
        first.url(),
        second.url()
    );
    (first, second, Gateway::start(&manifest(&spec)).await)
}

#[tokio::test]
async fn a_dead_key_of_the_configs_fails_over_and_the_callers_own_does_not() {
    let models = "[{name: gpt, targets: [{provider: first}, {provider: second}]}]";
    let (first, _second, gateway) = keyed(models, "").await;
    let callers = Pair::start(NO_RETRIES).await;
    for (status, message, answerer) in [
        (401, "bad key", "second/gpt"),
        (402, "pay", "second/gpt"),
        (
            400,
            "Your credit balance is too low to access the API",
            "second/gpt",
        ),
        (400, "bad prompt", "first/gpt"),
    ] {
        first.script([refusal(status, message)]);
        let seen = gateway.call(CHAT, &to("gpt", CHAT, message)).await;
        assert_eq!(target(&seen), answerer, "{message}");
        callers.first.script([refusal(status, message)]);
        assert_eq!(callers.chat(message).await.status, status);
    }
    assert_eq!(callers.backup.count(), 0);
}

#[tokio::test]
async fn a_pattern_takes_the_names_that_no_exact_entry_has() {
    let models = "[{name: 'o-*', targets: [{provider: second}]},
  {name: o-1, targets: [{provider: first, model: old}]}]";
    let (_first, second, gateway) = keyed(models, "").await;
    for (name, expected) in [
        ("o-1", "first/old"),
        ("o-2", "second/o-2"),
        ("o-3", "second/o-3"),
        ("p", "first/p"),
    ] {
        assert_eq!(
            target(&gateway.call(CHAT, &to(name, CHAT, "hi")).await),
            expected
        );
    }
    assert_eq!(second.last_call().json()["model"], "o-3");
    gateway
        .ops_post("/admin/purge", &json!({"model": "o-2"}))
        .await;
    for (name, cache) in [("o-2", "MISS"), ("o-3", "HIT (exact)")] {
        assert_eq!(
            gateway.call(CHAT, &to(name, CHAT, "hi")).await.cache(),
            cache
        );
    }
}

#[tokio::test]
async fn the_config_corrects_what_a_model_refuses() {
    let models = "[{name: a, targets: [{provider: second, model: gpt-5}]},
  {name: b, targets: [{provider: second, model: plain}]}]";
    let refusals =
        "refusals: [{model: 'gpt-*', features: [responses]}, {model: '*', features: [sampling]}]";
    let (_first, second, gateway) = keyed(models, refusals).await;
    let warm = json!({"temperature": 0.5});
    let seen = gateway
        .call(RESPONSES, &with(to("a", RESPONSES, "hi"), warm.clone()))
        .await;
    assert_eq!((seen.status, &*second.last_call().path), (200, CHAT));
    assert_eq!(second.last_call().json()["temperature"], 0.5);
    let seen = gateway
        .call(MESSAGES, &with(to("b", MESSAGES, "hi"), warm))
        .await;
    assert_eq!(seen.header("x-cachecar-ignored"), "temperature");
}

#[tokio::test]
async fn the_model_list_has_the_virtual_models() {
    let models = "[{name: smart, targets: [{provider: second, model: b}]},
  {name: real, targets: [{provider: second}]}, {name: 'o-*', targets: [{provider: second}]}]";
    let (first, _second, gateway) = keyed(models, "").await;
    first.always(|_| Reply::json(200, json!({"object": "list", "data": [{"id": "real"}]})));
    for (path, expected) in [
        ("/v1/models", ["real", "smart"]),
        ("/anthropic/v1/models", ["smart", "real"]),
    ] {
        let list = gateway.get(path).seen().await.json();
        let ids: Vec<_> = list["data"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| &it["id"])
            .collect();
        assert_eq!(ids, expected);
    }
    assert_eq!(
        gateway.get("/v1/models/smart").seen().await.json()["id"],
        "smart"
    );
    assert_eq!(first.count(), 1);
}

#[tokio::test]
async fn messages_are_served_without_a_version_in_the_path() {
    let pair = Pair::start("").await;
    let request = to("sonnet", MESSAGES, "hi");
    assert_eq!(
        pair.gateway
            .call("/anthropic/messages", &request)
            .await
            .status,
        200
    );
    assert_eq!(pair.first.last_call().path, MESSAGES);
}

#[tokio::test]
async fn a_batch_gets_its_virtual_models_target_or_is_refused() {
    let pair = Pair::start("").await;
    pair.first
        .always(|_| Reply::json(200, json!({"id": "batch_1"})));
    for (model, status) in [("sonnet", 200), ("gpt", 400)] {
        let batch = json!({"requests": [{"params": {"model": model}}]});
        assert_eq!(
            pair.gateway
                .call("/v1/messages/batches", &batch)
                .await
                .status,
            status
        );
    }
    assert_eq!(pair.counts(), (1, 0));
    assert_eq!(
        pair.first.last_call().json()["requests"][0]["params"]["model"],
        "a"
    );
}

#[tokio::test]
async fn a_websocket_is_turned_down_with_no_call() {
    let pair = Pair::start("").await;
    let upgrade = pair.gateway.get(RESPONSES).header("upgrade", "websocket");
    assert_eq!(
        upgrade.header("connection", "upgrade").seen().await.status,
        426
    );
    assert_eq!(pair.counts(), (0, 0));
}

#[tokio::test]
async fn explain_and_a_metric_name_the_field_that_skips_a_target() {
    let pair = Pair::start("").await;
    let biased = with(to("back", CHAT, "hi"), json!({"logit_bias": {"1": 5}}));
    let question = json!({"requests": [{"body": biased}]});
    let explained = pair
        .gateway
        .ops_post("/admin/explain", &question)
        .await
        .json();
    let cause = explained["requests"][0]["skipped"]["claude/a"].as_str();
    assert!(cause.unwrap().starts_with("`logit_bias`"));
    pair.gateway.call(CHAT, &biased).await;
    let labels = [r#"field="logit_bias""#, r#"provider="claude""#];
    assert_eq!(
        pair.gateway
            .metric("cachecar_untranslatable_total", &labels)
            .await,
        1.0
    );
}

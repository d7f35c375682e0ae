//! Which requests share an entry, and which never do.

use cachecar_tests::gateway::{Gateway, SendExt};
use cachecar_tests::manifests::config;
use cachecar_tests::provider::Provider;
use cachecar_tests::requests::*;
use serde_json::json;

use crate::start;

/// Sends each body in turn, and returns its `X-Cache`.
async fn outcomes(gateway: &Gateway, path: &str, bodies: &[String]) -> Vec<String> {
    let mut outcomes = Vec::new();
    for body in bodies {
        let seen = gateway.post_raw(path, body.clone()).seen().await;
        assert_eq!(seen.status, 200, "{body}");
        outcomes.push(seen.cache().to_owned());
    }
    outcomes
}

fn chat_with(members: &str) -> String {
    format!(r#"{{"model":"m","messages":[{{"role":"user","content":"hi"}}],{members}}}"#)
}

#[tokio::test]
async fn order_whitespace_and_escapes_do_not_matter() {
    let (_provider, gateway) = start("").await;
    let bodies = [
        r#"{"model":"m","messages":[{"role":"user","content":"é/😀"}]}"#.into(),
        "{ \"messages\" : [ {\"content\":\"\\u00e9\\/\\ud83d\\ude00\",\r\n\"r\\u006fle\":\"user\"} ],\t\"model\":\"m\"}\n".into(),
    ];
    assert_eq!(
        outcomes(&gateway, CHAT, &bodies).await,
        ["MISS", "HIT (exact)"]
    );
}

#[tokio::test]
async fn unknown_fields_and_every_digit_count() {
    let (_provider, gateway) = start("").await;
    let bodies = [
        r#""num_ctx":2048"#,
        r#""num_ctx":4096"#,
        r#""num_ctx":"4096""#,
        r#""seed":9007199254740992"#,
        r#""seed":9007199254740993"#,
        r#""temperature":0.10000000000000000001"#,
        r#""temperature":0.10000000000000000002"#,
        r#""stop":["a","b"]"#,
        r#""stop":["b","a"]"#,
        r#""stop":["ab"]"#,
    ];
    assert_eq!(
        outcomes(&gateway, CHAT, &bodies.map(chat_with)).await,
        ["MISS"; 10]
    );
}

#[tokio::test]
async fn order_counts_where_it_changes_the_answer() {
    let (_provider, gateway) = start("").await;
    let schema = |members: &str| {
        chat_with(&format!(
            r#""response_format":{{"json_schema":{{"schema":{{{members}}}}}}}"#
        ))
    };
    let bodies = [
        schema(r#""type":"object","properties":{"why":{},"verdict":{}}"#),
        schema(r#""properties":{"why":{},"verdict":{}},"type":"object""#),
        schema(r#""type":"object","properties":{"verdict":{},"why":{}}"#),
    ];
    assert_eq!(
        outcomes(&gateway, CHAT, &bodies).await,
        ["MISS", "HIT (exact)", "MISS"]
    );

    let bodies = [
        r#"{"state":{"x":1,"y":2},"questions":{"a":{"criteria":{"p":"","q":""}},"b":{}}}"#,
        r#"{"state":{"y":2,"x":1},"questions":{"a":{"criteria":{"p":"","q":""}},"b":{}}}"#,
        r#"{"state":{"x":1,"y":2},"questions":{"a":{"criteria":{"q":"","p":""}},"b":{}}}"#,
        r#"{"state":{"x":1,"y":2},"questions":{"b":{},"a":{"criteria":{"p":"","q":""}}}}"#,
    ];
    let seen = outcomes(&gateway, SYSTEM_ONE, &bodies.map(String::from)).await;
    assert_eq!(seen, ["MISS", "HIT (exact)", "MISS", "MISS"]);
}

#[tokio::test]
async fn a_key_is_the_same_in_another_process() {
    let (provider, gateway) = start("").await;
    let other = Gateway::start(&config(&provider, "")).await;
    let key = gateway.chat("hi").await.cache_status("key").to_owned();
    assert_eq!(key.len(), 64);
    assert_eq!(other.chat("hi").await.cache_status("key"), key);
}

#[tokio::test]
async fn credentials_and_headers_that_change_an_answer_keep_entries_apart() {
    let (_provider, gateway) = start("").await;
    for (path, name) in [
        (CHAT, "authorization"),
        (CHAT, "openai-organization"),
        (CHAT, "openai-project"),
        (CHAT, "openai-beta"),
        (MESSAGES, "x-api-key"),
        (MESSAGES, "authorization"),
        (MESSAGES, "anthropic-version"),
        (MESSAGES, "anthropic-beta"),
    ] {
        for (value, outcome) in [("a", "MISS"), ("b", "MISS"), ("a", "HIT (exact)")] {
            let value = format!("Bearer {name}-{value}");
            let seen = gateway
                .post(path, &ask(path, "hi"))
                .header(name, &value)
                .seen()
                .await;
            assert_eq!(seen.cache(), outcome, "{path} {name}: {value}");
        }
    }
}

#[tokio::test]
async fn headers_that_differ_on_every_call_do_not() {
    let (_provider, gateway) = start("").await;
    gateway.chat("hi").await;
    for (name, value) in [
        ("user-agent", "other/1.0"),
        ("x-stainless-retry-count", "1"),
        (
            "traceparent",
            "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
        ),
        ("x-session-id", "s"),
        ("x-user-path", "/team"),
    ] {
        let seen = gateway
            .post(CHAT, &chat("hi"))
            .header(name, value)
            .seen()
            .await;
        assert_eq!(seen.cache(), "HIT (exact)", "{name}");
    }
}

#[tokio::test]
async fn the_query_and_the_model_count_and_the_prefix_does_not() {
    let (_provider, gateway) =
        start("models: [{name: alias, targets: [{provider: main, model: m}]}]").await;
    gateway.chat("hi").await;
    for (path, model, outcome) in [
        ("/openai/v1/chat/completions", "m", "HIT (exact)"),
        (CHAT, "alias", "HIT (exact)"),
        (CHAT, "other", "MISS"),
        ("/v1/chat/completions?beta=true", "m", "MISS"),
    ] {
        let seen = gateway
            .call(path, &with(chat("hi"), json!({"model": model})))
            .await;
        assert_eq!(seen.cache(), outcome, "{path} {model}");
    }
}

#[tokio::test]
async fn a_new_salt_host_or_resolved_model_misses() {
    let spec = |salt, model| {
        format!(
            "salt: {salt}\nmodels: [{{name: m, targets: [{{provider: main, model: {model}}}]}}]"
        )
    };
    let (provider, gateway) = start(&spec("a", "one")).await;
    let elsewhere = Provider::start().await;
    gateway.chat("hi").await;
    for (manifest, outcome) in [
        (config(&provider, &spec("b", "one")), "MISS"),
        (config(&provider, &spec("a", "two")), "MISS"),
        (config(&elsewhere, &spec("a", "one")), "MISS"),
        (config(&provider, &spec("a", "one")), "HIT (exact)"),
    ] {
        gateway.reload(&manifest).await;
        assert_eq!(gateway.chat("hi").await.cache(), outcome, "{manifest}");
    }
}

#[tokio::test]
async fn ignored_fields_stay_out_of_the_key_only_while_the_rule_stands() {
    let (provider, gateway) = start("ignoreFields: [user]").await;
    let bodies = [
        r#""user":"a""#,
        r#""user":"b""#,
        r#""metadata":{"user":"a"}"#,
        r#""metadata":{"user":"b"}"#,
    ];
    let seen = outcomes(&gateway, CHAT, &bodies.map(chat_with)).await;
    assert_eq!(seen, ["MISS", "HIT (exact)", "MISS", "MISS"]);
    assert_eq!(provider.calls()[0].json()["user"], "a");

    gateway.reload(&config(&provider, "")).await;
    assert_eq!(gateway.chat("hi").await.cache(), "MISS");
}

#[tokio::test]
async fn partitions_keep_paths_and_named_headers_apart() {
    let (_provider, gateway) = start("partitionBy: {userPath: true, headers: [X-Tenant]}").await;
    for (path, tenant, outcome) in [
        ("/a", "1", "MISS"),
        ("/a/b", "1", "MISS"),
        ("/a", "2", "MISS"),
        ("a/", "1", "HIT (exact)"),
    ] {
        let request = gateway.post(CHAT, &chat("hi")).header("x-user-path", path);
        let seen = request.header("x-tenant", tenant).seen().await;
        assert_eq!(seen.cache(), outcome, "{path} {tenant}");
    }
}

#[tokio::test]
async fn a_body_that_nothing_edits_goes_upstream_byte_for_byte() {
    let (provider, gateway) = start("").await;
    let body = r#"{ "max_tokens":1.0e2, "model":"m", "system":[{"text":"\u0041","type":"text",
        "cache_control":{"type":"ephemeral"}}], "messages":[{"role":"user","content":"hi"}] }"#;
    gateway.post_raw(MESSAGES, body).seen().await;
    assert_eq!(provider.last_call().text(), body);
}

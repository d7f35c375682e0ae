//! Replay with no provider, stale answers in an outage, and apps that sample on purpose.

use std::time::Duration;

use cachecar_tests::gateway::{Gateway, Seen, SendExt};
use cachecar_tests::manifests::{chain, config};
use cachecar_tests::provider::{Gate, Provider, Reply};
use cachecar_tests::requests::{CHAT, MESSAGES, RESPONSES, ask, chat, streamed, with};
use serde_json::{Value, json};

use crate::disk::Shelf;
use crate::redis::rig::{Rig, source};
use crate::start;

const ONLY_IF_CACHED: &str = "only-if-cached";
const STALE: &str = "HIT (stale)";
const STALE_FOR_LONG: &str = "ttl: 1s, staleIfError: 1h";
const NO_RETRIES: &str = "failover: {retries: 0}";

async fn send(gateway: &Gateway, path: &str, body: &Value, control: &str) -> Seen {
    let request = gateway.post(path, body);
    request.header("cache-control", control).seen().await
}

fn of_every_kind() -> Vec<(&'static str, Value)> {
    let plain = [CHAT, RESPONSES, MESSAGES].map(|path| (path, ask(path, "hi")));
    let streams = plain.clone().map(|(path, body)| (path, streamed(body)));
    [plain, streams].concat()
}

async fn outlive_the_ttl() {
    tokio::time::sleep(Duration::from_millis(1100)).await;
}

#[tokio::test]
async fn only_if_cached_gets_a_hit_or_a_504_that_sdks_do_not_retry() {
    let (provider, gateway) = start("").await;
    for (index, (path, body)) in of_every_kind().iter().enumerate() {
        let refused = send(&gateway, path, body, "max-age=60, Only-If-Cached").await;
        assert_eq!((refused.status, refused.cache()), (504, "MISS"));
        assert_eq!(refused.header("x-should-retry"), "false");
        assert!(
            refused.json()["error"]["message"]
                .to_string()
                .contains("absent")
        );
        assert_eq!(provider.count(), index);

        let stored = gateway.call(path, body).await;
        assert_eq!(stored.cache_status("key"), refused.cache_status("key"));
        assert_eq!(
            source(&send(&gateway, path, body, ONLY_IF_CACHED).await),
            "memory"
        );
    }
    let bypassing = send(&gateway, CHAT, &chat("hi"), "no-cache, only-if-cached").await;
    assert_eq!((bypassing.status, provider.count()), (504, 6));
}

#[tokio::test]
async fn a_suite_is_recorded_once_and_replayed_offline() {
    let shelf = Shelf::new().await;
    let manifest = config(&shelf.provider, "");
    let mut recording = shelf.serve(&manifest, &["--ttl", "30d"]).await;
    let mut answers = Vec::new();
    for (path, body) in of_every_kind() {
        answers.push((recording.call(path, &body).await.text(), path, body));
    }
    recording.stop().await;
    shelf.provider.forget_calls();

    let offline = shelf.serve(&manifest, &["--ttl", "30d", "--offline"]).await;
    for (text, path, body) in answers {
        let replayed = offline.call(path, &body).await;
        assert_eq!((source(&replayed), replayed.text()), ("disk", text));
    }
    assert_eq!(offline.chat("new").await.status, 504);
    assert!(shelf.provider.calls().is_empty());
}

#[tokio::test]
async fn no_route_step_or_embedder_calls_out() {
    for (flags, control) in [(&["--offline"][..], ""), (&[], ONLY_IF_CACHED)] {
        let shelf = Shelf::new().await;
        let provider = &shelf.provider;
        let semantic = "semantic: {embedder: {remote: {provider: main, model: e}, timeout: 30s}}";
        let gateway = shelf.serve(&config(provider, semantic), flags).await;
        for (path, body) in [
            (CHAT, chat("What is the capital of France?")),
            ("/v1/embeddings", json!({"model": "e", "input": ["a", "b"]})),
            ("/v1/messages/count_tokens", ask(MESSAGES, "hi")),
            ("/v1/images/generations", json!({"prompt": "a cat"})),
        ] {
            assert_eq!(
                send(&gateway, path, &body, control).await.status,
                504,
                "{path}"
            );
        }
        let files = gateway.get("/v1/files").header("cache-control", control);
        assert_eq!(files.seen().await.status, 504);
        let status = gateway.ops_get("/admin/status").await.body_text();
        assert!(!status.contains(r#""up":false"#), "{status}");

        let webhook = format!("webhook: {{url: '{}/check'}}", provider.url());
        for step in ["judge: {model: m, policy: Be kind.}", &webhook] {
            let steps = chain("checked", &format!("prompt: [{{name: outside, {step}}}]"));
            gateway
                .reload(&(config(provider, "guardrailChain: checked") + &steps))
                .await;
            assert_eq!(gateway.revision().await["refused"], Value::Null);
            let refused = send(&gateway, CHAT, &chat("hi"), control).await;
            assert!(
                refused.status >= 500 && refused.body_text().contains("outside"),
                "{refused:?}"
            );
        }
        assert_eq!(provider.count(), 0, "{flags:?}");
    }
}

#[tokio::test]
async fn an_expired_answer_is_served_when_every_target_fails_and_says_so() {
    let (provider, gateway) = start(&format!("exact: {{{STALE_FOR_LONG}}}\n{NO_RETRIES}")).await;
    let mut answers = Vec::new();
    for (path, body) in of_every_kind() {
        answers.push((gateway.call(path, &body).await.text(), path, body));
    }
    outlive_the_ttl().await;
    provider.always(|_| Reply::error(503));
    for (text, path, body) in answers {
        let stale = gateway.call(path, &body).await;
        assert_eq!(
            (stale.status, stale.cache(), stale.text()),
            (200, STALE, text)
        );
        let status = ["fwd", "fwd-status", "detail"].map(|it| stale.cache_status(it));
        assert_eq!(status, ["stale", "503", "stale_if_error"]);
        assert!(stale.cache_status("ttl").starts_with('-'));
    }
    assert_eq!(provider.count(), 12);
    let usage = gateway
        .ops_get("/admin/usage/summary?cache_mode=cached")
        .await
        .json();
    assert_eq!(
        (&usage["exact_hits"], &usage["saved_tokens"]),
        (&json!(6), &json!(90))
    );

    provider.always(|_| Reply::text("fresh"));
    assert_eq!(gateway.chat("hi").await.text(), "fresh");
}

#[tokio::test]
async fn a_stream_that_was_kept_alive_says_in_a_comment_that_it_is_stale() {
    let (provider, gateway) = start(&format!("exact: {{{STALE_FOR_LONG}}}\n{NO_RETRIES}")).await;
    let (request, gate) = (streamed(chat("hi")), Gate::default());
    gateway.call(CHAT, &request).await;
    outlive_the_ttl().await;
    let chunks = [
        ": keep-alive\n\n",
        "data: {\"error\": {\"type\": \"server_error\"}}\n\n",
    ];
    let headers = Gate::default();
    provider.script([Reply::sse(chunks).after(&headers).pause_after(1, &gate)]);
    let (begun, ()) = tokio::join!(gateway.post(CHAT, &request).send(), async {
        // Only an app that has waited for some time is kept alive.
        provider.wait_for_calls(2).await;
        tokio::time::sleep(Duration::from_millis(2500)).await;
        headers.open();
    });
    gate.open();
    let stale = Seen::read(begun.unwrap()).await;
    assert_eq!(stale.text(), "answer 1");
    assert!(stale.body_text().contains("\n: cachecar; fwd=stale;"));
}

#[tokio::test]
async fn a_stale_answer_comes_from_redis_and_from_disk_too() {
    let (rig, shelf) = (Rig::start().await, Shelf::new().await);
    let on_disk = format!("exact: {{{STALE_FOR_LONG}}}");
    rig.pod_with(STALE_FOR_LONG).await.chat("hi").await;
    shelf.gateway(&on_disk).await.chat("hi").await;
    outlive_the_ttl().await;
    tokio::join!(rig.provider.stop(), shelf.provider.stop());
    for gateway in [
        rig.pod_with(STALE_FOR_LONG).await,
        shelf.gateway(&on_disk).await,
    ] {
        let stale = gateway.chat("hi").await;
        assert_eq!((stale.cache(), &*stale.text()), (STALE, "answer 1"));
    }
}

#[tokio::test]
async fn no_stale_answer_is_served_that_anything_forbids() {
    let provider = Provider::start().await;
    let spec = |exact, more| {
        config(
            &provider,
            &format!("exact: {{{exact}}}\n{NO_RETRIES}\n{more}"),
        )
    };
    let gateway = Gateway::start(&spec(STALE_FOR_LONG, "")).await;
    let key = gateway.chat("hi").await.cache_status("key").to_owned();
    outlive_the_ttl().await;
    provider.always(|_| Reply::error(500));

    for control in ["max-age=0", "max-age=1", "no-cache"] {
        assert_eq!(send(&gateway, CHAT, &chat("hi"), control).await.status, 500);
    }
    provider.script([Reply::error(400)]);
    assert_eq!(gateway.chat("hi").await.status, 400);

    let new_chain = chain("new", "response: [{name: words, block: {words: [secret]}}]");
    for manifest in [
        spec("ttl: 1s", ""),
        spec("ttl: 1s, staleIfError: 50ms", ""),
        spec("ttl: 1s, staleIfError: 1h, mode: shadow", ""),
        spec(STALE_FOR_LONG, "guardrailChain: new") + &new_chain,
    ] {
        gateway.reload(&manifest).await;
        assert_eq!(gateway.chat("hi").await.status, 500, "{manifest}");
    }
    gateway.reload(&spec(STALE_FOR_LONG, "")).await;
    assert_eq!(gateway.chat("hi").await.cache(), STALE);
    gateway.ops_post("/admin/purge", &json!({"key": key})).await;
    assert_eq!(gateway.chat("hi").await.status, 500);
}

#[tokio::test]
async fn a_backup_that_answers_wins_over_a_stale_answer() {
    let targets = "[{provider: main, model: first}, {provider: main, model: second}]";
    let models = format!("models: [{{name: m, targets: {targets}}}]");
    let (provider, gateway) = start(&format!(
        "exact: {{{STALE_FOR_LONG}}}\n{NO_RETRIES}\n{models}"
    ))
    .await;
    gateway.chat("hi").await;
    outlive_the_ttl().await;
    provider.script([
        Reply::error(500),
        Reply::text("backup"),
        Reply::error(500),
        Reply::error(429),
    ]);
    assert_eq!(gateway.chat("hi").await.text(), "backup");
    assert_eq!(gateway.chat("hi").await.text(), "answer 1");
}

#[tokio::test]
async fn requests_that_ask_for_a_temperature_bypass_where_the_config_says_so() {
    for (on_config, on_workflow) in [(true, false), (false, true)] {
        let (_provider, gateway) = start(&format!(
            "bypassSampled: {on_config}
workflows:
- {{name: own, match: {{userPath: /own}}, bypassSampled: {on_workflow}}}
- {{name: silent, match: {{userPath: /silent}}}}"
        ))
        .await;
        for (user_path, is_on) in [
            ("/", on_config),
            ("/silent", on_config),
            ("/own", on_workflow),
        ] {
            for (path, body) in of_every_kind() {
                for (temperature, is_sampled) in
                    [(json!(0.7), true), (json!(0), false), (Value::Null, false)]
                {
                    let body = with(body.clone(), json!({"temperature": temperature}));
                    let seen = gateway
                        .post(path, &body)
                        .header("x-user-path", user_path)
                        .seen()
                        .await;
                    let has_bypassed = seen.cache_status("detail") == "sampled";
                    assert_eq!(has_bypassed, is_on && is_sampled, "{user_path} {body}");
                    assert_eq!(has_bypassed, seen.cache() == "BYPASS");
                }
            }
        }
    }
}

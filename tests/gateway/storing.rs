//! Only a complete success is stored.

use cachecar_tests::gateway::Gateway;
use cachecar_tests::manifests::cache_config;
use cachecar_tests::provider::{Provider, Reply};
use cachecar_tests::requests::*;
use serde_json::{Value, json};

use crate::start;

fn finishing(reason: &str) -> Value {
    json!({"choices": [{"index": 0, "message": {"content": "so"}, "finish_reason": reason}]})
}

fn events(events: &[Value], done: bool) -> Reply {
    let events = events.iter().map(|event| format!("data: {event}\n\n"));
    Reply::sse(events.chain(done.then(|| "data: [DONE]\n\n".into())))
}

fn delta(index: u8, reason: Option<&str>) -> Value {
    json!({"choices": [{"index": index, "delta": {"content": "so"}, "finish_reason": reason}]})
}

#[tokio::test]
async fn an_error_is_passed_on_and_not_replayed() {
    let (provider, gateway) = start("").await;
    provider.script([Reply::error(400)]);
    let failed = gateway.chat("hi").await;
    assert_eq!(
        (failed.status, failed.cache_status("not-stored")),
        (400, "status")
    );
    assert_eq!(failed.json()["error"]["message"], "scripted failure");
    let next = gateway.chat("hi").await;
    assert_eq!((next.status, next.cache()), (200, "MISS"));
}

#[tokio::test]
async fn a_flawed_answer_under_200_is_delivered_and_not_stored() {
    let (provider, gateway) = start("").await;
    let broken_call = json!({"tool_calls": [{"function": {"name": "f", "arguments": "{\"a\":"}}]});
    let mut two_choices = finishing("stop");
    let filtered = finishing("content_filter")["choices"][0].clone();
    two_choices["choices"]
        .as_array_mut()
        .unwrap()
        .push(with(filtered, json!({"index": 1})));
    let refusal = json!({"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]});
    let cut = json!({
        "status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"},
        "output": [{"type": "message", "content": [{"type": "output_text", "text": "So"}]}],
    });
    for (path, body, reason) in [
        (CHAT, finishing("length"), "token_limit"),
        (CHAT, finishing("content_filter"), "unfinished"),
        (CHAT, finishing("not_invented_yet"), "unfinished"),
        (CHAT, two_choices, "unfinished"),
        (CHAT, refusal, "unfinished"),
        (
            CHAT,
            json!({"choices": [{"finish_reason": "stop"}]}),
            "unreadable",
        ),
        (
            EMBEDDINGS,
            json!({"data": [{"embedding": []}]}),
            "unfinished",
        ),
        (
            CHAT,
            json!({"choices": [{"message": broken_call, "finish_reason": "tool_calls"}]}),
            "bad_tool_arguments",
        ),
        (RESPONSES, cut, "token_limit"),
        (RESPONSES, json!({"status": "queued"}), "unfinished"),
        (
            MESSAGES,
            json!({"content": [], "stop_reason": "refusal"}),
            "unfinished",
        ),
        (
            MESSAGES,
            json!({"content": [], "stop_reason": "pause_turn"}),
            "unfinished",
        ),
        (EMBEDDINGS, json!({"data": []}), "unfinished"),
    ] {
        let reply = Reply::json(200, body.clone());
        provider.always(move |_| reply.clone());
        for _ in 0..2 {
            let seen = gateway.call(path, &ask(path, "hi")).await;
            assert_eq!(
                (seen.cache(), seen.cache_status("not-stored")),
                ("MISS", reason),
                "{body}"
            );
            assert_eq!(seen.json(), body);
        }
    }
}

#[tokio::test]
async fn an_error_or_a_web_page_inside_a_200_is_not_stored() {
    let (provider, gateway) = start("failover: {retries: 0}").await;
    for reply in [
        Reply::json(200, json!({"error": {"message": "overloaded"}})),
        Reply::raw(200, "text/html", ["<html>Sign in</html>"]),
        Reply::json(200, json!({"choices": []})),
    ] {
        provider.script([reply]);
        let calls = provider.count();
        assert_eq!(gateway.chat("hi").await.cache(), "MISS");
        assert_eq!(provider.count(), calls + 1);
    }
    assert_eq!(gateway.chat("hi").await.text(), "answer 4");
}

#[tokio::test]
async fn a_token_limit_is_stored_only_if_the_request_set_it_and_it_is_in_the_key() {
    for (spec, second) in [("", "HIT (exact)"), ("ignoreFields: [max_tokens]", "MISS")] {
        let (provider, gateway) = start(spec).await;
        provider.always(|_| Reply::json(200, finishing("length")));
        let request = with(chat("hi"), json!({"max_tokens": 5}));
        gateway.call(CHAT, &request).await;
        assert_eq!(gateway.call(CHAT, &request).await.cache(), second, "{spec}");
    }
}

#[tokio::test]
async fn a_stream_that_ends_badly_is_not_stored() {
    let (provider, gateway) = start("").await;
    let call = json!({"choices": [{"delta": {"tool_calls": [{"index": 0, "function": {"arguments": "{"}}]}}]});
    for reply in [
        events(&[delta(0, None)], true),
        events(&[delta(0, Some("stop")), delta(1, None)], true),
        events(&[delta(0, Some("abort"))], true),
        events(&[delta(0, Some("length"))], true),
        events(&[delta(0, Some("stop"))], false),
        events(
            &[
                delta(0, Some("stop")),
                json!({"error": {"message": "late"}}),
            ],
            true,
        ),
        events(&[call, delta(0, Some("tool_calls"))], true),
    ] {
        provider.script([reply]);
        assert_eq!(
            gateway.call(CHAT, &streamed(chat("hi"))).await.cache(),
            "MISS"
        );
    }
    assert_eq!(
        gateway.call(CHAT, &streamed(chat("hi"))).await.text(),
        "answer 8"
    );
}

#[tokio::test]
async fn when_the_upstream_stream_breaks_the_client_sees_it_break() {
    let (provider, gateway) = start("").await;
    for (path, chunks) in [(CHAT, 2), (MESSAGES, 3), (RESPONSES, 4)] {
        provider.script([Reply::deltas(["half", "rest"]).cut_after(chunks)]);
        let seen = gateway.call(path, &streamed(ask(path, "hi"))).await;
        assert_eq!((seen.text().as_str(), seen.broke), ("half", true), "{path}");
        assert!(seen.events().last().unwrap()["error"].is_object(), "{path}");
        assert_eq!(
            gateway.call(path, &streamed(ask(path, "hi"))).await.cache(),
            "MISS"
        );
    }
}

#[tokio::test]
async fn so_it_does_when_the_provider_closes_cleanly_halfway() {
    let (provider, gateway) = start("").await;
    provider.script([events(&[delta(0, None)], false)]);
    let seen = gateway.call(CHAT, &streamed(chat("hi"))).await;
    assert!(seen.broke);
    assert_eq!(seen.events()[1]["error"]["code"], "stream_cut");
    assert_eq!(
        gateway.call(CHAT, &streamed(chat("hi"))).await.cache(),
        "MISS"
    );
}

#[tokio::test]
async fn plain_json_for_a_stream_request_is_not_stored() {
    let (provider, gateway) = start("").await;
    provider.script([Reply::json(200, finishing("stop"))]);
    gateway.call(CHAT, &streamed(chat("hi"))).await;
    assert_eq!(
        gateway.call(CHAT, &streamed(chat("hi"))).await.cache(),
        "MISS"
    );
}

#[tokio::test]
async fn a_backups_answer_is_not_stored_and_older_entries_still_hit() {
    let (first, backup) = (Provider::start().await, Provider::start().await);
    let gateway = Gateway::start(&cache_config(&format!(
        "providers:
- {{name: first, type: openai, baseUrl: '{}/v1'}}
- {{name: backup, type: openai, baseUrl: '{}/v1'}}
models: [{{name: m, targets: [{{provider: first, model: a}}, {{provider: backup, model: b}}]}}]",
        first.url(),
        backup.url()
    )))
    .await;
    gateway.chat("before").await;

    first.stop().await;
    backup.always(|_| Reply::text("from the backup"));
    let seen = gateway.chat("during").await;
    assert_eq!(seen.text(), "from the backup");
    assert_eq!(seen.header("x-cachecar-target"), "backup/b");
    assert_eq!(seen.cache_status("not-stored"), "failover");
    assert_eq!(gateway.chat("before").await.cache(), "HIT (exact)");
    gateway
        .call(&format!("{CHAT}?api-key=mine"), &chat("during"))
        .await;
    assert_eq!((backup.count(), backup.last_call().query), (2, None));

    first.restart().await;
    assert_eq!(gateway.chat("during").await.text(), "answer 2");
}

#[tokio::test]
async fn an_answer_too_large_to_store_is_still_delivered() {
    let (provider, gateway) = start("limits: {storedAnswer: 4Ki}").await;
    provider.always(|_| Reply::deltas(vec!["x".repeat(1000); 5]));
    for request in [chat("hi"), streamed(chat("hi"))] {
        for _ in 0..2 {
            let seen = gateway.call(CHAT, &request).await;
            assert_eq!(
                (seen.cache(), seen.text().len(), seen.broke),
                ("MISS", 5000, false)
            );
        }
    }
}

#[tokio::test]
async fn large_answers_that_do_not_fit_in_memory_together_all_arrive() {
    let (provider, gateway) = start("limits: {answer: 8Mi}\nfailover: {retries: 0}").await;
    // In pieces, so that no length is announced.
    let megabytes = |count| Reply::raw(200, "application/json", vec![vec![b'x'; 1 << 20]; count]);
    provider.always(move |_| megabytes(7));
    let calls = ["a", "b", "c", "d", "e", "f"].map(|prompt| gateway.chat(prompt));
    for seen in futures_util::future::join_all(calls).await {
        assert_eq!((seen.status, seen.body.len()), (200, 7 << 20));
    }
    provider.script([megabytes(9)]);
    assert_eq!(gateway.chat("g").await.status, 502);
}

#[tokio::test]
async fn a_connection_that_drops_after_the_last_event_is_no_break() {
    let (provider, gateway) = start("").await;
    provider.script([events(&[delta(0, Some("stop"))], true).cut_after(2)]);
    for outcome in ["MISS", "HIT (exact)"] {
        let seen = gateway.call(CHAT, &streamed(chat("hi"))).await;
        assert_eq!((seen.cache(), seen.broke), (outcome, false));
    }
}

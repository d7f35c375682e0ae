//! A stream can fail over until its first real output, and never after.

use std::io::Write;

use cachecar_tests::provider::{Gate, Reply};
use cachecar_tests::requests::{CHAT, MESSAGES, RESPONSES, chat, streamed, with};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::{Pair, refusal, target, to};

const NO_BREAKER: &str = "failover: {breaker: {failures: 0}}";

/// Each API's path, its virtual model, and how many events come before its first text.
const APIS: [(&str, &str, usize); 3] = [
    (CHAT, "gpt", 1),
    (MESSAGES, "sonnet", 2),
    (RESPONSES, "gpt", 3),
];

fn frame(event: &Value) -> String {
    let name = event["type"]
        .as_str()
        .map(|name| format!("event: {name}\n"));
    format!("{}data: {event}\n\n", name.unwrap_or_default())
}

fn delta(delta: Value, finish: Value) -> String {
    frame(&json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}))
}

#[tokio::test]
async fn an_error_after_the_preamble_fails_over_and_the_app_sees_one_stream() {
    let pair = Pair::start(NO_BREAKER).await;
    let error = json!({"type": "server_error", "message": "doomed"});
    let role = delta(
        json!({"role": "assistant", "content": "", "refusal": null}),
        Value::Null,
    );
    let created =
        frame(&json!({"type": "response.created", "response": {"id": "doomed", "error": null}}));
    let started = frame(&json!({"type": "message_start", "message": {"id": "doomed"}}));
    let item =
        json!({"type": "response.output_item.added", "item": {"type": "reasoning", "summary": []}});
    let failed = json!({"type": "response.failed", "response": {"error": error}});
    let ping = frame(&json!({"type": "ping"}));
    for (path, model, frames) in [
        (
            CHAT,
            "gpt",
            vec![
                ": hi\n\n".into(),
                role.clone(),
                frame(&json!({"error": error})),
            ],
        ),
        (
            CHAT,
            "gpt",
            vec![
                frame(&json!({"choices": []})),
                delta(json!({}), json!("abort")),
            ],
        ),
        (CHAT, "gpt", vec![role.clone(), "error: doomed\n\n".into()]),
        (CHAT, "gpt", vec![role, "data: [DONE]\n\n".into()]),
        (CHAT, "gpt", vec![]),
        (
            RESPONSES,
            "gpt",
            vec![
                created.clone(),
                frame(&json!({"type": "error", "message": "doomed"})),
            ],
        ),
        (
            RESPONSES,
            "gpt",
            vec![created, frame(&item), frame(&failed)],
        ),
        (
            MESSAGES,
            "sonnet",
            vec![
                started,
                ping,
                frame(&json!({"type": "error", "error": error})),
            ],
        ),
    ] {
        pair.first.script([Reply::sse(frames.clone())]);
        pair.backup.script([Reply::text("saved")]);
        let seen = pair
            .gateway
            .call(path, &streamed(to(model, path, "hi")))
            .await;
        assert_eq!((&*seen.text(), seen.broke), ("saved", false), "{frames:?}");
        assert!(target(&seen).ends_with("backup/b") && !seen.body_text().contains("doomed"));
    }
}

#[tokio::test]
async fn a_cut_fails_over_before_the_first_text_and_breaks_the_stream_after_it() {
    let pair = Pair::start(NO_BREAKER).await;
    pair.backup.always(|_| Reply::text("saved"));
    for (path, model, preamble) in APIS {
        let cut_after = |events| Reply::deltas(["one", "two"]).cut_after(events);
        pair.first.script([
            cut_after(preamble),
            cut_after(preamble + 1),
            Reply::text("whole"),
        ]);
        for (text, broke) in [("saved", false), ("one", true), ("whole", false)] {
            let seen = pair
                .gateway
                .call(path, &streamed(to(model, path, "hi")))
                .await;
            assert_eq!(
                (&*seen.text(), seen.broke, seen.cache()),
                (text, broke, "MISS"),
                "{path}"
            );
            assert_eq!(seen.events().last().unwrap()["error"].is_object(), broke);
        }
    }
    assert_eq!(pair.backup.count(), APIS.len());
}

#[tokio::test]
async fn a_tool_call_or_the_apps_own_error_is_output() {
    let pair = Pair::start("").await;
    let call = delta(
        json!({"tool_calls": [{"index": 0, "function": {"name": "f"}}]}),
        Value::Null,
    );
    let too_long =
        frame(&json!({"error": {"type": "invalid_request_error", "message": "too long"}}));
    for first in [call, too_long] {
        pair.first.script([Reply::sse([first.clone()])]);
        let seen = pair
            .gateway
            .call(CHAT, &streamed(to("gpt", CHAT, "hi")))
            .await;
        assert!(seen.body_text().starts_with(&first));
    }
    assert_eq!(pair.counts(), (2, 0));
}

#[tokio::test]
async fn each_timeout_ends_the_wait_that_it_is_for() {
    let never = Gate::default();
    for (timeout, reply, words) in [
        (
            "firstByteTimeout",
            Reply::numbered().after(&never),
            "did not begin to answer",
        ),
        (
            "firstByteTimeout",
            Reply::numbered().pause_after(1, &never),
            "did not begin to answer",
        ),
        (
            "idleTimeout",
            Reply::numbered().pause_after(1, &never),
            "fell silent",
        ),
        (
            "idleTimeout",
            Reply::numbered().pause_after(2, &never),
            "fell silent",
        ),
    ] {
        let pair = Pair::start("").await;
        let manifest = Pair::manifest(&pair.first, &pair.backup, "");
        let impatient = format!("{{name: first, failover: {{{timeout}: 300ms}}, ");
        pair.gateway
            .reload(&manifest.replace("{name: first, ", &impatient))
            .await;
        pair.first.always(move |_| reply.clone());

        let alone = pair.gateway.call(CHAT, &streamed(chat("hi"))).await;
        assert!(alone.body_text().contains(words), "{alone:?}");
        assert!(alone.status == 504 || alone.broke);
        let backed = pair
            .gateway
            .call(CHAT, &streamed(to("gpt", CHAT, "hi")))
            .await;
        assert_eq!(
            target(&backed),
            if alone.broke { "first/a" } else { "backup/b" }
        );
    }
}

#[tokio::test]
async fn a_stream_that_is_gzipped_anyway_is_decoded_as_it_arrives() {
    let pair = Pair::start("").await;
    let frames = [
        delta(json!({"content": "one"}), Value::Null),
        delta(json!({"content": "two".repeat(50_000)}), json!("stop")),
        "data: [DONE]\n\n".into(),
    ];
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    let mut chunks = Vec::new();
    for frame in &frames {
        encoder.write_all(frame.as_bytes()).unwrap();
        encoder.flush().unwrap();
        chunks.push(std::mem::take(encoder.get_mut()));
    }
    chunks.push(encoder.finish().unwrap());
    let gate = Gate::default();
    pair.first.script([Reply::sse(chunks)
        .header("content-encoding", "gzip")
        .pause_after(1, &gate)]);

    let request = streamed(chat("hi"));
    let sent = pair
        .gateway
        .post(CHAT, &request)
        .header("accept-encoding", "gzip");
    let mut response = sent.send().await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), frames[0]);
    gate.open();
    assert_eq!(response.text().await.unwrap(), frames[1..].concat());
    assert_eq!(
        pair.first.last_call().header("accept-encoding"),
        Some("identity")
    );
    let replay = pair.gateway.call(CHAT, &request).await;
    assert_eq!(
        (replay.cache(), replay.body_text()),
        ("HIT (exact)", frames.concat())
    );
}

#[tokio::test]
async fn an_answer_or_an_event_with_no_end_is_given_up() {
    let pair = Pair::start("limits: {answer: 1Mi}").await;
    let never = Gate::default();
    for (request, megabytes) in [(chat("hi"), 2), (streamed(chat("hi")), 17)] {
        let chunks = vec![bytes::Bytes::from(vec![b'x'; 1 << 20]); megabytes + 1];
        pair.first
            .script([Reply::sse(chunks).pause_after(megabytes, &never)]);
        let seen = pair.gateway.call(CHAT, &request).await;
        assert!(seen.status == 502 && seen.body_text().contains("sent more than"));
    }
}

#[tokio::test]
async fn usage_is_asked_for_and_shown_only_to_an_app_that_asked() {
    let pair = Pair::start("").await;
    for (options, is_shown) in [
        (Value::Null, false),
        (json!({"include_usage": false}), false),
        (json!({"include_usage": true}), true),
    ] {
        let request = with(streamed(chat("hi")), json!({"stream_options": options}));
        let seen = pair.gateway.call(CHAT, &request).await;
        assert_eq!(
            pair.first.last_call().json()["stream_options"],
            json!({"include_usage": true})
        );
        assert_eq!(seen.body_text().contains("prompt_tokens"), is_shown);
    }
}

#[tokio::test]
async fn a_server_that_refuses_to_be_asked_is_not_asked_again() {
    let pair = Pair::start("").await;
    pair.first
        .always(|call| match call.json().get("stream_options") {
            Some(_) => refusal(422, "stream_options: extra inputs are not permitted"),
            None => Reply::text("fine"),
        });
    for text in ["one", "two"] {
        assert_eq!(
            pair.gateway.call(CHAT, &streamed(chat(text))).await.text(),
            "fine"
        );
    }
    assert_eq!(pair.first.count(), 3);
}

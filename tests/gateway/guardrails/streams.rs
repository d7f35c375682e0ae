//! Streams: what is held back, for how long, and how interleaved texts are kept apart.

use cachecar_tests::gateway::{Gateway, Seen};
use cachecar_tests::manifests::{chain, config};
use cachecar_tests::provider::{Gate, Provider, Reply};
use cachecar_tests::requests::{CHAT, GENERATING, MESSAGES, RESPONSES, ask, chat, streamed};
use serde_json::{Value, json};

use super::{assert_error, chat_deltas, chat_frames, joined, sse, start};

fn hide_in(phase: &str) -> String {
    format!("{phase}: [{{name: a, pii: {{entities: [email]}}}}]")
}

async fn stream(gateway: &Gateway, path: &str) -> Seen {
    gateway.call(path, &streamed(ask(path, "hi"))).await
}

#[tokio::test]
async fn text_goes_out_as_it_arrives_but_for_the_tail_that_could_match() {
    let audit = "response: [{name: b, mode: audit, block: {words: [write]}}]";
    let (provider, gateway) = start(&format!("{}\n{audit}", hide_in("stream"))).await;
    for (path, preamble) in GENERATING.into_iter().zip([1, 3, 2]) {
        let gate = Gate::default();
        let reply = Reply::deltas(["Write to ann@exa", "mple.com today"]);
        provider.script([reply.pause_after(preamble + 1, &gate)]);
        let request = gateway.post(path, &streamed(ask(path, "hi")));
        let mut response = request.send().await.unwrap();
        let mut early = Vec::new();
        while !String::from_utf8_lossy(&early).contains(r#""Write to ""#) {
            early.extend(response.chunk().await.unwrap().unwrap());
        }
        gate.open();
        let mut seen = Seen::read(response).await;
        seen.body = [&early, &seen.body[..]].concat().into();
        assert_eq!(seen.text(), "Write to [EMAIL] today");
    }
}

#[tokio::test]
async fn responses_events_stay_in_order_and_their_full_texts_agree() {
    for phase in ["response", "stream"] {
        let (provider, gateway) = start(&hide_in(phase)).await;
        provider.script([Reply::deltas(["To ann@exa", "mple.com"])]);
        let events = stream(&gateway, RESPONSES).await.events();
        let numbers: Vec<_> = events
            .iter()
            .map(|it| it["sequence_number"].as_u64().unwrap())
            .collect();
        assert_eq!(numbers, Vec::from_iter(0..events.len() as u64));
        let done = events
            .iter()
            .position(|it| it["type"] == "response.output_text.done");
        let (before, after) = events.split_at(done.unwrap());
        assert_eq!(joined(before, "/delta"), "To [EMAIL]");
        for place in [
            "/text",
            "/part/text",
            "/item/content/0/text",
            "/response/output/0/content/0/text",
        ] {
            assert_eq!(joined(after, place), "To [EMAIL]", "{place}");
        }
    }
}

#[tokio::test]
async fn interleaved_choices_reasoning_and_tool_calls_are_each_followed() {
    let call =
        |index, piece| json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]});
    let pieces = [
        (0, json!({"reasoning_content": "ann@exa"})),
        (1, json!({"content": "bob@exa"})),
        (0, json!({"content": "cat@exa", "refusal": "fay@exa"})),
        (0, call(0, r#"{"to": "dan\u00"#)),
        (0, call(1, r#"{"to": "eve@exa"#)),
        (1, json!({"content": "mple.com one"})),
        (0, call(0, r#"40example.com"}"#)),
        (
            0,
            json!({"reasoning_content": "mple.com", "refusal": "mple.com"}),
        ),
        (0, call(1, r#"mple.com"}"#)),
        (0, json!({"content": "mple.com zero"})),
    ];
    let choices = pieces.map(|(index, delta)| json!({"index": index, "delta": delta}));
    let ends = [0, 1].map(|index| json!({"index": index, "delta": {}, "finish_reason": "stop"}));
    for phase in ["response", "stream"] {
        let (provider, gateway) = start(&hide_in(phase)).await;
        provider.script([Reply::sse(chat_frames([&choices[..], &ends].concat()))]);
        let seen = stream(&gateway, CHAT).await;
        let events = seen.events();
        let deltas = |index: u64| {
            let choices = events.iter().map(|event| &event["choices"][0]);
            choices
                .filter(move |it| it["index"] == index)
                .map(|it| &it["delta"])
        };
        assert_eq!(joined(deltas(0), "/content"), "[EMAIL] zero");
        assert_eq!(joined(deltas(1), "/content"), "[EMAIL] one");
        assert_eq!(joined(deltas(0), "/reasoning_content"), "[EMAIL]");
        assert_eq!(joined(deltas(0), "/refusal"), "[EMAIL]");
        for index in [0, 1] {
            let calls = deltas(0)
                .filter_map(|it| it["tool_calls"].as_array())
                .flatten();
            let pieces = calls.filter(|it| it["index"] == index);
            assert_eq!(
                joined(pieces, "/function/arguments"),
                r#"{"to": "[EMAIL]"}"#
            );
        }
        let again = stream(&gateway, CHAT).await;
        assert_eq!(again.cache(), "MISS", "a refusal is never stored");
    }
}

#[tokio::test]
async fn messages_thinking_tool_input_and_a_blocks_opening_text_are_followed() {
    let block = |index: u64, block: Value, deltas: Vec<Value>| {
        let mut events =
            vec![json!({"type": "content_block_start", "index": index, "content_block": block})];
        events.extend(
            deltas
                .iter()
                .map(|it| json!({"type": "content_block_delta", "index": index, "delta": it})),
        );
        events.push(json!({"type": "content_block_stop", "index": index}));
        events
    };
    let thinking = |text| json!({"type": "thinking_delta", "thinking": text});
    let input = |text| json!({"type": "input_json_delta", "partial_json": text});
    let events = [
        vec![json!({"type": "message_start", "message": {"type": "message", "content": []}})],
        block(
            0,
            json!({"type": "thinking", "thinking": ""}),
            vec![thinking("ann@exa"), thinking("mple.com")],
        ),
        block(
            1,
            json!({"type": "text", "text": "bob@exa"}),
            vec![json!({"type": "text_delta", "text": "mple.com"})],
        ),
        block(
            2,
            json!({"type": "tool_use", "name": "f", "input": {}}),
            vec![input(r#"{"to":"cat\u004"#), input(r#"0example.com"}"#)],
        ),
        vec![
            json!({"type": "message_delta", "delta": {"stop_reason": "tool_use"}}),
            json!({"type": "message_stop"}),
        ],
    ];
    for phase in ["response", "stream"] {
        let (provider, gateway) = start(&hide_in(phase)).await;
        provider.script([Reply::sse(sse(events.concat()))]);
        let seen = stream(&gateway, MESSAGES).await;
        assert!(!seen.body_text().contains("exa"), "{seen:?}");
        assert_eq!(joined(&seen.events(), "/delta/thinking"), "[EMAIL]");
        let opening = joined(&seen.events(), "/content_block/text");
        assert_eq!(opening + &joined(&seen.events(), "/delta/text"), "[EMAIL]");
        assert_eq!(
            joined(&seen.events(), "/delta/partial_json"),
            r#"{"to":"[EMAIL]"}"#
        );
    }
}

#[tokio::test]
async fn comments_and_unknown_events_carry_nothing_past_the_steps() {
    let mut frames = sse([
        json!({"type": "response.output_text.delta", "output_index": 0, "delta": "ann@example.com"}),
        json!({"type": "response.future.note", "note": "bob@example.com"}),
        json!({"type": "response.completed", "response": {"status": "completed", "output": []}}),
    ]);
    frames.insert(1, ": cat@example.com\n\n".into());
    for phase in ["response", "stream"] {
        let (provider, gateway) = start(&hide_in(phase)).await;
        provider.script([Reply::sse(frames.clone())]);
        let seen = stream(&gateway, RESPONSES).await;
        assert!(!seen.body_text().contains("example"), "{seen:?}");
        assert_eq!(seen.events().pop().unwrap()["type"], "response.completed");
    }
}

#[tokio::test]
async fn a_stream_that_breaks_loses_what_was_held() {
    let cut = || Reply::deltas(["To ann@exa", "mple.com"]).cut_after(2);
    let (provider, gateway) = start(&hide_in("stream")).await;
    provider.script([cut()]);
    let seen = stream(&gateway, CHAT).await;
    assert_eq!((seen.text(), seen.broke), ("To ".into(), true));

    let (provider, gateway) = start(&hide_in("response")).await;
    let mut failing = chat_frames([json!({"index": 0, "delta": {"content": "To ann"}})]);
    failing.insert(
        1,
        sse([json!({"error": {"message": "no bob@example.com"}})]).concat(),
    );
    provider.script([cut(), Reply::sse(failing)]);
    for (status, words) in [(502, "broke off"), (200, "no [EMAIL]")] {
        let seen = stream(&gateway, CHAT).await;
        assert_eq!(
            (seen.status, seen.body_text().contains(words)),
            (status, true)
        );
        assert!(!seen.body_text().contains("To ann") && !seen.body_text().contains("bob"));
    }
}

#[tokio::test]
async fn text_after_its_choice_has_ended_breaks_the_stream() {
    let (provider, gateway) = start(&hide_in("stream")).await;
    let piece = |text| json!({"index": 0, "delta": {"content": text}, "finish_reason": "stop"});
    provider.script([Reply::sse(chat_frames([
        piece("ann@exa"),
        piece("mple.com"),
    ]))]);
    let seen = stream(&gateway, CHAT).await;
    assert!(
        seen.broke && !seen.body_text().contains("mple.com"),
        "{seen:?}"
    );
}

#[tokio::test]
async fn a_tail_is_bounded() {
    let endless = || chat_deltas((0..70).map(|_| json!({"content": "<".repeat(4096)})));
    let step = |on_error| {
        format!("stream: [{{name: a, onError: {on_error}, replace: {{pattern: '<+>'}}}}]")
    };
    let (provider, gateway) = start(&step("block")).await;
    provider.script([endless()]);
    let seen = stream(&gateway, CHAT).await;
    assert_eq!((seen.text(), seen.broke), (String::new(), true));
    assert_eq!(
        seen.events().pop().unwrap()["error"]["code"],
        "guardrail_failed"
    );

    let (provider, gateway) = start(&step("allow")).await;
    provider.script([endless()]);
    assert_eq!(stream(&gateway, CHAT).await.text().len(), 70 * 4096);
    assert_eq!(stream(&gateway, CHAT).await.cache(), "MISS");
}

#[tokio::test]
async fn a_held_stream_is_bounded() {
    let provider = Provider::start().await;
    provider.always(|_| Reply::deltas(vec!["a falcon "; 100]));
    let manifest = |on_error| {
        let steps = format!(
            "response: [{{name: a, onError: {on_error}, block: {{words: [eagle]}}}}]
stream: [{{name: b, replace: {{words: [falcon], with: X}}}}]"
        );
        config(&provider, "guardrailChain: own\nlimits: {heldAnswer: 4Ki}") + &chain("own", &steps)
    };
    let gateway = Gateway::start(&manifest("block")).await;
    assert_error(&stream(&gateway, CHAT).await, 502, "guardrail_failed");
    assert_eq!(gateway.call(CHAT, &chat("hi")).await.status, 200);

    gateway.reload(&manifest("allow")).await;
    for _ in 0..2 {
        let seen = stream(&gateway, CHAT).await;
        assert_eq!((seen.cache(), seen.text()), ("MISS", "a X ".repeat(100)));
    }
}

#[tokio::test]
async fn a_match_is_followed_across_text_blocks_and_out_of_a_running_total() {
    let mut events = vec![json!({"type": "message_start", "message": {"content": []}})];
    for (index, text) in ["To ann@exa", "mple.com now", ""].into_iter().enumerate() {
        events.extend([
            json!({"type": "content_block_start", "index": index, "content_block": {"type": "text", "text": ""}}),
            json!({"type": "content_block_delta", "index": index, "delta": {"type": "text_delta", "text": text}}),
            json!({"type": "content_block_stop", "index": index}),
            json!({"type": "ping"}),
        ]);
    }
    events.extend([
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        json!({"type": "message_stop"}),
    ]);
    let chunk = |piece, total| json!({"delta": {"content": piece}, "message": {"content": total}});
    let end = json!({"delta": {}, "finish_reason": "stop"});
    let chunks = chat_frames([
        chunk("To ann@exa", "To ann@exa"),
        chunk("mple.com now", "To ann@example.com now"),
        end,
    ]);
    for phase in ["response", "stream"] {
        let (provider, gateway) = start(&hide_in(phase)).await;
        provider.script([Reply::sse(sse(events.clone())), Reply::sse(chunks.clone())]);
        for (path, stops) in [(MESSAGES, 3), (CHAT, 0)] {
            let seen = stream(&gateway, path).await;
            assert!(
                seen.text() == "To [EMAIL] now" && !seen.body_text().contains("ann"),
                "{seen:?}"
            );
            assert_eq!(
                seen.body_text()
                    .matches("event: content_block_stop")
                    .count(),
                stops
            );
        }
    }
}

//! What real providers stream arrives as they sent it, whatever steps it has passed.

use cachecar_tests::gateway::{Gateway, Seen};
use cachecar_tests::manifests::{chain, config};
use cachecar_tests::provider::{Gate, Provider, Reply};
use cachecar_tests::requests::*;
use serde_json::{Value, json};

const OUTPUT_PHASES: [&str; 2] = ["response", "stream"];
const DONE: &str = "data: [DONE]\n\n";

async fn with_step(phase: &str, step: &str) -> (Provider, Gateway) {
    let provider = Provider::start().await;
    let steps = format!("{phase}: [{{name: s, {step}}}]");
    let manifest = config(&provider, "guardrailChain: c") + &chain("c", &steps);
    (provider, Gateway::start(&manifest).await)
}

fn frame(event: Value) -> String {
    match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None => format!("data: {event}\n\n"),
    }
}

fn chunk(delta: Value) -> String {
    frame(json!({"id": "c", "choices": [{"index": 0, "delta": delta}]}))
}

fn chat_stream(deltas: impl IntoIterator<Item = Value>) -> Vec<String> {
    let end = frame(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}));
    deltas
        .into_iter()
        .map(chunk)
        .chain([end, DONE.into()])
        .collect()
}

/// Each block is its start and its deltas.
fn message_stream(blocks: impl IntoIterator<Item = (Value, Vec<Value>)>) -> Vec<String> {
    let mut events = vec![json!({"type": "message_start", "message": {"content": []}})];
    for (index, (block, deltas)) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        let delta = |it| json!({"type": "content_block_delta", "index": index, "delta": it});
        events.extend(deltas.into_iter().map(delta));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}));
    events.push(json!({"type": "message_stop"}));
    events.into_iter().map(frame).collect()
}

fn text_block(pieces: &[&str]) -> (Value, Vec<Value>) {
    let deltas = pieces
        .iter()
        .map(|it| json!({"type": "text_delta", "text": it}));
    (json!({"type": "text", "text": ""}), deltas.collect())
}

fn thinking_block(text: &str) -> (Value, Vec<Value>) {
    let deltas = vec![
        json!({"type": "thinking_delta", "thinking": text}),
        json!({"type": "signature_delta", "signature": "c2ln"}),
    ];
    (
        json!({"type": "thinking", "thinking": "", "signature": ""}),
        deltas,
    )
}

async fn replay((provider, gateway): &(Provider, Gateway), path: &str, frames: &[String]) -> Seen {
    provider.script([Reply::sse(frames.to_vec())]);
    gateway
        .call(
            path,
            &streamed(ask(path, &format!("call {}", provider.count()))),
        )
        .await
}

/// The text of each block of a Messages stream, by the index that the app is given.
fn block_texts(seen: &Seen) -> Vec<String> {
    let mut texts = Vec::new();
    for event in seen.events() {
        let index = event["index"].as_u64().map(|it| it as usize);
        if event["type"] == "content_block_start" {
            assert_eq!(index, Some(texts.len()));
            texts.push(String::new());
        }
        if let Some(text) = event["delta"]["text"]
            .as_str()
            .or(event["delta"]["thinking"].as_str())
        {
            texts[index.unwrap()] += text;
        }
    }
    texts
}

fn odd_streams() -> Vec<(&'static str, Vec<String>)> {
    let thought = |text| json!({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]});
    let mistral = [
        thought("Hm"),
        thought("m."),
        json!({"content": [{"type": "text", "text": "Hi"}]}),
        json!({"content": ""}),
    ];
    let padded = |(text, pad)| frame(json!({"p": pad, "choices": [{"delta": {"content": text}}]}));
    let mut padded = Vec::from_iter([("a", "abc"), ("b", "ab"), ("c", "abcd")].map(padded));
    padded.insert(1, ": OPENROUTER PROCESSING\r\n\r\n".into());
    padded.extend(chat_stream([]));
    let scored = json!({"delta": {"content": "Hi"}, "logprobs": {"content": [{"token": "Hi", "logprob": -0.10}]}});
    let scored = [vec![frame(json!({"choices": [scored]}))], chat_stream([])].concat();
    let note = json!({"type": "file_citation", "filename": "report one.pdf"});
    let searching = [
        json!({"type": "response.output_item.added", "output_index": 0, "item": {"type": "file_search_call"}}),
        json!({"type": "response.file_search_call.searching", "output_index": 0, "sequence_number": 7}),
        json!({"type": "response.output_text.delta", "output_index": 1, "delta": "See", "sequence_number": 3}),
        json!({"type": "response.output_text.annotation.added", "output_index": 1, "annotation": note}),
        json!({"type": "response.completed", "response": {"status": "completed", "output": []}}),
    ];
    vec![
        (CHAT, chat_stream(mistral)),
        (CHAT, padded),
        (CHAT, scored),
        (RESPONSES, searching.map(frame).into()),
        (
            MESSAGES,
            message_stream([
                thinking_block("Hm."),
                text_block(&["a", "b"]),
                text_block(&["c"]),
            ]),
        ),
    ]
}

#[tokio::test]
async fn a_step_that_matches_nothing_changes_no_byte() {
    for phase in OUTPUT_PHASES {
        let rig = with_step(phase, "replace: {words: [§§]}").await;
        for (path, frames) in odd_streams() {
            assert_eq!(
                replay(&rig, path, &frames).await.body_text(),
                frames.concat(),
                "{phase}"
            );
        }
        let (provider, gateway) = &rig;
        let (path, frames) = odd_streams().remove(0);
        provider.script([Reply::sse(frames.clone())]);
        for cache in ["MISS", "HIT (exact)"] {
            let seen = gateway.call(path, &streamed(chat("again"))).await;
            assert_eq!((seen.cache(), seen.body_text()), (cache, frames.concat()));
        }
    }
}

#[tokio::test]
async fn token_scores_stay_with_their_text_when_a_match_could_have_begun() {
    let (path, frames) = odd_streams().remove(2);
    let rig = with_step("stream", "pii: {}").await;
    assert_eq!(
        replay(&rig, path, &frames).await.body_text(),
        frames.concat()
    );
}

#[tokio::test]
async fn an_edit_changes_only_the_events_that_hold_the_match() {
    let deltas =
        |pieces: [&str; 4]| chat_stream(pieces.map(|it| json!({"content": it, "x": [1.10]})));
    let rig = with_step("response", "pii: {}").await;
    let seen = replay(&rig, CHAT, &deltas(["Mail ", "jo@exa", "mple.com", " now"])).await;
    assert_eq!(
        seen.body_text(),
        deltas(["Mail ", "[EMAIL]", "", " now"]).concat()
    );
}

#[tokio::test]
async fn a_chunks_extra_members_are_checked() {
    let mut frames = chat_stream([json!({"content": "Hi"})]);
    frames.insert(1, frame(json!({"p": "jo@example.com", "choices": []})));
    for phase in OUTPUT_PHASES {
        let seen = replay(&with_step(phase, "pii: {}").await, CHAT, &frames).await;
        assert_eq!(
            seen.body_text().matches(r#""p":"[EMAIL]""#).count(),
            1,
            "{seen:?}"
        );
    }
    let webhook = Provider::start().await;
    webhook.always(|_| Reply::json(200, json!({"action": "allow"})));
    let rig = with_step(
        "response",
        &format!("webhook: {{url: '{}'}}", webhook.url()),
    )
    .await;
    assert_eq!(
        replay(&rig, CHAT, &frames).await.body_text(),
        frames.concat()
    );
    let shown = &webhook.last_call().json()["body"];
    assert_eq!(shown["choices"][0]["message"]["content"], "Hi");
    assert_eq!(shown["p"], "jo@example.com");
}

#[tokio::test]
async fn calls_with_no_index_or_with_one_index_keep_their_own_arguments() {
    let calls = [("a", r#"{"city": "Paris"}"#), ("b", r#"{"zone": "CET"}"#)];
    for index in [json!({}), json!({"index": 0})] {
        let call = |(id, arguments)| {
            let call = json!({"id": id, "function": {"name": id, "arguments": arguments}});
            json!({"tool_calls": [with(call, index.clone())]})
        };
        for phase in OUTPUT_PHASES {
            let rig = with_step(phase, r"block: {pattern: '\S+@\S+'}").await;
            let seen = replay(&rig, CHAT, &chat_stream(calls.map(call))).await;
            let mut found: Vec<(String, String)> = Vec::new();
            for event in seen.events() {
                let call = &event["choices"][0]["delta"]["tool_calls"][0];
                found.extend(call["id"].as_str().map(|id| (id.into(), String::new())));
                if let Some(piece) = call["function"]["arguments"].as_str() {
                    found.last_mut().unwrap().1 += piece;
                }
            }
            assert_eq!(
                found,
                calls.map(|(id, it)| (id.to_owned(), it.to_owned())),
                "{phase}"
            );
            let again = rig.1.call(CHAT, &streamed(chat("call 0"))).await;
            assert_eq!(again.cache(), "HIT (exact)");
        }
    }
}

#[tokio::test]
async fn a_providers_error_arrives_alone_and_a_held_stream_has_none_of_its_text() {
    let error = json!({"message": "Too long.", "code": "context_length_exceeded"});
    let mut message = message_stream([text_block(&["Some text"])]);
    message.splice(3.., [frame(json!({"type": "error", "error": error}))]);
    let output =
        json!([{"type": "message", "content": [{"type": "output_text", "text": "Some text"}]}]);
    let response = [
        json!({"type": "response.output_text.delta", "output_index": 0, "delta": "Some text"}),
        json!({"type": "response.failed", "response": {"status": "failed", "error": error, "output": output}}),
    ];
    let chat = vec![
        chunk(json!({"content": "Some text"})),
        frame(json!({"error": error})),
    ];
    let (plain, held) = (
        crate::start("").await,
        with_step("response", "pii: {}").await,
    );
    for (path, frames) in [
        (CHAT, chat),
        (MESSAGES, message),
        (RESPONSES, response.map(frame).into()),
    ] {
        let seen = replay(&plain, path, &frames).await;
        assert_eq!((seen.body_text(), seen.broke), (frames.concat(), false));
        let seen = replay(&held, path, &frames).await.body_text();
        assert!(
            seen.contains(&error.to_string()) && !seen.contains("Some text"),
            "{seen}"
        );
    }
}

#[tokio::test]
async fn a_failure_before_any_output_comes_back_as_it_was_sent() {
    let rig = crate::start("").await;
    let frames = [frame(
        json!({"error": {"message": "No credit.", "code": "insufficient_quota"}}),
    )];
    assert_eq!(
        replay(&rig, CHAT, &frames).await.body_text(),
        frames.concat()
    );
}

#[tokio::test]
async fn each_block_keeps_its_text_and_a_match_across_blocks_is_caught() {
    for phase in OUTPUT_PHASES {
        let rig = with_step(phase, "pii: {}").await;
        for (blocks, expected) in [
            (
                ["the grass is green", ", it says."],
                ["the grass is green", ", it says."],
            ),
            (
                ["ask jo@example.com", ", it says."],
                ["ask [EMAIL]", ", it says."],
            ),
            (["ask jo@exa", "mple.com"], ["ask [EMAIL]", ""]),
        ] {
            let seen = replay(
                &rig,
                MESSAGES,
                &message_stream(blocks.map(|it| text_block(&[it]))),
            )
            .await;
            assert_eq!(block_texts(&seen), expected, "{phase}");
        }
    }
}

#[tokio::test]
async fn a_held_tail_goes_out_ahead_of_the_part_that_follows_it() {
    let rig = with_step("stream", "pii: {}").await;
    let call = |it| json!({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "f", "arguments": it}}]});
    for pieces in [vec!["{}"], [vec!["{"], vec![" "; 9], vec!["}"]].concat()] {
        let words = [
            json!({"reasoning_content": "I think so"}),
            json!({"content": "Let me check"}),
        ];
        let seen = replay(
            &rig,
            CHAT,
            &chat_stream(words.into_iter().chain(pieces.into_iter().map(call))),
        )
        .await;
        let events = seen.events();
        let deltas = events.iter().map(|it| &it["choices"][0]["delta"]);
        let said = deltas.map(|it| {
            let texts = [
                &it["reasoning_content"],
                &it["content"],
                &it["tool_calls"][0]["function"]["arguments"],
            ];
            texts
                .into_iter()
                .filter_map(Value::as_str)
                .collect::<String>()
        });
        assert!(
            said.collect::<String>()
                .starts_with("I think soLet me check{"),
            "{}",
            seen.body_text()
        );
    }
}

#[tokio::test]
async fn a_match_is_caught_when_its_text_goes_on_after_another_part() {
    let rig = with_step("stream", "replace: {pattern: SECRET, with: '#'}").await;
    for (gap, expected) in [(7, "a # b"), (9, "a SEC# b")] {
        let thoughts = vec![json!({"reasoning_content": "hm "}); gap];
        let deltas = [
            vec![json!({"content": "a SEC"})],
            thoughts,
            vec![json!({"content": "RET b"})],
        ];
        assert_eq!(
            replay(&rig, CHAT, &chat_stream(deltas.concat()))
                .await
                .text(),
            expected
        );
    }
}

#[tokio::test]
async fn a_stream_that_waits_for_an_identical_one_hears_keep_alives() {
    let (provider, gateway) = crate::start("").await;
    let gate = Gate::default();
    let frames = chat_stream([json!({"content": "Hi"}), json!({"content": " there"})]);
    provider.script([Reply::sse(frames).pause_after(1, &gate).keeping_alive()]);
    let send = || gateway.post(CHAT, &streamed(chat("hi"))).send();
    let _leader = send().await.unwrap();
    let mut waiter = send().await.unwrap();
    assert!(waiter.chunk().await.unwrap().unwrap().starts_with(b":"));
    gate.open();
    assert_eq!(
        (&*Seen::read(waiter).await.text(), provider.count()),
        ("Hi there", 1)
    );
}

#[tokio::test]
async fn a_letter_that_is_cut_in_two_stays_that_letter() {
    let halves = [r"Hi \ud83d", r"\ude00 there"];
    let halves = halves.map(|it| chunk(json!({"content": "HALF"})).replace("HALF", it));
    let frames = [halves.to_vec(), chat_stream([])].concat();
    let seen = replay(&with_step("stream", "pii: {}").await, CHAT, &frames).await;
    assert_eq!(seen.text(), "Hi 😀 there");
    let seen = replay(&with_step("response", "pii: {}").await, CHAT, &frames).await;
    assert_eq!(seen.body_text(), frames.concat());
    let seen = replay(
        &with_step("response", "replace: {pattern: 😀, with: X}").await,
        CHAT,
        &frames,
    )
    .await;
    assert_eq!(seen.text(), "Hi X there");
}

#[tokio::test]
async fn signed_thinking_is_left_out_of_an_answer_where_a_step_would_edit_it() {
    for phase in OUTPUT_PHASES {
        let rig = with_step(phase, "pii: {}").await;
        let blocks = [
            thinking_block("Is it jo@example.com"),
            thinking_block("Yes"),
            text_block(&["Done"]),
        ];
        let seen = replay(&rig, MESSAGES, &message_stream(blocks)).await;
        assert_eq!(block_texts(&seen), ["Yes", "Done"], "{phase}");

        let thinking =
            json!({"type": "thinking", "thinking": "jo@example.com", "signature": "c2ln"});
        let text = json!({"type": "text", "text": "Done"});
        rig.0.script([Reply::json(
            200,
            json!({"content": [thinking, text], "stop_reason": "end_turn"}),
        )]);
        assert_eq!(
            rig.1.call(MESSAGES, &ask(MESSAGES, "hi")).await.json()["content"],
            json!([text])
        );

        // Chat's events can't do without a part, so there the answer is blocked.
        let details = [
            json!({"text": "It is jo@example.com."}),
            json!({"signature": "c2ln"}),
        ];
        let details =
            details.map(|it| json!({"reasoning_details": [with(it, json!({"index": 0}))]}));
        let seen = replay(&rig, CHAT, &chat_stream(details)).await.body_text();
        assert!(
            seen.contains("guardrail_blocked") && !seen.contains("c2ln"),
            "{seen}"
        );
    }
}

#[tokio::test]
async fn a_thinking_block_that_reaches_the_provider_is_the_one_that_it_signed() {
    let (provider, gateway) = with_step("prompt", "pii: {entities: [email], restore: true}").await;
    let thinking = |text| json!({"type": "thinking", "thinking": text, "signature": "c2ln"});
    let (own, hidden) = (thinking("Not jo@example.com"), thinking("It is [EMAIL_1]"));
    let text = json!({"type": "text", "text": "Sent to [EMAIL_1]"});
    provider.script([Reply::json(
        200,
        json!({"content": [own, hidden, text], "stop_reason": "end_turn"}),
    )]);
    let mut request = ask(MESSAGES, "Write to ann@example.com");
    let answer = gateway.call(MESSAGES, &request).await.json();
    assert_eq!(
        answer["content"],
        json!([own, hidden, {"type": "text", "text": "Sent to ann@example.com"}])
    );

    let turns = [
        json!({"role": "assistant", "content": answer["content"]}),
        json!({"role": "assistant", "content": [own]}),
        json!({"role": "user", "content": "Thanks"}),
    ];
    request["messages"].as_array_mut().unwrap().extend(turns);
    assert_eq!(gateway.call(MESSAGES, &request).await.status, 200);
    let sent = provider.last_call().json();
    assert_eq!(sent["messages"][1]["content"], json!([hidden, text]));
    assert_eq!(sent["messages"][2]["role"], "user");
}

#[tokio::test]
async fn an_app_hears_keep_alives_while_the_providers_events_are_withheld() {
    let ending = |error: bool| match error {
        true => vec![chunk(json!({"content": "no"}))],
        false => chat_stream([json!({"content": " there"})]),
    };
    let plain = crate::start("").await;
    let held = with_step("response", "pii: {}").await;
    let hello = vec![chunk(json!({"content": "Hi"}))];
    let cases = [
        (&plain, Vec::new(), false),
        (&held, hello.clone(), false),
        (&held, hello, true),
    ];
    for ((provider, gateway), opening, breaks) in cases {
        let gate = Gate::default();
        let frames = [opening.clone(), ending(breaks)].concat();
        let reply = Reply::sse(frames.clone()).pause_after(opening.len(), &gate);
        provider.script([reply.keeping_alive()]);
        let request = gateway.post(CHAT, &streamed(chat(&format!("{breaks}"))));
        let mut response = request.send().await.unwrap();
        assert!(response.chunk().await.unwrap().unwrap().starts_with(b":"));
        gate.open();
        let seen = Seen::read(response).await;
        assert_eq!((seen.status, seen.cache()), (200, "MISS"));
        match breaks {
            true => assert_eq!(seen.events()[0]["error"]["code"], "stream_cut"),
            false => assert!(seen.text().ends_with(" there")),
        }
    }
}

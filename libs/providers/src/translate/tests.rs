//! Fuzzing. What each translation means is tested from Python, against the providers' own types.

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use bytes::Bytes;
use cachecar_core::Endpoint;
use cachecar_core::json::Json;
use cachecar_core::summary::{Ending, Reader, Summary};
use fastrand::Rng;
use serde_json::{Value, json};

use super::Dialect::{self, Anthropic, Bedrock, Gemini};
use super::call_id::CallId;
use super::stream::Translator;

const ROUNDS: usize = 600;

/// Replaces or removes one value at any depth.
fn mutate(value: &mut Value, rng: &mut Rng) {
    let mut children: Vec<_> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(members) => members.values_mut().collect(),
        _ => Vec::new(),
    };
    if !children.is_empty() && rng.u8(..8) > 0 {
        return mutate(children.swap_remove(rng.usize(..children.len())), rng);
    }
    let odd = json!([
        null,
        "",
        "\"\\\n\u{0}é",
        "tool",
        "text",
        u64::MAX,
        -1.5,
        true,
        [],
        [{}],
        {}
    ]);
    *value = rng.choice(odd.as_array().unwrap()).unwrap().clone();
}

#[test]
fn a_mutated_request_becomes_json_or_is_refused_by_name() {
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}});
    let call = json!({"id": "c__sig1_QQ", "function": {"name": "f", "arguments": "{\"a\":1}"}});
    let request = json!({
        "messages": [
            {"role": "system", "content": [{"type": "text", "text": "s", "cache_control": {}}]},
            {"role": "user", "content": [image]},
            {"role": "assistant", "content": "a", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "c", "content": "r"},
        ],
        "tools": [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}],
        "tool_choice": {"function": {"name": "f"}},
        "response_format": {"type": "json_schema", "json_schema": {"schema": {}}},
        "stop": "x",
    });
    let mut rng = Rng::with_seed(1);
    for dialect in [Anthropic, Bedrock, Gemini] {
        let mut refused = 0;
        for _ in 0..ROUNDS {
            let mut request = request.clone();
            mutate(&mut request, &mut rng);
            let json = Json::parse(request.to_string()).unwrap();
            if let Err(error) = dialect.request(json.root(), "m", true) {
                assert_eq!(error.code, "untranslatable", "{error} for {request}");
                refused += 1;
            }
        }
        assert!(
            (ROUNDS / 10..ROUNDS * 9 / 10).contains(&refused),
            "{refused}"
        );
    }
}

/// A complete stream with text and a tool call. Bedrock's events are `{name: payload}`.
fn events(dialect: Dialect) -> Value {
    let delta =
        |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let tool = json!({"type": "tool_use", "id": "t", "name": "f", "input": {}});
    let parts = json!([{"text": "é"}, {"functionCall": {"name": "f"}, "thoughtSignature": "QQ=="}]);
    match dialect {
        Anthropic => json!([
            {"type": "message_start", "message": {"model": "m", "usage": {"input_tokens": 1}}},
            delta(0, json!({"text": "é"})),
            {"type": "content_block_start", "index": 1, "content_block": tool},
            delta(1, json!({"partial_json": "{}"})),
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 1}},
            {"type": "message_stop"},
        ]),
        Bedrock => json!([
            {"contentBlockDelta": {"delta": {"text": "é"}}},
            {"contentBlockStart": {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "t", "name": "f"}}}},
            {"contentBlockStop": {"contentBlockIndex": 1}},
            {"messageStop": {"stopReason": "tool_use"}},
            {"metadata": {"usage": {"inputTokens": 1, "outputTokens": 1}}},
        ]),
        Gemini => json!([
            {"candidates": [{"content": {"parts": parts}}]},
            {"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 1}},
        ]),
    }
}

fn encode(dialect: Dialect, events: &Value) -> Vec<u8> {
    let mut wire = Vec::new();
    for event in events.as_array().into_iter().flatten() {
        if dialect != Bedrock {
            wire.extend(format!("data: {event}\n\n").bytes());
            continue;
        }
        for (name, payload) in event.as_object().into_iter().flatten() {
            let header =
                |key, text: &str| Header::new(key, HeaderValue::String(text.to_owned().into()));
            let message = Message::new(payload.to_string())
                .add_header(header(":message-type", "event"))
                .add_header(header(":event-type", name));
            write_message_to(&message, &mut wire).unwrap();
        }
    }
    wire
}

/// Feeds a stream in random pieces. `None` if it ends in a fault.
fn translate(dialect: Dialect, mut wire: &[u8], rng: &mut Rng) -> Option<Summary> {
    let mut translator = Translator::new(dialect, "m");
    while !wire.is_empty() {
        let piece = wire.split_off(..rng.usize(1..=wire.len())).unwrap();
        translator.feed(Ok(Some(Bytes::copy_from_slice(piece))));
    }
    translator.feed(Ok(None));
    let mut reader = Reader::new(Endpoint::Chat);
    for frame in translator.ready {
        let frame = frame.ok()?;
        assert!(frame.is_done() || frame.json().unwrap().is_ok());
        reader.frame(&frame);
    }
    assert!(reader.is_closed());
    Some(reader.finish())
}

#[test]
fn a_stream_is_complete_however_it_is_split_and_never_when_it_is_cut() {
    let mut rng = Rng::with_seed(2);
    for dialect in [Anthropic, Bedrock, Gemini] {
        let wire = encode(dialect, &events(dialect));
        // An event's blank line is optional at the very end.
        for end in 0..wire.len() - 2 {
            assert_eq!(
                translate(dialect, &wire[..end], &mut rng),
                None,
                "{dialect:?} at {end}"
            );
            let summary = translate(dialect, &wire, &mut rng).unwrap();
            assert_eq!(
                (summary.ending, summary.calls_tools),
                (Ending::Complete, true)
            );
        }
    }
}

#[test]
fn a_mutated_stream_ends_in_done_or_in_a_fault() {
    let mut rng = Rng::with_seed(3);
    for dialect in [Anthropic, Bedrock, Gemini] {
        for _ in 0..ROUNDS {
            let mut events = events(dialect);
            mutate(&mut events, &mut rng);
            translate(dialect, &encode(dialect, &events), &mut rng);

            let mut wire = encode(dialect, &self::events(dialect));
            let at = rng.usize(..wire.len());
            wire[at] ^= rng.u8(1..);
            let survived = translate(dialect, &wire, &mut rng).is_some();
            assert!(
                !(survived && dialect == Bedrock),
                "a checksum missed byte {at}"
            );
        }
    }
}

#[test]
fn a_mutated_answer_becomes_a_completion_or_a_fault() {
    let call = json!({"toolUse": {"toolUseId": "t", "name": "f", "input": {}}});
    let mut rng = Rng::with_seed(4);
    for (dialect, answer) in [
        (
            Anthropic,
            json!({"content": [{"type": "text", "text": "é"}], "stop_reason": "end_turn"}),
        ),
        (
            Bedrock,
            json!({"output": {"message": {"content": [call]}}, "stopReason": "tool_use"}),
        ),
        (Gemini, events(Gemini)[1].clone()),
    ] {
        assert!(dialect.completion(answer.to_string().into(), "m").is_ok());
        for _ in 0..ROUNDS {
            let mut answer = answer.clone();
            mutate(&mut answer, &mut rng);
            if let Ok(body) = dialect.completion(answer.to_string().into(), "m") {
                let completion: Value = serde_json::from_slice(&body).unwrap();
                assert!(completion["choices"][0]["finish_reason"].is_string());
            }
        }
    }
}

#[test]
fn any_signature_survives_in_an_id() {
    let mut rng = Rng::with_seed(5);
    for length in 0..200 {
        let signature: String = (0..length).map(|_| rng.char(..)).collect();
        let id = Json::parse(json!(CallId::write("call:1", Some(&signature))).to_string()).unwrap();
        let read = CallId::read(id.root(), None);
        assert_eq!((&*read.plain, read.signature), ("call_1", Some(signature)));
    }
}

//! Complete answers, in the shape of each endpoint.

use bytes::Bytes;
use serde_json::{Value, json};

use super::Call;
use crate::requests::with;

/// The content type and the chunks of an answer whose text is `pieces`.
pub(super) fn answer(call: &Call, pieces: &[String]) -> (String, Vec<Bytes>) {
    let request = call.json();
    let (number, model) = (call.number, &request["model"]);
    let usage = json!({"input_tokens": 10, "output_tokens": 5});
    let (whole, events) = match call.path.rsplit('/').next().unwrap_or_default() {
        "completions" => chat(number, &request, pieces),
        "responses" => responses(number, model, pieces),
        "messages" => messages(number, model, pieces),
        "embeddings" => {
            let data = json!([{"object": "embedding", "index": 0, "embedding": [number, 0.5]}]);
            let usage = json!({"prompt_tokens": 10, "total_tokens": 10});
            (
                json!({"object": "list", "model": model, "data": data, "usage": usage}),
                None,
            )
        }
        "systemone" | "separate" => (
            json!({"model": model, "answers": {"q": {"noul": 1.0 / number as f64}}, "usage": usage}),
            None,
        ),
        "permute" => (
            json!({"runs": [{"latency_ms": number}], "argmax_stable": true}),
            None,
        ),
        _ => (json!({"path": call.path, "text": pieces.concat()}), None),
    };
    match events.filter(|_| request["stream"] == true) {
        Some(events) => (
            "text/event-stream".into(),
            events.into_iter().map(Bytes::from).collect(),
        ),
        None => ("application/json".into(), vec![whole.to_string().into()]),
    }
}

type Shapes = (Value, Option<Vec<String>>);

fn chat(number: usize, request: &Value, pieces: &[String]) -> Shapes {
    let base = json!({"id": format!("chatcmpl-{number}"), "created": 1, "model": request["model"]});
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15});
    let message = json!({"role": "assistant", "content": pieces.concat()});
    let choices = json!([{"index": 0, "message": message, "finish_reason": "stop"}]);
    let whole = with(
        base.clone(),
        json!({"object": "chat.completion", "choices": choices, "usage": usage}),
    );

    let counts = request["stream_options"]["include_usage"] == true;
    let chunk = |choices: Value, usage: Value| {
        let mut chunk = with(
            base.clone(),
            json!({"object": "chat.completion.chunk", "choices": choices}),
        );
        if counts {
            chunk["usage"] = usage;
        }
        format!("data: {chunk}\n\n")
    };
    let delta = |delta: Value, reason: Option<&str>| {
        chunk(
            json!([{"index": 0, "delta": delta, "finish_reason": reason}]),
            Value::Null,
        )
    };
    let mut events = vec![delta(json!({"role": "assistant"}), None)];
    events.extend(
        pieces
            .iter()
            .map(|piece| delta(json!({"content": piece}), None)),
    );
    events.push(delta(json!({}), Some("stop")));
    events.extend(counts.then(|| chunk(json!([]), usage)));
    events.push("data: [DONE]\n\n".into());
    (whole, Some(events))
}

fn responses(number: usize, model: &Value, pieces: &[String]) -> Shapes {
    let part = |text: &str| json!({"type": "output_text", "text": text, "annotations": []});
    let item = |status: &str, content: Value| json!({"id": "msg_1", "type": "message", "role": "assistant", "status": status, "content": content});
    let text = pieces.concat();
    let message = item("completed", json!([part(&text)]));
    let started = json!({
        "id": format!("resp_{number}"), "object": "response", "created_at": 1, "model": model,
        "status": "in_progress", "error": null, "output": [],
    });
    let usage = json!({"input_tokens": 10, "output_tokens": 5, "total_tokens": 15});
    let whole = with(
        started.clone(),
        json!({"status": "completed", "output": [message], "usage": usage}),
    );

    let at = |fields| {
        with(
            json!({"item_id": "msg_1", "output_index": 0, "content_index": 0}),
            fields,
        )
    };
    let mut events = vec![
        ("response.created", json!({"response": started})),
        (
            "response.output_item.added",
            json!({"output_index": 0, "item": item("in_progress", json!([]))}),
        ),
        ("response.content_part.added", at(json!({"part": part("")}))),
    ];
    events.extend(
        pieces
            .iter()
            .map(|piece| ("response.output_text.delta", at(json!({"delta": piece})))),
    );
    events.extend([
        ("response.output_text.done", at(json!({"text": text}))),
        (
            "response.content_part.done",
            at(json!({"part": part(&text)})),
        ),
        (
            "response.output_item.done",
            json!({"output_index": 0, "item": message}),
        ),
        ("response.completed", json!({"response": whole})),
    ]);
    let numbered = events.into_iter().enumerate();
    let events = numbered
        .map(|(n, (kind, fields))| event(kind, with(fields, json!({"sequence_number": n}))));
    (whole, Some(events.collect()))
}

fn messages(number: usize, model: &Value, pieces: &[String]) -> Shapes {
    let started = json!({
        "id": format!("msg_{number}"), "type": "message", "role": "assistant", "model": model,
        "content": [], "stop_reason": null, "usage": {"input_tokens": 10, "output_tokens": 1},
    });
    let whole = with(
        started.clone(),
        json!({
            "content": [{"type": "text", "text": pieces.concat()}],
            "stop_reason": "end_turn",
            "usage": {"input_tokens": 10, "output_tokens": 5},
        }),
    );

    let mut events = vec![
        event("message_start", json!({"message": started})),
        event(
            "content_block_start",
            json!({"index": 0, "content_block": {"type": "text", "text": ""}}),
        ),
    ];
    events.extend(pieces.iter().map(|piece| {
        event(
            "content_block_delta",
            json!({"index": 0, "delta": {"type": "text_delta", "text": piece}}),
        )
    }));
    events.extend([
        event("content_block_stop", json!({"index": 0})),
        event(
            "message_delta",
            json!({"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}}),
        ),
        event("message_stop", json!({})),
    ]);
    (whole, Some(events))
}

fn event(kind: &str, fields: Value) -> String {
    format!(
        "event: {kind}\ndata: {}\n\n",
        with(json!({"type": kind}), fields)
    )
}

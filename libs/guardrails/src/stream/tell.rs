//! Makes answers of the gateway's own, and tells a whole answer as a stream.

use std::time::SystemTime;

use cachecar_core::json::{Json, Node};
use cachecar_core::sse::Frame;
use cachecar_core::{ApiError, Endpoint, Events, Request};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::unreadable;

/// A complete answer that says `text`. It reports the usage of `original`, for that was billed.
pub fn fixed_answer(
    request: &Request,
    text: &str,
    original: Option<&Json>,
    is_stream: bool,
) -> Value {
    let id = |prefix| format!("{prefix}guardrail{:016x}", fastrand::u64(..));
    let now = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs();
    let model = request.model();
    let mut answer = match request.endpoint {
        Endpoint::Chat => json!({
            "id": id("chatcmpl-"), "object": "chat.completion", "created": now, "model": model,
            "choices": [{
                "index": 0, "message": {"role": "assistant", "content": text},
                "finish_reason": "stop",
            }],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        }),
        Endpoint::Messages => json!({
            "id": id("msg_"), "type": "message", "role": "assistant", "model": model,
            "content": [{"type": "text", "text": text}],
            "stop_reason": "end_turn", "stop_sequence": null,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }),
        _ => json!({
            "id": id("resp_"), "object": "response", "created_at": now, "model": model,
            "status": "completed", "error": null, "incomplete_details": null,
            "output": [{
                "id": id("msg_"), "type": "message", "role": "assistant", "status": "completed",
                "content": [{"type": "output_text", "text": text, "annotations": []}],
            }],
            "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
            "usage": {
                "input_tokens": 0, "input_tokens_details": {"cached_tokens": 0},
                "output_tokens": 0, "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": 0,
            },
        }),
    };
    let wants_usage = request.fields().at(&["stream_options", "include_usage"]);
    if is_stream
        && request.endpoint == Endpoint::Chat
        && wants_usage.and_then(Node::as_bool) != Some(true)
    {
        answer["usage"] = Value::Null;
    }
    // Its id is left behind: with that, a next turn could ask the provider to repeat it.
    for name in ["model", "usage"] {
        let node = original.and_then(|original| original.root().get(name));
        if let Some(value) = node.and_then(|node| serde_json::from_slice(node.raw()).ok()) {
            answer[name] = value;
        }
    }
    answer
}

/// `whole` is an object whose choices, content or output are objects too.
pub fn tell(endpoint: Endpoint, whole: &Json) -> Result<Events, ApiError> {
    let whole: Value = serde_json::from_slice(whole.bytes()).map_err(|_| unreadable())?;
    let frames = match endpoint {
        Endpoint::Chat => chat(whole),
        Endpoint::Messages => named(message(whole)),
        _ => named(response(whole)),
    };
    Ok(stream::iter(frames).map(Ok).boxed())
}

fn named(events: Vec<Value>) -> Vec<Frame> {
    let frame = |event: Value| Frame::new(event["type"].as_str(), event.to_string().as_bytes());
    events.into_iter().map(frame).collect()
}

/// `base`, with the members of `more` set.
fn with(base: &Value, more: Value) -> Value {
    let mut members = base.as_object().cloned().unwrap_or_default();
    if let Value::Object(more) = more {
        members.extend(more);
    }
    members.into()
}

fn remove(object: &mut Value, name: &str) -> Value {
    let member = object.as_object_mut().and_then(|it| it.shift_remove(name));
    member.unwrap_or_default()
}

fn list(value: &Value) -> impl Iterator<Item = (usize, &Value)> {
    value.as_array().into_iter().flatten().enumerate()
}

fn chat(mut whole: Value) -> Vec<Frame> {
    let (choices, usage) = (remove(&mut whole, "choices"), remove(&mut whole, "usage"));
    let chunk = |choices| {
        with(
            &whole,
            json!({"object": "chat.completion.chunk", "choices": choices}),
        )
    };
    let mut chunks = Vec::new();
    for (position, choice) in list(&choices) {
        let mut choice = with(&json!({"index": position}), choice.clone());
        let mut delta = remove(&mut choice, "message");
        let calls = delta.get_mut("tool_calls").and_then(Value::as_array_mut);
        for (index, call) in calls.into_iter().flatten().enumerate() {
            *call = with(call, json!({"index": index}));
        }
        let (index, logprobs) = (choice["index"].clone(), remove(&mut choice, "logprobs"));
        // The SDK takes a first chunk's logprobs twice, so the role goes ahead by itself.
        let role = json!({"role": remove(&mut delta, "role")});
        chunks.extend(
            [
                json!({"index": index, "delta": role, "finish_reason": null}),
                json!({"index": index, "delta": delta, "logprobs": logprobs, "finish_reason": null}),
                with(&choice, json!({"delta": {}})),
            ]
            .map(|choice| chunk(json!([choice]))),
        );
    }
    if !usage.is_null() {
        chunks.push(with(&chunk(json!([])), json!({"usage": usage})));
    }
    let frames = chunks
        .iter()
        .map(|it| Frame::new(None, it.to_string().as_bytes()));
    frames.chain([Frame::done()]).collect()
}

fn message(mut whole: Value) -> Vec<Value> {
    let content = remove(&mut whole, "content");
    let unfinished = json!({"content": [], "stop_reason": null, "stop_sequence": null});
    let mut events = vec![json!({"type": "message_start", "message": with(&whole, unfinished)})];
    for (index, block) in list(&content) {
        let mut block = block.clone();
        let mut deltas = Vec::new();
        for name in ["text", "thinking", "signature"] {
            if let Some(text) = block.get_mut(name).filter(|it| it.is_string()) {
                let text = std::mem::replace(text, "".into());
                deltas.push(json!({"type": format!("{name}_delta"), name: text}));
            }
        }
        if let Some(input) = block.get_mut("input") {
            let input = std::mem::replace(input, json!({}));
            let text = input
                .as_str()
                .map_or_else(|| input.to_string(), String::from);
            deltas.push(json!({"type": "input_json_delta", "partial_json": text}));
        }
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        let delta = |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
        events.extend(deltas.into_iter().map(delta));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let stop =
        json!({"stop_reason": whole["stop_reason"], "stop_sequence": whole["stop_sequence"]});
    let usage = with(&json!({"output_tokens": 0}), whole["usage"].clone());
    events.push(json!({"type": "message_delta", "delta": stop, "usage": usage}));
    events.push(json!({"type": "message_stop"}));
    events
}

fn response(whole: Value) -> Vec<Value> {
    let unfinished = json!({
        "status": "in_progress", "output": [], "usage": null, "error": null,
        "incomplete_details": null,
    });
    let started = with(&whole, unfinished);
    let mut events = vec![
        json!({"type": "response.created", "response": started}),
        json!({"type": "response.in_progress", "response": started}),
    ];
    for (index, item) in list(&whole["output"]) {
        output_item(index, item, &mut events);
    }
    let status = whole["status"].as_str();
    let status = status.filter(|it| matches!(*it, "incomplete" | "failed"));
    let kind = format!("response.{}", status.unwrap_or("completed"));
    events.push(json!({"type": kind, "response": whole}));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = number.into();
    }
    events
}

fn output_item(index: usize, item: &Value, events: &mut Vec<Value>) {
    let at = json!({"item_id": item["id"], "output_index": index});
    let mut empty = item.clone();
    let mut inner = Vec::new();
    for (field, events_of, place) in [
        ("summary", "reasoning_summary_part", "summary_index"),
        ("content", "content_part", "content_index"),
    ] {
        for (position, part) in list(&item[field]) {
            empty[field] = json!([]);
            let at = with(&at, json!({place: position}));
            let event = |end, part| {
                with(
                    &at,
                    json!({"type": format!("response.{events_of}.{end}"), "part": part}),
                )
            };
            let (empty_part, text) = text_events(part, &at);
            inner.push(event("added", empty_part));
            inner.extend(text);
            inner.push(event("done", part.clone()));
        }
    }
    let (mut empty, text) = text_events(&empty, &at);
    if let Some(status) = empty.get_mut("status") {
        *status = "in_progress".into();
    }
    events
        .push(json!({"type": "response.output_item.added", "output_index": index, "item": empty}));
    events.extend(inner.into_iter().chain(text));
    events.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
}

/// An item or part without its text, and the events that bring the text.
fn text_events(holder: &Value, at: &Value) -> (Value, Vec<Value>) {
    let (field, kind, more) = match holder["type"].as_str().unwrap_or_default() {
        "output_text" => {
            let logprobs = holder.get("logprobs").cloned().unwrap_or(json!([]));
            ("text", "output_text", json!({"logprobs": logprobs}))
        }
        "refusal" => ("refusal", "refusal", Value::Null),
        "reasoning_text" => ("text", "reasoning_text", Value::Null),
        "summary_text" => ("text", "reasoning_summary_text", Value::Null),
        "function_call" => (
            "arguments",
            "function_call_arguments",
            json!({"name": holder["name"]}),
        ),
        "custom_tool_call" => ("input", "custom_tool_call_input", Value::Null),
        _ => return (holder.clone(), Vec::new()),
    };
    let at = with(at, more);
    let event = |end, name: &str| {
        with(
            &at,
            json!({"type": format!("response.{kind}.{end}"), name: holder[field]}),
        )
    };
    let events = vec![event("delta", "delta"), event("done", field)];
    (with(holder, json!({field: ""})), events)
}

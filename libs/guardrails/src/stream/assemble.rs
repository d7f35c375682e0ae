//! Adds a stream's events up to the answer that they tell, as the SDKs do.

use std::collections::BTreeMap;

use cachecar_core::Endpoint;
use cachecar_core::json::Json;
use cachecar_core::sse::Frame;
use serde_json::{Map, Value, json};

type Object = Map<String, Value>;

/// `None` if the events are not those of this endpoint.
pub fn assemble(endpoint: Endpoint, frames: &[Frame]) -> Option<Value> {
    let mut is_readable = true;
    let events = frames.iter().filter_map(Frame::json).map_while(|event| {
        let event = event
            .ok()
            .and_then(|it| serde_json::from_slice(it.bytes()).ok());
        is_readable = event.is_some();
        event
    });
    let whole = match endpoint {
        Endpoint::Chat => chat(events),
        Endpoint::Messages => message(events),
        _ => response(events),
    };
    whole.filter(|_| is_readable).map(Value::Object)
}

fn take_object(object: &mut Object, name: &str) -> Option<Object> {
    match object.shift_remove(name)? {
        Value::Object(member) => Some(member),
        _ => None,
    }
}

fn index(object: &Object, name: &str) -> Option<u64> {
    object.get(name)?.as_u64()
}

/// Later values win, but `null` erases nothing.
fn overwrite(whole: &mut Object, later: Object) {
    for (name, value) in later {
        if !value.is_null() || !whole.contains_key(&name) {
            whole.insert(name, value);
        }
    }
}

/// Joins text and lists, whatever their names.
fn accumulate(whole: &mut Object, delta: Object) {
    for (name, piece) in delta {
        let is_repeated = matches!(&*name, "role" | "type" | "id" | "name" | "format");
        match (whole.entry(name).or_insert(Value::Null), piece) {
            (_, Value::Null) => {}
            (Value::String(_), Value::String(piece)) if piece.is_empty() => {}
            (Value::String(text), Value::String(piece)) if !is_repeated => *text += &piece,
            (Value::Object(object), Value::Object(piece)) => accumulate(object, piece),
            (Value::Array(items), Value::Array(pieces)) => {
                pieces.into_iter().for_each(|piece| add_item(items, piece));
            }
            (slot, piece) => *slot = piece,
        }
    }
}

fn add_item(items: &mut Vec<Value>, piece: Value) {
    let earlier = match piece.get("index") {
        Some(index) => items.iter_mut().rfind(|it| it.get("index") == Some(index)),
        // Some servers number no tool call, and give the id only with its first piece.
        None if piece["function"].is_object() && piece["id"].is_null() => items.last_mut(),
        None if piece["text"].is_string() => {
            items.last_mut().filter(|it| it["type"] == piece["type"])
        }
        None => None,
    };
    match (earlier, piece) {
        (Some(Value::Object(earlier)), Value::Object(piece)) => accumulate(earlier, piece),
        (_, piece) => items.push(piece),
    }
}

fn chat(chunks: impl Iterator<Item = Object>) -> Option<Object> {
    let mut whole = Object::new();
    let mut choices = BTreeMap::<u64, Object>::new();
    for mut chunk in chunks {
        let pieces = chunk.shift_remove("choices").unwrap_or_default();
        let pieces: Option<Vec<Object>> = serde_json::from_value(pieces).ok()?;
        for (mut piece, position) in pieces.into_iter().flatten().zip(0..) {
            let index = index(&piece, "index").unwrap_or(position);
            let choice = choices.entry(index).or_default();
            let mut added = Object::new();
            added.insert("index".into(), index.into());
            let delta = take_object(&mut piece, "delta").unwrap_or_default();
            added.insert("message".into(), delta.into());
            added.extend(piece.shift_remove_entry("logprobs"));
            accumulate(choice, added);
            piece.shift_remove("message");
            overwrite(choice, piece);
        }
        overwrite(&mut whole, chunk);
    }
    for message in choices
        .values_mut()
        .filter_map(|it| it["message"].as_object_mut())
    {
        message.entry("role").or_insert("assistant".into());
        message.entry("content").or_insert(Value::Null);
        let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut);
        for call in calls.into_iter().flatten().filter_map(Value::as_object_mut) {
            call.shift_remove("index");
        }
    }
    whole.shift_remove("obfuscation");
    whole.insert("object".into(), "chat.completion".into());
    whole.insert("choices".into(), choices.into_values().collect());
    Some(whole)
}

fn message(events: impl Iterator<Item = Object>) -> Option<Object> {
    let mut whole = Object::new();
    let mut blocks = BTreeMap::<u64, Object>::new();
    for mut event in events {
        let kind = event.shift_remove("type").unwrap_or_default();
        let at = index(&event, "index");
        match kind.as_str().unwrap_or_default() {
            "message_start" => whole = take_object(&mut event, "message")?,
            "content_block_start" => {
                let block = take_object(&mut event, "content_block")?;
                accumulate(blocks.entry(at?).or_default(), block);
            }
            "content_block_delta" => {
                let mut delta = take_object(&mut event, "delta")?;
                delta.shift_remove("type");
                if let Some(citation) = delta.shift_remove("citation") {
                    delta.insert("citations".into(), json!([citation]));
                }
                accumulate(blocks.get_mut(&at?)?, delta);
            }
            "message_delta" => {
                let mut usage = take_object(&mut whole, "usage").unwrap_or_default();
                overwrite(
                    &mut usage,
                    take_object(&mut event, "usage").unwrap_or_default(),
                );
                overwrite(&mut whole, take_object(&mut event, "delta")?);
                overwrite(&mut whole, event);
                whole.insert("usage".into(), usage.into());
            }
            _ => {}
        }
    }
    for block in blocks.values_mut() {
        if let Some(text) = block.shift_remove("partial_json").filter(|it| it != "") {
            // Input that is cut short or names a member twice stays text, so that none is lost.
            let json = text.as_str().and_then(|it| Json::parse(it.to_owned()).ok());
            let input = json.and_then(|it| serde_json::from_slice::<Object>(it.bytes()).ok());
            block.insert("input".into(), input.map_or(text, Value::Object));
        }
    }
    whole.insert("content".into(), blocks.into_values().collect());
    Some(whole)
}

fn response(events: impl Iterator<Item = Object>) -> Option<Object> {
    let mut whole = None;
    let mut items = BTreeMap::new();
    for mut event in events {
        whole = take_object(&mut event, "response").or(whole);
        if event
            .get("type")
            .is_some_and(|it| it == "response.output_item.done")
        {
            items.insert(
                index(&event, "output_index"),
                take_object(&mut event, "item")?,
            );
        }
    }
    // Some servers leave the output out of the last event.
    let mut whole = whole?;
    if whole
        .get("output")
        .and_then(Value::as_array)
        .is_none_or(Vec::is_empty)
    {
        whole.insert("output".into(), items.into_values().collect());
    }
    Some(whole)
}

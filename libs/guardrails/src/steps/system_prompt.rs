//! The `systemPrompt` step.

use std::borrow::Cow;

use cachecar_core::Endpoint;
use cachecar_core::json::{Edits, Json, JsonError, Kind, Node, quote};
use cachecar_crds::chain::spec::Placement;

/// The list of messages, and the field that holds the system prompt if the API has one.
fn fields(endpoint: Endpoint) -> (&'static str, Option<&'static str>) {
    match endpoint {
        Endpoint::Responses => ("input", Some("instructions")),
        Endpoint::Messages => ("messages", Some("system")),
        _ => ("messages", None),
    }
}

fn is_system(message: Node<'_>) -> bool {
    let role = message.text("role").unwrap_or_default();
    ["system", "developer"]
        .iter()
        .any(|it| role.eq_ignore_ascii_case(it))
}

fn is_blank(content: Node<'_>) -> bool {
    match content.as_str() {
        Some(text) => text.trim().is_empty(),
        None => content
            .items()
            .all(|part| part.get("text").is_some_and(is_blank)),
    }
}

/// The texts of the system prompt, in order. An empty one is none.
pub fn read(endpoint: Endpoint, body: &Json) -> Vec<Cow<'_, str>> {
    let (list, field) = fields(endpoint);
    let root = body.root();
    let messages = root.list(list).filter(|message| is_system(*message));
    let contents = field.and_then(|field| root.get(field)).into_iter();
    contents
        .chain(messages.filter_map(|message| message.get("content")))
        .flat_map(|content| {
            let parts = content.items().filter_map(|part| part.text("text"));
            content.as_str().into_iter().chain(parts)
        })
        .filter(|text| !text.trim().is_empty())
        .collect()
}

/// Puts `content` first, and with `Override` removes every other system prompt.
pub fn write(
    endpoint: Endpoint,
    body: &Json,
    content: &str,
    placement: Placement,
) -> Result<Json, JsonError> {
    let (list, field) = fields(endpoint);
    if placement == Placement::Override {
        let mut edits = Edits::new(body);
        if let Some(messages) = body.root().get(list) {
            edits.remove_items(messages, is_system);
        }
        if let Some(old) = field.and_then(|field| body.root().get(field)) {
            edits.replace(old, "null");
        }
        return write(endpoint, &edits.into_json()?, content, Placement::Prepend);
    }

    let root = body.root();
    let mut edits = Edits::new(body);
    let message = || format!(r#"{{"role":"system","content":{}}}"#, quote(content));
    match (field, root.list(list).next(), root.get(list)) {
        (Some(field), ..) => prepend(&mut edits, endpoint, root, field, content),
        // Many chat templates take only one system message.
        (None, Some(first), _) if is_system(first) => {
            prepend(&mut edits, endpoint, first, "content", content);
        }
        (None, Some(first), _) => edits.insert_before(first, &message()),
        (None, None, Some(messages)) => edits.replace(messages, format!("[{}]", message())),
        (None, None, None) => edits.set(root, list, &format!("[{}]", message())),
    }
    edits.into_json()
}

fn prepend<'a>(
    edits: &mut Edits<'a>,
    endpoint: Endpoint,
    object: Node<'a>,
    field: &str,
    content: &str,
) {
    let old = object.get(field).filter(|old| !is_blank(*old));
    if let Some(first) = old.and_then(|old| old.items().next()) {
        let part = match endpoint {
            Endpoint::Responses => r#""role":"system","content""#,
            _ => r#""type":"text","text""#,
        };
        edits.insert_before(first, &format!("{{{part}:{}}}", quote(content)));
    } else if let Some(old) = old.filter(|old| old.kind() == Kind::String) {
        // The caller's text keeps its bytes: only the quotes between the two go.
        let ahead = quote(&format!("{content}\n\n"));
        let ahead = &ahead.as_bytes()[..ahead.len() - 1];
        edits.replace(old, [ahead, &old.raw()[1..]].concat());
    } else {
        edits.set(object, field, &quote(content));
    }
}

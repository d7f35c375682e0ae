//! The edits to a system prompt that several dialects share.

use cachecar_core::json::{Edits, Kind, Node, quote};

/// Whether a message is a system prompt, as a server that ignores case would read it.
pub fn is_system(message: Node<'_>) -> bool {
    let role = message.text("role").unwrap_or_default();
    ["system", "developer"]
        .iter()
        .any(|it| role.eq_ignore_ascii_case(it))
}

/// Puts `text` ahead of a member that is a string or a list. `part` is the text as a list's item.
pub fn prepend<'a>(object: Node<'a>, name: &str, text: &str, part: &str, edits: &mut Edits<'a>) {
    let old = object.get(name).filter(|old| !is_blank(*old));
    if let Some(first) = old.and_then(|old| old.items().next()) {
        edits.insert_before(first, part);
    } else if let Some(old) = old.filter(|old| old.kind() == Kind::String) {
        // The caller's text keeps its bytes: only the quotes between the two go.
        let ahead = quote(&format!("{text}\n\n"));
        let ahead = &ahead.as_bytes()[..ahead.len() - 1];
        edits.replace(old, [ahead, &old.raw()[1..]].concat());
    } else {
        edits.set(object, name, &quote(text));
    }
}

/// Puts an item first in a list, which need not exist.
pub fn push_front<'a>(object: Node<'a>, list: &str, item: &str, edits: &mut Edits<'a>) {
    match object.list(list).next() {
        Some(first) => edits.insert_before(first, item),
        None => edits.set(object, list, &format!("[{item}]")),
    }
}

/// Removes the system messages of a list, and empties the member for a system prompt.
pub fn remove<'a>(fields: Node<'a>, list: &str, member: Option<&str>, edits: &mut Edits<'a>) {
    if let Some(messages) = fields.get(list) {
        edits.remove_items(messages, is_system);
    }
    if let Some(old) = member.and_then(|name| fields.get(name)) {
        edits.replace(old, "null");
    }
}

fn is_blank(content: Node<'_>) -> bool {
    match content.as_str() {
        Some(text) => text.trim().is_empty(),
        None => content
            .items()
            .all(|part| part.get("text").is_some_and(is_blank)),
    }
}

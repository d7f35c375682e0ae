//! OpenAI's `prompt_cache_key`, and a breakpoint for the models that take one.

use cachecar_core::KeyHasher;
use cachecar_core::json::{Edits, Kind, Node};

use super::Support;
use super::prompt::{Prompt, size};
use crate::Target;

const EXPLICIT: &str = r#"{"mode":"explicit"}"#;
const BREAKPOINT: &str = "prompt_cache_breakpoint";

pub fn plan<'a>(
    target: &Target,
    prompt: &Prompt<'a>,
    support: Support,
    is_chat: bool,
    edits: &mut Edits<'a>,
) {
    let key = key(target, prompt, support);
    edits.set(
        prompt.fields,
        "prompt_cache_key",
        &format!(r#""cachecar-{}""#, &key[..32]),
    );
    // Explicit mode with no breakpoint would turn the cache off.
    if support.breakpoints && add_breakpoint(prompt, support, is_chat, edits).is_some() {
        edits.set(prompt.fields, "prompt_cache_options", EXPLICIT);
    }
}

/// Hashes only what no later turn changes. Tools and system messages that are long enough to be
/// cached make a key that conversations share; otherwise the opening message sets this one apart.
fn key(target: &Target, prompt: &Prompt<'_>, support: Support) -> String {
    let is_system = |message: &Node<'_>| {
        matches!(
            message.text("role").as_deref(),
            Some("system" | "developer")
        )
    };
    let head = || prompt.head().chain(prompt.messages().take_while(is_system));
    let opening = prompt.messages().find(|message| !is_system(message));
    let mut hasher = KeyHasher::default();
    hasher.part(&**target.provider()).part(&**target.model());
    for node in head().chain(opening.filter(|_| !support.is_reached_by(size(head())))) {
        hasher.part(node.raw());
    }
    hasher.finish().to_string()
}

/// Marks the last part of the prefix that can take a breakpoint.
fn add_breakpoint<'a>(
    prompt: &Prompt<'a>,
    support: Support,
    is_chat: bool,
    edits: &mut Edits<'a>,
) -> Option<()> {
    let mut prefix: Vec<_> = prompt.messages().collect();
    prefix.pop();
    let mut places = prefix.iter().enumerate().rev();
    let (index, place) = places.find_map(|(index, it)| Some((index, place_in(*it, is_chat)?)))?;
    if !support.is_reached_by(size(prompt.head()) + size(prefix[..=index].iter().copied())) {
        return None;
    }
    if place.kind() == Kind::Object {
        edits.set(place, BREAKPOINT, EXPLICIT);
    } else {
        let kind = if is_chat { "text" } else { "input_text" };
        edits.wrap(
            place,
            &format!(r#"[{{"type":"{kind}","text":"#),
            &format!(r#","{BREAKPOINT}":{EXPLICIT}}}]"#),
        );
    }
    Some(())
}

/// A message's last content part, or its content if that is a string.
fn place_in(message: Node<'_>, is_chat: bool) -> Option<Node<'_>> {
    let content = match (
        message.text("role").as_deref(),
        message.text("type").as_deref(),
    ) {
        // In Responses, what the model wrote is output, which takes none.
        (Some("assistant"), _) if !is_chat => None,
        (Some("system" | "developer" | "user" | "assistant" | "tool"), _) => message.get("content"),
        (_, Some("function_call_output")) => message.get("output"),
        _ => None,
    }?;
    if content.kind() == Kind::String {
        return Some(content).filter(|text| text.raw() != b"\"\"");
    }
    content.items().last().filter(|part| {
        let kind = part.text("type").unwrap_or_default();
        matches!(
            &*kind,
            "text" | "image_url" | "file" | "input_text" | "input_image" | "input_file"
        )
    })
}

//! The pieces of a chat completion. A chunk's delta has the shape of a whole message.

use std::fmt::Write;

use cachecar_core::json::{Kind, Node};

use super::Chat;
use crate::decode::{Name, Reading};
use crate::meaning::{Meaning, Member};
use crate::usage::PROMPT_AND_COMPLETION;
use crate::{Dialect, Failure, Finish, Part, PartKind, Piece, Site, Texts};

pub fn completion(body: Node<'_>, reading: &mut Reading) {
    if body.list("choices").any(|it| it.get("message").is_none()) {
        reading.push(Piece::Unreadable);
    }
    read(body, "message", reading);
}

pub fn chunk(chunk: Node<'_>, reading: &mut Reading) {
    read(chunk, "delta", reading);
}

fn read(body: Node<'_>, content: &str, reading: &mut Reading) {
    reading.envelope(body, ["id", "model"]);
    let mut usage = body.get("usage").or(body.at(&["x_groq", "usage"]));
    for (position, choice) in (0..).zip(body.list("choices")) {
        let number = choice.count("index").map_or(position, |it| it as u32);
        // So that a choice which never says anything is known to be unfinished.
        reading.part(Name::new(number, None, "choice"), PartKind::Aside);
        if let Some(message) = choice.get(content) {
            let is_whole = content == "message";
            Message {
                choice: number,
                is_whole,
                reading,
            }
            .read(message);
        }
        if let Some(failure) = Failure::within(choice) {
            reading.fail(failure);
        }
        if let Some(word) = choice.text("finish_reason").filter(|it| !it.is_empty()) {
            reading.finish(number, finish(&word, choice), &word);
        }
        usage = usage.or(choice.get("usage"));
    }
    PROMPT_AND_COMPLETION.read(usage, reading);
    reading.sources(body);
}

fn finish(word: &str, choice: Node<'_>) -> Finish {
    match &*word.to_ascii_lowercase() {
        "stop" | "tool_calls" | "function_call" => Finish::Stop,
        // Together's, Text Generation Inference's, and Anthropic's by way of a proxy.
        "eos" | "eos_token" | "stop_sequence" | "end_turn" | "tool_use" => Finish::Stop,
        "length" if choice.has("native_finish_reason", super::encode::WINDOW) => {
            Finish::ContextWindow
        }
        "length" => Finish::TokenLimit,
        "model_length" => Finish::ContextWindow,
        "content_filter" => Finish::Filtered,
        "abort" | "error" => Finish::Aborted,
        _ => Finish::Other,
    }
}

struct Message<'r> {
    choice: u32,
    is_whole: bool,
    reading: &'r mut Reading,
}

impl Message<'_> {
    fn read(&mut self, message: Node<'_>) {
        // A model thinks before it speaks, in whatever order the members stand.
        for label in ["reasoning_content", "reasoning"] {
            self.text(label, PartKind::Thinking, message.get(label));
        }
        for (name, value) in message.members().filter(|(_, it)| !it.is_empty()) {
            match (&*name.as_str().unwrap_or_default(), value.kind()) {
                ("role" | "tool_calls" | "function_call", _) => {}
                ("reasoning" | "reasoning_content", Kind::String) => {}
                ("content", Kind::String) => self.text("content", PartKind::Text, Some(value)),
                ("content", Kind::Array) => value.items().for_each(|part| self.part(part)),
                ("refusal", _) => self.text("refusal", PartKind::Refusal, Some(value)),
                ("reasoning_details" | "thinking_blocks", Kind::Array) => self.details(value),
                (name, _) => self.other(Member {
                    parent: "delta",
                    object: message,
                    name,
                    value,
                }),
            }
        }
        for (position, call) in (0..).zip(message.list("tool_calls")) {
            self.call(call, position);
        }
        if let Some(function) = message.get("function_call") {
            let part = self
                .reading
                .part(self.name(None, "function_call"), PartKind::Call);
            self.reading.call(part, None, function.text("name"));
            self.reading.delta(part, function.get("arguments"));
        }
    }

    fn name(&self, index: Option<u64>, label: &'static str) -> Name {
        Name::new(self.choice, index, label)
    }

    fn text(&mut self, label: &'static str, kind: PartKind, text: Option<Node<'_>>) {
        if let Some(text) = text {
            self.reading.text(self.name(None, label), kind, text);
        }
    }

    /// Mistral's content is now a string and now a list, and all of it is one text.
    fn part(&mut self, part: Node<'_>) {
        self.text("content", PartKind::Text, part.get("text"));
        self.text("thinking", PartKind::Thinking, part.get("thinking"));
        for thought in part.list("thinking") {
            self.text("thinking", PartKind::Thinking, thought.get("text"));
        }
        if let Some(thinking) = self.reading.find(&self.name(None, "thinking")) {
            self.reading.signature(thinking, part.text("signature"));
        }
    }

    /// OpenRouter's and LiteLLM's copies of the thinking, which carry its signature.
    fn details(&mut self, details: Node<'_>) {
        for (position, detail) in (0..).zip(details.items()) {
            let index = Some(detail.count("index").unwrap_or(position));
            let part = self
                .reading
                .part(self.name(index, "detail"), PartKind::Aside);
            self.reading.expect_signature(part);
            self.reading
                .delta(part, detail.get("text").or(detail.get("thinking")));
            self.reading.signature(part, detail.text("signature"));
            if let Some(summary) = detail.get("summary") {
                self.reading
                    .text(self.name(index, "summary"), PartKind::Aside, summary);
            }
        }
    }

    /// Clients add up the strings of any member, so each of them is a part.
    fn other(&mut self, member: Member<'_>) {
        let Member { name, value, .. } = member;
        let cites = |note: Node<'_>| note.has("type", "url_citation");
        match name {
            "executed_tools" => self.reading.push(Piece::Hosted),
            "annotations" if value.items().any(cites) => self.reading.push(Piece::Hosted),
            "audio" | "images" => {
                _ = self.reading.part(self.name(None, "media"), PartKind::Other);
            }
            _ => {}
        }
        if self.is_whole || Chat.meaning(member) == Meaning::NotText {
            return;
        }
        for text in Texts::of(&Chat, value, true).texts {
            let node = text.node.filter(|_| text.site == Site::Prose);
            if let Some((node, label)) = node.and_then(|it| Some((it, label(it)?))) {
                self.reading
                    .text(Name::new(self.choice, None, label), PartKind::Aside, node);
            }
        }
    }

    fn call(&mut self, call: Node<'_>, position: u64) {
        let custom = call.get("custom");
        let kind = if custom.is_some() {
            PartKind::FreeCall
        } else {
            PartKind::Call
        };
        let inner = call.get("function").or(custom).unwrap_or(call);
        let part = self.identify(call, position, kind);
        if self.is_whole {
            self.reading.push(Piece::Native(part, call.spot()));
        }
        self.reading.call(part, call.text("id"), inner.text("name"));
        match inner.get("arguments").or(inner.get("input")) {
            Some(object) if object.kind() == Kind::Object => {
                self.reading.whole_text(part, Some(object))
            }
            text => self.reading.delta(part, text),
        }
    }

    /// A piece belongs to the call that has its id, or else to the latest with its index. Some
    /// servers number no call, some number all of them 0, and some change the id with each piece.
    fn identify(&mut self, call: Node<'_>, position: u64, kind: PartKind) -> Part {
        if self.is_whole {
            return self.reading.part(self.name(Some(position), "call"), kind);
        }
        let slot = self.name(call.count("index"), "call");
        let latest = self.reading.latest.get(&slot).copied();
        let id = call.text("id").filter(|id| !id.is_empty());
        let by_id = id.map(|id| Name {
            label: format!("{id:.64}").into(),
            ..slot.clone()
        });
        let function = call.get("function").or(call.get("custom"));
        let is_named = function
            .and_then(|it| it.get("name"))
            .is_some_and(|it| !it.is_empty());
        let follows_whole = is_named && latest.is_some_and(|it| self.reading.is_balanced(it));
        let has_arguments = function
            .and_then(|it| it.get("arguments"))
            .is_some_and(|it| !it.is_empty());
        let known = by_id.as_ref().and_then(|it| self.reading.find(it));
        let fresh = self.name(Some(self.reading.count()), "unnamed call");
        let part = match (known, by_id, latest) {
            (Some(known), ..) => known,
            (None, Some(name), _) if is_named || latest.is_none() => self.reading.part(name, kind),
            (.., Some(latest)) if !(follows_whole && has_arguments) => latest,
            _ => self.reading.part(fresh, kind),
        };
        if let Some(displaced) = latest.filter(|it| *it != part && self.reading.is_balanced(*it)) {
            self.reading.end(displaced);
        }
        if part.number < self.reading.count() as u32 {
            self.reading.latest.insert(slot, part);
        }
        part
    }
}

/// The way from a delta down to one of its strings. `None` for a string that is whole, as in an
/// item that has no index and is appended to its list.
fn label(string: Node<'_>) -> Option<String> {
    const PIECES: [&str; 4] = ["text", "arguments", "input", "summary"];
    let trail = string.trail();
    let is_piece = trail
        .last()?
        .1
        .is_ok_and(|name| PIECES.iter().any(|it| name.is(it)));
    let mut label = String::new();
    // The chunk, its choices and the choice come first.
    for (depth, (_, step)) in trail.iter().enumerate().skip(3) {
        let index = trail
            .get(depth + 1)
            .and_then(|(item, _)| item.count("index"));
        match (step, index) {
            (Ok(name), _) => write!(label, ".{}", name.as_str()?).ok()?,
            (Err(_), Some(index)) => write!(label, "[{index}]").ok()?,
            (Err(position), None) if is_piece => write!(label, "[{position}]").ok()?,
            (Err(_), None) => return None,
        }
    }
    Some(label)
}

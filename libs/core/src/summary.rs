//! Reads an answer to learn how it ended and what it cost.
//!
//! Every failure here arrives under HTTP 200. Good endings are listed and all others are bad,
//! because providers keep adding ways to stop.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::json::{Json, Node};
use crate::sse::Frame;
use crate::{Endpoint, Tokens};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub ending: Ending,
    pub calls_tools: bool,
    pub tokens: Tokens,
}

/// From best to worst; an answer with several choices ends as its worst does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    #[default]
    Complete,
    TokenLimit,
    BadToolArguments,
    /// Filtered, refused, paused or aborted, or closed with no reason given.
    Unfinished,
    /// Not the JSON that this endpoint answers with.
    Unreadable,
    /// A stream that stopped with no sign that it had ended.
    Cut,
    /// The provider reported an error inside the answer.
    Error,
}

impl Summary {
    pub fn of_body(endpoint: Endpoint, body: &Bytes) -> Self {
        let mut reader = Reader::new(endpoint);
        if endpoint == Endpoint::Embeddings {
            reader.embeddings(body);
        } else if let Ok(json) = Json::parse(body.clone()) {
            reader.whole(json.root());
        } else {
            reader.note(Ending::Unreadable);
        }
        reader.closed = true;
        reader.finish()
    }
}

/// Follows a stream frame by frame.
pub struct Reader {
    endpoint: Endpoint,
    worst: Ending,
    tokens: Tokens,
    /// Whether each choice has given its reason for stopping. Only chat has more than one.
    stopped: BTreeMap<u64, bool>,
    /// Tool arguments so far, by choice and call.
    arguments: BTreeMap<(u64, u64), String>,
    calls_tools: bool,
    /// Whether the stream's last event has come.
    closed: bool,
}

impl Reader {
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            worst: Ending::Complete,
            tokens: Tokens::default(),
            stopped: BTreeMap::new(),
            arguments: BTreeMap::new(),
            calls_tools: false,
            closed: false,
        }
    }

    pub fn frame(&mut self, frame: &Frame) {
        // Older llama.cpp builds report errors in a field of their own.
        if frame.event() == Some("error") || frame.field("error").next().is_some() {
            return self.note(Ending::Error);
        }
        match frame.json() {
            Some(Ok(json)) => self.event(json.root()),
            Some(Err(_)) => self.note(Ending::Unreadable),
            None => self.closed |= self.endpoint == Endpoint::Chat && frame.is_done(),
        }
    }

    /// Whether the event that ends the stream has been read.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    pub fn tokens(&self) -> Tokens {
        self.tokens
    }

    pub fn finish(mut self) -> Summary {
        let all_stopped = !self.stopped.is_empty() && self.stopped.values().all(|&stopped| stopped);
        self.note(match (self.closed, all_stopped) {
            (true, true) => Ending::Complete,
            (true, false) => Ending::Unfinished,
            // Some compatible servers never send `[DONE]`. That is no break, and no proof either.
            (false, true) if self.endpoint == Endpoint::Chat => Ending::Unfinished,
            (false, _) => Ending::Cut,
        });
        if !self.arguments.values().all(|text| is_json(text)) {
            self.note(Ending::BadToolArguments);
        }
        Summary {
            ending: self.worst,
            calls_tools: self.calls_tools,
            tokens: self.tokens,
        }
    }

    fn note(&mut self, ending: Ending) {
        self.worst = self.worst.max(ending);
    }

    fn stop(&mut self, choice: u64, ending: Ending) {
        self.stopped.insert(choice, true);
        self.note(ending);
    }

    /// Reads the `error` and `usage` that any answer or event may have.
    fn common(&mut self, object: Node<'_>) {
        if object.get("error").is_some() || object.text("type").as_deref() == Some("error") {
            self.note(Ending::Error);
        }
        if let Some(usage) = object.get("usage") {
            self.tokens.update(self.endpoint, usage);
        }
    }

    fn whole(&mut self, body: Node<'_>) {
        self.common(body);
        match self.endpoint {
            Endpoint::Chat => self.choices(body, "message"),
            Endpoint::Responses => self.response(body),
            Endpoint::Messages => {
                self.calls_tools = body.list("content").any(is_tool_use);
                self.stop_reason(body);
            }
            _ if body.get("answers").or(body.get("runs")).is_some() => {
                self.stop(0, Ending::Complete)
            }
            _ => self.note(Ending::Unreadable),
        }
    }

    fn event(&mut self, event: Node<'_>) {
        self.common(event);
        if self.endpoint == Endpoint::Chat {
            return self.choices(event, "delta");
        }
        let block = (0, index(event, 0));
        match (
            &*event.text("type").unwrap_or_default(),
            event.get("response"),
            event.get("delta"),
        ) {
            (
                "response.completed" | "response.incomplete" | "response.failed",
                Some(response),
                _,
            ) => {
                self.closed = true;
                self.common(response);
                self.response(response);
            }
            ("message_start", ..) => event
                .get("message")
                .into_iter()
                .for_each(|it| self.common(it)),
            ("content_block_start", ..) => {
                self.calls_tools |= event.get("content_block").is_some_and(is_tool_use);
            }
            ("content_block_delta", _, Some(delta)) => {
                // A tool with no parameters streams one empty piece.
                if let Some(piece) = delta.text("partial_json").filter(|piece| !piece.is_empty()) {
                    self.arguments.entry(block).or_default().push_str(&piece);
                }
            }
            ("message_delta", _, Some(delta)) => self.stop_reason(delta),
            ("message_stop", ..) => self.closed = true,
            _ => {}
        }
    }

    fn choices(&mut self, body: Node<'_>, content: &str) {
        for (position, choice) in body.list("choices").enumerate() {
            let number = index(choice, position);
            self.stopped.entry(number).or_default();
            if choice.get("error").is_some() {
                self.note(Ending::Error);
            }
            if let Some(message) = choice.get(content) {
                self.tool_calls(number, message);
                if message.text("refusal").is_some_and(|it| !it.is_empty()) {
                    self.note(Ending::Unfinished);
                }
            } else if content == "message" {
                self.note(Ending::Unreadable);
            }
            match choice.text("finish_reason").as_deref() {
                None | Some("") => {}
                Some("stop" | "tool_calls" | "function_call") => {
                    self.stop(number, Ending::Complete)
                }
                // A translated answer that filled the context window, whatever limit was set.
                Some("length") if choice.get("native_finish_reason").is_some_and(is_window) => {
                    self.stop(number, Ending::Unfinished)
                }
                Some("length") => self.stop(number, Ending::TokenLimit),
                Some(_) => self.stop(number, Ending::Unfinished),
            }
        }
    }

    fn tool_calls(&mut self, choice: u64, message: Node<'_>) {
        let calls = message.list("tool_calls").enumerate();
        let calls = calls.map(|(position, call)| (index(call, position), call.get("function")));
        let legacy = message
            .get("function_call")
            .map(|function| (0, Some(function)));
        for (call, function) in calls.chain(legacy) {
            self.calls_tools = true;
            // A custom tool has no `function`, and its input is free text.
            if let Some(function) = function {
                self.add_arguments((choice, call), function);
            }
        }
    }

    fn add_arguments(&mut self, call: (u64, u64), function: Node<'_>) {
        let piece = function.text("arguments").unwrap_or_default();
        self.arguments.entry(call).or_default().push_str(&piece);
    }

    fn response(&mut self, response: Node<'_>) {
        for (position, item) in response.list("output").enumerate() {
            let kind = item.text("type").unwrap_or_default();
            self.calls_tools |= kind.ends_with("_call");
            if item.list("content").any(|it| it.get("refusal").is_some()) {
                self.note(Ending::Unfinished);
            }
            if kind == "function_call" {
                self.add_arguments((0, position as u64), item);
            }
        }
        let reason = response
            .at(&["incomplete_details", "reason"])
            .and_then(Node::as_str);
        let ending = match (response.text("status").as_deref(), reason.as_deref()) {
            (Some("completed"), _) => Ending::Complete,
            (Some("incomplete"), Some("max_output_tokens")) => Ending::TokenLimit,
            (Some("failed"), _) => Ending::Error,
            _ => Ending::Unfinished,
        };
        self.stop(0, ending);
    }

    fn stop_reason(&mut self, message: Node<'_>) {
        match message.text("stop_reason").as_deref() {
            None => {}
            Some("end_turn" | "stop_sequence" | "tool_use") => self.stop(0, Ending::Complete),
            Some("max_tokens") => self.stop(0, Ending::TokenLimit),
            Some(_) => self.stop(0, Ending::Unfinished),
        }
    }

    /// A batch holds millions of numbers, too many to index, so this skips over the vectors.
    fn embeddings(&mut self, body: &[u8]) {
        #[derive(Deserialize)]
        struct Batch<'a> {
            #[serde(default, borrow)]
            data: Vec<Vector<'a>>,
            error: Option<IgnoredAny>,
            #[serde(borrow)]
            usage: Option<&'a RawValue>,
        }
        #[derive(Deserialize)]
        struct Vector<'a> {
            #[serde(borrow)]
            embedding: Option<&'a RawValue>,
        }

        let Ok(batch) = serde_json::from_slice::<Batch<'_>>(body) else {
            return self.note(Ending::Unreadable);
        };
        if let Some(usage) = batch
            .usage
            .and_then(|usage| Json::parse(usage.get().to_owned()).ok())
        {
            self.tokens.update(self.endpoint, usage.root());
        }
        if batch.error.is_some() {
            self.note(Ending::Error);
        }
        let is_filled = |it: &RawValue| it.get().contains(char::is_alphanumeric);
        let mut vectors = batch.data.iter().map(|vector| vector.embedding);
        if !batch.data.is_empty() && vectors.all(|vector| vector.is_some_and(is_filled)) {
            self.stop(0, Ending::Complete);
        }
    }
}

fn index(node: Node<'_>, position: usize) -> u64 {
    node.get("index")
        .and_then(Node::as_u64)
        .unwrap_or(position as u64)
}

fn is_tool_use(block: Node<'_>) -> bool {
    block
        .text("type")
        .is_some_and(|kind| kind.ends_with("tool_use"))
}

fn is_window(reason: Node<'_>) -> bool {
    reason.is("model_context_window_exceeded")
}

fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

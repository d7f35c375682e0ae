//! Writes the pieces of an answer as a chat completion, or as the chunks of one.

use std::borrow::Cow;
use std::time::SystemTime;

use bytes::Bytes;
use cachecar_core::Tokens;
use cachecar_core::json::Node;
use cachecar_core::sse::Frame;

use super::doc::{Doc, object};
use crate::fault::Fault;

/// A part of an answer, in no provider's terms. Whole answers and streams both reduce to these.
pub enum Piece<'a> {
    Model(Cow<'a, str>),
    Text(Cow<'a, str>),
    Thought(Cow<'a, str>),
    /// A tool call begins. The pieces of its arguments name the same `block`.
    Call {
        block: u64,
        id: Cow<'a, str>,
        name: Cow<'a, str>,
    },
    Arguments {
        block: u64,
        json: Cow<'a, str>,
    },
    BlockEnd(u64),
    Finish(Finish),
    /// Counts so far. They only grow, and a provider may leave out those that it sent before.
    Usage(Usage),
    /// The provider has sent all that a complete answer has.
    Closed,
}

#[derive(Clone, Copy)]
pub enum Finish {
    Stop,
    TokenLimit,
    ContextWindow,
    Filtered,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub uncached: Option<u64>,
    pub cache_read: Option<u64>,
    pub cache_write: Option<u64>,
    pub output: Option<u64>,
    pub reasoning: Option<u64>,
}

impl<'a> Piece<'a> {
    /// A whole tool call.
    pub fn call(
        block: u64,
        id: Cow<'a, str>,
        name: Cow<'a, str>,
        input: Option<Node<'a>>,
    ) -> [Self; 2] {
        let json = String::from_utf8_lossy(input.map_or(b"{}", Node::raw));
        [
            Self::Call { block, id, name },
            Self::Arguments { block, json },
        ]
    }
}

/// The fault of an answer that stopped for a reason which chat has no word for.
pub fn stopped_for(reason: &str) -> Fault {
    Fault::Reported(format!("the model stopped with `{reason:.100}`"))
}

/// Bounds what a stream can make the gateway remember.
const MOST_CALLS: usize = 4096;

pub struct Completion {
    id: String,
    created: u64,
    model: String,
    /// Each tool call's block, and whether any of its arguments have come.
    calls: Vec<(u64, bool)>,
    finish: Option<Finish>,
    tokens: Tokens,
    has_begun: bool,
    is_closed: bool,
}

impl Completion {
    pub fn new(model: &str) -> Self {
        Self {
            id: format!("chatcmpl-{:032x}", fastrand::u128(..)),
            created: SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_secs(),
            model: model.into(),
            calls: Vec::new(),
            finish: None,
            tokens: Tokens::default(),
            has_begun: false,
            is_closed: false,
        }
    }

    pub fn whole(model: &str, pieces: Vec<Piece<'_>>) -> Result<Bytes, Fault> {
        let mut this = Self::new(model);
        let (mut text, mut thought) = (String::new(), String::new());
        let (mut calls, mut arguments) = (Vec::new(), Vec::new());
        for piece in pieces {
            match piece {
                Piece::Text(more) => text += &more,
                Piece::Thought(more) => thought += &more,
                Piece::Call { id, name, .. } => calls.push((id, name)),
                Piece::Arguments { json, .. } => arguments.push(json),
                other => this.note(other),
            }
        }
        let has_calls = !calls.is_empty();
        let calls = calls.into_iter().zip(arguments);
        let calls = calls.map(|((id, name), json)| tool_call(id, name, json));
        let size = text.len() + thought.len();
        let message = object! {
            "role": "assistant",
            "content": if text.is_empty() && has_calls { Doc::NULL } else { text.into() },
            "reasoning_content": (!thought.is_empty()).then_some(thought),
            "tool_calls": Doc::list(calls).unless_empty(),
        };
        let finish = this
            .finish
            .ok_or(Fault::Unreadable("it has no reason for stopping"))?;
        let choice = finished(object! {"index": 0, "message": message}, finish, has_calls);
        let completion = this.envelope("chat.completion", choice);
        Ok(completion.with("usage", this.usage()).to_bytes(size))
    }

    /// The chunk that a piece of a stream makes, if any.
    pub fn chunk(&mut self, piece: Piece<'_>) -> Result<Option<Frame>, Fault> {
        let delta = match piece {
            Piece::Text(text) if !text.is_empty() => object! {"content": text},
            Piece::Thought(text) if !text.is_empty() => object! {"reasoning_content": text},
            Piece::Call { .. } if self.calls.len() == MOST_CALLS => {
                return Err(Fault::Unreadable("it has too many tool calls"));
            }
            Piece::Call { block, id, name } => {
                let call = tool_call(id, name, "".into()).with("index", self.calls.len() as u64);
                self.calls.push((block, false));
                object! {"tool_calls": Doc::list([call])}
            }
            Piece::Arguments { block, json } if !json.is_empty() => {
                let Some(index) = self.calls.iter().rposition(|call| call.0 == block) else {
                    return Err(Fault::Unreadable("it has arguments for no tool call"));
                };
                self.calls[index].1 = true;
                let call = object! {"index": index as u64, "function": object! {"arguments": json}};
                object! {"tool_calls": Doc::list([call])}
            }
            // A tool with no parameters streams no arguments, and apps parse them as JSON.
            Piece::BlockEnd(block) if self.calls.contains(&(block, false)) => {
                let json = "{}".into();
                return self.chunk(Piece::Arguments { block, json });
            }
            other => {
                self.note(other);
                return Ok(None);
            }
        };
        let choice = self.choice(delta).with("finish_reason", Doc::NULL);
        Ok(Some(frame(self.envelope(CHUNK, choice))))
    }

    /// The last chunks. The finish reason waits for them, so that a cut stream never shows one.
    pub fn end(mut self) -> Result<[Frame; 3], Fault> {
        let finish = self.finish.filter(|_| self.is_closed).ok_or(Fault::Cut)?;
        let choice = finished(self.choice(object! {}), finish, !self.calls.is_empty());
        let usage = self
            .envelope(CHUNK, Doc::Absent)
            .with("usage", self.usage());
        Ok([
            frame(self.envelope(CHUNK, choice)),
            frame(usage),
            Frame::done(),
        ])
    }

    fn note(&mut self, piece: Piece<'_>) {
        match piece {
            Piece::Model(model) => self.model = model.into(),
            Piece::Finish(finish) => self.finish = Some(finish),
            Piece::Closed => self.is_closed = true,
            Piece::Usage(usage) => {
                let old = self.tokens;
                let cache_read = usage.cache_read.unwrap_or(old.cache_read);
                let cache_write = usage.cache_write.unwrap_or(old.cache_write);
                let uncached = usage.uncached.unwrap_or(old.uncached_input());
                self.tokens = Tokens {
                    input: uncached
                        .saturating_add(cache_read)
                        .saturating_add(cache_write),
                    cache_read,
                    cache_write,
                    cache_write_1h: 0,
                    output: usage.output.unwrap_or(old.output),
                    reasoning: usage.reasoning.unwrap_or(old.reasoning),
                };
            }
            _ => {}
        }
    }

    fn choice<'a>(&mut self, delta: Doc<'a>) -> Doc<'a> {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        object! {"index": 0, "delta": delta.with("role", is_first.then_some("assistant"))}
    }

    fn envelope<'a>(&'a self, kind: &'static str, choice: Doc<'a>) -> Doc<'a> {
        object! {
            "id": &*self.id,
            "object": kind,
            "created": self.created,
            "model": &*self.model,
            "choices": Doc::list([choice]),
        }
    }

    fn usage(&self) -> Doc<'static> {
        let tokens = self.tokens;
        object! {
            "prompt_tokens": tokens.input,
            "completion_tokens": tokens.output,
            "total_tokens": tokens.input.saturating_add(tokens.output),
            "prompt_tokens_details": object! {
                "cached_tokens": tokens.cache_read,
                "cache_write_tokens": tokens.cache_write,
            },
            "completion_tokens_details": object! {"reasoning_tokens": tokens.reasoning},
        }
    }
}

const CHUNK: &str = "chat.completion.chunk";

fn frame(chunk: Doc<'_>) -> Frame {
    Frame::new(None, &chunk.to_bytes(0))
}

fn tool_call<'a>(id: Cow<'a, str>, name: Cow<'a, str>, arguments: Cow<'a, str>) -> Doc<'a> {
    let function = object! {"name": name, "arguments": arguments};
    object! {"id": id, "type": "function", "function": function}
}

fn finished(choice: Doc<'_>, finish: Finish, has_calls: bool) -> Doc<'_> {
    let (reason, native) = match finish {
        Finish::Stop if has_calls => ("tool_calls", None),
        Finish::Stop => ("stop", None),
        Finish::TokenLimit => ("length", None),
        // Told apart from the request's own limit, since only that may be stored.
        Finish::ContextWindow => ("length", Some("model_context_window_exceeded")),
        Finish::Filtered => ("content_filter", None),
    };
    choice
        .with("finish_reason", reason)
        .with("native_finish_reason", native)
}

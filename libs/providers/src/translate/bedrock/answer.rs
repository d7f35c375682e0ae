//! The pieces of a Converse answer, or of its binary event stream.

use aws_smithy_eventstream::frame::{DecodedFrame, MessageFrameDecoder};
use bytes::BytesMut;
use cachecar_core::json::{Json, Node};

use crate::body::LARGEST_EVENT;
use crate::fault::Fault;
use crate::translate::anthropic::stop_reason;
use crate::translate::completion::{Piece, Usage};

const UNKNOWN_CONTENT: Fault = Fault::Unreadable("it has content that chat can't carry");

pub fn whole(answer: Node<'_>) -> Result<Vec<Piece<'_>>, Fault> {
    let mut pieces = ending(answer)?;
    let content = answer.at(&["output", "message", "content"]);
    for (index, block) in (0..).zip(content.into_iter().flat_map(Node::items)) {
        match block.get("toolUse") {
            Some(call) => {
                let (id, name) = call
                    .text("toolUseId")
                    .zip(call.text("name"))
                    .ok_or(UNKNOWN_CONTENT)?;
                pieces.extend(Piece::call(index, id, name, call.get("input")));
            }
            None => pieces.push(prose(block)?),
        }
    }
    Ok(pieces)
}

pub fn event<'a>(name: &str, event: Node<'a>) -> Result<Vec<Piece<'a>>, Fault> {
    let block = event
        .get("contentBlockIndex")
        .and_then(Node::as_u64)
        .unwrap_or(0);
    Ok(
        match (name, event.at(&["start", "toolUse"]), event.get("delta")) {
            ("contentBlockStart", Some(call), _) => {
                let (id, name) = call
                    .text("toolUseId")
                    .zip(call.text("name"))
                    .ok_or(UNKNOWN_CONTENT)?;
                vec![Piece::Call { block, id, name }]
            }
            ("contentBlockDelta", _, Some(delta)) => vec![match delta.get("toolUse") {
                Some(call) => Piece::Arguments {
                    block,
                    json: call.text("input").unwrap_or_default(),
                },
                None => prose(delta)?,
            }],
            ("contentBlockStop", ..) => vec![Piece::BlockEnd(block)],
            ("messageStop" | "metadata", ..) => ending(event)?,
            _ => Vec::new(),
        },
    )
}

fn prose(block: Node<'_>) -> Result<Piece<'_>, Fault> {
    let Some(reasoning) = block.get("reasoningContent") else {
        return block.text("text").map(Piece::Text).ok_or(UNKNOWN_CONTENT);
    };
    let text = reasoning
        .get("reasoningText")
        .unwrap_or(reasoning)
        .text("text");
    Ok(Piece::Thought(text.unwrap_or_default()))
}

fn ending(holder: Node<'_>) -> Result<Vec<Piece<'static>>, Fault> {
    let mut pieces = Vec::new();
    if let Some(reason) = holder.text("stopReason") {
        pieces.push(stop_reason(&reason)?);
    }
    if let Some(usage) = holder.get("usage") {
        let count = |name| usage.get(name).and_then(Node::as_u64);
        let usage = Usage {
            uncached: count("inputTokens"),
            cache_read: count("cacheReadInputTokens"),
            cache_write: count("cacheWriteInputTokens"),
            output: count("outputTokens"),
            reasoning: None,
        };
        pieces.extend([Piece::Usage(usage), Piece::Closed]);
    }
    Ok(pieces)
}

/// Finds the events in `application/vnd.amazon.eventstream`.
#[derive(Default)]
pub struct Decoder {
    frames: MessageFrameDecoder,
    pending: BytesMut,
}

impl Decoder {
    pub fn push(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    /// The name and payload of the next whole event.
    pub fn next_event(&mut self) -> Result<Option<(String, Json)>, Fault> {
        let message = match self.frames.decode_frame(&mut self.pending) {
            Ok(DecodedFrame::Complete(message)) => message,
            Ok(DecodedFrame::Incomplete) if self.pending.len() <= LARGEST_EVENT => return Ok(None),
            Ok(DecodedFrame::Incomplete) => return Err(Fault::TooLarge(LARGEST_EVENT)),
            Err(_) => return Err(Fault::Unreadable("its event stream is damaged")),
        };
        let header = |name| {
            let header = message
                .headers()
                .iter()
                .find(|it| it.name().as_str() == name)?;
            Some(header.value().as_string().ok()?.as_str())
        };
        let payload = Json::parse(message.payload().clone());
        if header(":message-type") != Some("event") {
            let kind = header(":exception-type").or(header(":error-code"));
            let words = payload
                .as_ref()
                .ok()
                .and_then(|json| json.root().text("message"));
            let words = words.as_deref().or(header(":error-message"));
            let said: Vec<_> = kind.into_iter().chain(words).collect();
            return Err(Fault::Reported(said.join(": ")));
        }
        let payload = payload.map_err(|_| Fault::Unreadable("an event is not JSON"))?;
        Ok(Some((
            header(":event-type").unwrap_or_default().into(),
            payload,
        )))
    }
}

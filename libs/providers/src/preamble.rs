//! Holds back the opening events of a stream, so that it can fail over until its first output.

use cachecar_core::Endpoint;
use cachecar_core::json::{Json, Kind, Node};
use cachecar_core::sse::Frame;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::body::Frames;
use crate::fault::Fault;

/// Past this, a stream is let through and can no longer fail over.
const MOST_HELD: usize = 1 << 20;

/// Waits for the first real output, then returns the whole stream.
pub async fn hold(endpoint: Endpoint, mut frames: Frames) -> Result<Frames, Fault> {
    let mut held = Vec::new();
    let mut size = 0;
    loop {
        let frame = frames.try_next().await?.ok_or(Fault::Cut)?;
        let is_output = is_output(endpoint, &frame)?;
        size += frame.bytes().len();
        held.push(Ok(frame));
        if is_output || size > MOST_HELD {
            return Ok(stream::iter(held).chain(frames).boxed());
        }
    }
}

/// Whether the app must see this frame now. Events of unknown kinds count as output.
fn is_output(endpoint: Endpoint, frame: &Frame) -> Result<bool, Fault> {
    // Older llama.cpp builds report errors in a field of their own.
    if let Some(words) = frame.field("error").next() {
        return Err(Fault::Reported(String::from_utf8_lossy(words).into()));
    }
    let json = match frame.json() {
        Some(Ok(json)) => json,
        _ if frame.event() == Some("error") => return Err(Fault::Reported(NO_WORDS.into())),
        Some(Err(_)) => return Ok(true),
        None if frame.is_done() => return Err(Fault::Cut),
        None => return Ok(false),
    };
    let event = json.root();
    if let Some(error) = error_in(event) {
        return fault(error).map_or(Ok(true), Err);
    }
    if endpoint == Endpoint::Chat {
        return event
            .list("choices")
            .try_fold(false, |any, choice| Ok(any | says(choice)?));
    }
    Ok(match &*event.text("type").unwrap_or_default() {
        "ping"
        | "keepalive"
        | "message_start"
        | "response.created"
        | "response.queued"
        | "response.in_progress" => false,
        "content_block_start" => opens_with_output(event.get("content_block")),
        "response.output_item.added" => opens_with_output(event.get("item")),
        "response.content_part.added" | "response.reasoning_summary_part.added" => {
            opens_with_output(event.get("part"))
        }
        "response.failed" => return Err(Fault::Reported(NO_WORDS.into())),
        _ => true,
    })
}

/// Whether a chat choice holds more than a role.
fn says(choice: Node<'_>) -> Result<bool, Fault> {
    let mut delta = choice.get("delta").into_iter().flat_map(Node::members);
    let has_output = delta.any(|(name, value)| !name.is("role") && !is_empty(value));
    match choice.text("finish_reason").as_deref() {
        _ if has_output => Ok(true),
        Some(reason @ ("abort" | "error")) => Err(Fault::Reported(reason.into())),
        reason => Ok(reason.is_some_and(|reason| !reason.is_empty())),
    }
}

/// A tool call is output from its start, since it has a name. Text and thought start empty.
fn opens_with_output(block: Option<Node<'_>>) -> bool {
    let Some(block) = block else { return false };
    let mut texts = ["text", "thinking", "content", "summary"].into_iter();
    let is_prose = matches!(
        &*block.text("type").unwrap_or_default(),
        "text" | "thinking" | "message" | "reasoning" | "output_text" | "summary_text"
    );
    !is_prose || texts.any(|name| block.get(name).is_some_and(|text| !is_empty(text)))
}

fn is_empty(value: Node<'_>) -> bool {
    matches!(value.raw(), b"null" | b"\"\"" | b"[]" | b"{}")
}

const NO_WORDS: &str = "it gave no reason";

/// The provider's failure, if an unstreamed answer with a good status reports one.
pub fn fault_in(body: &bytes::Bytes) -> Option<Fault> {
    // An error is short, which spares real answers a second parse.
    let could_be = body.len() < 16 << 10 && memchr::memmem::find(body, b"\"error\"").is_some();
    let json = could_be.then(|| Json::parse(body.clone()).ok())??;
    fault(error_in(json.root())?)
}

fn error_in(event: Node<'_>) -> Option<Node<'_>> {
    let flat = event.get("type").is_some_and(|kind| kind.is("error"));
    let nested = event.get("error").or(event.at(&["response", "error"]));
    nested.or(flat.then_some(event))
}

/// `None` if the request was at fault: no other target would do better.
fn fault(error: Node<'_>) -> Option<Fault> {
    let blames_request = |name| {
        error.get(name).is_some_and(|value| match value.kind() {
            Kind::Number => matches!(value.as_u64(), Some(400 | 413 | 422)),
            _ => [
                "invalid_request_error",
                "invalid_prompt",
                "context_length_exceeded",
            ]
            .iter()
            .any(|kind| value.is(kind)),
        })
    };
    let words = error.text("message").or(error.as_str());
    let words = words.unwrap_or(NO_WORDS.into());
    (!blames_request("type") && !blames_request("code")).then(|| Fault::Reported(words.into()))
}

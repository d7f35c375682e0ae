//! The pieces of an Anthropic message or stream.

use cachecar_core::json::Node;

use crate::fault::Fault;
use crate::translate::completion::{Finish, Piece, Usage, stopped_for};
use crate::translate::error::reported;

pub fn whole(message: Node<'_>) -> Result<Vec<Piece<'_>>, Fault> {
    let mut pieces = about(message)?;
    for (index, block) in (0..).zip(message.list("content")) {
        pieces.extend(content(block, index)?);
    }
    Ok(pieces)
}

pub fn event(event: Node<'_>) -> Result<Vec<Piece<'_>>, Fault> {
    let block = event.get("index").and_then(Node::as_u64).unwrap_or(0);
    let member = |name| {
        event
            .get(name)
            .ok_or(Fault::Unreadable("an event lacks its content"))
    };
    Ok(match &*event.text("type").unwrap_or_default() {
        "message_start" => about(member("message")?)?,
        "content_block_start" => {
            let mut pieces = content(member("content_block")?, block)?;
            // A call opens with empty input, which its deltas then replace.
            pieces.retain(|it| !matches!(it, Piece::Arguments { json, .. } if json == "{}"));
            pieces
        }
        "content_block_delta" => {
            let delta = member("delta")?;
            let arguments = delta.text("partial_json");
            prose(delta)
                .chain(arguments.map(|json| Piece::Arguments { block, json }))
                .collect()
        }
        "content_block_stop" => vec![Piece::BlockEnd(block)],
        "message_delta" => about(member("delta")?)?
            .into_iter()
            .chain(usage(event))
            .collect(),
        "message_stop" => vec![Piece::Closed],
        "error" => return Err(reported(event.get("error").unwrap_or(event))),
        _ => Vec::new(),
    })
}

/// Bedrock gives the same reasons, and two more for its filters.
pub fn stop_reason(reason: &str) -> Result<Piece<'static>, Fault> {
    Ok(Piece::Finish(match reason {
        "end_turn" | "stop_sequence" | "tool_use" => Finish::Stop,
        "max_tokens" => Finish::TokenLimit,
        "model_context_window_exceeded" => Finish::ContextWindow,
        "refusal" | "guardrail_intervened" | "content_filtered" => Finish::Filtered,
        _ => return Err(stopped_for(reason)),
    }))
}

/// All but the content of a message.
fn about(message: Node<'_>) -> Result<Vec<Piece<'_>>, Fault> {
    if let Some(error) = message.get("error") {
        return Err(reported(error));
    }
    let finish = message
        .text("stop_reason")
        .map(|reason| stop_reason(&reason));
    let model = message.text("model").map(Piece::Model);
    Ok([model, finish.transpose()?, usage(message)]
        .into_iter()
        .flatten()
        .collect())
}

fn content(block: Node<'_>, index: u64) -> Result<Vec<Piece<'_>>, Fault> {
    let kind = block.text("type").unwrap_or_default();
    match (&*kind, block.text("id"), block.text("name")) {
        ("text" | "thinking" | "redacted_thinking", ..) => Ok(prose(block).collect()),
        ("tool_use", Some(id), Some(name)) => {
            Ok(Piece::call(index, id, name, block.get("input")).into())
        }
        _ => Err(Fault::Unreadable("it has content that chat can't carry")),
    }
}

fn prose(block: Node<'_>) -> impl Iterator<Item = Piece<'_>> {
    let thought = block.text("thinking").map(Piece::Thought);
    thought
        .into_iter()
        .chain(block.text("text").map(Piece::Text))
}

fn usage(holder: Node<'_>) -> Option<Piece<'static>> {
    let usage = holder.get("usage")?;
    let count = |path: &[&str]| usage.at(path).and_then(Node::as_u64);
    Some(Piece::Usage(Usage {
        uncached: count(&["input_tokens"]),
        cache_read: count(&["cache_read_input_tokens"]),
        cache_write: count(&["cache_creation_input_tokens"]),
        output: count(&["output_tokens"]),
        reasoning: count(&["output_tokens_details", "thinking_tokens"]),
    }))
}

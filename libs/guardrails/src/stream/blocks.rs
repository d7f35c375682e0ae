//! The content blocks of a Messages stream, whose text can run on past an event's own bounds.

use cachecar_core::json::{Edits, Json, Node};
use cachecar_core::sse::Frame;
use serde_json::json;

use super::reframe;

pub fn delta(index: u64, kind: &str, text: &str) -> Frame {
    let delta = json!({"type": format!("{kind}_delta"), kind: text});
    let event = json!({"type": "content_block_delta", "index": index, "delta": delta});
    Frame::new(Some("content_block_delta"), event.to_string().as_bytes())
}

/// The index of the block that this event stops.
pub fn stopped(event: Node<'_>) -> Option<u64> {
    event.get("type").filter(|it| it.is("content_block_stop"))?;
    event.get("index")?.as_u64()
}

/// The index of the text block that this event starts.
pub fn started_text(event: Node<'_>) -> Option<u64> {
    event
        .at(&["content_block", "type"])
        .filter(|it| it.is("text"))?;
    event.get("index")?.as_u64()
}

/// A Messages block may open with text that its deltas go on from. That text becomes a delta too.
pub fn split_opening_text(frame: &Frame, event: &Json) -> Option<[Frame; 2]> {
    let (root, block) = (event.root(), event.root().get("content_block")?);
    let kind = block
        .text("type")
        .filter(|it| it == "text" || it == "thinking")?;
    let node = block.get(&kind)?;
    let text = node.as_str().filter(|text| !text.is_empty())?;
    let mut opening = Edits::new(event);
    opening.replace(node, r#""""#);
    let delta = delta(root.get("index")?.as_u64()?, &kind, &text);
    Some([reframe(frame, Some(&opening.into_bytes())), delta])
}

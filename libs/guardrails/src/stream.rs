//! The output phases on a stream: live, as its events arrive, or held until it has ended.

mod assemble;
mod blocks;
mod held;
mod lanes;
mod live;
mod tell;
#[cfg(test)]
mod tests;

use cachecar_core::ApiError;
use cachecar_core::sse::Frame;
use http::StatusCode;

pub use held::{Held, NotHeld};
pub use live::live;
pub use tell::{fixed_answer, tell};

use crate::texts::is_keyword;

pub fn unreadable() -> ApiError {
    let message = "guardrails could not read the provider's answer";
    ApiError::new(StatusCode::BAD_GATEWAY, "guardrail_failed", message)
}

/// A frame with this data and nothing else that could hold text, such as a comment.
fn reframe(frame: &Frame, data: Option<&[u8]>) -> Frame {
    let event = frame.event().filter(|name| is_keyword(name));
    data.map_or_else(Frame::keep_alive, |data| Frame::new(event, data))
}

/// Older llama.cpp builds report an error in a field of its own, which `reframe` would drop.
fn has_error_field(frame: &Frame) -> bool {
    frame.field("error").next().is_some()
}

fn upstream_error(message: impl Into<String>) -> ApiError {
    ApiError::new(StatusCode::BAD_GATEWAY, "upstream_error", message)
}

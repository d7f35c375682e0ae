//! What the gateway adds to a body for its own ends. An addition must never cost the app its
//! answer, so one that a provider refuses is taken out again, and left out from then on.

use std::collections::HashSet;
use std::sync::Arc;

use cachecar_core::json::{Edits, Kind, Node};
use cachecar_core::sse::Frame;
use cachecar_core::{Answer, Body};
use memchr::memmem;
use parking_lot::Mutex;

use crate::Target;
use crate::breakers::{LONGEST_MODEL, MOST_MODELS};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Addition {
    /// `stream_options.include_usage`, for the usage ledger.
    Usage,
}

impl Addition {
    /// Whether an answer is an error that this addition may have caused.
    pub fn is_blamed_by(self, answer: &Answer) -> bool {
        let (400 | 403 | 422, Body::Whole(body)) = (answer.status.as_u16(), &answer.body) else {
            return false;
        };
        let word: &[u8] = match self {
            Self::Usage => b"stream_options",
        };
        memmem::find(&body.to_ascii_lowercase(), word).is_some()
    }
}

/// The additions that each model of a provider has refused.
#[derive(Default)]
pub struct Refusals(Mutex<HashSet<(Arc<str>, Addition)>>);

impl Refusals {
    pub fn has(&self, target: &Target, addition: Addition) -> bool {
        let refused = self.0.lock();
        !refused.is_empty() && refused.contains(&(target.model().clone(), addition))
    }

    pub fn add(&self, target: &Target, addition: Addition) {
        let mut refused = self.0.lock();
        let fits = refused.len() < MOST_MODELS && target.model().len() <= LONGEST_MODEL;
        if fits && refused.insert((target.model().clone(), addition)) {
            tracing::warn!(%target, ?addition, "the provider refuses an addition; leaving it out");
        }
    }
}

pub fn asks_for_usage(chat: Node<'_>) -> bool {
    let asked = chat.at(&["stream_options", "include_usage"]);
    asked.and_then(Node::as_bool) == Some(true)
}

/// Makes a chat stream report its usage. False if it would anyway, or its options are malformed.
pub fn ask_for_usage<'a>(chat: Node<'a>, edits: &mut Edits<'a>) -> bool {
    match chat.get("stream_options") {
        None => edits.set(chat, "stream_options", r#"{"include_usage":true}"#),
        Some(options) if options.kind() == Kind::Object && !asks_for_usage(chat) => {
            edits.set(options, "include_usage", "true");
        }
        Some(_) => return false,
    }
    true
}

/// Drops the chunk that only reports usage. It has no choices, which would trip an app that did
/// not ask for it.
pub fn without_usage(frame: Frame) -> Option<Frame> {
    let is_usage = |chunk: Node<'_>| {
        let is_bare = chunk.list("choices").next().is_none() && chunk.get("error").is_none();
        is_bare && chunk.get("usage").is_some()
    };
    let dropped = memmem::find(frame.bytes(), b"_tokens\"").is_some()
        && matches!(frame.json(), Some(Ok(chunk)) if is_usage(chunk.root()));
    (!dropped).then_some(frame)
}

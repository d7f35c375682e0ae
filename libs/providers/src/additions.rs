//! What the gateway adds to a body for its own ends. An addition must never cost the app its
//! answer, so one that a provider refuses is taken out again, and left out for a while.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cachecar_core::json::{Edits, Kind, Node};
use cachecar_core::sse::Frame;
use cachecar_core::{Answer, Body, Key};
use http::StatusCode;
use memchr::memmem;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Target;
use crate::breakers::{LONGEST_MODEL, MOST_MODELS};
use crate::fault::Fault;

const LEFT_OUT_FOR: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Addition {
    /// `stream_options.include_usage`, for the usage ledger.
    Usage,
    /// The planner's fields and marks.
    CacheDirectives,
    /// A Gemini cached-content object in place of the prefix.
    CacheObject(Key),
}

impl Addition {
    /// Whether a try ended in an error that this addition may have caused.
    pub fn is_blamed_by(self, result: &Result<Answer, Fault>) -> bool {
        let names = |word: &str| match result {
            Ok(Answer {
                status,
                body: Body::Whole(body),
                ..
            }) => {
                matches!(status.as_u16(), 400 | 403 | 422)
                    && memmem::find(&body.to_ascii_lowercase(), word.as_bytes()).is_some()
            }
            _ => false,
        };
        match (self, result) {
            (Self::Usage, _) => names("stream_options"),
            (Self::CacheDirectives, _) => ["cache_", "cachepoint", "cache point", "caching"]
                .into_iter()
                .any(names),
            // A rate limit would meet the plain request too.
            (Self::CacheObject(_), Ok(answer)) => !matches!(answer.status.as_u16(), 200..300 | 429),
            (Self::CacheObject(_), Err(fault)) => matches!(fault, Fault::Reported(_)),
        }
    }

    /// Before the request is sent again without it.
    pub fn withdraw(self, target: &Target, result: &Result<Answer, Fault>) {
        if self != Self::Usage {
            target.upstream.metrics.plan("withdrawn");
        }
        if let Self::CacheObject(key) = self {
            let status = result
                .as_ref()
                .map_or(StatusCode::BAD_GATEWAY, |it| it.status);
            target.upstream.objects.failed(key, status);
        }
    }
}

/// The additions that each model of a provider has refused, and until when they are left out.
#[derive(Default)]
pub struct Refusals(Mutex<HashMap<(Arc<str>, Addition), Instant>>);

impl Refusals {
    pub fn has(&self, target: &Target, addition: Addition) -> bool {
        let refused = self.0.lock();
        let until = || refused.get(&(target.model().clone(), addition));
        !refused.is_empty() && until().is_some_and(|until| *until > Instant::now())
    }

    pub fn add(&self, target: &Target, addition: Addition) {
        // One object's failure says nothing about the next.
        if matches!(addition, Addition::CacheObject(_)) || target.model().len() > LONGEST_MODEL {
            return;
        }
        let now = Instant::now();
        let mut refused = self.0.lock();
        refused.retain(|_, until| *until > now);
        let key = (target.model().clone(), addition);
        if refused.len() < MOST_MODELS && refused.insert(key, now + LEFT_OUT_FOR).is_none() {
            tracing::warn!(%target, ?addition, "the provider refuses an addition; leaving it out");
        }
    }
}

pub fn asks_for_usage(chat: Node<'_>) -> bool {
    let asked = chat.at(&["stream_options", "include_usage"]);
    asked.and_then(Node::as_bool) == Some(true)
}

/// Makes a chat stream report its usage. False if its options are malformed.
pub fn ask_for_usage<'a>(chat: Node<'a>, edits: &mut Edits<'a>) -> bool {
    match chat.get("stream_options") {
        None => edits.set(chat, "stream_options", r#"{"include_usage":true}"#),
        Some(options) if options.kind() == Kind::Object => {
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

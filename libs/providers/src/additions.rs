//! What the gateway adds to a body for its own ends. An addition must never cost the app its
//! answer, so one that a provider refuses is taken out again, and left out for a while.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cachecar_core::Key;
use cachecar_wire::{Answer, Body};
use http::StatusCode;
use memchr::memmem;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::Target;
use crate::breakers::{LONGEST_MODEL, MOST_MODELS};
use crate::fault::Fault;
use crate::observe::Planned;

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
                    && memmem::find(&body.bytes().to_ascii_lowercase(), word.as_bytes()).is_some()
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
            (Self::CacheObject(_), Err(fault)) => {
                matches!(fault, Fault::Reported(_) | Fault::Inside(_))
            }
        }
    }

    /// Before the request is sent again without it.
    pub fn withdraw(self, target: &Target, result: &Result<Answer, Fault>) {
        if self != Self::Usage {
            target.upstream.metrics.plan(Planned::Withdrawn);
        }
        if let Self::CacheObject(key) = self {
            let status = result
                .as_ref()
                .map_or(StatusCode::BAD_GATEWAY, |it| it.status);
            target.upstream.experience.objects.failed(key, status);
        }
    }
}

/// The additions that each model of a provider has refused, and until when they are left out.
#[derive(Default)]
pub struct Unwelcome(Mutex<HashMap<(Arc<str>, Addition), Instant>>);

impl Unwelcome {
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

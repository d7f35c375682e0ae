//! What is known about a request once it has ended. Metrics and the usage ledger both read it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::{Endpoint, Key, Tokens, UserPath};

#[derive(Clone, Debug)]
pub struct Record {
    pub started: SystemTime,
    pub endpoint: Endpoint,
    pub user_path: UserPath,
    pub session: Option<String>,
    /// The resolved model, and the provider's name and type. For a hit, those that wrote the
    /// entry. Empty if the request ended before routing. Callers choose model names freely.
    pub model: Arc<str>,
    pub provider: Arc<str>,
    pub provider_type: &'static str,
    pub streamed: bool,
    /// The HTTP status; 499 if the app left first.
    pub status: u16,
    pub outcome: Outcome,
    /// Why it missed or bypassed, `memory`, `redis` or `coalesced` for an exact hit, or the code
    /// of a refusal.
    pub reason: &'static str,
    /// Why the answer to a miss was not stored.
    pub not_stored: Option<&'static str>,
    /// The entry that was served or stored.
    pub key: Option<Key>,
    /// Spent or, for a hit, saved.
    pub tokens: Tokens,
    /// `None` for a model with no price.
    pub cost: Option<Cost>,
    pub duration: Duration,
    pub first_chunk: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    ExactHit,
    SemanticHit,
    Miss,
    Bypass,
    /// The gateway answered before any lookup: a bad request, or a prompt guardrail.
    Refused,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ExactHit => "exact_hit",
            Self::SemanticHit => "semantic_hit",
            Self::Miss => "miss",
            Self::Bypass => "bypass",
            Self::Refused => "refused",
        }
    }

    pub fn is_hit(self) -> bool {
        matches!(self, Self::ExactHit | Self::SemanticHit)
    }
}

/// In the currency of `spec.prices`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub input: f64,
    pub output: f64,
}

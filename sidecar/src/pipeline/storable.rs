//! The one decision on whether an answer may be stored, and so handed to others.

use cachecar_core::json::Node;
use cachecar_guardrails::NoStore;
use cachecar_wire::{Answer, Body, Ending, Request, Summary};
use http::StatusCode;

use super::Call;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotStored {
    /// Any status but 200.
    Status,
    /// A backup answered, or a provider's own fallback did, and the key names the first choice.
    Failover,
    /// A stream where none was asked for, or the reverse.
    WrongForm,
    /// A guardrail said so, for this reason.
    Guardrail(NoStore),
    /// Cut at a token limit that the request did not set.
    TokenLimit,
    /// Not the JSON that the request asked for.
    BadJson,
    Empty,
    BadToolArguments,
    /// The provider searched, or ran another tool of its own.
    ServerTool,
    /// Filtered, refused, paused or aborted.
    Unfinished,
    Unreadable,
    Cut,
    /// The provider reported an error inside a 200.
    ErrorInAnswer,
    TooLarge,
    /// Other answers are using all the room for recording.
    BufferFull,
    /// Every caller left, so the call was cancelled.
    Abandoned,
}

/// What is known of an answer at its start.
pub struct Facts {
    status: StatusCode,
    is_backup: bool,
    has_the_form_asked_for: bool,
    request_set_a_limit: bool,
    /// The model that was asked for, then those that the request lets the provider use instead.
    models: Vec<String>,
}

impl Facts {
    pub fn new(call: &Call, ignored: &[String], answer: &Answer, is_backup: bool) -> Self {
        let request = &call.request;
        let settings = request.settings();
        let mut models: Vec<String> = settings.fallbacks().map(Into::into).collect();
        if !models.is_empty() {
            models.insert(0, call.route.first().model().to_string());
        }
        Self {
            status: answer.status,
            is_backup,
            has_the_form_asked_for: request.streams() == matches!(answer.body, Body::Events(_)),
            request_set_a_limit: sets_a_limit(request, settings.limits, ignored),
            models,
        }
    }

    /// `Ok` means only that nothing speaks against storing yet.
    pub fn allow_recording(&self) -> Result<(), NotStored> {
        match self.status {
            StatusCode::OK if self.is_backup => Err(NotStored::Failover),
            StatusCode::OK if !self.has_the_form_asked_for => Err(NotStored::WrongForm),
            StatusCode::OK => Ok(()),
            _ => Err(NotStored::Status),
        }
    }

    /// `summary` is of all that the app got.
    pub fn allow_storing(&self, veto: Option<NoStore>, summary: &Summary) -> Result<(), NotStored> {
        self.allow_recording()?;
        Err(match (veto, summary.ending()) {
            (Some(reason), _) => NotStored::Guardrail(reason),
            (_, Ending::Complete | Ending::TokenLimit) if summary.is_hosted => {
                NotStored::ServerTool
            }
            (_, Ending::Complete | Ending::TokenLimit) if self.fell_back(summary) => {
                NotStored::Failover
            }
            (_, Ending::Complete) => return Ok(()),
            (_, Ending::TokenLimit) if self.request_set_a_limit => return Ok(()),
            (_, Ending::TokenLimit) => NotStored::TokenLimit,
            (_, Ending::BadJson) => NotStored::BadJson,
            (_, Ending::Empty) => NotStored::Empty,
            (_, Ending::BadToolArguments) => NotStored::BadToolArguments,
            (_, Ending::Unfinished) => NotStored::Unfinished,
            (_, Ending::Unreadable) => NotStored::Unreadable,
            (_, Ending::Cut) => NotStored::Cut,
            (_, Ending::Error) => NotStored::ErrorInAnswer,
        })
    }

    /// An answer may name a dated snapshot, so its model is the longest that its name starts with.
    fn fell_back(&self, summary: &Summary) -> bool {
        // Vendors' prefixes and variants such as `:free` come and go.
        fn bare(model: &str) -> &str {
            let name = model.rsplit('/').next().unwrap_or(model);
            name.split(':').next().unwrap_or(name)
        }
        let Some(asked) = self.models.first() else {
            return false;
        };
        let answered = bare(summary.model.as_deref().unwrap_or_default());
        let fitting = self
            .models
            .iter()
            .map(|it| bare(it))
            .filter(|it| answered.starts_with(it));
        fitting.max_by_key(|it| it.len()) != Some(bare(asked))
    }
}

/// A limit that is left out of the key doesn't count: a request without it would get the cut answer.
fn sets_a_limit(request: &Request, limits: [Option<Node<'_>>; 2], ignored: &[String]) -> bool {
    let mut set = limits
        .into_iter()
        .flatten()
        .filter(|it| it.as_u64() > Some(0))
        .peekable();
    set.peek().is_some() && set.all(|it| !request.spots_of(ignored).contains(&it.spot()))
}

impl NotStored {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Failover => "failover",
            Self::WrongForm => "wrong_form",
            Self::Guardrail(reason) => reason.into(),
            Self::TokenLimit => "token_limit",
            Self::BadJson => "bad_json",
            Self::Empty => "empty",
            Self::ServerTool => "server_tool",
            Self::BadToolArguments => "bad_tool_arguments",
            Self::Unfinished => "unfinished",
            Self::Unreadable => "unreadable",
            Self::Cut => "cut",
            Self::ErrorInAnswer => "error_in_answer",
            Self::TooLarge => "too_large",
            Self::BufferFull => "buffer_full",
            Self::Abandoned => "abandoned",
        }
    }
}

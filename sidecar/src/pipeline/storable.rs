//! The one decision on whether an answer may be stored, and so handed to others.

use cachecar_core::json::Node;
use cachecar_core::summary::Ending;
use cachecar_core::{Answer, Body, Request};
use http::StatusCode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotStored {
    /// Any status but 200.
    Status,
    /// A backup answered, and the key names the first target.
    Failover,
    /// A stream where none was asked for, or the reverse.
    WrongForm,
    /// A guardrail said so, for this reason.
    Guardrail(&'static str),
    /// Cut at a token limit that the request did not set.
    TokenLimit,
    BadToolArguments,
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

/// What is known of an answer. The last two are known only at its end.
#[derive(Clone, Copy)]
pub struct Facts {
    status: StatusCode,
    is_backup: bool,
    has_the_form_asked_for: bool,
    request_set_a_limit: bool,
    pub veto: Option<&'static str>,
    pub ending: Option<Ending>,
}

impl Facts {
    pub fn new(request: &Request, ignored: &[String], answer: &Answer, is_backup: bool) -> Self {
        Self {
            status: answer.status,
            is_backup,
            has_the_form_asked_for: request.streams() == matches!(answer.body, Body::Events(_)),
            request_set_a_limit: sets_a_limit(request, ignored),
            veto: None,
            ending: None,
        }
    }

    /// While the ending is unknown, `Ok` means only that nothing speaks against storing yet.
    pub fn allow_storing(&self) -> Result<(), NotStored> {
        Err(match (self.veto, self.ending) {
            _ if self.status != StatusCode::OK => NotStored::Status,
            _ if self.is_backup => NotStored::Failover,
            _ if !self.has_the_form_asked_for => NotStored::WrongForm,
            (Some(reason), _) => NotStored::Guardrail(reason),
            (_, None | Some(Ending::Complete)) => return Ok(()),
            (_, Some(Ending::TokenLimit)) if self.request_set_a_limit => return Ok(()),
            (_, Some(Ending::TokenLimit)) => NotStored::TokenLimit,
            (_, Some(Ending::BadToolArguments)) => NotStored::BadToolArguments,
            (_, Some(Ending::Unfinished)) => NotStored::Unfinished,
            (_, Some(Ending::Unreadable)) => NotStored::Unreadable,
            (_, Some(Ending::Cut)) => NotStored::Cut,
            (_, Some(Ending::Error)) => NotStored::ErrorInAnswer,
        })
    }
}

/// A limit that is left out of the key doesn't count: a request without it would get the cut answer.
fn sets_a_limit(request: &Request, ignored: &[String]) -> bool {
    let limits = ["max_tokens", "max_completion_tokens", "max_output_tokens"].into_iter();
    let set = limits.filter(|name| request.fields().get(name).and_then(Node::as_u64) > Some(0));
    let mut set = set.peekable();
    set.peek().is_some() && set.all(|name| !ignored.iter().any(|field| field == name))
}

impl NotStored {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Failover => "failover",
            Self::WrongForm => "wrong_form",
            Self::Guardrail(reason) => reason,
            Self::TokenLimit => "token_limit",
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

//! The output phases of one request.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use cachecar_core::json::{Json, quote};
use cachecar_core::{Answer, ApiError, Body, Events, Request};
use futures_util::StreamExt;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use serde_json::Value;

use crate::body;
use crate::plan::{Plan, Turn, TurnKind};
use crate::run::{Fault, Run, Stop, VETO};
use crate::stream::{self as streams, Held, NotHeld};

/// Names a step that warned. A stream has it only for steps that ran before its first byte.
const WARNING: HeaderName = HeaderName::from_static("x-cachecar-guardrail");

/// A request that has passed the prompt phase, and whose answer has yet to pass the others.
pub struct Guard {
    pub(crate) plan: Arc<Plan>,
    pub(crate) run: Run,
}

pub struct Verdict(Arc<OnceLock<&'static str>>);

impl Verdict {
    /// Why the answer must not be stored. Read it once the answer has ended.
    pub fn no_store(&self) -> Option<&'static str> {
        self.0.get().copied()
    }
}

impl Guard {
    /// Why this request may neither read nor write a tier, nor coalesce.
    pub fn bypass(&self) -> Option<&'static str> {
        let mut turns = self.plan.output.iter();
        if turns.any(|turn| turn.kind == TurnKind::Restore && self.is_due(turn)) {
            return Some("pii_restore");
        }
        self.run.is_vetoed.then_some(VETO)
    }

    /// Adds a header for each step that has warned. `output` does this itself; a hit needs it done.
    pub fn add_warnings(&self, headers: &mut HeaderMap) {
        for step in &self.run.warnings {
            let warning = format!("warn; step={}", quote(&step.name));
            if let Ok(warning) = HeaderValue::try_from(warning) {
                headers.append(WARNING, warning);
            }
        }
    }

    /// Runs the response and stream phases. A block becomes an error answer, or a stream's `Err`.
    pub async fn output(mut self, request: &Request, answer: Answer) -> (Answer, Verdict) {
        let verdict = Verdict(self.run.no_store.clone());
        if let Some(reason) = self.bypass() {
            self.run.forbid_storing(reason);
        }
        let turns = self.turns_for(request, &answer);
        let Answer {
            status,
            mut headers,
            body,
        } = answer;

        let is_stream = matches!(body, Body::Events(_));
        let checked = match body {
            body if turns.is_empty() => Ok(Checked::Ready(body)),
            Body::Whole(bytes) => {
                self.whole(request, &turns, bytes, status.is_success())
                    .await
            }
            Body::Events(events) => self.events(request, turns, events).await,
        };

        let body = match checked {
            Ok(Checked::Ready(body)) => {
                self.add_warnings(&mut headers);
                body
            }
            Ok(Checked::Live(turns, events)) => {
                self.add_warnings(&mut headers);
                Body::Events(streams::live(self.run, request, turns, events))
            }
            Err(Stopped { stop, original }) => {
                let ending = self.end(request, stop, original.as_ref(), is_stream).await;
                let error = |error: ApiError| error.to_answer(request.endpoint.api());
                return (ending.unwrap_or_else(error), verdict);
            }
        };
        (
            Answer {
                status,
                headers,
                body,
            },
            verdict,
        )
    }

    pub(crate) fn changes_output(&self) -> bool {
        let mut turns = self.plan.output.iter();
        turns.any(|turn| self.is_due(turn) && !turn.step.only_watches())
    }

    fn is_due(&self, turn: &Turn) -> bool {
        turn.kind != TurnKind::Restore || self.run.vault.has_swapped(turn.step.owner())
    }

    /// An error may quote the model, so rules apply to it. Vectors and scores have no text.
    fn turns_for(&self, request: &Request, answer: &Answer) -> Vec<Turn> {
        let applies = |turn: &&Turn| {
            self.is_due(turn)
                && match answer.status.is_success() {
                    true => request.endpoint.generates(),
                    false => !turn.step.is_remote(),
                }
        };
        self.plan.output.iter().filter(applies).cloned().collect()
    }

    async fn whole(
        &mut self,
        request: &Request,
        turns: &[Turn],
        bytes: Bytes,
        is_success: bool,
    ) -> Result<Checked, Stopped> {
        let edited = match Json::parse(bytes.clone()) {
            Ok(json) => {
                let checking = body::Body::answer(request, &json).check(&mut self.run, turns);
                match checking.await {
                    Ok(edited) => edited.map(|json| json.bytes().clone()),
                    Err(stop) => return Err(Stopped::of(stop, is_success.then_some(json))),
                }
            }
            Err(_) if is_success => self.run.fail_all(turns, Fault::Unreadable).map(|()| None)?,
            // Such as a proxy's error page.
            Err(_) => {
                let text = String::from_utf8_lossy(&bytes);
                let edited = self.check_text(request, turns, &text).await;
                edited
                    .map_err(|stop| Stopped::of(stop, None))?
                    .map(Bytes::from)
            }
        };
        Ok(Checked::Ready(Body::Whole(edited.unwrap_or(bytes))))
    }

    async fn check_text(
        &mut self,
        request: &Request,
        turns: &[Turn],
        text: &str,
    ) -> Result<Option<String>, Stop> {
        let json = to_json(&text.into())?;
        let checking = body::Body::answer(request, &json).check(&mut self.run, turns);
        Ok(checking
            .await?
            .and_then(|it| it.root().as_str().map(String::from)))
    }

    async fn events(
        &mut self,
        request: &Request,
        mut turns: Vec<Turn>,
        events: Events,
    ) -> Result<Checked, Stopped> {
        let holds = |turn: &Turn| turn.step.holds_streams();
        if !turns.iter().any(holds) {
            return Ok(Checked::Live(turns, events));
        }
        let mut held = Held::new(request.endpoint, &self.run.services);
        let (fault, rest) = match held.read(events).await {
            Ok(whole) => return self.check_held(request, &turns, held, whole).await,
            Err(NotHeld::Fault(fault, rest)) => (fault, rest),
            Err(NotHeld::Broken(error)) => {
                return Err(Stop::from(self.check_error(request, turns, error).await).into());
            }
        };
        self.run
            .fail_all(turns.iter().filter(|turn| holds(turn)), fault)?;
        turns.retain(|turn| !holds(turn));
        Ok(Checked::Live(turns, held.replay().chain(rest).boxed()))
    }

    async fn check_held(
        &mut self,
        request: &Request,
        turns: &[Turn],
        held: Held,
        whole: Json,
    ) -> Result<Checked, Stopped> {
        let checking = body::Body::answer(request, &whole).check(&mut self.run, turns);
        let events = match checking.await {
            Ok(None) if held.says_no_more_than(&whole) => held.replay(),
            Ok(edited) => held.retell(&edited.unwrap_or(whole)).map_err(Stop::from)?,
            Err(stop) => return Err(Stopped::of(stop, Some(whole))),
        };
        Ok(Checked::Ready(Body::Events(events)))
    }

    /// Takes an error's message through the turns that have rules.
    async fn check_error(
        &mut self,
        request: &Request,
        mut turns: Vec<Turn>,
        mut error: ApiError,
    ) -> ApiError {
        turns.retain(|turn| !turn.step.is_remote());
        match self.check_text(request, &turns, &error.message).await {
            Ok(edited) => error.message = edited.unwrap_or(error.message),
            Err(stop) => error = stop.error,
        }
        error
    }

    /// What the app gets in place of what a step stopped: fixed text, or an error.
    pub(crate) async fn end(
        &mut self,
        request: &Request,
        mut stop: Stop,
        original: Option<&Json>,
        is_stream: bool,
    ) -> Result<Answer, ApiError> {
        self.run.forbid_storing("guardrail_stopped");
        // The words may be stopped in their turn, but each author is trusted more than the last.
        loop {
            let is_due = |turn: &&Turn| self.is_due(turn) && stop.must_pass(&turn.step);
            let turns: Vec<_> = self.plan.output.iter().filter(is_due).cloned().collect();
            let Some(text) = stop.fixed_text.filter(|_| request.endpoint.generates()) else {
                return Err(self.check_error(request, turns, stop.error).await);
            };
            let fixed = to_json(&streams::fixed_answer(request, &text, original, is_stream))?;
            match body::Body::answer(request, &fixed)
                .check(&mut self.run, &turns)
                .await
            {
                Err(next) => stop = next,
                Ok(edited) => {
                    let fixed = edited.unwrap_or(fixed);
                    return Ok(match is_stream {
                        true => Answer::events(streams::tell(request.endpoint, &fixed)?),
                        false => Answer::json(StatusCode::OK, fixed.bytes().clone()),
                    });
                }
            }
        }
    }
}

enum Checked {
    Ready(Body),
    /// These turns have yet to run, as the events arrive.
    Live(Vec<Turn>, Events),
}

struct Stopped {
    stop: Stop,
    /// The answer that was stopped. Fixed text keeps its usage.
    original: Option<Json>,
}

impl Stopped {
    /// Fixed text takes the place of an answer, never of an error.
    fn of(mut stop: Stop, original: Option<Json>) -> Self {
        stop.fixed_text.take_if(|_| original.is_none());
        Self { stop, original }
    }
}

impl From<Stop> for Stopped {
    fn from(stop: Stop) -> Self {
        Self::of(stop, None)
    }
}

fn to_json(value: &Value) -> Result<Json, ApiError> {
    Json::parse(value.to_string()).map_err(|_| streams::unreadable())
}

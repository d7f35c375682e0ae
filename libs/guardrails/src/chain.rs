//! The chain that applies to a request: a team's steps inside the company's.

use std::sync::Arc;

use cachecar_core::json::Json;
use cachecar_core::{ApiError, Key};
use cachecar_wire::embeddings::has_token_ids;
use cachecar_wire::responses::RESUME;
use cachecar_wire::{Answer, Request};
use http::StatusCode;

use crate::body::Body;
use crate::guard::Guard;
use crate::plan::Plan;
use crate::run::{Fault, Run, Services, Stop};
use crate::steps::Work;

#[derive(Clone)]
pub struct Chain(Arc<Inner>);

struct Inner {
    fingerprint: Key,
    /// Or the name of a chain that has never compiled.
    plan: Result<Arc<Plan>, String>,
    services: Arc<Services>,
}

#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Prompted {
    Continue(Request, Guard),
    /// A step answered with fixed text. No provider is called, and nothing is stored.
    Respond(Answer),
}

impl Chain {
    pub(crate) fn new(
        fingerprint: Key,
        plan: Result<Plan, String>,
        services: Arc<Services>,
    ) -> Self {
        Self(Arc::new(Inner {
            fingerprint,
            plan: plan.map(Arc::new),
            services,
        }))
    }

    /// The effective fingerprint, with the versions of this release's steps.
    pub fn fingerprint(&self) -> &Key {
        &self.0.fingerprint
    }

    /// False if every step only audits.
    pub(crate) fn enforces(&self) -> bool {
        let enforces = |plan: &Arc<Plan>| {
            plan.prompt
                .iter()
                .chain(&plan.output)
                .any(|turn| !turn.step.is_audit)
        };
        self.0.plan.as_ref().map_or(true, enforces)
    }

    /// Whether the verdict on an answer may depend on who asked.
    pub(crate) fn has_output_webhook(&self) -> bool {
        let mut turns = self.0.plan.iter().flat_map(|plan| &plan.output);
        turns.any(|turn| matches!(turn.step.work, Work::Webhook(_)) && !turn.step.is_audit)
    }

    /// Runs the prompt phase.
    pub async fn prompt(&self, request: Request) -> Result<Prompted, ApiError> {
        self.prompt_after(request, None).await
    }

    /// Runs the prompt phase on a request that another chain has edited. `sent` is the app's body.
    pub async fn prompt_after(
        &self,
        mut request: Request,
        sent: Option<&Json>,
    ) -> Result<Prompted, ApiError> {
        let mut guard = self.guard()?;
        if guard.plan.prompt.is_empty() {
            return Ok(Prompted::Continue(request, guard));
        }
        match check_prompt(&mut guard.run, &guard.plan, &request, sent).await {
            Ok(edited) => {
                request.body = edited.unwrap_or(request.body);
                Ok(Prompted::Continue(request, guard))
            }
            Err(stop) => {
                let ending = guard.end(&request, stop, None, request.streams());
                Box::pin(ending).await.map(Prompted::Respond)
            }
        }
    }

    /// Runs the output phases on a stored or background response that the app fetches.
    pub async fn fetched(&self, request: &Request, answer: Answer) -> Answer {
        let guard = self.guard().and_then(|guard| {
            let query = request.query.as_deref().unwrap_or_default();
            let mut names = form_urlencoded::parse(query.as_bytes());
            if guard.changes_output() && names.any(|(name, _)| name == RESUME) {
                let cause =
                    format!("guardrails must read a stream from its start; omit `{RESUME}`");
                return Err(ApiError::invalid(cause).with_param(RESUME));
            }
            Ok(guard)
        });
        match guard {
            Ok(guard) => guard.output(request, answer).await.0,
            Err(error) => Answer::error(request.endpoint.api(), &error),
        }
    }

    fn guard(&self) -> Result<Guard, ApiError> {
        let plan = self.0.plan.clone().map_err(|name| {
            let message = format!("guardrail chain `{name}` is missing or broken");
            ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "guardrail_unavailable",
                message,
            )
        })?;
        let run = Run::new(self.0.services.clone());
        Ok(Guard { plan, run })
    }
}

async fn check_prompt(
    run: &mut Run,
    plan: &Plan,
    request: &Request,
    sent: Option<&Json>,
) -> Result<Option<Json>, Stop> {
    if plan.prompt.iter().any(|turn| !turn.step.is_audit) {
        request.check_spelling()?;
    }
    if request.settings().continues {
        run.vault.avoid_earlier_turns();
    }
    if has_token_ids(request) {
        let turns = plan.prompt.iter();
        let readers = turns.filter(|turn| !matches!(turn.step.work, Work::SystemPrompt(..)));
        run.fail_all(readers, Fault::TokenIds)?;
    }
    Body::prompt(request, sent).check(run, &plan.prompt).await
}

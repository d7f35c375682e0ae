//! The chain that applies to a request: a team's steps inside the company's.

use std::sync::Arc;

use cachecar_core::json::{Json, Node};
use cachecar_core::{Answer, ApiError, Key, Request};
use cachecar_crds::chain::fold_case;
use http::StatusCode;

use crate::body::{Body, has_token_ids};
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
            if guard.changes_output() && names.any(|(name, _)| name == "starting_after") {
                let cause = "guardrails must read a stream from its start; omit `starting_after`";
                return Err(ApiError::invalid(cause).with_param("starting_after"));
            }
            Ok(guard)
        });
        match guard {
            Ok(guard) => guard.output(request, answer).await.0,
            Err(error) => error.to_answer(request.endpoint.api()),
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
        check_spelling(request)?;
    }
    let continues = |name| request.fields().get(name).is_some();
    if ["previous_response_id", "conversation", "thread"]
        .into_iter()
        .any(continues)
    {
        run.vault.avoid_earlier_turns();
    }
    if has_token_ids(request) {
        let turns = plan.prompt.iter();
        let readers = turns.filter(|turn| !matches!(turn.step.work, Work::SystemPrompt(..)));
        run.fail_all(readers, Fault::TokenIds)?;
    }
    Body::prompt(request, sent).check(run, &plan.prompt).await
}

/// Go servers read `System` as `system`. Its text would be checked like any other, but it could
/// bring back a system prompt that a step removed, or hide token ids.
pub(crate) fn check_spelling(request: &Request) -> Result<(), ApiError> {
    let check = |object: Node<'_>, fields: &[&str]| {
        for name in object.members().filter_map(|(name, _)| name.as_str()) {
            if name
                .bytes()
                .all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase())
            {
                continue;
            }
            let is_twin = |field: &&&str| name.chars().map(fold_case).eq(field.chars());
            if let Some(field) = fields.iter().find(is_twin) {
                let cause = format!("`{field}` must be written in lower case");
                return Err(ApiError::invalid(cause).with_param(*field));
            }
        }
        Ok(())
    };
    let root = request.fields();
    check(
        root,
        &["messages", "input", "system", "instructions", "stream"],
    )?;
    let mut messages = root.list("messages").chain(root.list("input"));
    messages.try_for_each(|message| check(message, &["role", "content"]))
}

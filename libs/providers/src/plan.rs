//! The prompt-cache planner: asks each provider, in its own way, to cache a long stable prefix.
//!
//! A plan is a few edits to the body that one target gets. It is made after the response cache's
//! key, so it is never part of that.

mod gemini;
mod models;
mod openai;

use std::sync::LazyLock;

use cachecar_core::Key;
use cachecar_core::json::{Edits, Node};
use cachecar_crds::spec::providers::ProviderType;
use cachecar_wire::{Conversation, Directive, Endpoint, Place, Prompt, Request, has_directive};
use http::HeaderMap;

pub use gemini::Objects;
pub use models::Support;

use crate::Target;
use crate::observe::Planned;

const VARIABLE: &str = "PROVIDER_PROMPT_CACHE_PLANNER_ENABLED";

/// Whether the environment allows planning. Read once, so that a bad value is reported once.
pub static IS_ALLOWED: LazyLock<bool> = LazyLock::new(|| {
    let value = std::env::var_os(VARIABLE).unwrap_or_default();
    match &*value.to_string_lossy() {
        "" | "1" | "t" | "T" | "TRUE" | "true" | "True" => true,
        "0" | "f" | "F" | "FALSE" | "false" | "False" => false,
        value => {
            tracing::warn!(
                value,
                "{VARIABLE} is neither true nor false; the planner stays on"
            );
            true
        }
    }
});

pub struct Planner<'a> {
    pub target: &'a Target,
    /// As the app sent it.
    pub request: &'a Request,
    /// As the provider will get it.
    pub endpoint: Endpoint,
    pub body: Node<'a>,
    /// See [`cachecar_wire::Notes`].
    pub last_message_at: Option<usize>,
}

/// What was added to a request.
pub enum Plan {
    Directives,
    /// A Gemini cached-content object, by its key in [`Objects`].
    Object(Key),
}

impl<'a> Planner<'a> {
    /// `headers` gives those of the call, for a provider that needs a request of its own.
    pub async fn plan(
        &self,
        edits: &mut Edits<'a>,
        headers: impl Fn() -> HeaderMap,
    ) -> Option<Plan> {
        let upstream = &self.target.upstream;
        let is_on = *IS_ALLOWED && upstream.settings.prompt_cache.enabled();
        let dialect = self.endpoint.conversation().filter(|_| is_on)?;
        let plan = self.decide(dialect, edits, headers).await;
        upstream
            .metrics
            .plan(plan.as_ref().map_or_else(|why| *why, |_| Planned::Planned));
        plan.ok()
    }

    async fn decide(
        &self,
        dialect: &dyn Conversation,
        edits: &mut Edits<'a>,
        headers: impl Fn() -> HeaderMap,
    ) -> Result<Plan, Planned> {
        let support = Support::of(self.target).ok_or(Planned::Unsupported)?;
        // All but the last message is what the next call is likely to start with too.
        let stable = |it: Prompt<'_>| size(prefix(&it, it.turns.len().saturating_sub(1)));
        let may_reach = support.is_reached_by(self.request.body.bytes().len());
        if !may_reach || !support.is_reached_by(self.request.prompt().map_or(0, stable)) {
            return Err(Planned::TooShort);
        }
        if has_directive(self.request.fields()) {
            return Err(Planned::CallerDirective);
        }
        match self.target.upstream.kind() {
            ProviderType::OpenAi => openai::plan(self.target, dialect, self.body, support, edits),
            ProviderType::Anthropic => _ = dialect.direct(self.body, Directive::Automatic, edits),
            ProviderType::Bedrock => self
                .add_cache_point(dialect, edits)
                .ok_or(Planned::TooShort)?,
            ProviderType::Gemini => {
                let planned = gemini::plan(
                    self.target,
                    self.request,
                    self.body,
                    support,
                    headers(),
                    edits,
                );
                return Box::pin(planned).await.map(Plan::Object);
            }
            ProviderType::SystemOne => return Err(Planned::Unsupported),
        }
        Ok(Plan::Directives)
    }

    /// After the last block that precedes the app's last message.
    fn add_cache_point(&self, dialect: &dyn Conversation, edits: &mut Edits<'a>) -> Option<()> {
        let prompt = dialect.read(self.body);
        let (last, earlier) = prompt.turns.split_last()?;
        let place = match (self.last_message_at, earlier.last()) {
            (Some(index), _) => Place::Block(last, last.blocks.get(index - 1)?),
            (None, Some(turn)) => Place::Block(turn, turn.blocks.last()?),
            // Nova takes no cache point among tools.
            _ => Place::Tool(
                prompt
                    .tools
                    .last()
                    .filter(|_| self.target.model().contains("claude"))?,
            ),
        };
        dialect.mark(place, edits).then_some(())
    }
}

/// The tools, and this many turns.
fn prefix<'a>(prompt: &Prompt<'a>, turns: usize) -> impl Iterator<Item = Node<'a>> {
    let turns = prompt.turns.iter().take(turns).map(|it| it.node);
    prompt.tools.iter().map(|it| it.node).chain(turns)
}

fn size<'a>(nodes: impl IntoIterator<Item = Node<'a>>) -> usize {
    nodes.into_iter().map(|node| node.raw().len()).sum()
}

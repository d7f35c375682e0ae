//! The prompt-cache planner: asks each provider, in its own way, to cache a long stable prefix.
//!
//! A plan is a few edits to the body that one target gets. It is made after the response cache's
//! key, so it is never part of that.

mod gemini;
mod models;
mod openai;
mod prompt;

use std::sync::LazyLock;

use cachecar_core::json::{Edits, Node};
use cachecar_core::{Endpoint, Key, Request};
use cachecar_crds::spec::providers::ProviderType;
use http::HeaderMap;

pub use gemini::Objects;
pub use models::Support;
use prompt::Prompt;

use crate::Target;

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
    pub body: Node<'a>,
    /// See [`crate::translate::Notes`].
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
        if !is_on || !self.request.endpoint.generates() {
            return None;
        }
        let plan = self.decide(edits, headers).await;
        upstream
            .metrics
            .plan(plan.as_ref().map_or_else(|why| *why, |_| "planned"));
        plan.ok()
    }

    /// The error is why there is no plan, as a metric's label.
    async fn decide(
        &self,
        edits: &mut Edits<'a>,
        headers: impl Fn() -> HeaderMap,
    ) -> Result<Plan, &'static str> {
        let support = Support::of(self.target).ok_or("unsupported")?;
        let prompt = Prompt::of(self.request);
        if !support.is_reached_by(prompt.prefix_size()) {
            return Err("too_short");
        }
        if prompt::has_directive(self.request.fields()) {
            return Err("caller_directive");
        }
        match self.target.upstream.kind() {
            ProviderType::OpenAi => {
                let is_chat = self.request.endpoint == Endpoint::Chat;
                openai::plan(self.target, &prompt, support, is_chat, edits);
            }
            ProviderType::Anthropic => {
                edits.set(self.body, "cache_control", r#"{"type":"ephemeral"}"#)
            }
            ProviderType::Bedrock => self.add_cache_point(edits).ok_or("too_short")?,
            ProviderType::Gemini => {
                let planned = gemini::plan(self.target, self.body, support, headers(), edits);
                return Box::pin(planned).await.map(Plan::Object);
            }
            ProviderType::SystemOne => return Err("unsupported"),
        }
        Ok(Plan::Directives)
    }

    /// After the last block that precedes the app's last message.
    fn add_cache_point(&self, edits: &mut Edits<'a>) -> Option<()> {
        const POINT: &str = r#"{"cachePoint":{"type":"default"}}"#;
        let messages: Vec<_> = self.body.list("messages").collect();
        let (last, earlier) = messages.split_last()?;
        if let Some(index) = self.last_message_at {
            edits.insert_before(last.list("content").nth(index)?, POINT);
            return Some(());
        }
        // Nova takes no cache point among tools.
        let is_claude = self.target.model().contains("claude");
        let tools = self.body.at(&["toolConfig", "tools"]).filter(|_| is_claude);
        let content = earlier.last().and_then(|message| message.get("content"));
        edits.append(content.or(self.body.get("system")).or(tools)?, POINT);
        Some(())
    }
}

//! `spec.promptCache`: the planner that turns on each provider's own prompt cache.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Problems;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PromptCache {
    /// Whether to add cache directives to long prompts that have none. A false
    /// `PROVIDER_PROMPT_CACHE_PLANNER_ENABLED` turns it off whatever this says. Default: true.
    pub enabled: Option<bool>,
    /// Corrections to the built-in table of models. For each field, the first entry that matches
    /// and sets it wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub models: Vec<PromptCacheModel>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PromptCacheModel {
    /// The model's name at the provider. Each `*` matches any text.
    #[schemars(length(min = 1, max = 256))]
    pub model: String,
    /// Whether the model has a prompt cache. Default: true.
    pub enabled: Option<bool>,
    /// The shortest prefix that the provider caches. Default: as in the built-in table, or 1024.
    pub min_tokens: Option<u32>,
    /// Whether an OpenAI model takes a breakpoint and explicit mode. Default: as in the built-in
    /// table, or false.
    pub breakpoints: Option<bool>,
}

impl PromptCache {
    /// These settings, ahead of those in `base`.
    pub fn or(mut self, base: &Self) -> Self {
        self.enabled = self.enabled.or(base.enabled);
        self.models.extend_from_slice(&base.models);
        self
    }

    pub fn enabled(&self) -> bool {
        self.enabled.unwrap_or(true)
    }
}

pub(super) fn validate(at: &str, cache: Option<&PromptCache>, problems: &mut Problems<'_>) {
    for (index, entry) in cache.iter().flat_map(|it| &it.models).enumerate() {
        if entry.model.is_empty() {
            let at = format!("{at}.promptCache.models[{index}].model");
            problems.invalid(at, "must not be empty");
        }
    }
}

//! `spec.semantic`: the tier that answers a question from one that means the same.

mod store;

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use store::{Memory, Pgvector, Pinecone, Qdrant, Store, Weaviate};

use super::CacheConfigSpec;
use super::providers::ProviderType;
use crate::Problems;
use crate::value::{self, TierMode};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Semantic {
    /// `shadow` looks up, still asks the provider, and reports what it would have served.
    /// Default: serve.
    pub mode: Option<TierMode>,
    /// The least cosine similarity of a stored question whose answer is served. The header
    /// `X-Cache-Semantic-Threshold` can raise it for one request. Default: 0.8, or 0.7 where
    /// neighbours agree under an error budget.
    #[schemars(range(min = 0, max = 1))]
    pub threshold: Option<f64>,
    /// The share of hits that may be wrong, such as 0.01. The tier then also serves where near
    /// neighbours agree, as far as its checks against the provider allow. Omitted: nothing is
    /// learnt or audited.
    #[schemars(range(min = 0, max = 0.5))]
    pub error_budget: Option<f64>,
    /// A cheap model that decides on a near question which the verifier can't explain and, under
    /// an error budget, on whether two answers agree. Omitted: none is asked.
    pub judge: Option<Judge>,
    /// Only the verifier decides: `errorBudget` and `judge` have no effect. Default: false.
    pub strict: Option<bool>,
    /// What turns a question into a vector. Omitted: the default local model.
    pub embedder: Option<Embedder>,
    /// Where vectors and answers are kept. Omitted: each pod's memory.
    pub store: Option<Store>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.local) && has(self.remote))",
    "message": "set at most one of local and remote",
}]))]
pub struct Embedder {
    /// A model that runs in the sidecar. This is the default.
    pub local: Option<Local>,
    /// A model at an OpenAI-compatible provider.
    pub remote: Option<Remote>,
    /// How long a request waits for its vector before it goes on as a miss. Default: 1s.
    pub timeout: Option<value::Duration>,
}

/// A sentence-transformers model of the BERT family, with safetensors weights.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.path) || !(has(self.model) || has(self.revision))",
    "message": "path goes with neither model nor revision",
}]))]
pub struct Local {
    /// Its name on Hugging Face. Default: sentence-transformers/all-MiniLM-L6-v2.
    pub model: Option<String>,
    /// A branch, tag or commit of `model`. Default: main.
    pub revision: Option<String>,
    /// A folder that holds the model's files, in place of a download.
    pub path: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Remote {
    /// The name of a provider of type openai.
    pub provider: String,
    /// The model's name at that provider.
    #[schemars(length(min = 1))]
    pub model: String,
    /// Asks for shorter vectors, from a model that offers them. Omitted: the model's own length.
    #[schemars(range(min = 1))]
    pub dimensions: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Judge {
    /// The name of a provider.
    pub provider: String,
    /// The model's name at that provider.
    #[schemars(length(min = 1))]
    pub model: String,
    /// How long a request waits for a verdict before it goes on as a miss. Default: 2s.
    pub timeout: Option<value::Duration>,
}

impl Judge {
    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(2), |time| time.0)
    }
}

impl Semantic {
    pub fn error_budget(&self) -> Option<f64> {
        self.error_budget.filter(|_| self.strict != Some(true))
    }

    pub fn judge(&self) -> Option<&Judge> {
        self.judge.as_ref().filter(|_| self.strict != Some(true))
    }

    pub fn threshold(&self) -> f32 {
        self.threshold.unwrap_or(0.8) as f32
    }
}

impl Embedder {
    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(1), |time| time.0)
    }
}

impl Local {
    pub fn model(&self) -> &str {
        let default = "sentence-transformers/all-MiniLM-L6-v2";
        self.model.as_deref().unwrap_or(default)
    }

    pub fn revision(&self) -> &str {
        self.revision.as_deref().unwrap_or("main")
    }
}

pub(super) fn validate(spec: &CacheConfigSpec, problems: &mut Problems<'_>) {
    let Some(semantic) = &spec.semantic else {
        return;
    };
    if !(0.0..=1.0).contains(&semantic.threshold()) {
        problems.invalid("spec.semantic.threshold", "must be from 0 to 1");
    }
    if semantic
        .error_budget
        .is_some_and(|it| !(it > 0.0 && it <= 0.5))
    {
        let cause = "must be a share above 0 and at most 0.5, such as 0.01 for 1%";
        problems.invalid("spec.semantic.errorBudget", cause);
    }
    if let Some(judge) = &semantic.judge {
        validate_judge(spec, judge, problems);
    }
    if let Some(embedder) = &semantic.embedder {
        if embedder.local.is_some() && embedder.remote.is_some() {
            let cause = "set at most one of local and remote";
            problems.invalid("spec.semantic.embedder", cause);
        }
        if embedder.timeout().is_zero() {
            problems.invalid("spec.semantic.embedder.timeout", "must be more than 0");
        }
        if let Some(local) = &embedder.local {
            validate_local(local, problems);
        }
        if let Some(remote) = &embedder.remote {
            validate_remote(spec, remote, problems);
        }
    }
    if let Some(store) = &semantic.store {
        store.validate(problems);
    }
}

fn validate_judge(spec: &CacheConfigSpec, judge: &Judge, problems: &mut Problems<'_>) {
    let at = |field| format!("spec.semantic.judge.{field}");
    let name = &judge.provider;
    match spec.providers.iter().find(|known| known.name == *name) {
        None => problems.invalid(at("provider"), format!("no provider is named `{name}`")),
        Some(provider) if provider.kind == ProviderType::SystemOne => {
            problems.invalid(at("provider"), format!("`{name}` has no chat models"));
        }
        Some(_) => {}
    }
    if judge.model.is_empty() {
        problems.invalid(at("model"), "must not be empty");
    }
    if judge.timeout().is_zero() {
        problems.invalid(at("timeout"), "must be more than 0");
    }
}

fn validate_local(local: &Local, problems: &mut Problems<'_>) {
    const AT: &str = "spec.semantic.embedder.local";
    // Both names become parts of a URL and of a file's path.
    let is_plain = |name: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        name.starts_with(char::is_alphanumeric) && name.chars().all(is_allowed)
    };
    if local.path.is_some() && (local.model.is_some() || local.revision.is_some()) {
        problems.invalid(AT, "path goes with neither model nor revision");
    }
    if local.path.as_deref() == Some("") {
        problems.invalid(format!("{AT}.path"), "must not be empty");
    }
    if !local.model().splitn(2, '/').all(is_plain) {
        let cause = "must be a name on Hugging Face, such as owner/model; a folder goes in `path`";
        problems.invalid(format!("{AT}.model"), cause);
    }
    if !is_plain(local.revision()) {
        problems.invalid(format!("{AT}.revision"), "must be a branch, tag or commit");
    }
}

fn validate_remote(spec: &CacheConfigSpec, remote: &Remote, problems: &mut Problems<'_>) {
    let at = |field| format!("spec.semantic.embedder.remote.{field}");
    let name = &remote.provider;
    match spec.providers.iter().find(|known| known.name == *name) {
        None => problems.invalid(at("provider"), format!("no provider is named `{name}`")),
        Some(provider) if provider.kind != ProviderType::OpenAi => {
            problems.invalid(at("provider"), format!("`{name}` is not of type openai"));
        }
        Some(_) => {}
    }
    if remote.model.is_empty() {
        problems.invalid(at("model"), "must not be empty");
    }
    if remote.dimensions == Some(0) {
        problems.invalid(at("dimensions"), "must be more than 0");
    }
}

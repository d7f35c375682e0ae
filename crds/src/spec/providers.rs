//! `spec.providers` and `spec.models`: where requests go.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CacheConfigSpec;
use crate::Problems;
use crate::value::SecretRef;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Provider {
    /// The name that targets, workflows and metrics use.
    pub name: String,
    /// The API that the provider speaks. `openai` covers compatible servers.
    #[serde(rename = "type")]
    pub kind: ProviderType,
    /// As that provider's SDK takes it. Omitted: the provider's own host.
    pub base_url: Option<String>,
    /// Omitted: the caller's credential is forwarded, when this provider is the first target.
    pub api_key: Option<SecretRef>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProviderType {
    OpenAi,
    Anthropic,
    Bedrock,
    Gemini,
    SystemOne,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Model {
    /// The name that apps send as `model`.
    pub name: String,
    /// Tried in order. Only the first target's answers are stored.
    #[schemars(length(min = 1, max = 16))]
    pub targets: Vec<Target>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Target {
    /// The name of a provider.
    pub provider: String,
    /// The model's name at that provider.
    pub model: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Failover {}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PromptCache {}

pub(super) fn validate(_spec: &CacheConfigSpec, _problems: &mut Problems<'_>) {}

//! `spec.workflows`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CacheConfigSpec;
use crate::Problems;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Workflow {}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PartitionBy {}

pub(super) fn validate(_spec: &CacheConfigSpec, _problems: &mut Problems<'_>) {}

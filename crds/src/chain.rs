//! Guardrail chains: their steps, fingerprints and compiled form.

use serde::{Deserialize, Serialize};

use crate::spec::CacheConfigSpec;
use crate::{Problem, Resource, Resources};

/// Every chain that a config uses, with what its steps refer to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Guardrails {}

pub(crate) fn compile_all(
    _spec: &CacheConfigSpec,
    _resource: &Resource,
    _resources: &Resources,
    _last_good: Option<&Guardrails>,
    _problems: &mut Vec<Problem>,
) -> Guardrails {
    Guardrails {}
}

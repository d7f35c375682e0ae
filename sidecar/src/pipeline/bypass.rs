//! Which requests must not be answered from a cache, by their caller's wish or by their nature.

use cachecar_guardrails::NoStore;
use cachecar_wire::Reliance;

/// Why neither tier is read or written.
#[derive(Clone, Copy)]
pub enum Bypass {
    NoCache,
    NoStore,
    /// It has switched both tiers off.
    Workflow,
    /// It asks for a temperature above 0, and `bypassSampled` is set.
    Sampled,
    Guardrail(NoStore),
    Relies(Reliance),
}

impl Bypass {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoCache => "no_cache",
            Self::NoStore => "no_store",
            Self::Workflow => "workflow",
            Self::Sampled => "sampled",
            Self::Guardrail(reason) => reason.into(),
            Self::Relies(reliance) => reliance.into(),
        }
    }
}

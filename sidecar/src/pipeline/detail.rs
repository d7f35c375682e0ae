//! Why a lookup went as it did: the `detail` of `Cache-Status`, and the `reason` of metrics and usage.

use cachecar_exact::{Absence, Store};

use super::bypass::Bypass;

/// Where a hit came from.
#[derive(Clone, Copy)]
pub enum Source {
    Exact(Store),
    Semantic,
    Coalesced,
    Stale,
}

/// Why there was none.
#[derive(Clone, Copy)]
pub enum Cause {
    Exact(Absence),
    Semantic(cachecar_semantic::Reason),
    Bypass(Bypass),
    /// The exact tier has an answer, and only watches.
    Shadow,
    /// It has one that the provider has deleted.
    Deleted,
}

impl Source {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Exact(store) => store.into(),
            Self::Semantic => "semantic",
            Self::Coalesced => "coalesced",
            Self::Stale => "stale_if_error",
        }
    }
}

impl Cause {
    pub const ABSENT: Self = Self::Exact(Absence::Absent);

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Exact(absence) => absence.into(),
            Self::Semantic(reason) => reason.into(),
            Self::Bypass(bypass) => bypass.as_str(),
            Self::Shadow => "shadow",
            Self::Deleted => "deleted",
        }
    }
}

impl Default for Cause {
    fn default() -> Self {
        Self::ABSENT
    }
}

//! A piece of advice, and the evidence that it takes.

use std::ops::AddAssign;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Less than either is chance, or not worth a change.
const FEWEST_CASES: u64 = 3;
const SMALLEST_SHARE: f64 = 0.01;

#[derive(Serialize, Deserialize)]
pub struct Findings {
    /// When the config in force was loaded.
    pub since: Timestamp,
    pub misses: u64,
    pub currency: Option<String>,
    /// What saves most comes first.
    pub advice: Vec<Advice>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Advice {
    pub kind: Kind,
    pub finding: String,
    pub change: String,
    /// The change as a part of the CacheConfig's `spec`, in YAML, if it is one.
    pub spec: Option<String>,
    /// An estimate of those that it concerns, and their share of all.
    pub misses: u64,
    pub share: f64,
    /// What it would have saved on them. `None` if their models have no price.
    pub saving: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Fields,
    SystemPrompt,
    Ttl,
    Memory,
    Redis,
}

/// Cases from a sample, and what they stand for.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    cases: u64,
    pub misses: f64,
    saving: Option<f64>,
}

impl Tally {
    pub fn case(weight: f64, saving: Option<f64>) -> Self {
        Self {
            cases: 1,
            misses: weight,
            saving: saving.map(|it| it * weight),
        }
    }

    /// `finding` is given the share of `all` in words, such as `62%`.
    pub fn advise(
        self,
        all: u64,
        kind: Kind,
        finding: impl FnOnce(&str) -> String,
        change: String,
        spec: Option<String>,
    ) -> Option<Advice> {
        let misses = (self.misses.round() as u64).min(all);
        let share = misses as f64 / all as f64;
        (self.cases >= FEWEST_CASES && share >= SMALLEST_SHARE).then(|| Advice {
            kind,
            finding: finding(&format!("{:.0}%", share * 100.0)),
            change,
            spec,
            misses,
            share,
            saving: self.saving.map(|it| it * misses as f64 / self.misses),
        })
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, more: Self) {
        self.cases += more.cases;
        self.misses += more.misses;
        self.saving = self
            .saving
            .into_iter()
            .chain(more.saving)
            .reduce(|a, b| a + b);
    }
}

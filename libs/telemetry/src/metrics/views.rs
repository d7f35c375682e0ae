//! The counters that are worked out from the table of requests.

use cachecar_core::Outcome;
use opentelemetry::KeyValue;
use opentelemetry::metrics::AsyncInstrument;

use super::requests::{Labels, Totals};

impl Labels {
    /// The provider and the model, and then `more`.
    fn with<const N: usize>(&self, more: [(&'static str, &'static str); N]) -> Vec<KeyValue> {
        let mut labels = vec![
            KeyValue::new("provider", self.provider.clone()),
            KeyValue::new("model", self.model.clone()),
        ];
        labels.extend(more.map(|(key, value)| KeyValue::new(key, value)));
        labels
    }

    /// The tier that served a hit.
    fn tier(&self) -> Option<&'static str> {
        match self.outcome {
            Outcome::ExactHit => Some("exact"),
            Outcome::SemanticHit => Some("semantic"),
            Outcome::Miss | Outcome::Bypass | Outcome::Refused => None,
        }
    }

    pub fn went_upstream(&self) -> bool {
        matches!(self.outcome, Outcome::Miss | Outcome::Bypass)
    }
}

/// A counter. What several rows observe under the same labels is added up.
pub struct View {
    pub name: &'static str,
    pub description: &'static str,
    pub observe: fn(&Labels, &Totals, &dyn AsyncInstrument<f64>),
}

pub static VIEWS: [View; 8] = [
    View {
        name: "cachecar.requests",
        description: "Requests that have ended, by what the cache did and why.",
        observe: |row, totals, counter| {
            let mut labels = row.with([
                ("route", row.endpoint.path()),
                ("outcome", row.outcome.as_str()),
                ("reason", row.reason),
            ]);
            labels.push(KeyValue::new("status", i64::from(row.status)));
            counter.observe(totals.requests, &labels);
        },
    },
    View {
        name: "cachecar.stores.suppressed",
        description: "Answers to misses that were not stored, by reason.",
        observe: |row, totals, counter| {
            if let Some(reason) = row.not_stored {
                counter.observe(totals.requests, &row.with([("reason", reason)]));
            }
        },
    },
    View {
        name: "cachecar.tokens.spent",
        description: "Tokens that providers billed. Hits are not in it.",
        observe: |row, totals, counter| {
            if row.went_upstream() {
                counter.observe(totals.input, &row.with([("type", "input")]));
                counter.observe(totals.output, &row.with([("type", "output")]));
            }
        },
    },
    View {
        name: "cachecar.tokens.saved",
        description: "Tokens of the answers that hits replayed.",
        observe: |row, totals, counter| {
            if let Some(tier) = row.tier() {
                let labels = |kind| row.with([("tier", tier), ("type", kind)]);
                counter.observe(totals.input, &labels("input"));
                counter.observe(totals.output, &labels("output"));
            }
        },
    },
    View {
        name: "cachecar.tokens.provider_cached",
        description: "Spent input tokens that a provider read from or wrote to its prompt cache.",
        observe: |row, totals, counter| {
            if row.went_upstream() {
                counter.observe(totals.cache_read, &row.with([("type", "read")]));
                counter.observe(totals.cache_write, &row.with([("type", "write")]));
            }
        },
    },
    View {
        name: "cachecar.cost.spent",
        description: "What providers billed, in the currency of spec.prices. Hits are not in it.",
        observe: |row, totals, counter| {
            if let (true, Some(cost)) = (row.went_upstream(), totals.cost) {
                counter.observe(cost, &row.with([]));
            }
        },
    },
    View {
        name: "cachecar.cost.saved",
        description: "What hits would have cost, in the currency of spec.prices.",
        observe: |row, totals, counter| {
            if let (Some(tier), Some(cost)) = (row.tier(), totals.cost) {
                counter.observe(cost, &row.with([("tier", tier)]));
            }
        },
    },
    View {
        name: "cachecar.unpriced.requests",
        description: "Answered requests that are in neither cost, for want of a price.",
        observe: |row, totals, counter| {
            if totals.unpriced > 0.0 {
                counter.observe(totals.unpriced, &row.with([]));
            }
        },
    },
];

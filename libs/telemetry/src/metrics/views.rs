//! The counters that are worked out from the table of requests.

use cachecar_core::{Outcome, Purpose};
use indexmap::IndexMap;
use opentelemetry::KeyValue;
use opentelemetry::metrics::AsyncInstrument;

use super::requests::{Labels, Rows, Totals};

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

    /// The same, for money.
    fn priced<const N: usize>(&self, more: [(&'static str, &'static str); N]) -> Vec<KeyValue> {
        let mut labels = self.with(more);
        labels.push(KeyValue::new("currency", &self.currency));
        labels
    }

    fn purpose(&self) -> (&'static str, &'static str) {
        ("purpose", self.purpose.into())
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
        self.purpose != Purpose::App || matches!(self.outcome, Outcome::Miss | Outcome::Bypass)
    }
}

/// A counter.
pub struct View {
    pub name: &'static str,
    pub description: &'static str,
    add: fn(&Labels, &Totals, &mut Sums),
}

impl View {
    pub fn observe(&self, rows: &Rows, counter: &dyn AsyncInstrument<f64>) {
        let mut sums = Sums::default();
        for (labels, totals) in rows {
            (self.add)(labels, totals, &mut sums);
        }
        for (labels, sum) in sums.0 {
            counter.observe(sum, &labels);
        }
    }
}

/// Several rows can feed one series, and the SDK would keep only the last that it observed.
#[derive(Default)]
struct Sums(IndexMap<Vec<KeyValue>, f64>);

impl Sums {
    fn add(&mut self, value: f64, labels: Vec<KeyValue>) {
        *self.0.entry(labels).or_default() += value;
    }
}

pub static VIEWS: [View; 11] = [
    View {
        name: "cachecar.requests",
        description: "Requests that have ended, by what the cache did and why.",
        add: |row, totals, sums| {
            if row.purpose != Purpose::App || totals.requests == 0.0 {
                return;
            }
            let mut labels = row.with([
                ("route", row.route),
                ("outcome", row.outcome.as_str()),
                ("reason", row.reason),
            ]);
            labels.push(KeyValue::new("status", i64::from(row.status)));
            sums.add(totals.requests, labels);
        },
    },
    View {
        name: "cachecar.own.calls",
        description: "Calls that the gateway made for a judge, an embedder or a cache object.",
        add: |row, totals, sums| {
            if row.purpose != Purpose::App {
                let mut labels = row.with([row.purpose()]);
                labels.push(KeyValue::new("status", i64::from(row.status)));
                sums.add(totals.requests, labels);
            }
        },
    },
    View {
        name: "cachecar.stores.suppressed",
        description: "Answers to misses that were not stored, by reason.",
        add: |row, totals, sums| {
            if let Some(reason) = row.not_stored {
                sums.add(totals.requests, row.with([("reason", reason)]));
            }
        },
    },
    View {
        name: "cachecar.tokens.spent",
        description: "Tokens that providers billed. Hits are not in it.",
        add: |row, totals, sums| {
            if row.went_upstream() {
                sums.add(totals.input, row.with([row.purpose(), ("type", "input")]));
                sums.add(totals.output, row.with([row.purpose(), ("type", "output")]));
            }
        },
    },
    View {
        name: "cachecar.tokens.saved",
        description: "Tokens of the answers that hits replayed.",
        add: |row, totals, sums| {
            if let Some(tier) = row.tier() {
                let labels = |kind| row.with([("tier", tier), ("type", kind)]);
                sums.add(totals.input, labels("input"));
                sums.add(totals.output, labels("output"));
            }
        },
    },
    View {
        name: "cachecar.tokens.provider_cached",
        description: "Spent input tokens that a provider read from or wrote to its prompt cache.",
        add: |row, totals, sums| {
            if row.went_upstream() {
                sums.add(totals.cache_read, row.with([("type", "read")]));
                sums.add(totals.cache_write, row.with([("type", "write")]));
            }
        },
    },
    View {
        name: "cachecar.cost.spent",
        description: "What providers billed. Hits are not in it.",
        add: |row, totals, sums| {
            if let (true, Some(cost)) = (row.went_upstream(), totals.cost) {
                sums.add(cost, row.priced([row.purpose()]));
            }
        },
    },
    View {
        name: "cachecar.cost.saved",
        description: "What hits would have cost.",
        add: |row, totals, sums| {
            if let (Some(tier), Some(cost)) = (row.tier(), totals.cost) {
                sums.add(cost, row.priced([("tier", tier)]));
            }
        },
    },
    View {
        name: "cachecar.cost.prompt_cache",
        description: "What providers' prompt caches took off the bill, and added to it.",
        add: |row, totals, sums| {
            if row.went_upstream() && totals.cost.is_some() {
                sums.add(totals.cache_discount, row.priced([("type", "discount")]));
                sums.add(totals.cache_premium, row.priced([("type", "premium")]));
            }
        },
    },
    View {
        name: "cachecar.estimated.requests",
        description: "Calls whose spend is an estimate, as the provider did not report it.",
        add: |row, totals, sums| {
            if totals.estimated > 0.0 {
                sums.add(totals.estimated, row.with([]));
            }
        },
    },
    View {
        name: "cachecar.unpriced.requests",
        description: "Answered requests that are in neither cost, for want of a price.",
        add: |row, totals, sums| {
            if totals.unpriced > 0.0 {
                sums.add(totals.unpriced, row.with([]));
            }
        },
    },
];

//! The metrics that derive from a request's [`Record`].
//!
//! A request adds to one row of a table. The counters are views of that table, which are worked
//! out when someone reads them.

use std::collections::HashMap;
use std::sync::Arc;

use cachecar_core::{Endpoint, Outcome, Record};
use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Histogram, Meter};
use parking_lot::Mutex;

use super::models::Models;

/// From a memory hit to a long reasoning stream.
const SECONDS: [f64; 18] = [
    0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0,
    60.0, 120.0, 300.0,
];

pub struct Requests {
    table: Arc<Mutex<Table>>,
    duration: Histogram<f64>,
    first_chunk: Histogram<f64>,
}

#[derive(Default)]
struct Table {
    models: Models,
    rows: HashMap<Labels, Totals>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Labels {
    endpoint: Endpoint,
    provider: Arc<str>,
    model: Arc<str>,
    outcome: Outcome,
    reason: &'static str,
    not_stored: Option<&'static str>,
    status: u16,
}

/// Floats, as Prometheus has them: no count that a provider reports can overflow one.
#[derive(Clone, Copy, Default)]
struct Totals {
    requests: f64,
    unpriced: f64,
    input: f64,
    output: f64,
    cache_read: f64,
    cache_write: f64,
    cost: Option<f64>,
}

impl Requests {
    pub fn new(meter: &Meter) -> Self {
        let table = Arc::new(Mutex::new(Table::default()));
        for view in &VIEWS {
            let table = table.clone();
            meter
                .f64_observable_counter(view.name)
                .with_description(view.description)
                .with_callback(move |counter| {
                    // A copy, so that requests do not wait for a scrape.
                    let rows = table.lock().rows.clone();
                    for (labels, totals) in &rows {
                        (view.observe)(labels, totals, counter);
                    }
                })
                .build();
        }
        let seconds = |name, description: &'static str| {
            (meter.f64_histogram(name).with_description(description))
                .with_unit("s")
                .with_boundaries(SECONDS.into())
                .build()
        };
        Self {
            table,
            duration: seconds(
                "cachecar.request.duration",
                "Time from a request's arrival to the end of its answer.",
            ),
            first_chunk: seconds(
                "cachecar.request.first_chunk",
                "Time from a request's arrival to the first chunk of its stream.",
            ),
        }
    }

    pub fn record(&self, record: &Record) {
        self.table.lock().add(record);
        let labels = [
            KeyValue::new("endpoint", record.endpoint.path()),
            KeyValue::new("outcome", record.outcome.as_str()),
        ];
        self.duration.record(record.duration.as_secs_f64(), &labels);
        if let Some(time) = record.first_chunk {
            self.first_chunk.record(time.as_secs_f64(), &labels);
        }
    }
}

impl Table {
    fn add(&mut self, record: &Record) {
        let answered = record.status == 200 && record.outcome != Outcome::Refused;
        let labels = Labels {
            endpoint: record.endpoint,
            provider: record.provider.clone(),
            model: self.models.label(&record.model, answered),
            outcome: record.outcome,
            reason: record.reason,
            not_stored: record.not_stored,
            status: record.status,
        };
        let totals = self.rows.entry(labels).or_default();
        let tokens = &record.tokens;
        totals.requests += 1.0;
        totals.input += tokens.input as f64;
        totals.output += tokens.output as f64;
        totals.cache_read += tokens.cache_read as f64;
        totals.cache_write += tokens.cache_write as f64;
        match record.cost {
            Some(cost) => *totals.cost.get_or_insert(0.0) += cost.input + cost.output,
            None if answered => totals.unpriced += 1.0,
            None => {}
        }
    }
}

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

    fn went_upstream(&self) -> bool {
        matches!(self.outcome, Outcome::Miss | Outcome::Bypass)
    }
}

/// A counter. What several rows observe under the same labels is added up.
struct View {
    name: &'static str,
    description: &'static str,
    observe: fn(&Labels, &Totals, &dyn AsyncInstrument<f64>),
}

static VIEWS: [View; 8] = [
    View {
        name: "cachecar.requests",
        description: "Requests that have ended, by what the cache did and why.",
        observe: |row, totals, counter| {
            let mut labels = row.with([
                ("endpoint", row.endpoint.path()),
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

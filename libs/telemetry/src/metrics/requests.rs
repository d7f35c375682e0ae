//! The metrics that derive from a request's [`Record`].
//!
//! A request adds to one row of a table. The counters are views of that table, which are worked
//! out when someone reads them.

use std::sync::Arc;

use cachecar_core::{Outcome, Record};
use cachecar_crds::spec::CacheConfigSpec;
use indexmap::IndexMap;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Histogram, Meter};
use parking_lot::Mutex;

use super::gen_ai::GenAi;
use super::models::Models;
use super::views::VIEWS;

/// From a memory hit to a long reasoning stream.
const SECONDS: [f64; 18] = [
    0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0,
    60.0, 120.0, 300.0,
];

pub struct Requests {
    table: Arc<Mutex<Table>>,
    duration: Histogram<f64>,
    first_chunk: Histogram<f64>,
    gen_ai: GenAi,
}

#[derive(Default)]
struct Table {
    models: Models,
    rows: Rows,
}

/// In a fixed order. A sum of floats in another could fall a little, which reads as a reset.
pub type Rows = IndexMap<Labels, Totals>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Labels {
    pub route: &'static str,
    pub provider: Arc<str>,
    pub model: Arc<str>,
    pub outcome: Outcome,
    pub reason: &'static str,
    pub not_stored: Option<&'static str>,
    pub status: u16,
}

/// Floats, as Prometheus has them: no count that a provider reports can overflow one.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub requests: f64,
    pub unpriced: f64,
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
    pub cost: Option<f64>,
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
                    view.observe(&rows, counter);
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
            gen_ai: GenAi::new(meter),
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

    pub fn configure(&self, spec: &CacheConfigSpec) {
        self.table.lock().models.configure(spec);
    }

    pub fn record(&self, record: &Record) {
        let row = self.table.lock().add(record);
        if row.went_upstream() && !row.provider.is_empty() {
            self.gen_ai.record(record, row.model);
        }
        let labels = [
            KeyValue::new("route", record.route),
            KeyValue::new("outcome", record.outcome.as_str()),
        ];
        self.duration.record(record.duration.as_secs_f64(), &labels);
        if let Some(time) = record.first_chunk {
            self.first_chunk.record(time.as_secs_f64(), &labels);
        }
    }
}

impl Table {
    fn add(&mut self, record: &Record) -> Labels {
        let answered = record.status == 200 && record.outcome != Outcome::Refused;
        let labels = Labels {
            route: record.route,
            provider: record.provider.clone(),
            model: self.models.label(&record.model, answered),
            outcome: record.outcome,
            reason: record.reason,
            not_stored: record.not_stored,
            status: record.status,
        };
        let totals = self.rows.entry(labels.clone()).or_default();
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
        labels
    }
}

//! The tier's instruments.

use std::sync::LazyLock;

use opentelemetry::metrics::{Counter, Gauge, Histogram};
use opentelemetry::{KeyValue, global};

use crate::scorecard::Score;

struct Instruments {
    lookups: Counter<u64>,
    writes: Counter<u64>,
    audits: Counter<u64>,
    hit_rate: Gauge<f64>,
    error_rate: Gauge<f64>,
    error_bound: Gauge<f64>,
    net_saving: Gauge<f64>,
    shadow_hits: Counter<u64>,
    shadow_similarity: Histogram<f64>,
}

static INSTRUMENTS: LazyLock<Instruments> = LazyLock::new(|| {
    let meter = global::meter("cachecar");
    let counter = |name, text| meter.u64_counter(name).with_description(text).build();
    let gauge = |name, text| meter.f64_gauge(name).with_description(text).build();
    Instruments {
        lookups: counter("cachecar.semantic.lookups", "Semantic lookups, by result"),
        writes: counter("cachecar.semantic.writes", "Writes to the vector store"),
        audits: counter(
            "cachecar.semantic.audits",
            "Hits that were checked, by result",
        ),
        hit_rate: gauge(
            "cachecar.semantic.hit_rate",
            "The share of lookups that hit",
        ),
        error_rate: gauge(
            "cachecar.semantic.error_rate",
            "The audited share of wrong hits",
        ),
        error_bound: gauge(
            "cachecar.semantic.error_bound",
            "The error rate's upper bound",
        ),
        net_saving: gauge(
            "cachecar.semantic.net_saving",
            "Savings less the tier's own calls",
        ),
        shadow_hits: counter("cachecar.shadow.hits", "Hits that shadow mode held back"),
        shadow_similarity: meter
            .f64_histogram("cachecar.shadow.similarity")
            .with_description("How alike the held-back answer and the provider's were, from 0 to 1")
            .with_boundaries(vec![0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99])
            .build(),
    }
});

pub fn lookup(result: &'static str) {
    let labels = [KeyValue::new("result", result)];
    INSTRUMENTS.lookups.add(1, &labels);
}

#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Write {
    Stored,
    Failed,
    Dropped,
}

pub fn write(result: Write) {
    let labels = [KeyValue::new("result", <&str>::from(result))];
    INSTRUMENTS.writes.add(1, &labels);
}

pub fn audit(is_wrong: bool) {
    let result = if is_wrong { "wrong" } else { "right" };
    INSTRUMENTS
        .audits
        .add(1, &[KeyValue::new("result", result)]);
}

/// A gauge can't be withdrawn, so one with nothing behind it takes the value that claims nothing.
pub fn score(score: &Score) {
    for (gauge, value) in [
        (&INSTRUMENTS.hit_rate, score.hit_rate.unwrap_or(0.0)),
        (&INSTRUMENTS.error_rate, score.error_rate.unwrap_or(0.0)),
        (&INSTRUMENTS.error_bound, score.error_bound.unwrap_or(1.0)),
        (&INSTRUMENTS.net_saving, score.net_saving.unwrap_or(0.0)),
    ] {
        gauge.record(value, &[]);
    }
}

pub fn shadow_hit(tier: &'static str, similarity: f64) {
    let labels = [KeyValue::new("tier", tier)];
    INSTRUMENTS.shadow_similarity.record(similarity, &labels);
    INSTRUMENTS.shadow_hits.add(1, &labels);
}

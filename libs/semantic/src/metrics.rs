//! The tier's instruments.

use std::sync::LazyLock;

use opentelemetry::metrics::{Counter, Histogram};
use opentelemetry::{KeyValue, global};

struct Instruments {
    lookups: Counter<u64>,
    writes: Counter<u64>,
    shadow_hits: Counter<u64>,
    shadow_similarity: Histogram<f64>,
}

static INSTRUMENTS: LazyLock<Instruments> = LazyLock::new(|| {
    let meter = global::meter("cachecar");
    let counter = |name, text| meter.u64_counter(name).with_description(text).build();
    Instruments {
        lookups: counter("cachecar.semantic.lookups", "Semantic lookups, by result"),
        writes: counter("cachecar.semantic.writes", "Writes to the vector store"),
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

pub fn write(result: &'static str) {
    let labels = [KeyValue::new("result", result)];
    INSTRUMENTS.writes.add(1, &labels);
}

pub fn shadow_hit(tier: &'static str, similarity: f64) {
    let labels = [KeyValue::new("tier", tier)];
    INSTRUMENTS.shadow_similarity.record(similarity, &labels);
    INSTRUMENTS.shadow_hits.add(1, &labels);
}

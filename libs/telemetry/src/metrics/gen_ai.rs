//! The client metrics of the GenAI conventions, for the requests that a provider answered or failed.
//!
//! Backends read these as spend, so hits stay out. The names are those of conventions 1.41.

use std::sync::Arc;

use cachecar_core::Record;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Histogram, Meter};

pub struct GenAi {
    duration: Histogram<f64>,
    first_chunk: Histogram<f64>,
    tokens: Histogram<f64>,
}

impl GenAi {
    pub fn new(meter: &Meter) -> Self {
        let histogram = |name, description: &'static str, (unit, first, factor): (_, f64, f64)| {
            (meter.f64_histogram(name).with_description(description))
                .with_unit::<&str>(unit)
                .with_boundaries((0..14).map(|step| first * factor.powi(step)).collect())
                .build()
        };
        let seconds = ("s", 0.01, 2.0);
        Self {
            duration: histogram(
                "gen_ai.client.operation.duration",
                "GenAI operation duration.",
                seconds,
            ),
            first_chunk: histogram(
                "gen_ai.client.operation.time_to_first_chunk",
                "Time to receive the first chunk of a stream.",
                seconds,
            ),
            tokens: histogram(
                "gen_ai.client.token.usage",
                "Number of input and output tokens used.",
                ("{token}", 1.0, 4.0),
            ),
        }
    }

    /// `model` is the bounded label, not the record's own name.
    pub fn record(&self, record: &Record, model: Arc<str>) {
        let mut labels = vec![
            KeyValue::new("gen_ai.operation.name", operation(record)),
            KeyValue::new("gen_ai.provider.name", provider(record.provider_type)),
            KeyValue::new("gen_ai.request.model", model),
        ];
        if let Some(time) = record.first_chunk {
            self.first_chunk.record(time.as_secs_f64(), &labels);
        }
        let tokens = &record.tokens;
        for (kind, count) in [("input", tokens.input), ("output", tokens.output)] {
            if count > 0 {
                labels.push(KeyValue::new("gen_ai.token.type", kind));
                self.tokens.record(count as f64, &labels);
                labels.pop();
            }
        }
        if record.status >= 400 {
            labels.push(KeyValue::new("error.type", record.status.to_string()));
        }
        self.duration.record(record.duration.as_secs_f64(), &labels);
    }
}

fn operation(record: &Record) -> &'static str {
    match (record.operation, record.provider_type) {
        ("chat", "gemini") => "generate_content",
        (operation, _) => operation,
    }
}

fn provider(provider_type: &'static str) -> &'static str {
    match provider_type {
        "bedrock" => "aws.bedrock",
        "gemini" => "gcp.gemini",
        other => other,
    }
}

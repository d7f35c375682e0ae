//! What a provider answered, as the GenAI conventions put it on the span of the try.

use std::time::Instant;

use cachecar_core::Tokens;
use cachecar_wire::{Answer, Body, Ending, Summary};
use futures_util::StreamExt;
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry::{Array, KeyValue, StringValue, Value};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{record_error, signed};
use crate::door::Meter;

/// A provider chooses how many choices an answer has, and how long its names are.
const MOST_REASONS: usize = 16;
const LONGEST: usize = 256;

/// Gives `span` what `meter` reads of the answer to a call that began at `sent`. A stream keeps
/// the span open until it ends.
pub fn follow(span: &Span, meter: &Meter, sent: Instant, mut answer: Answer) -> Answer {
    span.record(
        "http.response.status_code",
        i64::from(answer.status.as_u16()),
    );
    if !answer.status.is_success() {
        record_error(span, answer.status.as_str());
    } else if !span.is_disabled() && span.context().span().is_recording() {
        let mut followed = Followed {
            span: span.clone(),
            meter: meter.clone(),
            first_chunk: None,
            broke: false,
        };
        if let Body::Events(events) = answer.body {
            followed.first_chunk = Some(sent.elapsed().as_secs_f64());
            answer.body =
                Body::Events(events.inspect(move |it| followed.note(it.is_err())).boxed());
        }
    }
    answer
}

/// Writes the attributes when it is dropped, at the answer's end or before.
struct Followed {
    span: Span,
    meter: Meter,
    first_chunk: Option<f64>,
    broke: bool,
}

impl Followed {
    fn note(&mut self, is_error: bool) {
        self.broke |= is_error;
    }

    fn attributes(&self, summary: &Summary) -> Vec<KeyValue> {
        let clip = |text: &str| text[..text.floor_char_boundary(LONGEST)].to_owned();
        let reasons = summary.finish_reasons().take(MOST_REASONS);
        let reasons: Vec<StringValue> = reasons.map(|it| clip(it).into()).collect();
        let reasons = (!reasons.is_empty()).then_some(Value::Array(Array::String(reasons)));
        let facts = [
            (
                "gen_ai.response.id",
                summary.id.as_deref().map(|it| clip(it).into()),
            ),
            (
                "gen_ai.response.model",
                summary.model.as_deref().map(|it| clip(it).into()),
            ),
            (
                "gen_ai.response.time_to_first_chunk",
                self.first_chunk.map(Into::into),
            ),
            ("gen_ai.response.finish_reasons", reasons),
        ];
        let facts = facts
            .into_iter()
            .filter_map(|(key, it)| Some(KeyValue::new(key, it?)));
        facts
            .chain(usage(summary.tokens.unwrap_or_default()))
            .collect()
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        // A span ends when it was last left.
        let _entered = self.span.enter();
        let context = self.span.context();
        let exported = context.span();
        let (attributes, ending) = self
            .meter
            .with_summary(|it| (self.attributes(it), it.ending()));
        exported.set_attributes(attributes);
        if self.broke || ending == Ending::Error {
            exported.set_attribute(KeyValue::new("error.type", "broken_answer"));
            exported.set_status(Status::error(""));
        }
    }
}

/// A count of 0 is left out: the provider may not have reported it.
fn usage(tokens: Tokens) -> impl Iterator<Item = KeyValue> {
    [
        ("gen_ai.usage.input_tokens", tokens.input),
        ("gen_ai.usage.output_tokens", tokens.output),
        ("gen_ai.usage.cache_read.input_tokens", tokens.cache_read),
        ("gen_ai.usage.cache_write.input_tokens", tokens.cache_write),
        ("gen_ai.usage.reasoning.output_tokens", tokens.reasoning),
    ]
    .into_iter()
    .filter(|(_, tokens)| *tokens > 0)
    .map(|(key, tokens)| KeyValue::new(key, signed(tokens)))
}

//! What a provider answered, as the GenAI conventions put it on the span of the attempt.

use std::time::Instant;

use cachecar_core::json::{Json, Node};
use cachecar_core::sse::Frame;
use cachecar_core::summary::{Ending, Reader, Summary};
use cachecar_core::{Answer, Body, Broken, Endpoint, Tokens};
use futures_util::StreamExt;
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry::{Array, KeyValue, StringValue, Value};
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::traces::{clip, count, text};

/// A provider chooses how many choices an answer has.
const MOST_REASONS: usize = 16;

/// Gives `span` the usage, id, model and finish reasons of a successful answer to a call that
/// began at `sent`. A stream keeps the span open until it ends. If the span is not being
/// recorded, the answer is not read.
pub fn trace_answer(span: &Span, endpoint: Endpoint, sent: Instant, mut answer: Answer) -> Answer {
    if span.is_disabled() || !answer.status.is_success() || !span.context().span().is_recording() {
        return answer;
    }
    answer.body = match answer.body {
        Body::Whole(body) => {
            let mut facts = Facts::default();
            if let Ok(json) = Json::parse(body.clone()) {
                facts.read(json.root());
            }
            facts.write(span, &Summary::of_body(endpoint, &body));
            Body::Whole(body)
        }
        Body::Events(events) => {
            let mut stream = Stream {
                span: span.clone(),
                sent,
                reader: Some(Reader::new(endpoint)),
                facts: Facts::default(),
            };
            Body::Events(events.inspect(move |item| stream.read(item)).boxed())
        }
    };
    answer
}

/// Writes what it has read when the stream is dropped, at its end or before.
struct Stream {
    span: Span,
    sent: Instant,
    reader: Option<Reader>,
    facts: Facts,
}

impl Stream {
    fn read(&mut self, item: &Result<Frame, Broken>) {
        let (Ok(frame), Some(reader)) = (item, &mut self.reader) else {
            self.facts.broke = true;
            return;
        };
        (self.facts.first_chunk).get_or_insert_with(|| self.sent.elapsed().as_secs_f64());
        reader.frame(frame);
        if let Some(Ok(json)) = frame.json() {
            self.facts.read(json.root());
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(reader) = self.reader.take() {
            std::mem::take(&mut self.facts).write(&self.span, &reader.finish());
        }
    }
}

#[derive(Default)]
struct Facts {
    id: Option<KeyValue>,
    model: Option<KeyValue>,
    finish_reasons: Vec<StringValue>,
    first_chunk: Option<f64>,
    broke: bool,
}

impl Facts {
    /// Reads a whole answer or one event, in any of the APIs.
    fn read(&mut self, root: Node<'_>) {
        let object = (root.get("response").or_else(|| root.get("message"))).unwrap_or(root);
        let field = |key, name| text(key, &object.text(name)?);
        self.id = self.id.take().or_else(|| field("gen_ai.response.id", "id"));
        self.model = (self.model.take()).or_else(|| field("gen_ai.response.model", "model"));

        let choices = root.list("choices");
        let reasons = choices.map(|choice| choice.get("finish_reason")).chain([
            root.get("stop_reason"),
            root.at(&["delta", "stop_reason"]),
            object.at(&["incomplete_details", "reason"]),
        ]);
        let reasons = reasons.filter_map(|reason| Some(clip(&reason?.as_str()?).into()));
        let room = MOST_REASONS - self.finish_reasons.len();
        self.finish_reasons.extend(reasons.take(room));
    }

    fn write(self, span: &Span, summary: &Summary) {
        // A span ends when it was last left.
        let _entered = span.enter();
        let context = span.context();
        let exported = context.span();
        let first_chunk = (self.first_chunk)
            .map(|seconds| KeyValue::new("gen_ai.response.time_to_first_chunk", seconds));
        let reasons = (!self.finish_reasons.is_empty()).then(|| {
            let reasons = Value::Array(Array::String(self.finish_reasons));
            KeyValue::new("gen_ai.response.finish_reasons", reasons)
        });
        let facts = [self.id, self.model, first_chunk, reasons];
        exported.set_attributes(facts.into_iter().chain(usage(&summary.tokens)).flatten());
        if self.broke || summary.ending == Ending::Error {
            exported.set_attribute(KeyValue::new("error.type", "broken_answer"));
            exported.set_status(Status::error(""));
        }
    }
}

/// A count of 0 is left out: the provider may not have reported it.
fn usage(tokens: &Tokens) -> impl Iterator<Item = Option<KeyValue>> {
    [
        ("gen_ai.usage.input_tokens", tokens.input),
        ("gen_ai.usage.output_tokens", tokens.output),
        ("gen_ai.usage.cache_read.input_tokens", tokens.cache_read),
        ("gen_ai.usage.cache_write.input_tokens", tokens.cache_write),
        ("gen_ai.usage.reasoning.output_tokens", tokens.reasoning),
    ]
    .into_iter()
    .filter(|(_, tokens)| *tokens > 0)
    .map(|(key, tokens)| count(key, tokens))
}

//! OTLP messages, flattened for assertions.

use axum::http::HeaderMap;
use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::{NumberDataPoint, number_data_point};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use serde_json::Value;

/// A JSON object, so that an absent attribute reads as null.
pub type Attributes = Value;

#[derive(Clone, Debug, Default)]
pub struct Received {
    /// The path and headers of every call, accepted or not.
    pub calls: Vec<(String, HeaderMap)>,
    pub resources: Vec<Attributes>,
    pub spans: Vec<Span>,
    /// Those of the newest export.
    pub points: Vec<Point>,
    pub logs: Vec<Log>,
    /// Every field of every message.
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Span {
    pub name: String,
    /// Such as `SPAN_KIND_SERVER`.
    pub kind: &'static str,
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub failed: bool,
    /// In nanoseconds since the epoch.
    pub end: u64,
    pub attributes: Attributes,
}

#[derive(Clone, Debug)]
pub struct Point {
    pub metric: String,
    pub attributes: Attributes,
    /// For a histogram, its sum.
    pub value: f64,
}

#[derive(Clone, Debug)]
pub struct Log {
    pub trace: String,
    pub body: Value,
    pub attributes: Attributes,
}

impl Received {
    pub fn spans_named(&self, name: &str) -> Vec<&Span> {
        self.spans.iter().filter(|span| span.name == name).collect()
    }

    pub fn total(&self, metric: &str) -> f64 {
        let points = self.points.iter().filter(|point| point.metric == metric);
        points.map(|point| point.value).sum()
    }

    fn add_resource(&mut self, resource: Option<Resource>) {
        let resource = resource.expect("every export has a resource");
        self.resources.push(attributes(resource.attributes));
    }
}

pub trait Export: prost::Message + std::fmt::Debug + 'static {
    fn add_to(self, received: &mut Received);
}

impl Export for ExportTraceServiceRequest {
    fn add_to(self, received: &mut Received) {
        for group in self.resource_spans {
            received.add_resource(group.resource);
            let spans = group.scope_spans.into_iter().flat_map(|scope| scope.spans);
            received.spans.extend(spans.map(|span| Span {
                kind: span.kind().as_str_name(),
                name: span.name,
                trace: hex::encode(span.trace_id),
                id: hex::encode(span.span_id),
                parent: hex::encode(span.parent_span_id),
                failed: span.status.is_some_and(|it| it.code() == StatusCode::Error),
                end: span.end_time_unix_nano,
                attributes: attributes(span.attributes),
            }));
        }
    }
}

impl Export for ExportMetricsServiceRequest {
    fn add_to(self, received: &mut Received) {
        received.points.clear();
        for group in self.resource_metrics {
            received.add_resource(group.resource);
            for metric in group.scope_metrics.into_iter().flat_map(|it| it.metrics) {
                let points = points(metric.data.unwrap()).into_iter();
                received.points.extend(points.map(|(labels, value)| Point {
                    metric: metric.name.clone(),
                    attributes: attributes(labels),
                    value,
                }));
            }
        }
    }
}

impl Export for ExportLogsServiceRequest {
    fn add_to(self, received: &mut Received) {
        for group in self.resource_logs {
            received.add_resource(group.resource);
            let records = group.scope_logs.into_iter().flat_map(|it| it.log_records);
            received.logs.extend(records.map(|record| Log {
                trace: hex::encode(record.trace_id),
                body: record.body.map(value).unwrap_or_default(),
                attributes: attributes(record.attributes),
            }));
        }
    }
}

fn points(data: Data) -> Vec<(Vec<KeyValue>, f64)> {
    let number = |point: NumberDataPoint| match point.value.unwrap() {
        number_data_point::Value::AsDouble(value) => (point.attributes, value),
        number_data_point::Value::AsInt(value) => (point.attributes, value as f64),
    };
    match data {
        Data::Gauge(gauge) => gauge.data_points.into_iter().map(number).collect(),
        Data::Sum(sum) => sum.data_points.into_iter().map(number).collect(),
        Data::Histogram(histogram) => (histogram.data_points.into_iter())
            .map(|point| (point.attributes, point.sum.unwrap()))
            .collect(),
        other => panic!("unexpected metric: {other:?}"),
    }
}

fn attributes(pairs: Vec<KeyValue>) -> Attributes {
    let mut object = serde_json::Map::new();
    for KeyValue { key, value: it, .. } in pairs {
        let earlier = object.insert(key.clone(), it.map(value).unwrap_or_default());
        assert!(earlier.is_none(), "OTLP forbids a second `{key}`");
    }
    object.into()
}

fn value(value: AnyValue) -> Value {
    match value.value {
        Some(any_value::Value::StringValue(text)) => text.into(),
        Some(any_value::Value::BoolValue(flag)) => flag.into(),
        Some(any_value::Value::IntValue(number)) => number.into(),
        Some(any_value::Value::DoubleValue(number)) => number.into(),
        Some(any_value::Value::ArrayValue(it)) => it.values.into_iter().map(self::value).collect(),
        other => panic!("unexpected value: {other:?}"),
    }
}

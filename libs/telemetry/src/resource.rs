//! Who is speaking: the resource attributes on every span, metric and log record.

use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};

use crate::variable;

/// Attributes, and the variables that the injector and the chart fill from the downward API.
const POD: [(&str, &str); 5] = [
    ("k8s.pod.name", "POD_NAME"),
    ("k8s.pod.uid", "POD_UID"),
    ("k8s.namespace.name", "POD_NAMESPACE"),
    ("k8s.node.name", "NODE_NAME"),
    ("service.instance.id", "POD_UID"),
];

/// Later sources win, so `OTEL_RESOURCE_ATTRIBUTES` and `OTEL_SERVICE_NAME` have the last word.
pub fn detect(service: &'static str) -> Resource {
    let from_variable = |(key, name)| Some(KeyValue::new(key, variable(name)?));
    Resource::builder_empty()
        .with_service_name(service)
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attributes(POD.into_iter().filter_map(from_variable))
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(from_variable(("service.name", "OTEL_SERVICE_NAME")))
        .build()
}

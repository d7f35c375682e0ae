//! What an SRE sees: OTLP, `/metrics`, logs, and the chart's dashboards and alerts.

mod chart;
mod dashboards;
mod export;
mod metrics;
mod outage;
mod scene;
mod stderr;
mod traces;

use cachecar_tests::collector::Collector;
use cachecar_tests::gateway::Gateway;
use cachecar_tests::manifests::config;
use cachecar_tests::provider::Provider;

const PROTOCOLS: [&str; 2] = ["grpc", "http/protobuf"];

/// The name of a chat request's span.
const REQUEST: &str = "POST /v1/chat/completions";

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const APP_SPAN: &str = "00f067aa0ba902b7";

fn traceparent(flags: &str) -> String {
    format!("00-{TRACE}-{APP_SPAN}-{flags}")
}

/// Starts a gateway that exports at once what it has, and waits long for a collector's answer.
async fn eager(manifest: &str, variables: &[(&str, &str)]) -> Gateway {
    let hurry = [
        ("OTEL_BSP_SCHEDULE_DELAY", "20"),
        ("OTEL_BLRP_SCHEDULE_DELAY", "20"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "200"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"),
    ];
    let variables = hurry.iter().chain(variables).copied();
    Gateway::start_with(manifest, |command| command.envs(variables)).await
}

/// A config that names the collector. `otlp` is more fields of `spec.telemetry.otlp`, and `more`
/// is more of the spec.
fn exporting(provider: &Provider, collector: &Collector, otlp: &str, more: &str) -> String {
    let url = &collector.url;
    let telemetry = format!("telemetry: {{otlp: {{endpoint: '{url}', {otlp}}}}}");
    config(provider, &format!("{telemetry}\n{more}"))
}

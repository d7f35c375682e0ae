//! The metrics and the GenAI client span of each try.

use std::sync::Arc;

use cachecar_core::json::Node;
use cachecar_core::{Endpoint, Request};
use cachecar_crds::spec::providers::ProviderType;
use http::uri::Scheme;
use http::{StatusCode, Uri};
use opentelemetry::KeyValue;
use opentelemetry::metrics::Counter;
use tracing::Span;
use tracing::field::Empty;

use crate::Target;

pub struct Metrics {
    provider: KeyValue,
    attempts: Counter<u64>,
    plans: Counter<u64>,
}

impl Metrics {
    pub fn new(provider: &Arc<str>) -> Self {
        let meter = opentelemetry::global::meter("cachecar");
        let counter = |name, text| meter.u64_counter(name).with_description(text).build();
        Self {
            provider: KeyValue::new("provider", provider.clone()),
            plans: counter(
                "cachecar.prompt_cache.plans",
                "Decisions of the prompt-cache planner.",
            ),
            attempts: counter(
                "cachecar.attempts",
                "Tries of a provider, retries included.",
            ),
        }
    }

    pub fn attempt(&self, result: &'static str) {
        self.attempts.add(1, &self.labels(result));
    }

    pub fn plan(&self, result: &'static str) {
        self.plans.add(1, &self.labels(result));
    }

    fn labels(&self, result: &'static str) -> [KeyValue; 2] {
        [self.provider.clone(), KeyValue::new("result", result)]
    }
}

pub fn span(target: &Target, request: &Request, uri: &Uri) -> Span {
    let provider = &target.upstream.settings.provider;
    let operation = match (request.endpoint, provider.kind) {
        (Endpoint::Embeddings, _) => "embeddings",
        (_, ProviderType::Gemini) => "generate_content",
        (_, ProviderType::SystemOne) => "decide",
        _ => "chat",
    };
    let field = |name| request.fields().get(name);
    let whole = |name| field(name).and_then(Node::as_u64).map(signed);
    let default_port = if uri.scheme() == Some(&Scheme::HTTPS) {
        443
    } else {
        80
    };
    tracing::info_span!(
        target: "cachecar::trace",
        "attempt",
        otel.name = format!("{operation} {:.256}", target.model()),
        otel.kind = "client",
        otel.status_code = Empty,
        gen_ai.operation.name = operation,
        gen_ai.provider.name = match provider.kind {
            ProviderType::Bedrock => "aws.bedrock",
            ProviderType::Gemini => "gcp.gemini",
            _ if provider.azure.is_some() => "azure.ai.openai",
            kind => kind.as_str(),
        },
        gen_ai.request.model = format!("{:.256}", target.model()),
        gen_ai.request.stream = request.streams(),
        gen_ai.request.max_tokens = ["max_completion_tokens", "max_output_tokens", "max_tokens"]
            .into_iter()
            .find_map(whole),
        gen_ai.request.temperature = field("temperature").and_then(Node::as_f64),
        gen_ai.request.top_p = field("top_p").and_then(Node::as_f64),
        gen_ai.request.seed = whole("seed"),
        server.address = uri.host(),
        server.port = i64::from(uri.port_u16().unwrap_or(default_port)),
        http.response.status_code = Empty,
        error.type = Empty,
        cachecar.provider = &**target.provider(),
    )
}

pub fn record_error(span: &Span, kind: &str) {
    span.record("error.type", kind);
    span.record("otel.status_code", "error");
}

pub fn record_status(span: &Span, status: StatusCode) {
    span.record("http.response.status_code", i64::from(status.as_u16()));
    if !status.is_success() {
        record_error(span, status.as_str());
    }
}

/// OpenTelemetry has no unsigned integers, and would export one as text.
fn signed(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

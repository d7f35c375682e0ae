//! Which traces are recorded. `spec.telemetry.sampleRatio` can change that at any time.

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use opentelemetry::trace::{Link, SpanKind, TraceId};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{self as sdk, SamplingResult, ShouldSample};

#[derive(Clone, Debug)]
pub struct Sampler {
    from_env: Box<dyn ShouldSample>,
    from_spec: Arc<ArcSwapOption<sdk::Sampler>>,
}

impl Sampler {
    pub fn from_env() -> Self {
        Self {
            from_env: sdk::Config::default().sampler,
            from_spec: Arc::default(),
        }
    }

    pub fn set_ratio(&self, ratio: Option<f64>) {
        let of_new_traces = ratio.map(sdk::Sampler::TraceIdRatioBased);
        let sampler = of_new_traces.map(|root| sdk::Sampler::ParentBased(Box::new(root)));
        self.from_spec.store(sampler.map(Arc::new));
    }
}

impl ShouldSample for Sampler {
    fn should_sample(
        &self,
        parent: Option<&Context>,
        trace: TraceId,
        name: &str,
        kind: &SpanKind,
        attributes: &[KeyValue],
        links: &[Link],
    ) -> SamplingResult {
        let from_spec = self.from_spec.load();
        let sampler: &dyn ShouldSample = match from_spec.as_deref() {
            Some(sampler) => sampler,
            None => &*self.from_env,
        };
        sampler.should_sample(parent, trace, name, kind, attributes, links)
    }
}

//! The global meter. `/metrics` and OTLP read the same totals, so a measurement is made once.

mod models;
mod requests;
mod state;

use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use prometheus::{Registry, TextEncoder};

use self::requests::Requests;
use self::state::State;
use crate::Error;

pub struct Metrics {
    pub requests: Requests,
    pub state: State,
    registry: Registry,
}

impl Metrics {
    pub fn install(resource: Resource) -> Result<Self, Error> {
        let registry = Registry::new();
        let reader = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .scope_info_enabled(false)
            .build()?;
        let provider = SdkMeterProvider::builder()
            .with_resource(resource)
            .with_reader(reader)
            .build();
        let meter = provider.meter("cachecar");
        opentelemetry::global::set_meter_provider(provider);
        Ok(Self {
            requests: Requests::new(&meter),
            state: State::new(&meter),
            registry,
        })
    }

    pub fn prometheus(&self) -> String {
        TextEncoder::new()
            .encode_to_string(&self.registry.gather())
            .expect("gathered metrics have names and samples")
    }
}

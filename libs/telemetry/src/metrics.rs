//! The global meter. `/metrics` and OTLP read the same totals, so a measurement is made once.

mod gen_ai;
mod models;
mod reader;
mod requests;
mod state;
mod views;

use std::sync::{Arc, OnceLock, Weak};

use opentelemetry::metrics::{Meter, MeterProvider};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::{Pipeline, SdkMeterProvider};
use prometheus::{Registry, TextEncoder};

use self::reader::Shared;
use self::requests::Requests;
use self::state::State;
use crate::Error;

pub struct Metrics {
    pub requests: Requests,
    pub state: State,
    pub meter: Meter,
    /// What an OTLP reader collects from.
    pub pipeline: Weak<Pipeline>,
    registry: Registry,
}

impl Metrics {
    pub fn install(resource: Resource) -> Result<Self, Error> {
        let registry = Registry::new();
        let exporter = opentelemetry_prometheus::exporter()
            .with_registry(registry.clone())
            .scope_info_enabled(false)
            .build()?;
        let pipeline = Arc::new(OnceLock::new());
        let provider = SdkMeterProvider::builder()
            .with_resource(resource)
            .with_reader(Shared {
                exporter,
                pipeline: pipeline.clone(),
            })
            .build();
        let meter = provider.meter("cachecar");
        opentelemetry::global::set_meter_provider(provider);
        Ok(Self {
            requests: Requests::new(&meter),
            state: State::new(&meter),
            meter,
            pipeline: pipeline.get().cloned().unwrap_or_default(),
            registry,
        })
    }

    pub fn prometheus(&self) -> String {
        TextEncoder::new()
            .encode_to_string(&self.registry.gather())
            .expect("gathered metrics have names and samples")
    }
}

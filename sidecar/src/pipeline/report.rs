//! Follows a request, and reports it to metrics and the usage ledger however it ends.

use std::sync::Arc;
use std::time::Instant;

use cachecar_core::{Endpoint, Outcome, Purpose, Record, Request};
use cachecar_guardrails::Guard;
use cachecar_providers::Target;
use http::{HeaderMap, StatusCode};
use tracing::Span;

use super::dispatch::Sent;
use super::lookup::{Hit, Miss};
use super::meter::Meter;
use super::{Call, Refusal, respond};
use crate::Response;
use crate::budget::Budget;
use crate::gateway::{Gateway, Loaded};

pub struct Report {
    pub record: Record,
    pub endpoint: Endpoint,
    pub span: Span,
    began: Instant,
    meter: Option<Meter>,
    gateway: Arc<Gateway>,
    loaded: Arc<Loaded>,
}

impl Report {
    pub fn begin(
        gateway: Arc<Gateway>,
        loaded: Arc<Loaded>,
        endpoint: Endpoint,
        headers: &HeaderMap,
    ) -> Self {
        Self {
            record: Record::begin(Purpose::App, endpoint.path(), endpoint.operation()),
            endpoint,
            span: cachecar_telemetry::request_span(endpoint.path(), headers),
            began: Instant::now(),
            meter: None,
            gateway,
            loaded,
        }
    }

    pub(super) fn recordings(&self) -> &Budget {
        &self.gateway.recordings
    }

    pub(super) fn parsed(&mut self, request: &Request) {
        self.record.user_path = request.user_path.clone();
        self.record.streamed = request.streams();
    }

    pub(super) fn routed(&mut self, target: &Target) {
        self.record.model = target.model().clone();
        self.record.provider = target.provider().clone();
        self.record.provider_type = target.provider_type();
    }

    pub fn refused(mut self, refusal: Refusal) -> Response {
        let (endpoint, reason) = (self.endpoint, refusal.reason());
        let answer = match refusal {
            Refusal::Error(error) => error.to_answer(endpoint.api()),
            Refusal::FixedAnswer(answer) => answer,
        };
        self.record.reason = reason;
        self.ended(answer.status);
        respond::bypassed(respond::plain(answer, Some(endpoint)), reason)
    }

    pub(super) fn hit(mut self, hit: &Hit, guard: Option<&Guard>) -> Response {
        self.record.outcome = hit.outcome();
        self.record.reason = hit.source;
        self.record.key = Some(hit.entry.key);
        self.record.tokens = hit.entry.tokens;
        if hit.entry.streamed {
            self.chunk_sent();
        }
        self.ended(StatusCode::OK);
        let mut response = respond::hit(hit);
        if let Some(guard) = guard {
            guard.add_warnings(response.headers_mut());
        }
        response
    }

    pub(super) fn missed(&mut self, call: &Call, miss: &Miss) {
        self.record.reason = miss.reason;
        self.record.outcome = match call.bypass {
            Some(_) => Outcome::Bypass,
            None => Outcome::Miss,
        };
    }

    pub(super) fn sent(&mut self, sent: &Sent<'_>) {
        self.routed(sent.target);
        self.meter = Some(sent.meter.clone());
    }

    pub(super) fn chunk_sent(&mut self) {
        (self.record.first_chunk).get_or_insert_with(|| self.began.elapsed());
    }

    pub(super) fn ended(&mut self, status: StatusCode) {
        self.record.status = status.as_u16();
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        let record = &mut self.record;
        record.duration = self.began.elapsed();
        if let Some(meter) = &self.meter {
            record.tokens = meter.tokens();
        }
        record.cost = (self.loaded.prices).cost(&record.provider, &record.model, &record.tokens);
        self.gateway.telemetry.record(record, &self.span);
        self.gateway.ledger.record(record.clone());
    }
}

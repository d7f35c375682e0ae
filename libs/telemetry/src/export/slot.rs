//! The exporter of one signal, which a reload can start, replace or stop.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use cachecar_crds::spec::telemetry::Signal;
use http::uri::Authority;
use opentelemetry::{Context, InstrumentationScope};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::logs::{BatchLogProcessor, LogProcessor, SdkLogRecord};
use opentelemetry_sdk::metrics::PeriodicReader;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::reader::MetricReader;
use opentelemetry_sdk::trace::{BatchSpanProcessor, Span, SpanData, SpanProcessor};

use super::Error;
use super::collector::Collector;
use super::destination::Destination;

/// How long a collector gets to take the last batch. One that is known to be down gets no time.
const LAST_EXPORT: Duration = Duration::from_secs(1);

pub struct Slot<P> {
    signal: Signal,
    running: Arc<ArcSwapOption<Running<P>>>,
}

struct Running<P> {
    destination: Destination,
    collector: Arc<Collector>,
    processor: P,
}

/// One of the SDK's processors, with a thread of its own.
pub trait Processor: Send + Sync + 'static {
    /// Blocks until what is queued has been exported and the thread has ended.
    fn finish(&self) -> OTelSdkResult;
}

impl<P: Processor> Slot<P> {
    pub fn new(signal: Signal) -> Self {
        let running = Arc::default();
        Self { signal, running }
    }

    /// `None` while the signal is not exported.
    pub fn is_up(&self) -> Option<bool> {
        Some(self.running.load().as_ref()?.collector.is_up())
    }

    pub fn unreachable_collector(&self) -> Option<Authority> {
        let running = self.running.load_full()?;
        (running.destination.collector()).filter(|_| running.collector.is_unreachable())
    }

    /// A collector that is set up wrongly is logged and left out: it must not stop requests.
    pub(super) fn set(
        &self,
        wanted: impl FnOnce(Signal) -> Result<Option<Destination>, Error>,
        start: impl FnOnce(&Destination, Arc<Collector>) -> Result<P, Error>,
    ) {
        let current = self.running.load_full();
        let next = wanted(self.signal).and_then(|wanted| match (wanted, current) {
            (None, _) => Ok(None),
            (Some(wanted), Some(current)) if wanted == current.destination => Ok(Some(current)),
            (Some(destination), _) => {
                let collector = Arc::new(Collector::new(self.signal, destination.timeout)?);
                let processor = start(&destination, collector.clone())?;
                Ok(Some(Arc::new(Running {
                    destination,
                    collector,
                    processor,
                })))
            }
        });
        let next = next.unwrap_or_else(|cause| {
            tracing::error!(signal = self.signal.as_str(), %cause, "cannot export by OTLP");
            None
        });
        if let Some(replaced) = self.replace(next) {
            tokio::spawn(replaced.retire(&[]));
        }
    }

    pub async fn stop(&self, unreachable: &[Authority]) {
        if let Some(running) = self.replace(None) {
            running.retire(unreachable).await;
        }
    }

    /// Returns the exporter that has lost its place, if one has.
    fn replace(&self, next: Option<Arc<Running<P>>>) -> Option<Arc<Running<P>>> {
        let address = next.as_ref().map(Arc::as_ptr);
        let previous = self.running.swap(next);
        if previous.as_ref().map(Arc::as_ptr) == address {
            return None;
        }
        tracing::callsite::rebuild_interest_cache();
        previous
    }
}

impl<P: Processor> Running<P> {
    async fn retire(self: Arc<Self>, unreachable: &[Authority]) {
        let _abandon = self.collector.closed.clone().drop_guard();
        let address = self.destination.collector();
        let was_up = self.collector.is_up() && !address.is_some_and(|it| unreachable.contains(&it));
        if !was_up {
            self.collector.closed.cancel();
        }
        let finished = tokio::task::spawn_blocking(move || self.processor.finish());
        if was_up {
            // The collector's breaker has logged any failure.
            let _ = tokio::time::timeout(LAST_EXPORT, finished).await;
        }
    }
}

impl<P> Clone for Slot<P> {
    fn clone(&self) -> Self {
        Self {
            signal: self.signal,
            running: self.running.clone(),
        }
    }
}

impl<P> fmt::Debug for Slot<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.signal.fmt(f)
    }
}

impl Processor for BatchSpanProcessor {
    fn finish(&self) -> OTelSdkResult {
        self.shutdown()
    }
}

impl Processor for BatchLogProcessor {
    fn finish(&self) -> OTelSdkResult {
        self.shutdown()
    }
}

impl<E: PushMetricExporter> Processor for PeriodicReader<E> {
    fn finish(&self) -> OTelSdkResult {
        self.shutdown()
    }
}

// The providers are never flushed or shut down: `Slot::stop` does that, under a deadline.

impl SpanProcessor for Slot<BatchSpanProcessor> {
    fn on_start(&self, _: &mut Span, _: &Context) {}

    fn on_end(&self, span: SpanData) {
        if let Some(running) = &*self.running.load() {
            running.processor.on_end(span);
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

impl LogProcessor for Slot<BatchLogProcessor> {
    fn emit(&self, record: &mut SdkLogRecord, scope: &InstrumentationScope) {
        if let Some(running) = &*self.running.load() {
            running.processor.emit(record, scope);
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }
}

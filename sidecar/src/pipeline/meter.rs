//! Reads the provider's answer on its way to the guardrails, which may replace it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use cachecar_core::sse::Frame;
use cachecar_core::summary::{Ending, Reader, Summary};
use cachecar_core::{Answer, ApiError, Body, Broken, Endpoint, Events, Tokens};
use cachecar_providers::without_usage;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

/// How long a provider may keep its connection open after a stream's last event, and how many more
/// frames it may send. Some add `[DONE]` to an API that has none.
const TRAILER_WAIT: Duration = Duration::from_millis(500);
const MOST_TRAILERS: usize = 16;

#[derive(Clone, Default)]
pub struct Meter(Arc<Mutex<Reading>>);

#[derive(Default)]
struct Reading {
    tokens: Tokens,
    summary: Option<Summary>,
}

impl Meter {
    /// With `usage_added`, the counts were asked for by the gateway, and are kept from the app.
    pub fn attach(mut answer: Answer, endpoint: Endpoint, usage_added: bool) -> (Answer, Self) {
        let meter = Self::default();
        match answer.body {
            Body::Whole(ref body) => meter.close(Summary::of_body(endpoint, body)),
            Body::Events(upstream) => {
                let metered = Metered {
                    upstream,
                    reader: Some(Reader::new(endpoint)),
                    usage_added,
                    meter: meter.clone(),
                    ready: VecDeque::new(),
                };
                let next = async |mut it: Metered| Some((it.next().await?, it));
                answer.body = Body::Events(stream::unfold(metered, next).fuse().boxed());
            }
        }
        (answer, meter)
    }

    pub fn tokens(&self) -> Tokens {
        self.0.lock().tokens
    }

    /// `None` until the provider has finished. A stream has one before its last event comes out,
    /// so that the answer can be stored before the app has a reason to hang up or ask again.
    pub fn summary(&self) -> Option<Summary> {
        self.0.lock().summary.clone()
    }

    fn close(&self, summary: Summary) {
        *self.0.lock() = Reading {
            tokens: summary.tokens,
            summary: Some(summary),
        };
    }
}

struct Metered {
    upstream: Events,
    /// `None` once the provider has finished.
    reader: Option<Reader>,
    usage_added: bool,
    meter: Meter,
    ready: VecDeque<Result<Frame, Broken>>,
}

impl Metered {
    async fn next(&mut self) -> Option<Result<Frame, Broken>> {
        while self.ready.is_empty() && self.reader.is_some() {
            let item = self.upstream.next().await;
            self.take(item);
            if self.reader.as_ref().is_some_and(Reader::is_closed) {
                self.read_trailers().await;
            }
        }
        self.ready.pop_front()
    }

    async fn read_trailers(&mut self) {
        let deadline = Instant::now() + TRAILER_WAIT;
        for _ in 0..MOST_TRAILERS {
            if self.reader.is_some() {
                let item = timeout_at(deadline, self.upstream.next()).await;
                self.take(item.unwrap_or(None));
            }
        }
        self.finish(None);
    }

    fn take(&mut self, item: Option<Result<Frame, Broken>>) {
        match (item, &mut self.reader) {
            (Some(Ok(frame)), Some(reader)) => {
                reader.frame(&frame);
                self.meter.0.lock().tokens = reader.tokens();
                let shown = if self.usage_added {
                    without_usage(frame)
                } else {
                    Some(frame)
                };
                self.ready.extend(shown.map(Ok));
            }
            (item, _) => self.finish(item.and_then(Result::err)),
        }
    }

    /// The SDKs take a stream that just stops for a complete one, so that becomes an error too.
    fn finish(&mut self, error: Option<Broken>) {
        let Some(reader) = self.reader.take() else {
            return;
        };
        let is_closed = reader.is_closed();
        let summary = reader.finish();
        let stopped_short = !is_closed && summary.ending >= Ending::Cut;
        // After the last event, a dropped connection has lost nothing.
        let error = error.filter(|_| !is_closed).or_else(|| {
            let message = "the provider's stream stopped before the answer was complete";
            stopped_short.then(|| ApiError::new(StatusCode::BAD_GATEWAY, "stream_cut", message))
        });
        self.ready.extend(error.map(Err));
        self.meter.close(summary);
    }
}

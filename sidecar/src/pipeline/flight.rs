//! Identical requests in flight: one leads, and the others wait for its answer.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use cachecar_core::Key;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, stream};
use opentelemetry::KeyValue;
use opentelemetry::metrics::Counter;
use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::Instrument;

use super::lookup::Hit;

#[derive(Clone)]
enum State {
    Flying,
    /// `None` if the answer may not be shared, or never came.
    Landed(Option<Hit>),
}

type Table = Arc<Mutex<HashMap<Key, watch::Sender<State>>>>;

pub struct Flights {
    table: Table,
    waits: Counter<u64>,
}

pub enum Joined {
    Lead(Lead),
    /// What the leader shared, if anything. A waiter that got nothing makes its own call at once.
    Waited(Option<Hit>),
}

impl Flights {
    pub fn new() -> Self {
        let waits = opentelemetry::global::meter("cachecar")
            .u64_counter("cachecar.coalescing")
            .with_description("Requests that waited for an identical one, by how the wait ended.")
            .build();
        Self {
            table: Table::default(),
            waits,
        }
    }

    pub async fn join(&self, key: Key, longest_wait: Duration) -> Joined {
        let mut flight = match self.table.lock().entry(key) {
            Entry::Occupied(flight) => flight.get().subscribe(),
            Entry::Vacant(place) => {
                return Joined::Lead(Lead {
                    state: place.insert(watch::Sender::new(State::Flying)).clone(),
                    table: self.table.clone(),
                    key,
                    answer: None,
                });
            }
        };
        self.waits.add(1, &[KeyValue::new("result", "joined")]);
        let landing = flight.wait_for(|state| matches!(state, State::Landed(_)));
        let landed = tokio::time::timeout(longest_wait, landing)
            .instrument(tracing::info_span!(target: "cachecar::trace", "coalesce"))
            .await;
        let (result, hit) = match landed.as_ref().map(|state| state.as_deref()) {
            Ok(Ok(State::Landed(Some(hit)))) => ("shared", Some(hit.clone())),
            Ok(_) => ("released", None),
            Err(_) => ("timed_out", None),
        };
        self.waits.add(1, &[KeyValue::new("result", result)]);
        Joined::Waited(hit)
    }
}

/// The duty to answer for the waiters. Dropping it releases them.
pub struct Lead {
    state: watch::Sender<State>,
    table: Table,
    key: Key,
    answer: Option<Hit>,
}

impl Lead {
    pub fn share(mut self, hit: Hit) {
        self.answer = Some(hit);
    }

    pub fn waiters(&self) -> Waiters {
        Waiters(Some(self.state.clone()))
    }
}

impl Drop for Lead {
    fn drop(&mut self) {
        self.table.lock().remove(&self.key);
        self.state.send_replace(State::Landed(self.answer.take()));
    }
}

/// Those who wait for a request's answer. There are none if it does not lead.
#[derive(Clone, Default)]
pub struct Waiters(Option<watch::Sender<State>>);

impl Waiters {
    /// Runs `work`. If its caller leaves, the work goes on for as long as anyone waits.
    pub fn outlive_caller<T: Send + 'static>(
        self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> impl Future<Output = T> {
        // Boxed at once, so that a hit's future doesn't carry room for all that a miss does.
        let mut kept = self.keep(stream::once(work));
        async move { kept.next().await.expect("one future gives one item") }
    }

    /// The same for a stream.
    pub fn keep<T: Send + 'static>(self, work: impl Stream<Item = T> + Send + 'static) -> Kept<T> {
        Kept {
            work: work.boxed(),
            waiters: self,
        }
    }
}

pub struct Kept<T: Send + 'static> {
    work: BoxStream<'static, T>,
    waiters: Waiters,
}

impl<T: Send> Stream for Kept<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.work.poll_next_unpin(context)
    }
}

impl<T: Send> Drop for Kept<T> {
    fn drop(&mut self) {
        let Some(flight) = self.waiters.0.take() else {
            return;
        };
        if flight.receiver_count() > 0 && matches!(*flight.borrow(), State::Flying) {
            let work = std::mem::replace(&mut self.work, stream::empty().boxed());
            tokio::spawn(async move {
                tokio::select! {
                    _ = work.count() => {}
                    () = flight.closed() => {}
                }
            });
        }
    }
}

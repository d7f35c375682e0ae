//! The way to a store: it opens the store, keeps to deadlines, writes behind and sweeps.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use cachecar_core::{Breaker, Entry, Health, Key};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::metrics;
use crate::store::{self, Error, Neighbour, Point, Record, Settings, VectorStore};
use crate::verifier::{self, Text};

/// How long a failed embedder or store is skipped before one request tries it again.
pub const COOL_DOWN: Duration = Duration::from_secs(5);
/// The deadline of work that no request waits for.
const BACKGROUND: Duration = Duration::from_secs(60);
/// How long a search may go on after its request has stopped waiting.
const GRACE: Duration = Duration::from_secs(10);
const MOST_WRITES: usize = 128;
const MOST_BYTES_IN_WRITES: usize = 32 << 20;

type Opening = Shared<BoxFuture<'static, Result<Arc<dyn VectorStore>, Error>>>;
type Found = Result<(Arc<Entry>, f32), &'static str>;

/// What a stored record must meet to be a hit.
pub struct Conditions<'a> {
    pub threshold: f32,
    pub usable: &'a (dyn Fn(&Entry) -> bool + Sync),
}

pub struct Link {
    settings: Settings,
    http: reqwest::Client,
    opening: Mutex<Option<Opening>>,
    reads: Breaker,
    /// Apart from `reads`, so that a store that is full still serves what it has.
    writes: Breaker,
    /// Records on their way to the store. Lookups see them, so a pod reads its own writes.
    unwritten: Mutex<HashMap<Key, Arc<Record>>>,
}

impl Link {
    /// The store is opened when `dimension` is known, or else at the first vector.
    pub fn start(
        settings: Settings,
        http: reqwest::Client,
        dimension: BoxFuture<'static, Option<usize>>,
    ) -> Arc<Self> {
        let interval = settings.spec.sweep_interval();
        let link = Arc::new(Self {
            settings,
            http,
            opening: Mutex::default(),
            reads: Breaker::new("vector store", 1, COOL_DOWN),
            writes: Breaker::new("vector store writes", 3, COOL_DOWN),
            unwritten: Mutex::default(),
        });
        tokio::spawn(maintain(Arc::downgrade(&link), dimension, interval));
        link
    }

    pub fn has(&self, settings: &Settings) -> bool {
        self.settings == *settings
    }

    pub fn health(&self) -> Health {
        let mut health = self.reads.health();
        health.up &= self.writes.health().up;
        health
    }

    /// Ask this once before each [`Link::find`].
    pub fn admit(&self) -> Result<(), &'static str> {
        self.reads.admits().then_some(()).ok_or("store_down")
    }

    /// The best answer that the verifier accepts, with its score, or why there is none.
    pub async fn find(self: &Arc<Self>, point: &Point, conditions: &Conditions<'_>) -> Found {
        let deadline = self.settings.spec.timeout();
        match timeout(deadline, self.search(point, conditions)).await {
            Ok(Ok(found)) => {
                self.reads.succeeded();
                return found;
            }
            Ok(Err(error)) => {
                // The schema may have gone with a restart of the server.
                self.opening.lock().take_if(|it| it.peek().is_some());
                self.reads.failed(error);
            }
            Err(_) => self
                .reads
                .failed(format_args!("no answer within {deadline:?}")),
        }
        Err("store_down")
    }

    async fn search(
        self: &Arc<Self>,
        point: &Point,
        conditions: &Conditions<'_>,
    ) -> Result<Found, Error> {
        let threshold = conditions.threshold;
        let store = self.open(point.vector.len()).await?;
        let mut neighbours = self.unwritten_near(point, threshold);
        // The search outlives a request that gives up on it. Otherwise a connection that takes
        // longer than the deadline to set up would be abandoned every time, and never made.
        let (searched, sought) = (store.clone(), point.clone());
        let search = async move { searched.search(&sought, threshold, store::now()).await };
        let limit = self.settings.spec.timeout() + GRACE;
        let found = tokio::spawn(timeout(limit, search)).await;
        neighbours.extend(found.map_err(Error::of)?.map_err(Error::of)??);
        neighbours.sort_by(|a, b| b.score.total_cmp(&a.score));

        let asked = Text::read(&point.question);
        let mut first_objection = None;
        for Neighbour { question, score } in neighbours {
            if let Err(objection) = verifier::compare(&asked, &Text::read(&question)) {
                first_objection.get_or_insert(objection.as_str());
                // Reading a long question takes a millisecond, and other requests are waiting.
                tokio::task::yield_now().await;
                continue;
            }
            let id = store::id(&point.partition, &question);
            let unwritten = self.unwritten.lock().get(&id).cloned();
            let entry = match unwritten {
                Some(record) => Some(record.entry.clone()),
                None => store.fetch(&id).await?,
            };
            match entry {
                Some(entry) if (conditions.usable)(&entry) => {
                    return Ok(Ok((entry, score.min(1.0))));
                }
                _ => first_objection.get_or_insert("stale"),
            };
        }
        Ok(Err(first_objection.unwrap_or("no_neighbour")))
    }

    fn unwritten_near(&self, point: &Point, threshold: f32) -> Vec<Neighbour> {
        let unwritten = self.unwritten.lock();
        let others = unwritten.values().map(|record| &record.point);
        let others = others.filter(|other| other.partition == point.partition);
        let scored = others.map(|other| Neighbour {
            question: other.question.clone(),
            score: cachecar_vectors::dot(&other.vector, &point.vector),
        });
        scored.filter(|it| it.score >= threshold).collect()
    }

    /// Drops the record if the store is down or far behind.
    pub fn put(self: &Arc<Self>, record: Record) {
        let (id, record) = (record.id(), Arc::new(record));
        {
            let mut unwritten = self.unwritten.lock();
            let bytes: usize = unwritten.values().map(|it| it.entry.body.len()).sum();
            if unwritten.len() >= MOST_WRITES || bytes >= MOST_BYTES_IN_WRITES {
                return metrics::write("dropped");
            }
            unwritten.insert(id, record.clone());
        }
        let link = self.clone();
        tokio::spawn(async move {
            let write = async {
                let store = link.open(record.point.vector.len()).await?;
                store.put(&record).await
            };
            let written = link.writes.call(BACKGROUND, write).await;
            link.unwritten.lock().remove(&id);
            metrics::write(written.map_or("failed", |()| "stored"));
        });
    }

    /// Opening is a task of its own, because it may take longer than any request will wait.
    fn open(self: &Arc<Self>, dimension: usize) -> Opening {
        let mut opening = self.opening.lock();
        opening.take_if(|it| matches!(it.peek(), Some(Err(_))));
        let start = || {
            let (settings, http) = (self.settings.clone(), self.http.clone());
            let link = Arc::downgrade(self);
            let open = async move {
                let late = |_| Error::Other(format!("not open within {BACKGROUND:?}"));
                let opened = timeout(BACKGROUND, settings.open(http, dimension)).await;
                let opened = opened.map_err(late).flatten();
                match (link.upgrade(), &opened) {
                    (Some(link), Ok(_)) => link.reads.succeeded(),
                    (Some(link), Err(error)) => link.reads.failed(error),
                    (None, _) => {}
                }
                opened
            };
            let open = open.boxed().shared();
            tokio::spawn(open.clone());
            open
        };
        opening.get_or_insert_with(start).clone()
    }
}

async fn maintain(
    link: Weak<Link>,
    dimension: BoxFuture<'static, Option<usize>>,
    interval: Duration,
) {
    if let (Some(dimension), Some(link)) = (dimension.await, link.upgrade()) {
        drop(link.open(dimension));
    }
    loop {
        // Pods that start together should not sweep together.
        tokio::time::sleep(interval.mul_f64(0.5 + fastrand::f64())).await;
        let Some(link) = link.upgrade() else { return };
        let opening = link.opening.lock().clone();
        if let Some(Ok(store)) = opening.as_ref().and_then(Shared::peek) {
            link.writes
                .call(BACKGROUND, store.sweep(store::now()))
                .await;
        }
    }
}

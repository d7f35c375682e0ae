//! The semantic tier: answers a question from a stored one that means the same.
//!
//! ```text
//! request ─┬─ the question ── embedder ── vector ─┬─ store ── neighbours ── verifier ── hit
//!          └─ all the rest ── hash ─── partition ─┘
//! ```
//!
//! Similarity only finds candidates. The verifier, which reads both questions, decides.

mod embedder;
mod instructions;
mod link;
mod metrics;
mod question;
mod shadow;
pub mod store;
mod verifier;

use std::path::Path;
use std::sync::Arc;

use cachecar_core::{ApiError, Entry, Health, Key, KeyHasher};
use cachecar_crds::Config;
use cachecar_crds::value::TierMode;
use cachecar_wire::{Ending, Endpoint, Models, Request, Summary};
use tracing::Instrument;

pub use shadow::report_shadow;

use crate::embedder::Embedder;
use crate::link::{Conditions, Link};
use crate::question::Question;
use crate::store::{Point, Record, Settings};

const THRESHOLD_HEADER: &str = "x-cache-semantic-threshold";
/// Names the layout of a record. A change puts all questions in new partitions.
const FORMAT: &str = "cachecar-semantic/1";

pub struct Semantic {
    mode: TierMode,
    threshold: f32,
    /// Top-level fields that are no part of a partition.
    ignored: Vec<String>,
    embedder: Embedder,
    store: Arc<Link>,
}

pub enum Lookup {
    Hit { entry: Arc<Entry>, score: f32 },
    Miss(Pending),
    Skipped(&'static str),
}

/// A question that missed, kept until its answer comes.
pub struct Pending {
    reason: &'static str,
    endpoint: Endpoint,
    point: Point,
    /// What shadow mode held back.
    withheld: Option<Arc<Entry>>,
}

impl Pending {
    pub fn reason(&self) -> &'static str {
        self.reason
    }
}

impl Semantic {
    /// `None` if the tier is off. A fault in the embedder or the store disables this tier alone,
    /// and shows in [`Semantic::health`].
    pub fn new(
        config: &Config,
        models: Arc<dyn Models>,
        http: reqwest::Client,
        state_dir: Option<&Path>,
        previous: Option<&Self>,
    ) -> Option<Self> {
        let spec = config.spec.semantic.as_ref()?;
        let before = previous.map(|previous| &previous.embedder);
        let embedder = Embedder::new(config, spec, models, &http, state_dir, before);
        let settings = Settings::new(config, spec, embedder.name());
        let store = match previous {
            Some(previous)
                if previous.store.has(&settings) && embedder.continues(&previous.embedder) =>
            {
                previous.store.clone()
            }
            _ => Link::start(settings, http, embedder.dimension()),
        };
        Some(Self {
            mode: spec.mode.unwrap_or_default(),
            threshold: spec.threshold(),
            ignored: [&config.spec.ignore_fields[..], &[Request::MODEL.into()]].concat(),
            embedder,
            store,
        })
    }

    /// `context` hashes every part of the exact key but the body. `usable` says whether an entry
    /// is fresh enough and has not been purged.
    pub async fn look_up(
        &self,
        request: &Request,
        context: &Key,
        usable: &(dyn Fn(&Entry) -> bool + Sync),
    ) -> Result<Lookup, ApiError> {
        let threshold = self.threshold_for(request)?;
        let span = tracing::info_span!(target: "cachecar::trace", "semantic lookup");
        let lookup = self
            .find(request, context, threshold, usable)
            .instrument(span);
        let lookup = lookup.await.unwrap_or_else(Lookup::Skipped);
        metrics::lookup(match &lookup {
            Lookup::Hit { .. } => "hit",
            Lookup::Miss(pending) => pending.reason,
            Lookup::Skipped(reason) => reason,
        });
        Ok(lookup)
    }

    async fn find(
        &self,
        request: &Request,
        context: &Key,
        threshold: f32,
        usable: &(dyn Fn(&Entry) -> bool + Sync),
    ) -> Result<Lookup, &'static str> {
        let question = Question::of(request)?;
        if !instructions::allow_rewording(&question.system, &question.earlier) {
            return Err("wording_matters");
        }
        let mut partition = KeyHasher::default();
        let embedder = self.embedder.identity()?;
        partition.part(FORMAT).part(context.0).part(embedder);
        question.hash_the_rest(&self.ignored, &mut partition);
        let partition = partition.finish();

        // With the store down, a vector would be paid for and never used.
        self.store.admit()?;
        let id = store::id(&partition, &question.text);
        let vector = self.embedder.embed(&id, &question.text, request).await?;
        let point = Point {
            partition,
            question: question.text,
            vector,
        };

        let conditions = Conditions { threshold, usable };
        let (reason, withheld) = match self.store.find(&point, &conditions).await {
            Ok((entry, _)) if self.mode == TierMode::Shadow => ("shadow", Some(entry)),
            Ok((entry, score)) => return Ok(Lookup::Hit { entry, score }),
            Err(reason) => (reason, None),
        };
        Ok(Lookup::Miss(Pending {
            reason,
            endpoint: request.endpoint,
            point,
            withheld,
        }))
    }

    fn threshold_for(&self, request: &Request) -> Result<f32, ApiError> {
        let mut values = request.headers.get_all(THRESHOLD_HEADER).iter();
        values.try_fold(self.threshold, |threshold, value| {
            let asked = value.to_str().ok().and_then(|text| text.parse().ok());
            match asked {
                Some(asked @ 0.0..=1.0) => Ok(threshold.max(asked)),
                _ => Err(ApiError::invalid(
                    "X-Cache-Semantic-Threshold must be a number from 0 to 1",
                )),
            }
        })
    }

    /// Takes an answer that the exact tier's rules allow. The write goes on in the background.
    pub fn store(&self, pending: Pending, entry: Arc<Entry>, summary: &Summary) {
        if let Some(withheld) = &pending.withheld {
            // Serving would have stored nothing, and shadow mode measures what serving would do.
            report_shadow("semantic", pending.endpoint, withheld, &entry);
        } else if summary.ending() == Ending::Complete && !summary.calls_tools {
            let point = pending.point;
            self.store.put(Record { point, entry });
        }
    }

    pub fn health(&self) -> Vec<Health> {
        vec![self.embedder.health(), self.store.health()]
    }
}

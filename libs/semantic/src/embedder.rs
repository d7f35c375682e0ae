//! Turns a question into a vector, under a deadline and a breaker.

mod hub;
mod local;
mod remote;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cachecar_core::{Breaker, Health, Key};
use cachecar_crds::Config;
use cachecar_crds::spec::semantic::Semantic;
use cachecar_wire::{Models, Request};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use quick_cache::sync::Cache;

use self::local::Local;
use self::remote::Remote;
use crate::link::COOL_DOWN;

const RECENT_VECTORS: usize = 256;

pub struct Embedder {
    source: Source,
    timeout: Duration,
    state: Arc<State>,
}

enum Source {
    Local(Arc<Local>),
    Remote(Remote),
}

/// What outlives a reload that keeps the model.
struct State {
    breaker: Breaker,
    /// Also makes concurrent identical questions wait for one vector.
    recent: Cache<Key, Arc<[f32]>>,
}

enum Failure {
    /// This one request's trouble, which is no reason to skip the embedder for others.
    Refused(&'static str),
    Down(String),
}

impl Embedder {
    pub fn new(
        config: &Config,
        spec: &Semantic,
        models: Arc<dyn Models>,
        http: &reqwest::Client,
        state_dir: Option<&Path>,
        previous: Option<&Self>,
    ) -> Self {
        let spec = spec.embedder.clone().unwrap_or_default();
        let timeout = spec.timeout();
        let local = spec.local.unwrap_or_default();
        let (source, is_same) = match (spec.remote, previous.map(|it| &it.source)) {
            (Some(remote), before) => {
                let remote = Remote::new(config, remote, models);
                let is_same =
                    matches!(before, Some(Source::Remote(it)) if it.identity == remote.identity);
                (Source::Remote(remote), is_same)
            }
            (None, Some(Source::Local(before))) if before.spec == local => {
                before.use_client(http);
                (Source::Local(before.clone()), true)
            }
            (None, _) => (Source::Local(Local::start(local, http, state_dir)), false),
        };
        let state = match previous {
            Some(previous) if is_same => previous.state.clone(),
            _ => Arc::new(State {
                breaker: Breaker::new("embedder", 1, COOL_DOWN),
                recent: Cache::new(RECENT_VECTORS),
            }),
        };
        Self {
            source,
            timeout,
            state,
        }
    }

    /// Whether this is the model that `previous` was.
    pub fn continues(&self, previous: &Self) -> bool {
        Arc::ptr_eq(&self.state, &previous.state)
    }

    /// The model's name or folder.
    pub fn name(&self) -> &str {
        match &self.source {
            Source::Local(local) => local.name(),
            Source::Remote(remote) => &remote.spec.model,
        }
    }

    /// Equal only for embedders whose vectors can be compared.
    pub fn identity(&self) -> Result<Vec<u8>, &'static str> {
        Ok(match &self.source {
            Source::Local(local) => local.model()?.checksum().to_be_bytes().to_vec(),
            Source::Remote(remote) => remote.identity.0.to_vec(),
        })
    }

    /// The length of the vectors, if that can be known without a question.
    pub fn dimension(&self) -> BoxFuture<'static, Option<usize>> {
        match &self.source {
            Source::Local(local) => local.dimension().boxed(),
            Source::Remote(_) => ready(None).boxed(),
        }
    }

    /// A vector of length 1, or the reason that there is none. `id` names the text.
    pub async fn embed(
        &self,
        id: &Key,
        text: &str,
        caller: &Request,
    ) -> Result<Arc<[f32]>, &'static str> {
        let State { breaker, recent } = &*self.state;
        let embed = async {
            if !breaker.admits() {
                return Err(Failure::Refused("embedder_down"));
            }
            let vector = match &self.source {
                Source::Local(local) => local.embed(text).await?,
                Source::Remote(remote) => remote.embed(text, caller).await?,
            };
            let vector = cachecar_vectors::normalised(vector)
                .ok_or_else(|| Failure::Down("the vector is empty, zero or not finite".into()))?;
            breaker.succeeded();
            Ok(vector.into())
        };
        match tokio::time::timeout(self.timeout, recent.get_or_insert_async(id, embed)).await {
            Ok(Ok(vector)) => return Ok(vector),
            Ok(Err(Failure::Refused(reason))) => return Err(reason),
            Ok(Err(Failure::Down(cause))) => breaker.failed(cause),
            Err(_) => breaker.failed(format_args!("no answer within {:?}", self.timeout)),
        }
        Err("embedder_down")
    }

    pub fn health(&self) -> Health {
        let mut health = self.state.breaker.health();
        health.up &= self.identity().is_ok();
        health
    }
}

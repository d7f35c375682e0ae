//! Routing to providers: retries, breakers, translation and prompt-cache planning.
//!
//! ```text
//! Request ─ route ─► Targets;  for each:  translate ─► plan ─► send, retry ─► hold the preamble
//! ```

mod additions;
mod aws;
mod body;
mod breakers;
mod call;
mod client;
mod fault;
mod headers;
mod observe;
mod pass_through;
mod plan;
mod preamble;
mod retry;
mod room;
mod route;
mod translate;
mod upstream;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use cachecar_core::{Answer, ApiError, Body, Endpoint, Health, Models, Request};
use cachecar_crds::Config;
use http::StatusCode;

pub use additions::without_usage;
use call::Call;
pub use route::{Route, Target};
use upstream::{Settings, Upstream};

/// The providers and virtual models of one config.
pub struct Providers {
    upstreams: Vec<Arc<Upstream>>,
    models: HashMap<String, Route>,
}

/// What came of one target.
pub enum Attempt {
    /// Final: a success, or an error that is the app's own.
    Answered {
        answer: Answer,
        /// The stream reports usage that the app did not ask for. See [`without_usage`].
        usage_added: bool,
    },
    /// Try the next target. The app gets this if none answers.
    Failed(Answer),
    /// Nothing was sent.
    Skipped(ApiError),
}

impl Providers {
    /// A provider whose settings are those in `previous` keeps its connections and breakers.
    pub fn new(config: &Config, mut tls: rustls::ClientConfig, previous: Option<&Self>) -> Self {
        LazyLock::force(&plan::IS_ALLOWED);
        tls.alpn_protocols.clear();
        let tls = Arc::new(tls);
        let upstreams = config.spec.providers.iter().map(|provider| {
            let settings = Settings::new(config, provider);
            let mut kept = previous.iter().flat_map(|previous| &previous.upstreams);
            match kept.find(|upstream| upstream.settings == settings) {
                Some(upstream) => upstream.clone(),
                None => Arc::new(Upstream::new(settings, tls.clone())),
            }
        });
        let upstreams: Vec<_> = upstreams.collect();
        let models = config.spec.models.iter();
        let models = models
            .filter_map(|model| Some((model.name.clone(), Route::of_model(model, &upstreams)?)))
            .collect();
        Self { upstreams, models }
    }

    /// A virtual model's targets, or else the first provider that natively speaks the endpoint.
    pub fn route(&self, request: &Request) -> Result<Route, ApiError> {
        let model = request.model();
        match self.models.get(&*model) {
            Some(route) => Ok(route.clone()),
            None => Ok(Route::direct(self.native(request.endpoint)?, &model)),
        }
    }

    /// Tries one target. The caller's credential goes along only to the first target's provider.
    pub async fn send(&self, target: &Target, request: &Request, is_first: bool) -> Attempt {
        let trusted = is_first || target.has_first_provider;
        let call = Call {
            caller: trusted.then_some(&request.headers),
            is_backup: !is_first,
            ..Call::new(target, request)
        };
        call.run().await
    }

    /// Sends the request's body to a sibling of its endpoint, such as token counting.
    pub async fn send_to(&self, target: &Target, path: &str, request: &Request) -> Answer {
        let call = Call {
            path,
            caller: target.has_first_provider.then_some(&request.headers),
            ..Call::new(target, request)
        };
        match call.run().await {
            Attempt::Answered { answer, .. } | Attempt::Failed(answer) => answer,
            Attempt::Skipped(error) => error.to_answer(request.endpoint.api()),
        }
    }

    /// Each provider, which is up unless a breaker of its is open, then each configured target.
    pub fn health(&self) -> Vec<Health> {
        let mut targets: Vec<_> = self.models.values().flat_map(Route::targets).collect();
        targets.sort_by_key(|&target| (target.provider(), target.model()));
        targets.dedup_by_key(|&mut target| (target.provider(), target.model()));
        let providers = self.upstreams.iter().map(|upstream| Health {
            name: upstream.name.to_string(),
            up: upstream.is_usable() && upstream.breakers.all_closed(),
        });
        let targets = targets.into_iter().map(Target::health);
        providers.chain(targets).collect()
    }

    fn native(&self, endpoint: Endpoint) -> Result<&Arc<Upstream>, ApiError> {
        let mut upstreams = self.upstreams.iter();
        upstreams.find(|it| it.speaks(endpoint)).ok_or_else(|| {
            let kind = upstream::native_type(endpoint).as_str();
            let message = format!(
                "this request names no model in spec.models, and there is no provider of type \
                 {kind} to take it"
            );
            ApiError::new(StatusCode::NOT_FOUND, "no_provider", message)
        })
    }
}

#[async_trait::async_trait]
impl Models for Providers {
    async fn ask(
        &self,
        provider: Option<&str>,
        request: Request,
        caller: &Request,
    ) -> Result<Bytes, ApiError> {
        let failed = |message| ApiError::new(StatusCode::BAD_GATEWAY, "upstream_error", message);
        let route = match provider {
            None => self.route(&request)?,
            Some(name) => match self.upstreams.iter().find(|it| *it.name == *name) {
                Some(upstream) => Route::direct(upstream, &request.model()),
                None => return Err(failed(format!("no provider is named `{name}`"))),
            },
        };
        let target = route.first();
        let callers_route = self.route(caller);
        let trusted = callers_route.is_ok_and(|it| it.first().provider() == target.provider());
        let call = Call {
            caller: trusted.then_some(&caller.headers),
            ..Call::new(target, &request)
        };
        let status = match call.run().await {
            Attempt::Answered { answer, .. } => match answer.body {
                Body::Whole(body) if answer.status.is_success() => return Ok(body),
                _ => answer.status,
            },
            Attempt::Failed(answer) => answer.status,
            Attempt::Skipped(error) => return Err(error),
        };
        let error = failed(format!("{target} failed with status {status}"));
        Err(ApiError { status, ..error })
    }
}

//! One request at one target: prepared, sent, and retried.

mod exchange;

use std::borrow::Cow;

use bytes::Bytes;
use cachecar_core::json::{Edits, Json, quote};
use cachecar_core::{Answer, ApiError, Endpoint, Request};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode, Uri};

use crate::additions::{self, Addition};
use crate::fault::Fault;
use crate::retry::{self, Backoff};
use crate::upstream::{Credential, Upstream};
use crate::{Attempt, Target, headers};

pub struct Call<'a> {
    pub target: &'a Target,
    pub request: &'a Request,
    /// The endpoint's own path, or that of a sibling which takes the same body.
    pub path: &'a str,
    /// The headers with the caller's credential, if this provider may see it.
    pub caller: Option<&'a HeaderMap>,
    pub is_backup: bool,
}

/// The request in the provider's own API.
struct Prepared<'a> {
    uri: Uri,
    body: Cow<'a, Json>,
}

/// The body as it is sent.
struct Outgoing {
    body: Bytes,
    additions: Vec<Addition>,
}

impl<'a> Call<'a> {
    pub fn new(target: &'a Target, request: &'a Request) -> Self {
        Self {
            target,
            request,
            path: request.endpoint.path(),
            caller: None,
            is_backup: false,
        }
    }

    pub async fn run(self) -> Attempt {
        let prepared = match self.prepare().and_then(|it| self.admit().map(|()| it)) {
            Ok(prepared) => prepared,
            Err(error) => {
                self.upstream().metrics.attempt("skipped");
                return Attempt::Skipped(error);
            }
        };
        let mut backoff = Backoff::new(&self.upstream().settings.failover, &self.request.headers);
        let mut refused = Vec::new();
        let mut outgoing = self.add_to(&prepared, &refused);
        let result = loop {
            let result = self.exchange(&prepared, outgoing.body.clone()).await;
            let wait = match &result {
                Ok(answer) if let Some(addition) = outgoing.blamed_by(answer) => {
                    refused.push(addition);
                    outgoing = self.add_to(&prepared, &refused);
                    continue;
                }
                Ok(answer) if retry::is_failure(answer.status) => backoff.next(&answer.headers),
                Err(Fault::Unreachable(_)) => backoff.next(&HeaderMap::new()),
                // A timeout has used up its patience, and an answer that had begun is paid for.
                _ => None,
            };
            match wait {
                Some(wait) => tokio::time::sleep(wait).await,
                None => break result,
            }
        };
        if result.as_ref().is_ok_and(|it| it.status.is_success()) {
            for addition in refused {
                self.upstream().refusals.add(self.target, addition);
            }
        }
        self.conclude(result, outgoing.additions.contains(&Addition::Usage))
    }

    fn upstream(&self) -> &'a Upstream {
        &self.target.upstream
    }

    fn is_native(&self) -> bool {
        self.upstream().speaks(self.request.endpoint)
    }

    fn is_own_path(&self) -> bool {
        self.path == self.request.endpoint.path()
    }

    fn prepare(&self) -> Result<Prepared<'a>, ApiError> {
        let Self {
            target, request, ..
        } = *self;
        self.upstream().check_usable()?;
        let unfit = |message| Err(ApiError::invalid(message).with_param("model"));
        if request.endpoint == Endpoint::Embeddings && !target.has_first_model {
            return unfit(format!(
                "the vectors of {target} would not match the first target's"
            ));
        }
        if !self.is_native() {
            return unfit(format!(
                "`model` leads to {target}, which can't serve {}",
                self.path
            ));
        }
        let query = request.query.as_deref();
        Ok(Prepared {
            uri: self
                .upstream()
                .native_uri(self.path, query, target.model())?,
            body: Cow::Borrowed(&request.body),
        })
    }

    fn admit(&self) -> Result<(), ApiError> {
        if self.upstream().breakers.admits(self.target.model()) {
            return Ok(());
        }
        let message = format!("{} keeps failing, so it is skipped for now", self.target);
        let status = StatusCode::SERVICE_UNAVAILABLE;
        Err(ApiError::new(status, "breaker_open", message))
    }

    /// Sets the model and makes the additions. Every other byte stays as it was.
    fn add_to(&self, prepared: &Prepared<'_>, refused: &[Addition]) -> Outgoing {
        let Self {
            target, request, ..
        } = *self;
        let may_add = |addition| {
            self.is_own_path()
                && !refused.contains(&addition)
                && !self.upstream().refusals.has(target, addition)
        };
        let mut edits = Edits::new(&prepared.body);
        let mut additions = Vec::new();
        if self.is_native() {
            if request.model() != **target.model() {
                edits.set(request.fields(), "model", &quote(target.model()));
            }
            if request.endpoint == Endpoint::Chat
                && request.streams()
                && may_add(Addition::Usage)
                && additions::ask_for_usage(request.fields(), &mut edits)
            {
                additions.push(Addition::Usage);
            }
        }
        Outgoing {
            body: edits.into_bytes(),
            additions,
        }
    }

    fn headers(&self) -> HeaderMap {
        let app = &self.request.headers;
        let mut headers = headers::outgoing(self.upstream(), app, self.caller, self.is_native());
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers
    }

    /// Tells the breaker, and decides whether another target should be tried.
    fn conclude(&self, result: Result<Answer, Fault>, usage_added: bool) -> Attempt {
        let Self {
            target, request, ..
        } = *self;
        let Upstream {
            breakers,
            credential,
            name,
            ..
        } = self.upstream();
        let answer = match result {
            Ok(answer) => answer,
            Err(fault) => {
                breakers.failed(target, &fault);
                return Attempt::Failed(fault.to_error(name).to_answer(request.endpoint.api()));
            }
        };
        match answer.status.as_u16() {
            // One caller's exhausted quota says nothing about another's.
            429 if matches!(credential, Credential::Callers) && self.caller.is_some() => {}
            _ if retry::is_failure(answer.status) => breakers.failed(target, answer.status),
            // The app chose neither this backup's key nor its model.
            401 | 403 | 404 if self.is_backup => {}
            _ => {
                breakers.succeeded(target.model());
                return Attempt::Answered {
                    answer,
                    usage_added,
                };
            }
        }
        Attempt::Failed(answer)
    }
}

impl Outgoing {
    fn blamed_by(&self, answer: &Answer) -> Option<Addition> {
        let mut additions = self.additions.iter().copied();
        additions.find(|addition| addition.is_blamed_by(answer))
    }
}

//! The request as one target gets it.

use std::borrow::Cow;

use bytes::Bytes;
use cachecar_core::json::{Edits, Json, quote};
use cachecar_core::{ApiError, Endpoint};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Uri};

use super::Call;
use crate::additions::{self, Addition};
use crate::headers;
use crate::plan::{Plan, Planner, Support};
use crate::translate::{self, Dialect, Notes};

/// The request in the provider's own API.
pub struct Prepared<'a> {
    pub uri: Uri,
    body: Cow<'a, Json>,
    /// `None` where the provider speaks the endpoint itself.
    pub dialect: Option<Dialect>,
    pub notes: Notes,
}

/// The body as it is sent.
pub struct Outgoing {
    pub body: Bytes,
    pub additions: Vec<Addition>,
    pub usage_added: bool,
}

impl<'a> Call<'a> {
    pub(super) fn prepare(&self) -> Result<Prepared<'a>, ApiError> {
        let Self {
            target,
            request,
            path,
            ..
        } = *self;
        let upstream = self.upstream();
        upstream.check_usable()?;
        let unfit = |message| Err(ApiError::invalid(message).with_param("model"));
        if request.endpoint == Endpoint::Embeddings && !target.has_first_model {
            return unfit(format!(
                "the vectors of {target} would not match the first target's"
            ));
        }
        if upstream.speaks(request.endpoint) {
            // A query can hold a credential, so it goes only where the caller's own may.
            let query = request.query.as_deref();
            let query = query.filter(|&query| self.caller.is_some() || query == "beta=true");
            return Ok(Prepared {
                uri: upstream.native_uri(path, query, target.model())?,
                body: Cow::Borrowed(&request.body),
                dialect: None,
                notes: Notes::default(),
            });
        }
        let is_chat = path == Endpoint::Chat.path();
        let Some(dialect) = Dialect::of(upstream.kind()).filter(|_| is_chat) else {
            return unfit(format!(
                "`model` leads to {target}, which can't serve {path}"
            ));
        };
        let has_cache = Support::of(target).is_some();
        let translated = dialect.request(request.fields(), target.model(), has_cache)?;
        Ok(Prepared {
            uri: upstream.uri(&translated.path, translated.query)?,
            body: Cow::Owned(translated.body),
            dialect: Some(dialect),
            notes: translated.notes,
        })
    }

    /// Sets the model and makes the additions. Every other byte stays as it was.
    pub(super) async fn outgoing(&self, prepared: &Prepared<'_>, refused: &[Addition]) -> Outgoing {
        let Self {
            target, request, ..
        } = *self;
        let is_refused = |addition| {
            refused.contains(&addition) || self.upstream().refusals.has(target, addition)
        };
        let (is_native, is_chat) = (
            prepared.dialect.is_none(),
            request.endpoint == Endpoint::Chat,
        );
        let fields = request.fields();
        let mut edits = Edits::new(&prepared.body);
        let mut additions = Vec::new();

        if is_native && request.model() != **target.model() {
            edits.set(fields, "model", &quote(target.model()));
        }
        if is_native && is_chat {
            translate::shorten_ids(fields, &mut edits);
        }
        // A translated stream reports its usage anyway.
        let mut usage_added = is_chat && request.streams() && !additions::asks_for_usage(fields);
        if usage_added && is_native {
            usage_added =
                !is_refused(Addition::Usage) && additions::ask_for_usage(fields, &mut edits);
            additions.extend(usage_added.then_some(Addition::Usage));
        }
        let lost_object = refused
            .iter()
            .any(|it| matches!(it, Addition::CacheObject(_)));
        if self.is_own_path() && !lost_object && !is_refused(Addition::CacheDirectives) {
            let planner = Planner {
                target,
                request,
                body: prepared.body.root(),
                last_message_at: prepared.notes.last_message_at,
            };
            let plan = planner.plan(&mut edits, || self.headers(prepared)).await;
            additions.extend(plan.map(|plan| match plan {
                Plan::Directives => Addition::CacheDirectives,
                Plan::Object(key) => Addition::CacheObject(key),
            }));
        }
        Outgoing {
            body: edits.into_bytes(),
            additions,
            usage_added,
        }
    }

    pub(super) fn headers(&self, prepared: &Prepared<'_>) -> HeaderMap {
        let (app, is_native) = (&self.request.headers, prepared.dialect.is_none());
        let mut headers = headers::outgoing(self.upstream(), app, self.caller, is_native);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(dialect) = prepared.dialect {
            dialect.add_headers(&mut headers);
        }
        headers
    }
}

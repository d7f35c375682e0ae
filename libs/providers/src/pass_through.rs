//! Routes that the gateway does not read: files, batches, audio, the model list and the rest.

use std::sync::Arc;

use axum::body::Body;
use cachecar_core::{Answer, Api, ApiError, Endpoint};
use http::header::{self, HeaderName};
use http::response::Parts;
use http::{Request, Response};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;

use crate::body::{Chunks, events};
use crate::fault::Fault;
use crate::upstream::Upstream;
use crate::{Providers, headers};

/// Nothing here is cached, so these need no place in a key.
static ABOUT_THE_BODY: [HeaderName; 7] = [
    header::ACCEPT,
    header::CONTENT_TYPE,
    header::CONTENT_LENGTH,
    header::CONTENT_ENCODING,
    header::RANGE,
    HeaderName::from_static("idempotency-key"),
    HeaderName::from_static("last-event-id"),
];

impl Providers {
    /// Sends a request once to the first provider that natively speaks `api`. Its path starts
    /// with `/v1/`. Bodies stream both ways.
    pub async fn pass_through(
        &self,
        api: Api,
        request: Request<Body>,
    ) -> Result<Response<Body>, ApiError> {
        let response = self.speaking(api)?.forward(request).await?;
        Ok(response.map(Body::new))
    }

    /// [`Self::pass_through`], with the reply read as an answer, for guardrails to check.
    pub async fn fetch(&self, api: Api, request: Request<Body>) -> Result<Answer, ApiError> {
        let upstream = self.speaking(api)?;
        let answer = upstream.read(upstream.forward(request).await?).await;
        answer.map_err(|fault| fault.to_error(&upstream.name))
    }

    fn speaking(&self, api: Api) -> Result<&Arc<Upstream>, ApiError> {
        self.native(match api {
            Api::OpenAi => Endpoint::Chat,
            Api::Anthropic => Endpoint::Messages,
        })
    }
}

impl Upstream {
    async fn forward(&self, request: Request<Body>) -> Result<Response<Incoming>, ApiError> {
        self.check_usable()?;
        let (app, body) = request.into_parts();
        if climbs(app.uri.path()) {
            return Err(ApiError::invalid(
                "the path must have no `.` or `..` segment",
            ));
        }
        let mut request = Request::new(body);
        *request.method_mut() = app.method;
        *request.uri_mut() = self.native_uri(app.uri.path(), app.uri.query(), "")?;
        let outgoing = request.headers_mut();
        *outgoing = headers::outgoing(self, &app.headers, Some(&app.headers), true);
        headers::copy(&app.headers, &ABOUT_THE_BODY, outgoing);

        let patience = self.settings.failover.first_byte_timeout();
        let response = tokio::time::timeout(patience, self.client.send(request)).await;
        let response = response.unwrap_or(Err(Fault::FirstByteTimeout(patience)));
        let mut response = response.map_err(|fault| fault.to_error(&self.name))?;
        headers::keep_end_to_end(response.headers_mut());
        *response.version_mut() = app.version;
        Ok(response)
    }

    async fn read(&self, response: Response<Incoming>) -> Result<Answer, Fault> {
        let (
            Parts {
                status,
                mut headers,
                ..
            },
            body,
        ) = response.into_parts();
        if status.is_redirection() {
            return Err(Fault::Redirect);
        }
        let idle = self.settings.failover.idle_timeout();
        let chunks = Chunks::new(&mut headers, body, idle)?.begun();
        let kind = headers.get(header::CONTENT_TYPE);
        let body = if kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            cachecar_core::Body::Events(events(chunks.frames(), self.name.clone()))
        } else {
            cachecar_core::Body::Whole(chunks.whole(None, self.settings.largest_answer).await?)
        };
        Ok(Answer {
            status,
            headers,
            body,
        })
    }
}

/// Whether a server could resolve the path to another route, with the provider's key attached.
fn climbs(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let mut segments = decoded.split(['/', '\\', ';']);
    segments.any(|segment| matches!(segment, "." | ".."))
}

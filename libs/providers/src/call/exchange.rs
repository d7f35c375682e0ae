//! One try: a request on the wire, and its answer up to the point of no return.

use bytes::Bytes;
use cachecar_core::{Answer, Body};
use cachecar_telemetry::{inject_trace, trace_answer};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method, response};
use tokio::time::{Instant, timeout_at};
use tracing::Span;

use super::{Call, Prepared};
use crate::body::{Chunks, Frames, events};
use crate::fault::Fault;
use crate::upstream::Credential;
use crate::{headers, observe, preamble, retry, translate};

/// How far an answer has come when the first-byte deadline stops to apply.
enum Begun {
    Whole(Chunks, Option<Bytes>),
    Stream(Frames),
}

impl Call<'_> {
    pub(super) async fn exchange(
        &self,
        prepared: &Prepared<'_>,
        body: Bytes,
    ) -> Result<Answer, Fault> {
        let span = observe::span(self.target, self.request, &prepared.uri);
        let start = Instant::now();
        let patience = self.upstream().settings.failover.first_byte_timeout();
        let result = match timeout_at(start + patience, self.begin(prepared, body, &span)).await {
            Ok(Ok((head, begun))) => self.finish(prepared, head, begun).await,
            Ok(Err(fault)) => Err(fault),
            Err(_) => Err(Fault::FirstByteTimeout(patience)),
        };
        self.upstream().metrics.attempt(match &result {
            Ok(answer) if answer.status.is_success() => "ok",
            Ok(answer) if !retry::is_failure(answer.status) => "rejected",
            _ => "failed",
        });
        let answer = result.inspect_err(|fault| observe::record_error(&span, fault.code()))?;
        observe::record_status(&span, answer.status);
        Ok(trace_answer(
            &span,
            self.request.endpoint,
            start.into_std(),
            answer,
        ))
    }

    async fn begin(
        &self,
        prepared: &Prepared<'_>,
        body: Bytes,
        span: &Span,
    ) -> Result<(response::Parts, Begun), Fault> {
        let upstream = self.upstream();
        let (mut request, ()) = http::Request::new(()).into_parts();
        request.method = Method::POST;
        request.uri = prepared.uri.clone();
        let mut headers = self.headers(prepared);
        if !span.is_disabled() {
            span.in_scope(|| inject_trace(&mut headers));
        }
        if let Credential::Aws(aws) = &upstream.credential {
            // The other headers stay unsigned, since a mesh may rewrite them.
            Box::pin(aws.sign(&mut request, &body)).await?;
            headers.extend(request.headers);
        }
        request.headers = headers;

        let request = http::Request::from_parts(request, body.into());
        let (mut head, body) = upstream.client.send(request).await?.into_parts();
        if head.status.is_redirection() {
            return Err(Fault::Redirect);
        }
        headers::keep_end_to_end(&mut head.headers);
        let idle = upstream.settings.failover.idle_timeout();
        let mut chunks = Chunks::new(&mut head.headers, body, idle)?;
        let streams = self.is_own_path() && self.request.streams() && head.status.is_success();
        let frames = match prepared.dialect {
            Some(dialect) if streams => dialect.frames(chunks, self.target.model()),
            None if streams && !is_json(&head.headers) => chunks.frames(),
            _ => {
                let first = chunks.next().await?;
                return Ok((head, Begun::Whole(chunks, first)));
            }
        };
        let frames = preamble::hold(self.request.endpoint, frames).await?;
        Ok((head, Begun::Stream(frames)))
    }

    async fn finish(
        &self,
        prepared: &Prepared<'_>,
        head: response::Parts,
        begun: Begun,
    ) -> Result<Answer, Fault> {
        let upstream = self.upstream();
        let response::Parts {
            status, headers, ..
        } = head;
        let body = match begun {
            Begun::Whole(chunks, first) => Body::Whole(
                chunks
                    .whole(first, upstream.settings.largest_answer)
                    .await?,
            ),
            Begun::Stream(frames) => Body::Events(events(frames, upstream.name.clone())),
        };
        let mut answer = match (prepared.dialect, body) {
            (None, Body::Whole(body))
                if status.is_success()
                    && let Some(fault) = preamble::fault_in(&body) =>
            {
                return Err(fault);
            }
            (None, body) => {
                return Ok(Answer {
                    status,
                    headers,
                    body,
                });
            }
            (Some(_), Body::Events(events)) => Answer::events(events),
            (Some(_), Body::Whole(body)) if !status.is_success() => {
                translate::rewrite_error(status, body)
            }
            (Some(dialect), Body::Whole(body)) => {
                Answer::json(status, dialect.completion(body, self.target.model())?)
            }
        };
        headers::carry_over(&headers, &prepared.notes, &mut answer.headers);
        Ok(answer)
    }
}

fn is_json(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
}

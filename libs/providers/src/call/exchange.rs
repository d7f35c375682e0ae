//! One try: a request on the wire, and its answer up to the point of no return.

use bytes::Bytes;
use cachecar_core::{Answer, Body};
use cachecar_telemetry::{inject_trace, trace_answer};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Method};
use tokio::time::{Instant, timeout_at};
use tracing::Span;

use super::{Call, Prepared};
use crate::body::{Chunks, Frames, events};
use crate::fault::Fault;
use crate::{headers, observe, preamble, retry};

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
        let result = self.fetch(prepared, body, &span, start).await;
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

    async fn fetch(
        &self,
        prepared: &Prepared<'_>,
        body: Bytes,
        span: &Span,
        start: Instant,
    ) -> Result<Answer, Fault> {
        let upstream = self.upstream();
        let patience = upstream.settings.failover.first_byte_timeout();
        let begun = timeout_at(start + patience, self.begin(prepared, body, span)).await;
        let (head, begun) = begun.map_err(|_| Fault::FirstByteTimeout(patience))??;
        let body = match begun {
            Begun::Whole(chunks, first) => {
                let body = chunks
                    .whole(first, upstream.settings.largest_answer)
                    .await?;
                let fault = head.status.is_success().then(|| preamble::fault_in(&body));
                fault.flatten().map_or(Ok(Body::Whole(body)), Err)?
            }
            Begun::Stream(frames) => Body::Events(events(frames, upstream.name.clone())),
        };
        Ok(Answer {
            status: head.status,
            headers: head.headers,
            body,
        })
    }

    async fn begin(
        &self,
        prepared: &Prepared<'_>,
        body: Bytes,
        span: &Span,
    ) -> Result<(http::response::Parts, Begun), Fault> {
        let upstream = self.upstream();
        let mut request = http::Request::new(body.into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = prepared.uri.clone();
        *request.headers_mut() = self.headers();
        if !span.is_disabled() {
            span.in_scope(|| inject_trace(request.headers_mut()));
        }

        let (mut head, body) = upstream.client.send(request).await?.into_parts();
        if head.status.is_redirection() {
            return Err(Fault::Redirect);
        }
        headers::keep_end_to_end(&mut head.headers);
        let idle = upstream.settings.failover.idle_timeout();
        let mut chunks = Chunks::new(&mut head.headers, body, idle)?;
        let streams = self.is_own_path() && self.request.streams();
        if !streams || !head.status.is_success() || is_json(&head.headers) {
            let first = chunks.next().await?;
            return Ok((head, Begun::Whole(chunks, first)));
        }
        let frames = preamble::hold(self.request.endpoint, chunks.frames()).await?;
        Ok((head, Begun::Stream(frames)))
    }
}

fn is_json(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
}

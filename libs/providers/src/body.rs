//! Reads a provider's answer, under deadlines and size limits.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use cachecar_core::Events;
use cachecar_core::sse::{Frame, Splitter};
use flate2::write::MultiGzDecoder;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::{HeaderMap, HeaderValue};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use crate::fault::Fault;
use crate::room::Room;

/// The largest event of a stream. One can carry a whole generated image.
pub const LARGEST_EVENT: usize = 16 << 20;

pub type Frames = BoxStream<'static, Result<Frame, Fault>>;

/// Frames whose faults are errors for the app.
pub fn events(frames: Frames, provider: Arc<str>) -> Events {
    frames
        .map_err(move |fault| fault.to_error(&provider))
        .boxed()
}

/// The decompressed bytes of a body.
pub struct Chunks {
    body: Incoming,
    /// Applies from the first byte on. Until then, the call's own deadline does.
    idle: Duration,
    has_begun: bool,
    gzip: Option<Box<Gzip>>,
}

/// Some servers compress although they were asked not to.
struct Gzip {
    decoder: MultiGzDecoder<Vec<u8>>,
    unread: Bytes,
}

impl Chunks {
    /// Takes the headers that describe the body's encoding out of `headers`.
    pub fn new(headers: &mut HeaderMap, body: Incoming, idle: Duration) -> Result<Self, Fault> {
        headers.remove(CONTENT_LENGTH);
        let encoding = headers.remove(CONTENT_ENCODING);
        let gzip = match encoding.as_ref().map(HeaderValue::as_bytes) {
            None | Some(b"" | b"identity") => None,
            Some(b"gzip" | b"x-gzip") => Some(Box::new(Gzip {
                decoder: MultiGzDecoder::new(Vec::new()),
                unread: Bytes::new(),
            })),
            Some(_) => return Err(Fault::Unreadable("its content encoding is not gzip")),
        };
        Ok(Self {
            body,
            idle,
            has_begun: false,
            gzip,
        })
    }

    /// For a body that has no first-byte deadline.
    pub fn begun(self) -> Self {
        Self {
            has_begun: true,
            ..self
        }
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        loop {
            if let Some(gzip) = self.gzip.as_mut().filter(|gzip| !gzip.unread.is_empty()) {
                return gzip.inflate().map(Some);
            }
            match (self.next_raw().await?, &mut self.gzip) {
                (chunk, None) => return Ok(chunk),
                (Some(chunk), Some(gzip)) => gzip.unread = chunk,
                (None, Some(gzip)) => {
                    gzip.decoder.try_finish().map_err(|_| Fault::Cut)?;
                    return Ok(None);
                }
            }
        }
    }

    async fn next_raw(&mut self) -> Result<Option<Bytes>, Fault> {
        while !self.body.is_end_stream() {
            let frame = match self.has_begun {
                false => self.body.frame().await,
                true => tokio::time::timeout(self.idle, self.body.frame())
                    .await
                    .map_err(|_| Fault::IdleTimeout(self.idle))?,
            };
            let Some(frame) = frame else { break };
            self.has_begun = true;
            if let Ok(data) = frame.map_err(|_| Fault::Cut)?.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }

    /// The rest of the body, after its `first` chunk.
    pub async fn whole(mut self, first: Option<Bytes>, limit: usize) -> Result<Bytes, Fault> {
        let first = first.unwrap_or_default();
        let size = first.len() as u64 + self.body.size_hint().lower();
        if size > limit as u64 {
            return Err(Fault::TooLarge(limit));
        }
        let mut room = Room::default();
        room.grow_to(size as usize).await;
        let mut whole = Vec::with_capacity(size as usize);
        whole.extend_from_slice(&first);
        drop(first);
        while let Some(chunk) = self.next().await? {
            if whole.len() + chunk.len() > limit {
                return Err(Fault::TooLarge(limit));
            }
            room.grow_to(whole.len() + chunk.len()).await;
            whole.extend_from_slice(&chunk);
        }
        Ok(room.fill(whole))
    }

    /// The body as server-sent events.
    pub fn frames(self) -> Frames {
        let next = |(mut chunks, mut splitter): (Self, Splitter)| async move {
            let frame = chunks.next_frame(&mut splitter).await?;
            Ok(frame.map(|frame| (frame, (chunks, splitter))))
        };
        stream::try_unfold((self, Splitter::default()), next).boxed()
    }

    async fn next_frame(&mut self, splitter: &mut Splitter) -> Result<Option<Frame>, Fault> {
        loop {
            if let Some(frame) = splitter.next_frame() {
                return Ok(Some(frame));
            }
            if splitter.pending() > LARGEST_EVENT {
                return Err(Fault::TooLarge(LARGEST_EVENT));
            }
            match self.next().await? {
                Some(chunk) => splitter.push(&chunk),
                None => return Ok(splitter.finish()),
            }
        }
    }
}

impl Gzip {
    /// Decodes a little at a time, since a kilobyte can inflate to a megabyte.
    fn inflate(&mut self) -> Result<Bytes, Fault> {
        let size = self.unread.len().min(1024);
        let written = self.decoder.write_all(&self.unread[..size]);
        let flushed = written.and_then(|()| self.decoder.flush());
        flushed.map_err(|_| Fault::Unreadable("its gzip data is damaged"))?;
        self.unread.advance(size);
        Ok(std::mem::take(self.decoder.get_mut()).into())
    }
}

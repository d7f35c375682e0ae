//! Reads and decompresses a request's body, within the limits.

use std::io::Read;
use std::time::Duration;

use bytes::Bytes;
use cachecar_core::{ApiError, Budget, Share};
use cachecar_crds::spec::limits::Limits;
use flate2::bufread::{MultiGzDecoder, ZlibDecoder};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

use super::spool::Spool;

/// How long an upload may stand still while it holds a part of the budget.
const STALL: Duration = Duration::from_secs(30);
/// How long a refused upload is read and thrown away. Many clients look for an answer only once
/// they have sent everything, and would otherwise see a broken pipe in place of the reason.
const LINGER: Duration = Duration::from_secs(10);
const PIECE: usize = 64 << 10;

/// Returns the plain body and its share of the budget, and drops the headers that no longer fit it.
pub async fn read(
    mut body: Incoming,
    headers: &mut HeaderMap,
    limits: &Limits,
    budget: &Budget,
) -> Result<(Bytes, Share), ApiError> {
    let mut meter = Meter {
        held: budget.share(limits.buffered()),
        limit: limits.request_body(),
    };
    let received = match receive(&mut body, &mut meter).await {
        Ok(received) => received,
        Err(error) => {
            tokio::spawn(timeout(LINGER, async move {
                while let Some(Ok(_)) = body.frame().await {}
            }));
            return Err(error);
        }
    };
    if !headers.contains_key(CONTENT_ENCODING) {
        return Ok((received, meter.held));
    }
    let codings = headers.get_all(CONTENT_ENCODING).iter();
    let codings: Vec<_> = codings
        .map(|it| it.as_bytes().to_ascii_lowercase())
        .collect();
    headers.remove(CONTENT_ENCODING);
    headers.remove(CONTENT_LENGTH);
    let decoding = tokio::task::spawn_blocking(move || {
        let plain = decompress(&codings.join(&b','), &received, &mut meter)?;
        meter.held.release(received.len());
        Ok((plain, meter.held))
    });
    decoding.await.unwrap_or_else(|_| Err(undecodable()))
}

async fn receive(body: &mut Incoming, meter: &mut Meter) -> Result<Bytes, ApiError> {
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    meter.check(announced)?;
    let mut received = Spool::new(meter.limit);
    while let Some(frame) = timeout(STALL, body.frame()).await.map_err(|_| stalled())? {
        let frame = frame.map_err(|_| ApiError::invalid("the body ended early"))?;
        let Ok(piece) = frame.into_data() else {
            continue;
        };
        meter.add(received.len(), piece.len())?;
        if piece.len() == announced {
            return Ok(piece);
        }
        received.push(&piece).map_err(|_| full())?;
    }
    Ok(received.into_bytes())
}

fn decompress(coding: &[u8], packed: &[u8], meter: &mut Meter) -> Result<Bytes, ApiError> {
    let mut reader: Box<dyn Read> = match coding {
        b"" | b"identity" => Box::new(packed),
        b"gzip" | b"x-gzip" => Box::new(MultiGzDecoder::new(packed)),
        b"deflate" => Box::new(ZlibDecoder::new(packed)),
        b"br" => Box::new(brotli_decompressor::Decompressor::new(packed, PIECE)),
        b"zstd" => Box::new(zstd::Decoder::with_buffer(packed).map_err(|_| undecodable())?),
        _ => {
            let message = "Content-Encoding must be one of gzip, deflate, br and zstd";
            let status = StatusCode::UNSUPPORTED_MEDIA_TYPE;
            return Err(ApiError::new(status, "unsupported_encoding", message));
        }
    };
    let (mut plain, mut piece) = (Spool::new(meter.limit), vec![0; PIECE]);
    loop {
        let size = reader.read(&mut piece).map_err(|_| undecodable())?;
        if size == 0 {
            return Ok(plain.into_bytes());
        }
        meter.add(plain.len(), size)?;
        plain.push(&piece[..size]).map_err(|_| full())?;
    }
}

struct Meter {
    held: Share,
    limit: usize,
}

impl Meter {
    fn check(&self, size: usize) -> Result<(), ApiError> {
        if size <= self.limit {
            return Ok(());
        }
        let message = format!(
            "the body is over {} bytes (spec.limits.requestBody)",
            self.limit
        );
        Err(ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "request_too_large",
            message,
        ))
    }

    fn add(&mut self, so_far: usize, more: usize) -> Result<(), ApiError> {
        self.check(so_far + more)?;
        count(&mut self.held, more)
    }
}

pub fn count(held: &mut Share, bytes: usize) -> Result<(), ApiError> {
    held.grow(bytes).then_some(()).ok_or_else(full)
}

fn full() -> ApiError {
    let message = "the gateway holds too many request bytes (spec.limits.buffered); try again";
    ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "buffer_full", message)
}

fn stalled() -> ApiError {
    let message = format!("no part of the body came for {STALL:?}");
    ApiError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message)
}

fn undecodable() -> ApiError {
    ApiError::invalid("the body is not what its Content-Encoding says")
}

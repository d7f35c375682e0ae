//! What a request's `Cache-Control` asks of the gateway (RFC 9111).

use std::time::Duration;

use http::header::CACHE_CONTROL;
use http::{HeaderMap, StatusCode};

use crate::ApiError;

#[derive(Clone, Copy)]
pub struct CacheControl {
    pub no_cache: bool,
    pub no_store: bool,
    /// Nothing may be called on this request's behalf.
    pub only_if_cached: bool,
    pub max_age: Duration,
}

impl CacheControl {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut control = Self {
            no_cache: false,
            no_store: false,
            only_if_cached: false,
            max_age: Duration::MAX,
        };
        for value in headers.get_all(CACHE_CONTROL) {
            let value = String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase();
            for directive in value.split(',') {
                let (name, argument) = directive.split_once('=').unwrap_or((directive, ""));
                match name.trim() {
                    "no-cache" => control.no_cache = true,
                    "no-store" => control.no_store = true,
                    "only-if-cached" => control.only_if_cached = true,
                    "max-age" => {
                        // An age that makes no sense reads as "stale".
                        let seconds = argument.trim().trim_matches('"').parse().unwrap_or(0);
                        control.max_age = control.max_age.min(Duration::from_secs(seconds));
                    }
                    _ => {}
                }
            }
        }
        control
    }

    pub fn allow_calls(self) -> Result<(), ApiError> {
        match self.only_if_cached {
            true => Err(ApiError::not_cached("this request is only-if-cached")),
            false => Ok(()),
        }
    }
}

impl ApiError {
    pub fn not_cached(why: &str) -> Self {
        let message = format!("the cache has no answer, and no provider is called: {why}");
        Self::new(StatusCode::GATEWAY_TIMEOUT, "not_cached", message).without_retry()
    }
}

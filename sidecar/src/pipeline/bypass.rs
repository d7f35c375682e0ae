//! Which requests must not be answered from a cache, by their caller's wish or by their nature.

use std::time::Duration;

use cachecar_guardrails::NoStore;
use cachecar_wire::Reliance;
use http::HeaderMap;
use http::header::CACHE_CONTROL;

/// Why neither tier is read or written.
#[derive(Clone, Copy)]
pub enum Bypass {
    NoCache,
    NoStore,
    /// It has switched both tiers off.
    Workflow,
    Guardrail(NoStore),
    Relies(Reliance),
}

impl Bypass {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NoCache => "no_cache",
            Self::NoStore => "no_store",
            Self::Workflow => "workflow",
            Self::Guardrail(reason) => reason.into(),
            Self::Relies(reliance) => reliance.into(),
        }
    }
}

pub struct CacheControl {
    pub bypass: Option<Bypass>,
    pub max_age: Duration,
}

impl CacheControl {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut control = Self {
            bypass: None,
            max_age: Duration::MAX,
        };
        for value in headers.get_all(CACHE_CONTROL) {
            let value = String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase();
            for directive in value.split(',') {
                let (name, argument) = directive.split_once('=').unwrap_or((directive, ""));
                match name.trim() {
                    "no-cache" => control.bypass = Some(Bypass::NoCache),
                    "no-store" => control.bypass = Some(Bypass::NoStore),
                    "max-age" => {
                        // RFC 9111 reads an age that makes no sense as "stale".
                        let seconds = argument.trim().trim_matches('"').parse().unwrap_or(0);
                        control.max_age = control.max_age.min(Duration::from_secs(seconds));
                    }
                    _ => {}
                }
            }
        }
        control
    }
}

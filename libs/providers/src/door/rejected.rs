//! The callers' own keys that a provider has rejected. Their stored answers must not outlive them.

use std::collections::VecDeque;

use cachecar_core::{Key, KeyHasher};
use http::{HeaderMap, StatusCode};
use parking_lot::RwLock;

use crate::headers;

/// Callers choose keys freely. Past this many, the oldest is forgotten.
const MOST_KEYS: usize = 1024;

/// By their hashes.
#[derive(Default)]
pub struct RejectedKeys(RwLock<VecDeque<Key>>);

impl RejectedKeys {
    pub fn has(&self, caller: &HeaderMap) -> bool {
        let rejected = self.0.read();
        !rejected.is_empty() && rejected.contains(&hash(caller))
    }

    /// A key counts as rejected until the provider next accepts it.
    pub fn note(&self, caller: &HeaderMap, status: StatusCode) {
        let is_rejected = status == StatusCode::UNAUTHORIZED;
        if (is_rejected || status.is_success()) && self.has(caller) != is_rejected {
            let (key, mut rejected) = (hash(caller), self.0.write());
            rejected.retain(|it| *it != key);
            rejected.truncate(MOST_KEYS - 1);
            if is_rejected {
                rejected.push_front(key);
            }
        }
    }
}

fn hash(caller: &HeaderMap) -> Key {
    let mut hasher = KeyHasher::default();
    for (_, value) in headers::named(caller, &headers::CREDENTIALS) {
        hasher.part(value);
    }
    hasher.finish()
}

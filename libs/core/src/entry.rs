//! A stored answer, and the bytes that both tiers keep it as.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::{Key, KeyHasher, Tokens};

/// The format's name and version. After it come a SHA-256 of the rest, the length of a JSON
/// header as a big-endian u32, that header, and the body.
const FORMAT: &[u8] = b"cachecar-entry/1\n";

/// How far ahead of the reader's clock the writer's may be. Past that, an entry's age is unknown.
const CLOCK_SKEW: Duration = Duration::from_secs(5);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// The exact key of the request that was answered.
    pub key: Key,
    /// What the app got: a JSON text, or the raw bytes of an event stream.
    #[serde(skip)]
    pub body: Bytes,
    pub streamed: bool,
    pub stored_at: SystemTime,
    pub ttl: Duration,
    /// The last purge that was known when the request began. A later one voids the entry.
    pub purge_epoch: u64,
    /// The resolved model, and the name of its provider.
    pub model: Arc<str>,
    pub provider: Arc<str>,
    pub tokens: Tokens,
}

impl Entry {
    pub fn age(&self, now: SystemTime) -> Duration {
        now.duration_since(self.stored_at).unwrap_or_default()
    }

    /// Whether the entry is younger than both its own TTL and the reader's limit.
    pub fn is_fresh(&self, now: SystemTime, max_age: Duration) -> bool {
        self.is_within(now, max_age, Duration::ZERO)
    }

    /// Whether the entry is fresh, or was less than `grace` ago.
    pub fn is_within(&self, now: SystemTime, max_age: Duration, grace: Duration) -> bool {
        let life = self.ttl.min(max_age).saturating_add(grace);
        self.age(now) < life && self.stored_at <= now + CLOCK_SKEW
    }

    pub fn encode(&self) -> Vec<u8> {
        let header = serde_json::to_vec(self).expect("the clock is past 1970");
        let mut bytes = Vec::with_capacity(FORMAT.len() + 36 + header.len() + self.body.len());
        bytes.put_slice(FORMAT);
        bytes.put_slice(&checksum(&header, &self.body).0);
        bytes.put_u32(header.len() as u32);
        bytes.put_slice(&header);
        bytes.put_slice(&self.body);
        bytes
    }

    /// `None` for bytes that are damaged or of another version. Readers treat that as a miss.
    pub fn decode(bytes: Bytes) -> Option<Self> {
        let (sum, mut rest) = bytes.strip_prefix(FORMAT)?.split_first_chunk::<32>()?;
        let length = rest.try_get_u32().ok()?;
        let (header, body) = rest.split_at_checked(length as usize)?;
        if checksum(header, body).0 != *sum {
            return None;
        }
        let entry = serde_json::from_slice(header).ok()?;
        Some(Self {
            body: bytes.slice_ref(body),
            ..entry
        })
    }
}

fn checksum(header: &[u8], body: &[u8]) -> Key {
    KeyHasher::default().part(header).part(body).finish()
}

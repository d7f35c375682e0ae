//! What the unit tests build on.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use cachecar_core::{Entry, Key, KeyHasher, Tokens};

pub fn key(number: usize) -> Key {
    KeyHasher::default().part(number.to_be_bytes()).finish()
}

pub fn entry(number: usize, body: impl Into<Bytes>) -> Entry {
    Entry {
        key: key(number),
        body: body.into(),
        streamed: false,
        stored_at: SystemTime::now(),
        ttl: Duration::from_hours(1),
        purge_epoch: 0,
        model: "m".into(),
        provider: "main".into(),
        tokens: Tokens::default(),
    }
}

/// Flips a bit, adds or drops a byte, or cuts the end off. The result always differs.
pub fn damage(bytes: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let (mut bytes, at) = (bytes.to_vec(), random.usize(..bytes.len()));
    match random.u8(..4) {
        0 => bytes[at] ^= 1 << random.u8(..8),
        1 => bytes.insert(at, random.u8(..)),
        2 => drop(bytes.remove(at)),
        _ => bytes.truncate(at),
    }
    bytes
}

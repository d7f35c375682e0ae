//! An entry as the stores outside this process keep it. Event streams shrink tenfold.

use std::io::Read;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cachecar_core::Entry;

use super::Error;

/// Far above any answer that is stored, and below what would exhaust a pod.
pub const LARGEST: usize = 128 << 20;

pub fn to_bytes(entry: &Entry) -> Result<Vec<u8>, Error> {
    zstd::bulk::compress(&entry.encode(), 1).map_err(Error::of)
}

pub fn from_bytes(bytes: &[u8]) -> Option<Arc<Entry>> {
    let mut plain = Vec::new();
    let decoder = zstd::Decoder::with_buffer(bytes).ok()?;
    decoder.take(LARGEST as u64).read_to_end(&mut plain).ok()?;
    Entry::decode(plain.into()).map(Arc::new)
}

pub fn to_text(entry: &Entry) -> Result<String, Error> {
    Ok(STANDARD.encode(to_bytes(entry)?))
}

pub fn from_text(text: &str) -> Option<Arc<Entry>> {
    from_bytes(&STANDARD.decode(text).ok()?)
}

//! The memory cache, bounded by the bytes that it keeps resident.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use cachecar_core::{Entry, Key};
use parking_lot::Mutex;
use quick_cache::sync::{Cache, DefaultLifecycle};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};

/// What an entry costs beside its texts: the struct, reference counts, its place in the cache's
/// tables as they double, and its share of the cache's history of evicted keys.
const OVERHEAD: usize = 600;

/// The rest is where a new entry waits for its first hit. Most prompts never come again, and must
/// not push out those that do.
const PROTECTED_SHARE: f64 = 0.75;

const EXPIRY_INTERVAL: Duration = Duration::from_mins(1);

pub struct Memory {
    cache: Cache<Key, Arc<Entry>, ResidentBytes>,
    next_expiry: Mutex<Instant>,
}

#[derive(Clone)]
struct ResidentBytes;

impl Weighter<Key, Arc<Entry>> for ResidentBytes {
    fn weight(&self, _: &Key, entry: &Arc<Entry>) -> u64 {
        weight(entry)
    }
}

fn weight(entry: &Entry) -> u64 {
    let texts = entry.body.len() + entry.model.len() + entry.provider.len();
    // Allocators round up to size classes.
    (OVERHEAD + texts + texts / 8) as u64
}

impl Memory {
    /// Holds nothing until it is given a size.
    pub fn new() -> Self {
        // One shard, because an entry must fit in its shard's part of the capacity.
        let options = OptionsBuilder::new()
            .shards(1)
            .estimated_items_capacity(1024)
            .weight_capacity(0)
            .hot_allocation(PROTECTED_SHARE)
            .build()
            .expect("both capacities are set");
        let (hasher, lifecycle) = (DefaultHashBuilder::default(), DefaultLifecycle::default());
        Self {
            cache: Cache::with_options(options, ResidentBytes, hasher, lifecycle),
            next_expiry: Mutex::new(Instant::now() + EXPIRY_INTERVAL),
        }
    }

    pub fn resize(&self, bytes: usize) {
        if self.cache.capacity() != bytes as u64 {
            self.cache.set_capacity(bytes as u64);
        }
    }

    pub fn bytes(&self) -> u64 {
        self.cache.weight()
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Entry>> {
        self.cache.get(key)
    }

    pub fn insert(&self, entry: &Entry) {
        if weight(entry) > self.cache.capacity() {
            self.cache.remove(&entry.key);
            return;
        }
        // The body may be a slice of a much larger buffer, which it would keep alive uncounted.
        let copy = Entry {
            body: Bytes::copy_from_slice(&entry.body),
            ..entry.clone()
        };
        self.cache.insert(entry.key, Arc::new(copy));
        self.expire_now_and_then();
    }

    pub fn retain(&self, keep: impl Fn(&Entry) -> bool) {
        self.cache.retain(|_, entry| keep(entry));
    }

    /// Eviction knows nothing of TTLs, and would protect entries that can never hit again.
    fn expire_now_and_then(&self) {
        let mut next = self.next_expiry.lock();
        if Instant::now() >= *next {
            *next = Instant::now() + EXPIRY_INTERVAL;
            let now = SystemTime::now();
            self.retain(|entry| entry.is_fresh(now, Duration::MAX));
        }
    }
}

//! The embedded store: one pod's records, within a bound on their size.

use std::collections::{BTreeMap, HashMap};

use cachecar_core::Key;
use cachecar_vectors::Forest;
use parking_lot::RwLock;

use super::{Error, Match, NEIGHBOURS, Point, Row, VectorStore};

/// A record's share of the maps, and the allocator's headers.
const OVERHEAD: usize = 512;
/// How many records a sweep deletes before it lets searches in.
const SWEEP_BATCH: usize = 16;

pub struct Memory {
    dimension: usize,
    capacity: usize,
    shelf: RwLock<Shelf>,
}

struct Shelf {
    forest: Forest,
    /// By slot in the forest.
    records: HashMap<u32, Held>,
    slots: HashMap<Key, u32>,
    /// Slots by expiry, then by order of arrival.
    queue: BTreeMap<(u64, u64), u32>,
    arrivals: u64,
    size: usize,
}

struct Held {
    id: Key,
    partition: Key,
    label: Box<str>,
    answer: Box<[u8]>,
    place_in_queue: (u64, u64),
    size: usize,
}

impl Memory {
    pub fn new(dimension: usize, capacity: usize) -> Self {
        Self {
            dimension,
            capacity,
            shelf: RwLock::new(Shelf {
                forest: Forest::new(dimension),
                records: HashMap::new(),
                slots: HashMap::new(),
                queue: BTreeMap::new(),
                arrivals: 0,
                size: 0,
            }),
        }
    }
}

/// Partitions that share a group only share its search; each record still has its whole key.
fn group(partition: &Key) -> u32 {
    let [a, b, c, d, ..] = partition.0;
    u32::from_be_bytes([a, b, c, d])
}

#[async_trait::async_trait]
impl VectorStore for Memory {
    async fn search(&self, point: &Point, least: f32, now: u64) -> Result<Vec<Match>, Error> {
        Error::check_dimension("memory", self.dimension, point.vector.len())?;
        let shelf = self.shelf.read();
        let found = shelf
            .forest
            .search(group(&point.partition), &point.vector, least);
        let found = found.into_iter().filter_map(|(slot, score)| {
            let held = shelf.records.get(&slot)?;
            let (expires_at, _) = held.place_in_queue;
            (held.partition == point.partition && expires_at > now).then(|| Match {
                label: held.label.to_string(),
                score,
            })
        });
        Ok(found.take(NEIGHBOURS).collect())
    }

    async fn fetch(&self, id: &Key) -> Result<Option<Vec<u8>>, Error> {
        let shelf = self.shelf.read();
        let slot = shelf.slots.get(id);
        Ok(slot.map(|slot| shelf.records[slot].answer.to_vec()))
    }

    async fn put(&self, row: &Row) -> Result<(), Error> {
        let point = &row.point;
        Error::check_dimension("memory", self.dimension, point.vector.len())?;
        let (id, mut shelf) = (row.id, self.shelf.write());
        if let Some(&slot) = shelf.slots.get(&id) {
            shelf.remove(slot);
        }
        let size = OVERHEAD + shelf.forest.bytes_per_vector() + row.label.len() + row.answer.len();
        if size > self.capacity {
            return Ok(());
        }
        while shelf.size + size > self.capacity && shelf.remove_first(u64::MAX) {}

        let slot = shelf.forest.insert(group(&point.partition), &point.vector);
        let place_in_queue = (row.expires_at, shelf.arrivals);
        let held = Held {
            id,
            partition: point.partition,
            label: row.label.as_str().into(),
            answer: row.answer.as_slice().into(),
            place_in_queue,
            size,
        };
        shelf.records.insert(slot, held);
        shelf.slots.insert(id, slot);
        shelf.queue.insert(place_in_queue, slot);
        shelf.arrivals += 1;
        shelf.size += size;
        Ok(())
    }

    async fn sweep(&self, now: u64) -> Result<(), Error> {
        while (0..SWEEP_BATCH).all(|_| self.shelf.write().remove_first(now)) {
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}

impl Shelf {
    /// Removes the record that expires first, if it has expired by `now`.
    fn remove_first(&mut self, now: u64) -> bool {
        match self.queue.first_key_value() {
            Some((&(expires_at, _), &slot)) if expires_at <= now => self.remove(slot),
            _ => return false,
        }
        true
    }

    fn remove(&mut self, slot: u32) {
        if let Some(held) = self.records.remove(&slot) {
            self.forest.remove(slot);
            self.slots.remove(&held.id);
            self.queue.remove(&held.place_in_queue);
            self.size -= held.size;
        }
    }
}

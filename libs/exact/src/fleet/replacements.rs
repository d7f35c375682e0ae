//! Tells the other pods of an answer that has replaced the one in their memory.
//!
//! A purge would do that too, but the purge log is bounded, and an app that refreshes all the time
//! would have it void everything. This feed may forget: a pod that has fallen behind it empties
//! its memory, and reads Redis again.
//!
//! ```text
//! feed     record*                      the newest first
//! record   KEY STORED_AT                sealed, if entries are
//! ```

use std::collections::HashMap;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use cachecar_core::{Entry, Key};
use parking_lot::Mutex;
use redis::{Cmd, RedisResult};

use super::connection::Connection;
use crate::envelope::Envelope;
use crate::local::Local;

const MOST_RECORDS: usize = 512;
const RECORD: usize = size_of::<Key>() + size_of::<Stamp>();

/// Puts ARGV[1] before the first ARGV[2] bytes of KEYS[1].
const PREPEND: &str = "
local old = redis.pcall('GETRANGE', KEYS[1], 0, ARGV[2] - 1)
redis.call('SET', KEYS[1], ARGV[1] .. (type(old) == 'string' and old or ''))
return 1";

/// Tells one answer to a request from another. It is never compared for order, as clocks differ.
type Stamp = [u8; 8];

pub struct Replacements {
    name: String,
    envelope: Arc<Envelope>,
    local: Arc<Local>,
    record_size: usize,
    last_seen: Mutex<Vec<u8>>,
}

impl Replacements {
    pub fn new(envelope: Arc<Envelope>, local: Arc<Local>) -> Self {
        // Pods with another encryption key have a feed of their own.
        let name = envelope.name_of(&format!(
            "replaced-1:{:.16}",
            envelope.id_of("feed").to_string()
        ));
        Self {
            record_size: envelope.seal(&name, vec![0; RECORD]).len(),
            name,
            envelope,
            local,
            last_seen: Mutex::default(),
        }
    }

    pub fn announcement(&self, entry: &Entry) -> Cmd {
        let record = [&entry.key.0[..], &stamp(entry)].concat();
        let mut command = redis::cmd("EVAL");
        command.arg(PREPEND).arg(1).arg(&self.name);
        command.arg(self.envelope.seal(&self.name, record));
        command.arg(self.record_size * (MOST_RECORDS - 1));
        command
    }

    /// Drops from memory what has been replaced since the last call.
    pub async fn follow(&self, connection: &mut Connection) -> RedisResult<()> {
        let (name, size) = (self.name.as_bytes(), self.record_size);
        let last_seen = self.last_seen.lock().clone();
        if connection.read(name, size).await? == last_seen {
            return Ok(());
        }
        let feed = connection.read(name, size * MOST_RECORDS).await?;
        let news = Vec::from_iter(feed.chunks(size).take_while(|it| *it != last_seen));
        if news.len() == MOST_RECORDS {
            self.local.memory.retain(|_| false);
        }
        // Oldest first, so that the last answer for a key stands.
        let newest: HashMap<_, _> = news.iter().rev().filter_map(|it| self.open(it)).collect();
        for (key, newest) in newest {
            (self.local.memory).remove_if(&key, |entry| stamp(entry) != newest);
        }
        *self.last_seen.lock() = feed.chunks(size).next().unwrap_or_default().to_vec();
        Ok(())
    }

    fn open(&self, record: &[u8]) -> Option<(Key, Stamp)> {
        let record = self.envelope.unseal(&self.name, record.to_vec())?;
        let (key, stamp) = record.split_first_chunk()?;
        Some((Key(*key), stamp.try_into().ok()?))
    }
}

fn stamp(entry: &Entry) -> Stamp {
    let since_1970 = entry.stored_at.duration_since(UNIX_EPOCH);
    (since_1970.unwrap_or_default().as_nanos() as u64).to_be_bytes()
}

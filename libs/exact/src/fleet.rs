//! What the pods of one config share through Redis.

mod connection;
mod envelope;
mod lease;
mod link;
mod sweep;
mod sync;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cachecar_core::{Entry, Key};
use tokio::task::JoinHandle;

use crate::local::Local;
use crate::purges::Purge;
use crate::{ABSENT, settings};
use envelope::Envelope;
pub use lease::Lease;
use link::Link;
use sync::Synchronizer;

/// How long a purge waits for Redis to drop the entries that it has voided.
const SWEEP_WAIT: Duration = Duration::from_millis(500);

pub struct Fleet {
    link: Arc<Link>,
    envelope: Arc<Envelope>,
    synchronizer: Arc<Synchronizer>,
    local: Arc<Local>,
    task: JoinHandle<()>,
}

impl Fleet {
    /// Connects in the background, and keeps `local` in step with the fleet's purges.
    pub fn start(settings: &settings::Redis, local: Arc<Local>) -> Self {
        let envelope = Arc::new(Envelope::new(settings));
        let link = Arc::new(Link::new(settings.clone(), envelope.name_of("probe")));
        let synchronizer = Synchronizer::new(envelope.name_of("purges-1"), local.clone());
        let synchronizer = Arc::new(synchronizer);
        let task = tokio::spawn(link.clone().maintain(synchronizer.clone()));
        Self {
            link,
            envelope,
            synchronizer,
            local,
            task,
        }
    }

    pub fn is_healthy(&self) -> bool {
        self.link.is_healthy()
    }

    pub fn has_synced(&self) -> bool {
        self.synchronizer.has_synced()
    }

    pub async fn get(&self, key: &Key) -> Result<Entry, &'static str> {
        let name = self.envelope.entry_name(key);
        let value = self.link.read(&name, self.envelope.largest()).await;
        match value.ok_or("store_down")? {
            value if value.is_empty() => Err(ABSENT),
            value => (self.envelope.open(&name, value))
                .filter(|entry| entry.key == *key)
                .ok_or("unreadable"),
        }
    }

    pub async fn put(&self, entry: &Entry) {
        let left = entry.ttl.saturating_sub(entry.age(SystemTime::now()));
        if left.as_millis() == 0 || !self.link.is_healthy() {
            return;
        }
        let name = self.envelope.entry_name(&entry.key);
        let mut set = redis::cmd("SET");
        set.arg(&name).arg(self.envelope.close(&name, entry));
        set.arg("PX").arg(left.as_millis() as u64);
        self.link.write::<()>(&set).await;
    }

    /// `None` once another pod's lease has ended or `longest` has passed, or if Redis is down.
    pub async fn lease_or_wait(&self, key: &Key, longest: Duration) -> Option<Lease> {
        let name = self.envelope.lease_name(key);
        lease::take_or_wait(&self.link, name, longest).await
    }

    /// Returns whether the purge has reached Redis.
    pub async fn purge(&self, what: Purge) -> bool {
        let Some(connection) = self.synchronizer.purge(&self.link, what.clone()).await else {
            return false;
        };
        let sweep = sweep::run(connection, self.envelope.clone(), self.local.log(), what);
        // A large store takes longer, and is then swept in the background.
        let _ = tokio::time::timeout(SWEEP_WAIT, tokio::spawn(sweep)).await;
        true
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.task.abort();
    }
}

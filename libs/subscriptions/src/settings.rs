//! What one config says about subscriptions. A request uses one `Settings` from start to end.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio_util::sync::DropGuard;

use crate::account::{Account, Feed};
use crate::fault::Fault;
use crate::fetch::Fetcher;
use crate::metrics::Metrics;
use crate::store::LARGEST_FILE;
use crate::volume::{Volume, VolumeError};
use crate::workers::Workers;

pub struct Settings {
    pub accounts: BTreeMap<String, Account>,
    /// With what ends its probes once no config has it.
    pub volume: Option<(Arc<Volume>, Arc<DropGuard>)>,
    pub fetcher: Fetcher,
    pub keep: usize,
    pub work: Arc<Work>,
}

/// The bounds on work in progress, which hold across reloads.
pub struct Work {
    /// One thread, because parsing takes memory, and off the runtime, because it takes time.
    pub parser: Workers,
    /// Refreshes that hold bodies. The schedule leaves some of them for those on demand.
    pub fetches: Semaphore,
    pub scheduled: Semaphore,
    /// The bytes of downloads that clients have yet to receive.
    pub sending: Arc<Semaphore>,
    pub metrics: Metrics,
}

impl Work {
    pub fn new(metrics: Metrics) -> Self {
        Self {
            parser: Workers::new("subscriptions", 1),
            fetches: Semaphore::new(8),
            scheduled: Semaphore::new(6),
            sending: Arc::new(Semaphore::new(LARGEST_FILE)),
            metrics,
        }
    }
}

impl Settings {
    pub fn volume(&self) -> Result<&Arc<Volume>, VolumeError> {
        Ok(&self.volume.as_ref().ok_or(VolumeError::NotMounted)?.0)
    }

    pub fn feed(&self, id: &str) -> Result<&Arc<Feed>, Fault> {
        let account = self.accounts.get(id).ok_or(Fault::Unknown)?;
        self.volume()?;
        account.feed.as_ref().ok_or(Fault::Disabled)
    }

    pub fn feeds(&self) -> impl Iterator<Item = &Arc<Feed>> {
        self.accounts.values().filter_map(|it| it.feed.as_ref())
    }
}

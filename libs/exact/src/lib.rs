//! The exact tier: answers by key, in memory and in Redis.
//!
//! ```text
//! Exact ──► Local: this pod's memory cache, and the purges that it knows of
//!   │         ▲ kept in step by a background task
//!   └─────► Fleet: the entries, leases and purge log in Redis
//! ```
//!
//! A fault in Redis is a miss. Nothing that a request calls here can fail.

mod fleet;
mod local;
mod memory;
mod purges;
#[cfg(test)]
mod samples;
mod settings;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cachecar_core::{Entry, Health, Key};
use cachecar_crds::Config;
use cachecar_crds::value::TierMode;

use fleet::Fleet;
pub use fleet::Lease;
use local::Local;
pub use purges::Purge;
pub use settings::Error;
use settings::{Settings, Sharing};

pub struct Exact {
    settings: Settings,
    local: Arc<Local>,
    fleet: Option<Arc<Fleet>>,
}

pub enum Claim {
    /// Call the provider. While the lease is held, other pods wait for the answer.
    Go(Option<Lease>),
    /// Another request has just stored the answer.
    Found(Arc<Entry>),
}

pub struct Purged {
    /// False if the purge has reached this pod only.
    pub fleet: bool,
}

impl Exact {
    /// Takes over the memory cache and the connection of `previous` where the settings allow.
    pub fn new(
        config: &Config,
        default_memory: usize,
        previous: Option<&Self>,
    ) -> Result<Self, Error> {
        let settings = Settings::new(config, default_memory, |name| std::env::var(name).ok())?;
        let previous = previous.filter(|previous| previous.settings.scope == settings.scope);
        let local = previous.map_or_else(Local::new, |previous| previous.local.clone());
        local.memory.resize(settings.max_memory);

        let unchanged = previous.filter(|previous| previous.settings.sharing == settings.sharing);
        let fleet = match (unchanged, &settings.sharing) {
            (Some(previous), _) => previous.fleet.clone(),
            (None, Sharing::Off) => None,
            (None, Sharing::Unusable(cause)) => {
                tracing::warn!(cause, "Redis is not used");
                None
            }
            (None, Sharing::On(redis)) => Some(Arc::new(Fleet::start(redis, local.clone()))),
        };
        Ok(Self {
            settings,
            local,
            fleet,
        })
    }

    pub fn ttl(&self) -> Duration {
        self.settings.ttl
    }

    pub fn mode(&self) -> TierMode {
        self.settings.mode
    }

    pub fn longest_wait(&self) -> Duration {
        self.settings.longest_wait
    }

    /// For [`Entry::purge_epoch`]. Read it before the provider is called, and best after
    /// [`Self::get`], which waits for a starting pod's first look at the purge log.
    pub fn epoch(&self) -> u64 {
        self.local.epoch()
    }

    pub fn is_purged(&self, entry: &Entry) -> bool {
        // Until a pod has read the fleet's log it can't vouch for what the fleet has written.
        let is_blind = || match &self.fleet {
            Some(fleet) => !fleet.has_synced(),
            None => self.settings.sharing != Sharing::Off,
        };
        self.local.is_purged(entry) || (entry.purge_epoch > self.epoch() && is_blind())
    }

    /// The entry and the store that had it, or why there is none to serve.
    pub async fn get(
        &self,
        key: &Key,
        max_age: Duration,
    ) -> Result<(Arc<Entry>, &'static str), &'static str> {
        let in_memory = match self.recall(key, max_age) {
            Ok(entry) => return Ok((entry, "memory")),
            Err(reason) => reason,
        };
        let Some(fleet) = &self.fleet else {
            return Err(in_memory);
        };
        // Boxed, so that a memory hit doesn't pay for moving this large future about.
        match Box::pin(self.fetch(fleet, key, max_age)).await {
            Ok(entry) => Ok((entry, "redis")),
            Err(ABSENT) => Err(in_memory),
            Err(reason) => Err(reason),
        }
    }

    /// After a miss: takes the lease, or waits for the pod that has it. Those who waited in vain
    /// all go at once, with no lease.
    pub async fn claim(&self, key: &Key, max_age: Duration) -> Claim {
        if self.mode() == TierMode::Shadow || max_age.is_zero() {
            return Claim::Go(None);
        }
        // A call in this pod may have ended since the miss.
        if let Ok(entry) = self.recall(key, max_age) {
            return Claim::Found(entry);
        }
        let may_wait = !self.longest_wait().is_zero();
        let Some(fleet) = self.fleet.as_ref().filter(|_| may_wait) else {
            return Claim::Go(None);
        };
        let lease = Box::pin(fleet.lease_or_wait(key, self.longest_wait())).await;
        // Even with the lease: its last holder may have finished since the miss.
        match Box::pin(self.fetch(fleet, key, max_age)).await {
            Ok(entry) => Claim::Found(entry),
            Err(_) => Claim::Go(lease),
        }
    }

    /// Stores the entry unless a purge has overtaken it, then frees those who wait on the lease.
    pub async fn put(&self, entry: Arc<Entry>, lease: Option<Lease>) {
        if self.local.is_purged(&entry) {
            return;
        }
        self.local.memory.insert(&entry);
        if let Some(fleet) = &self.fleet {
            Box::pin(fleet.put(&entry)).await;
        }
        drop(lease);
    }

    /// If Redis is out of reach, the purge is kept and handed to the fleet when it is back.
    pub async fn purge(&self, what: Purge) -> Purged {
        let Some(fleet) = &self.fleet else {
            self.local.purge(what, purges::clock());
            return Purged { fleet: false };
        };
        let fleet = fleet.purge(what).await;
        Purged { fleet }
    }

    pub fn health(&self) -> Vec<Health> {
        let redis = Health {
            name: "redis".into(),
            up: self.fleet.as_ref().is_some_and(|fleet| fleet.is_healthy()),
        };
        Vec::from_iter((self.settings.sharing != Sharing::Off).then_some(redis))
    }

    fn recall(&self, key: &Key, max_age: Duration) -> Result<Arc<Entry>, &'static str> {
        self.usable(self.local.memory.get(key).ok_or(ABSENT)?, max_age)
    }

    async fn fetch(
        &self,
        fleet: &Fleet,
        key: &Key,
        max_age: Duration,
    ) -> Result<Arc<Entry>, &'static str> {
        let entry = self.usable(Arc::new(fleet.get(key).await?), max_age)?;
        self.local.memory.insert(&entry);
        Ok(entry)
    }

    fn usable(&self, entry: Arc<Entry>, max_age: Duration) -> Result<Arc<Entry>, &'static str> {
        if !entry.is_fresh(SystemTime::now(), max_age) {
            Err("expired")
        } else if self.local.is_purged(&entry) {
            Err("purged")
        } else {
            Ok(entry)
        }
    }
}

const ABSENT: &str = "absent";

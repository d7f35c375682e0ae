//! An account of the current config, and the part of it that outlives a reload.

use std::sync::Arc;
use std::time::Duration;

use cachecar_crds::Config;
use cachecar_crds::spec::subscriptions as spec;
use cachecar_crds::value::Secret;
use jiff::Timestamp;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::nodes::Filter;
use crate::pair::Pair;
use crate::store::Progress;

pub struct Account {
    /// `None` if the token's Secret is unavailable.
    pub token: Option<Token>,
    /// `None` if any of the account's Secrets is unavailable, or there is no volume.
    pub feed: Option<Arc<Feed>>,
    pub interval: Duration,
    pub max_multiplier: Option<f64>,
}

/// A token's digest, which can be compared in constant time whatever the lengths.
#[derive(Clone, Copy, Default)]
pub struct Token([u8; 32]);

impl Token {
    /// A `+` that is pasted into a query arrives as a space, so the two count as the same.
    pub fn new(text: &str) -> Self {
        Self(Sha256::digest(text.replace(' ', "+")).into())
    }

    pub fn matches(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

/// Where an account's content comes from.
pub struct Source {
    pub urls: Pair<Secret>,
    /// Identifies the URLs and the filter on the volume, without revealing them.
    pub digest: String,
}

impl Source {
    /// `None` if a URL's Secret is unavailable.
    pub fn of(account: &spec::Account, config: &Config) -> Option<Self> {
        let locations = Pair {
            v2ray: &account.v2ray,
            clash: &account.clash,
        };
        let urls = Pair::try_new(|format| {
            let (url, url_from) = match locations[format] {
                Some(own) => (&own.url, &own.url_from),
                None => (&account.url, &account.url_from),
            };
            let from_secret = || config.secret(url_from.as_ref()?).cloned();
            url.as_ref().map(Secret::new).or_else(from_secret).ok_or(())
        });
        let urls = urls.ok()?;
        let parts = serde_json::json!([urls, account.max_multiplier, account.multipliers]);
        let digest = hex::encode(&Sha256::digest(parts.to_string())[..16]);
        Some(Self { urls, digest })
    }
}

/// One account with one source. It lasts until a reload changes either.
pub struct Feed {
    pub id: String,
    pub source: Source,
    pub filter: Filter,
    pub interval: watch::Sender<Duration>,
    /// Cancelled once the config no longer has this feed.
    pub retired: CancellationToken,
    pub status: Mutex<Status>,
}

/// What this pod knows of a feed's refreshes.
pub struct Status {
    pub since: Timestamp,
    /// The fleet's last good refresh.
    pub refreshed: Option<Timestamp>,
    /// A failure that could not be recorded on the volume.
    pub unrecorded: Option<(Timestamp, String)>,
}

impl Feed {
    pub fn new(account: &spec::Account, source: Source, retired: CancellationToken) -> Self {
        Self {
            id: account.id.clone(),
            source,
            filter: Filter::new(account),
            interval: watch::Sender::default(),
            retired,
            status: Mutex::new(Status {
                since: Timestamp::now(),
                refreshed: None,
                unrecorded: None,
            }),
        }
    }

    pub fn set_interval(&self, interval: Duration) {
        self.interval
            .send_if_modified(|old| std::mem::replace(old, interval) != interval);
    }

    /// Takes note of what the fleet has done.
    pub fn saw(&self, progress: Option<&Progress>) {
        let refreshed = progress.and_then(|progress| progress.refreshed);
        let mut status = self.status.lock();
        status.refreshed = refreshed.or(status.refreshed);
        status.unrecorded.take_if(|(at, _)| Some(*at) < refreshed);
    }

    /// The time since the last good refresh or, with none, since this pod took the account on.
    pub fn age(&self) -> Duration {
        let status = self.status.lock();
        let age = Timestamp::now().duration_since(status.refreshed.unwrap_or(status.since));
        age.try_into().unwrap_or_default()
    }
}

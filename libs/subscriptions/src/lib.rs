//! Paired subscription files, kept consistent on a volume that many pods share.
//!
//! ```text
//! schedule, admin ──► refresh: fetch ──► nodes ──► store ◄── download, snapshot
//! ```
//!
//! `nodes` is pure, `store` is blocking, and `volume` keeps that blocking away from the gateway.

mod account;
mod admin;
mod download;
mod fault;
mod fetch;
#[cfg(any(test, feature = "invariants"))]
pub mod invariants;
mod listener;
mod metrics;
#[cfg(test)]
mod mutate;
mod nodes;
mod pair;
mod refresh;
mod schedule;
mod settings;
mod snapshot;
mod store;
mod volume;
mod workers;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use cachecar_core::Health;
use cachecar_crds::Config;
use cachecar_crds::spec::subscriptions as spec;
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use self::account::{Account, Feed, Source, Token};
use self::fetch::Fetcher;
use self::listener::Listener;
use self::metrics::Metrics;
use self::settings::{Settings, Work};
pub use self::snapshot::{Error, restore};
use self::volume::Volume;

/// How long downloads on `spec.subscriptions.port` may go on at shutdown.
const DRAIN: Duration = Duration::from_secs(5);

/// The feature as the sidecar sees it. It outlives configs, and idles until one turns it on.
#[derive(Clone)]
pub struct Subscriptions(Arc<Inner>);

struct Inner {
    mounted_at: Option<PathBuf>,
    ip: IpAddr,
    settings: RwLock<Option<Arc<Settings>>>,
    work: OnceLock<Arc<Work>>,
    listener: Mutex<Option<Listener>>,
    connections: TaskTracker,
    stopped: CancellationToken,
}

impl Subscriptions {
    /// `mounted_at` wins over `spec.subscriptions.path`. The extra port is opened on `ip`.
    pub fn start(mounted_at: Option<PathBuf>, ip: IpAddr) -> Self {
        Self(Arc::new(Inner {
            mounted_at,
            ip,
            settings: RwLock::default(),
            work: OnceLock::new(),
            listener: Mutex::default(),
            connections: TaskTracker::new(),
            stopped: CancellationToken::new(),
        }))
    }

    /// Touches neither the volume nor the network. Accounts whose source is unchanged carry on.
    pub fn configure(&self, config: &Config, http: reqwest::Client) {
        let spec = config.spec.subscriptions.as_ref();
        // Held throughout, so that a new feed's task starts with the settings that have it.
        let mut current = self.0.settings.write();
        let previous = current.take();
        *current = spec.map(|spec| Arc::new(self.build(spec, config, http, previous.as_deref())));
        for feed in previous.iter().flat_map(|previous| previous.feeds()) {
            let successor = current.as_ref().and_then(|it| it.feed(&feed.id).ok());
            if !successor.is_some_and(|successor| Arc::ptr_eq(successor, feed)) {
                feed.retired.cancel();
            }
        }
        drop(current);
        self.listen(spec.and_then(|spec| spec.port));
    }

    pub fn routes(&self) -> Router {
        download::routes(self.clone())
    }

    /// These check no key.
    pub fn admin_routes(&self) -> Router {
        admin::routes(self.clone())
    }

    pub fn health(&self) -> Vec<Health> {
        let volume = self
            .settings()
            .and_then(|it| Some(it.volume().ok()?.fault().is_none()));
        let port = self.0.listener.lock().as_ref().map(Listener::is_up);
        [("subscriptions", volume), ("subscriptions-port", port)]
            .into_iter()
            .filter_map(|(name, up)| {
                Some(Health {
                    name: name.to_owned(),
                    up: up?,
                })
            })
            .collect()
    }

    /// Never waits for the volume: a write that is cut off at any point leaves the store whole.
    pub async fn shutdown(&self) {
        self.0.stopped.cancel();
        self.listen(None);
        self.0.connections.close();
        drop(tokio::time::timeout(DRAIN, self.0.connections.wait()).await);
    }

    fn settings(&self) -> Option<Arc<Settings>> {
        self.0.settings.read().clone()
    }

    fn build(
        &self,
        spec: &spec::Subscriptions,
        config: &Config,
        http: reqwest::Client,
        previous: Option<&Settings>,
    ) -> Settings {
        let path = || spec.path.as_ref().map(PathBuf::from);
        let root = self.0.mounted_at.clone().or_else(path);
        let previous =
            previous.filter(|it| it.volume().ok().map(|it| it.root()) == root.as_deref());
        let volume = match previous {
            Some(previous) => previous.volume.clone(),
            None => self.open(root, spec.volume_timeout()),
        };
        if let Some((volume, _)) = &volume {
            volume.set_timeout(spec.volume_timeout());
        }
        let accounts = spec.accounts.iter().map(|account| {
            let token = config
                .secret(&account.token)
                .map(|it| Token::new(it.expose()));
            let source =
                Source::of(account, config).filter(|_| token.is_some() && volume.is_some());
            let interval = spec.interval(account);
            let feed = source.map(|source| self.feed(account, source, interval, previous));
            let built = Account {
                token,
                feed,
                interval,
                max_multiplier: account.max_multiplier,
            };
            (account.id.clone(), built)
        });
        let work = self.0.work.get_or_init(|| {
            let own = self.clone();
            Arc::new(Work::new(Metrics::new(move || own.settings())))
        });
        Settings {
            accounts: accounts.collect(),
            volume,
            fetcher: Fetcher {
                http,
                timeout: spec.timeout(),
                max_size: spec.max_size(),
            },
            keep: spec.keep(),
            work: work.clone(),
        }
    }

    fn open(
        &self,
        root: Option<PathBuf>,
        timeout: Duration,
    ) -> Option<(Arc<Volume>, Arc<DropGuard>)> {
        let Some(root) = root else {
            tracing::warn!("subscriptions are off: {}", volume::VolumeError::NotMounted);
            return None;
        };
        let volume = Arc::new(Volume::new(root, timeout));
        let unused = self.0.stopped.child_token();
        tokio::spawn(
            unused
                .clone()
                .run_until_cancelled_owned(volume.clone().watch()),
        );
        Some((volume, Arc::new(unused.drop_guard())))
    }

    /// The account's feed from before if its source is the same, or else a new one on schedule.
    fn feed(
        &self,
        account: &spec::Account,
        source: Source,
        interval: Duration,
        previous: Option<&Settings>,
    ) -> Arc<Feed> {
        let before = previous.and_then(|previous| previous.feed(&account.id).ok());
        if let Some(feed) = before.filter(|feed| feed.source.digest == source.digest) {
            feed.set_interval(interval);
            return feed.clone();
        }
        let feed = Arc::new(Feed::new(account, source, self.0.stopped.child_token()));
        feed.set_interval(interval);
        let schedule = schedule::run(self.clone(), feed.clone());
        tokio::spawn(feed.retired.clone().run_until_cancelled_owned(schedule));
        feed
    }

    fn listen(&self, port: Option<u16>) {
        let mut listener = self.0.listener.lock();
        if listener.as_ref().map(|listener| listener.port) != port {
            let open =
                |port| Listener::open((self.0.ip, port).into(), self.routes(), &self.0.connections);
            *listener = port.map(open);
        }
    }
}

//! Keeps a pod's purge log and the one in Redis the same.
//!
//! Pods poll. A message would be quicker, but one that is cut off would miss it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use redis::RedisResult;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::connection::Connection;
use super::guarded::{GuardedConnection, within};
use crate::local::Local;
use crate::purges::{Log, Purge, clock};

/// For this long after it last agreed with Redis, a pod that is still connected trusts that it has
/// missed nothing.
const IN_TOUCH: Duration = Duration::from_secs(1);
const LARGEST_LOG: usize = 4 << 20;

/// Sets KEYS[1] to ARGV[2] if it still reads as ARGV[1]. A full Redis lets a script go on writing
/// once it has begun with a delete, so a purge works when it is needed most.
const SWAP: &str = "
local old = redis.pcall('GETRANGE', KEYS[1], 0, ARGV[3] - 1)
if type(old) == 'string' and old ~= ARGV[1] then return 0 end
redis.call('UNLINK', KEYS[1])
redis.call('SET', KEYS[1], ARGV[2])
return 1";

pub struct Synchronizer {
    name: String,
    local: Arc<Local>,
    /// Held for a whole exchange with Redis.
    last_agreed: Mutex<Option<Instant>>,
    has_synced: AtomicBool,
}

impl Synchronizer {
    pub fn new(name: String, local: Arc<Local>) -> Self {
        Self {
            name,
            local,
            last_agreed: Mutex::default(),
            has_synced: AtomicBool::new(false),
        }
    }

    pub fn has_synced(&self) -> bool {
        self.has_synced.load(Ordering::Acquire)
    }

    /// The first `sync` over a connection. Redis may have taken a purge and lost it since the last.
    pub async fn resume(&self, connection: &mut Connection) -> RedisResult<()> {
        *self.last_agreed.lock().await = None;
        self.sync(connection).await
    }

    pub async fn sync(&self, connection: &mut Connection) -> RedisResult<()> {
        let mut last_agreed = self.last_agreed.lock().await;
        let (asked, log) = (Instant::now(), self.local.log());
        let head = log.head();
        if connection.read(self.name.as_bytes(), head.len()).await? != head {
            self.exchange(connection, *last_agreed, None).await?;
        }
        *last_agreed = Some(asked);
        self.has_synced.store(true, Ordering::Release);
        Ok(())
    }

    /// Returns the connection over which the purge reached Redis. If there is none it holds in this
    /// pod, and a later `sync` passes it on.
    pub async fn purge(&self, redis: &GuardedConnection, what: Purge) -> Option<Connection> {
        // One reading serves both ways, in case Redis took the purge and only its reply was lost.
        let now = clock();
        let shared = within(redis.patience(), async {
            let not_connected = || std::io::Error::from(std::io::ErrorKind::NotConnected);
            let mut connection = redis.connection().await.ok_or_else(not_connected)?;
            let last_agreed = self.last_agreed.lock().await;
            self.exchange(&mut connection, *last_agreed, Some((&what, now)))
                .await?;
            Ok(connection)
        });
        match shared.await {
            Ok(connection) => Some(connection),
            Err(cause) => {
                tracing::warn!(%cause, "a purge has not reached Redis yet");
                self.local.purge(what, now);
                None
            }
        }
    }

    /// Reconciles the two logs, adds the purge if there is one, and makes that the log of both.
    async fn exchange(
        &self,
        connection: &mut Connection,
        last_agreed: Option<Instant>,
        purge: Option<(&Purge, u64)>,
    ) -> RedisResult<()> {
        loop {
            let stored = connection.read(self.name.as_bytes(), LARGEST_LOG).await?;
            let in_touch = last_agreed.is_some_and(|time| time.elapsed() < IN_TOUCH);
            let (mine, shared) = (self.local.log(), Log::decode(&stored));
            let mut next = mine.reconcile(shared.as_ref(), in_touch, clock());
            if let Some((what, now)) = purge {
                next = next.with(what.clone(), now);
            }
            if shared.as_ref() == Some(&next) || self.swap(connection, &stored, &next).await? {
                // The pod's log has moved on if a purge gave up on Redis in the meantime.
                self.local
                    .update(|latest| match latest.epoch() == mine.epoch() {
                        true => next,
                        false => latest.reconcile(Some(&next), true, clock()),
                    });
                return Ok(());
            }
        }
    }

    async fn swap(&self, connection: &mut Connection, old: &[u8], new: &Log) -> RedisResult<bool> {
        let mut swap = redis::cmd("EVAL");
        swap.arg(SWAP).arg(1).arg(&self.name);
        swap.arg(old).arg(new.encode()).arg(LARGEST_LOG);
        connection.query(&swap).await
    }
}

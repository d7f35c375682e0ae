//! What the gateway must remember about responses that a provider keeps.
//!
//! Each fact is a note in the exact tier, so it reaches as far as the answers that it is about:
//! to other pods through Redis, and past a restart on disk.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use cachecar_core::{Entry, Key, KeyHasher, Tokens};

use crate::gateway::Loaded;

/// As long as OpenAI keeps a response.
const LIFE: Duration = Duration::from_hours(30 * 24);

#[derive(Clone, Copy, strum::IntoStaticStr)]
pub enum Note {
    Deleted,
    /// It runs in the background, and its tokens have yet to be counted.
    Uncounted,
}

impl Note {
    pub async fn holds(self, loaded: &Loaded, id: &str) -> bool {
        let found = loaded.exact.get(&self.key(loaded, id), LIFE).await;
        found.is_ok_and(|(note, _)| !note.body.is_empty())
    }

    pub async fn write(self, loaded: &Loaded, id: &str) {
        loaded
            .exact
            .put(self.entry(loaded, id, b"true"), None)
            .await;
    }

    /// Whether the note held until now. Of several callers in one pod, only one is told so.
    pub async fn take(self, loaded: &Loaded, id: &str) -> bool {
        static TAKING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        if !self.holds(loaded, id).await {
            return false;
        }
        let _alone = TAKING.lock().await;
        let holds = self.holds(loaded, id).await;
        loaded
            .exact
            .replace(self.entry(loaded, id, b""), None)
            .await;
        holds
    }

    fn key(self, loaded: &Loaded, id: &str) -> Key {
        let scope = &loaded.config.scope;
        let mut hasher = KeyHasher::default();
        hasher.part("note").part(<&str>::from(self));
        hasher
            .part(&scope.installation)
            .part(&scope.namespace)
            .part(&scope.name);
        hasher.part(id).finish()
    }

    fn entry(self, loaded: &Loaded, id: &str, body: &'static [u8]) -> Arc<Entry> {
        Arc::new(Entry {
            key: self.key(loaded, id),
            body: Bytes::from_static(body),
            streamed: false,
            stored_at: SystemTime::now(),
            ttl: LIFE,
            purge_epoch: loaded.exact.epoch(),
            model: Arc::default(),
            provider: Arc::default(),
            tokens: Tokens::default(),
        })
    }
}

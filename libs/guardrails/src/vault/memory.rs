//! The values of recent turns, under the ids and signatures by which a later turn refers to them.
//! They stay in this process.

use std::sync::{Arc, LazyLock};

use cachecar_core::{Key, KeyHasher};
use cachecar_wire::{Body, Event, Request, handles};
use futures_util::TryStreamExt;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use uuid::Uuid;

use super::{Meanings, Vault};

const CAPACITY: u64 = 16 << 20;

pub struct Memory {
    turns: LazyLock<Cache<Key, Arc<Meanings>, BySize>>,
    /// Stands in for a secret that lasts.
    pub nonce: Uuid,
}

/// One caller's share of the memory. To know another's id is not enough to get at their values.
pub struct Keeper {
    memory: Arc<Memory>,
    caller: KeyHasher,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Key, Arc<Meanings>> for BySize {
    fn weight(&self, _: &Key, meanings: &Arc<Meanings>) -> u64 {
        (size_of::<Key>() + size_of::<Meanings>() + meanings.size()) as u64
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            turns: LazyLock::new(|| Cache::with_weighter(1024, CAPACITY, BySize)),
            nonce: Uuid::new_v4(),
        }
    }
}

impl Keeper {
    pub fn new(memory: &Arc<Memory>, request: &Request) -> Self {
        let mut caller = KeyHasher::default();
        caller.part(request.user_path.as_str());
        for name in request.endpoint.api().credential_headers() {
            caller.part(
                request
                    .headers
                    .get(name)
                    .map_or(&[][..], |it| it.as_bytes()),
            );
        }
        Self {
            memory: memory.clone(),
            caller,
        }
    }

    /// The vault for a request that goes on from the turns with these ids, which the provider holds.
    pub fn resume(&self, key: Key, ids: &[impl AsRef<str>]) -> Vault {
        let (mut meanings, mut knows_all) = (Meanings::default(), true);
        for id in ids {
            knows_all &= self.recall(id.as_ref(), &mut meanings);
        }
        // A turn that is not known has its own `[EMAIL_1]`.
        if !knows_all {
            meanings.keep_derived();
        }
        let mut vault = Vault::deriving(key);
        vault.continues = true;
        vault.inherit(meanings);
        vault
    }

    /// The vault for a request that holds its conversation. Thinking in it has the numbers
    /// of its own turn, which a new count would miss if the app has since dropped a message.
    pub fn begin(&self, request: &Request) -> Vault {
        let mut meanings = Meanings::default();
        for handle in handles::of_thinking(request) {
            self.recall(&handle, &mut meanings);
        }
        // Callers share an answer that has nothing to restore, and so its signature.
        meanings.keep_restorable();
        let mut vault = Vault::default();
        vault.inherit(meanings);
        vault
    }

    /// Keeps the vault's values under every handle that the answer gives out.
    pub fn watch(self, vault: &Vault, request: &Request, answer: Body) -> Body {
        if vault.is_empty() {
            return answer;
        }
        let meanings = Arc::new(vault.meanings.clone());
        if let Some(id) = handles::conversation(request) {
            self.keep(&id, &meanings);
        }
        let is_stored = request.settings().is_stored;
        let read = move |event: &Event| {
            for handle in handles::given_by(event, is_stored) {
                self.keep(&handle, &meanings);
            }
        };
        match answer {
            Body::Whole(whole) => {
                read(&whole);
                Body::Whole(whole)
            }
            Body::Events(events) => Body::Events(Box::pin(events.inspect_ok(read))),
        }
    }

    fn recall(&self, handle: &str, meanings: &mut Meanings) -> bool {
        let kept = self.memory.turns.get(&self.key(handle));
        kept.inspect(|kept| meanings.merge(kept)).is_some()
    }

    fn keep(&self, handle: &str, meanings: &Arc<Meanings>) {
        let (key, mut meanings) = (self.key(handle), meanings.clone());
        if let Some(kept) = self.memory.turns.get(&key).filter(|it| *it != meanings) {
            Arc::make_mut(&mut meanings).merge(&kept);
        }
        self.memory.turns.insert(key, meanings);
    }

    fn key(&self, handle: &str) -> Key {
        self.caller.clone().part(handle).finish()
    }
}

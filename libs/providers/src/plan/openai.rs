//! What only OpenAI has: a key that routes a request, and conversations that it keeps itself.

use std::time::{Duration, Instant};

use cachecar_core::KeyHasher;
use cachecar_core::json::Edits;
use cachecar_wire::{Conversation, Directive, Prompt};
use hashlink::LruCache;
use parking_lot::Mutex;

use super::{Planner, marks};

const MOST_SCOPES: usize = 256;
const REMEMBERED_FOR: Duration = Duration::from_hours(12);

/// The key hashes the shortest prefix that can be cached, so any two requests that could share an
/// entry have the same one, on every pod. False if the prompt is shorter than that.
pub fn set_key<'a>(
    planner: &Planner<'a>,
    dialect: &dyn Conversation,
    prompt: &Prompt<'a>,
    minimum: usize,
    edits: &mut Edits<'a>,
) -> bool {
    let mut hasher = KeyHasher::default();
    (hasher.part(&**planner.target.provider())).part(&**planner.target.model());
    let tools = prompt.tools.iter().map(|it| it.node.raw());
    let blocks = prompt.turns.iter().flat_map(|it| &it.blocks);
    let mut wanted = minimum;
    for part in tools.chain(blocks.map(marks::content)) {
        let part = &part[..part.len().min(wanted)];
        hasher.part(part);
        wanted -= part.len();
        if wanted == 0 {
            let key = format!("cachecar-{:.32}", hasher.finish().to_string());
            return dialect.direct(planner.body, Directive::Key(&key), edits);
        }
    }
    false
}

/// The scopes in which answers have lately been continued by their ids. There a stored prompt
/// comes back unseen, so nothing can be learnt of it, and the provider's own plan is the best.
pub struct Chains(Mutex<LruCache<u64, Instant>>);

impl Default for Chains {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MOST_SCOPES)))
    }
}

impl Chains {
    pub fn note(&self, scope: u64) {
        self.0.lock().insert(scope, Instant::now());
    }

    pub fn has(&self, scope: u64) -> bool {
        (self.0.lock().get(&scope)).is_some_and(|it| it.elapsed() < REMEMBERED_FOR)
    }
}

//! Embeddings, input by input: each vector is an entry of its own, and only the missing are bought.
//!
//! ```text
//! Batch ─ look_up ─► a hit, if every input has a vector
//!   └───── send ───► Filled ─ hand_over ─► the tier, those who wait, and the app
//! ```

mod fill;
mod kept;

use std::collections::HashMap;

use cachecar_core::Key;
use cachecar_exact::{Absence, Store};
use cachecar_wire::embeddings::Inputs;
use futures_util::future::join_all;

pub use fill::send;
pub use kept::Vectors;

use self::kept::Kept;
use super::Call;
use super::detail::Source;
use super::lookup::{self, Hit};
use crate::gateway::Loaded;

pub struct Batch {
    distinct: Vec<Input>,
    /// For each input of the request, its place in `distinct`.
    order: Vec<usize>,
    /// Whether a vector was turned down for its age.
    has_expired: bool,
}

struct Input {
    key: Key,
    /// Where the request first has it.
    position: usize,
    size: usize,
    kept: Option<Kept>,
}

impl Batch {
    /// `None` for a call that is cached whole, or not at all.
    pub fn of(loaded: &Loaded, call: &Call) -> Option<Self> {
        let inputs = Inputs::of(&call.request).filter(|_| call.uses_exact)?;
        let keys = (loaded.key_rules).inputs(&call.context, &call.request, &inputs);
        let (mut distinct, mut places) = (Vec::new(), HashMap::new());
        let place = |(position, key)| {
            *places.entry(key).or_insert_with(|| {
                distinct.push(Input {
                    key,
                    position,
                    size: Inputs::size(inputs.items[position]),
                    kept: None,
                });
                distinct.len() - 1
            })
        };
        Some(Self {
            order: keys.into_iter().enumerate().map(place).collect(),
            distinct,
            has_expired: false,
        })
    }

    /// Keeps the vectors that it finds. An answer that could not be taken apart was stored whole.
    pub async fn look_up(&mut self, loaded: &Loaded, call: &Call) -> Result<Hit, Absence> {
        let keys = self.missing_keys();
        let (whole, found) = tokio::join!(
            lookup::whole(loaded, call),
            loaded.exact.get_many(&keys, call.max_age)
        );
        let mut absence = match whole {
            Ok(hit) => return Ok(hit),
            Err(absence) => absence,
        };
        let mut source = Store::Memory;
        for (input, found) in self
            .distinct
            .iter_mut()
            .filter(|it| it.kept.is_none())
            .zip(found)
        {
            match found.and_then(|(entry, store)| Ok((Kept::read(loaded, call, entry)?, store))) {
                Ok((kept, Store::Memory)) => input.kept = Some(kept),
                Ok((kept, store)) => (input.kept, source) = (Some(kept), store),
                Err(Absence::Absent) => {}
                Err(other) => {
                    self.has_expired |= other == Absence::Expired;
                    absence = other;
                }
            }
        }
        self.hit(call, Source::Exact(source)).ok_or(absence)
    }

    /// For when every target has failed: expired vectors stand in for those that are missing.
    pub async fn stale(&mut self, loaded: &Loaded, call: &Call) -> Option<Hit> {
        let keys = self.missing_keys();
        let found = join_all(keys.iter().map(|key| loaded.exact.get_stale(key, call.ttl))).await;
        for (input, entry) in self
            .distinct
            .iter_mut()
            .filter(|it| it.kept.is_none())
            .zip(found)
        {
            input.kept = Some(Kept::read(loaded, call, entry?).ok()?);
        }
        let hit = self.hit(call, Source::Stale)?;
        let vectors = hit.vectors.as_ref()?;
        (!vectors.are_purged(loaded, call)).then_some(hit)
    }

    fn missing_keys(&self) -> Vec<Key> {
        let missing = self.distinct.iter().filter(|it| it.kept.is_none());
        missing.map(|it| it.key).collect()
    }

    /// A server may have changed its model under one name. Vectors unlike the newest are let go.
    fn hit(&mut self, call: &Call, source: Source) -> Option<Hit> {
        let kept = self.distinct.iter().filter_map(|it| it.kept.as_ref());
        let newest = kept.max_by_key(|it| it.entry.stored_at)?.vector.clone();
        for input in &mut self.distinct {
            input.kept.take_if(|it| !it.vector.is_like(&newest));
        }
        let in_order = self.order.iter().map(|&it| self.distinct[it].kept.clone());
        Some(Vectors::new(in_order.collect::<Option<_>>()?)?.hit(call, source))
    }
}

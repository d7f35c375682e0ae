//! What is costing hits, from a bounded sample of misses. It keeps hashes and field paths, no text.
//!
//! ```text
//! a miss ─┬─ one in 64, and the next with its prompt ─► fields: what else differs
//!         ├─ the same one in 64 ──────────────────────► prefix: where its system prompt changes
//!         └─ if its key is in the sample ─────────────► repeats: TTL, memory and other pods
//! ```
//!
//! Both samples start as every miss and thin out, and each case counts for those that it stands for.

mod advice;
mod fields;
mod pods;
mod prefix;
mod repeats;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use cachecar_core::{Key, Record, Tokens};
use cachecar_wire::Request;
use foldhash::fast::RandomState;
use parking_lot::Mutex;

pub use advice::{Advice, Findings, Kind};
pub use pods::Sample;

use self::fields::{Earlier, Fields, Outline};
use self::prefix::{Prefixes, System};
use self::repeats::Repeats;

/// One miss in so many is read closely, once there have been enough. Until then, the period grows
/// by one with every few misses.
const LONGEST_PERIOD: u64 = 64;
const MISSES_A_STEP: u64 = 32;

type Map<K, V> = std::collections::HashMap<K, V, RandomState>;

/// What a miss's tokens cost, if its model has a price.
pub type Price<'a> = &'a dyn Fn(&Tokens) -> Option<f64>;

/// What the config in force says. Advice is about one config, so each gets a new adviser.
pub struct Setup {
    pub ignored: Vec<String>,
    pub ttl: Duration,
    pub max_memory: usize,
    pub has_redis: bool,
    pub has_disk: bool,
    pub currency: Option<String>,
}

pub struct Adviser {
    setup: Setup,
    id: u32,
    since: SystemTime,
    hasher: RandomState,
    state: Mutex<State>,
}

struct State {
    misses: u64,
    random: fastrand::Rng,
    fields: Fields,
    prefixes: Prefixes,
    repeats: Repeats,
}

/// What an entry is looked up by, and what ends it.
#[derive(Clone, Copy)]
pub struct Lookup {
    /// The hash of every part of the key but the body.
    pub context: Key,
    pub key: Key,
    pub ttl: Duration,
    pub purge_epoch: u64,
}

/// A miss that is in a sample, and has yet to be answered.
pub struct Watch {
    lookup: Lookup,
    prompt: u64,
    /// How many misses it stands for, if it was picked.
    weight: Option<f64>,
    outline: Option<Outline>,
    earlier: Option<Earlier>,
    system: Option<System>,
}

/// When an answer was stored, and the last purge before it.
#[derive(Clone, Copy)]
struct Stored {
    at: SystemTime,
    purge_epoch: u64,
}

impl Stored {
    /// Its age when a later request began. `None` if that could not have had it at any age.
    fn age(self, lookup: &Lookup, record: &Record) -> Option<Duration> {
        let age = record.started.duration_since(self.at).ok()?;
        (self.purge_epoch == lookup.purge_epoch).then_some(age)
    }
}

impl Adviser {
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            id: fastrand::u32(..),
            since: SystemTime::now(),
            hasher: RandomState::default(),
            state: Mutex::new(State {
                misses: 0,
                random: fastrand::Rng::with_seed(0),
                fields: Fields::default(),
                prefixes: Prefixes::default(),
                repeats: Repeats::default(),
            }),
        }
    }

    /// Most misses end here, having cost a short hash and a lock.
    pub fn missed(&self, request: &Request, lookup: Lookup) -> Option<Box<Watch>> {
        let prompt = fields::glance(request, &lookup.context, &self.hasher);
        let mut state = self.state.lock();
        state.misses += 1;
        let period = state.misses.div_ceil(MISSES_A_STEP).min(LONGEST_PERIOD);
        let is_picked = state.random.u64(..period) == 0;
        let earlier = state.fields.take(prompt);
        let is_sampled = state.repeats.samples(&lookup.key);
        drop(state);

        let is_read = is_picked || earlier.is_some();
        let system = || System::of(request, &lookup.context, &self.hasher);
        (is_read || is_sampled).then(|| {
            Box::new(Watch {
                lookup,
                prompt,
                weight: is_picked.then_some(period as f64),
                outline: is_read.then(|| Outline::of(request, &self.setup.ignored, &self.hasher)),
                system: is_picked.then(system).flatten(),
                earlier,
            })
        })
    }

    /// `stored` is the memory that the answer takes, if it was stored.
    pub fn answered(&self, watch: Watch, record: &Record, stored: Option<u64>, price: Price<'_>) {
        let cost = price(&record.tokens);
        let mut state = self.state.lock();
        if let (Some(system), Some(weight), 200) = (watch.system, watch.weight, record.status) {
            state.prefixes.note(system, weight, record, price);
        }
        let Some(bytes) = stored else { return };
        let lookup = &watch.lookup;
        let stored = Stored {
            at: record.started + record.duration,
            purge_epoch: lookup.purge_epoch,
        };
        state.repeats.note(lookup, record, stored, bytes, cost);
        let Some(outline) = watch.outline else { return };
        if let Some(earlier) = watch.earlier
            && (earlier.stored.age(lookup, record)).is_some_and(|age| age < lookup.ttl)
        {
            state.fields.compare(&earlier, &outline, cost);
        }
        if let Some(weight) = watch.weight {
            let earlier = Earlier {
                outline,
                stored,
                weight,
            };
            state.fields.watch(watch.prompt, earlier);
        }
    }

    /// For another pod to compare with its own.
    pub fn sample(&self) -> Sample {
        self.state.lock().repeats.sample(self.id)
    }

    pub fn advise(&self, mut peers: Vec<Sample>) -> Findings {
        let state = self.state.lock();
        let misses = state.misses;
        let mut advice = state.fields.advise(misses, &self.setup);
        advice.extend(state.prefixes.advise(misses));
        advice.extend(state.repeats.advise(misses, &self.setup));
        drop(state);
        if !self.setup.has_redis {
            peers.push(self.sample());
            advice.extend(pods::advise(peers));
        }
        let worth = |it: &Advice| it.saving.unwrap_or_default();
        advice.sort_by(|a, b| worth(b).total_cmp(&worth(a)).then(b.misses.cmp(&a.misses)));
        Findings {
            since: self.since.try_into().unwrap_or_default(),
            currency: self.setup.currency.clone(),
            misses,
            advice,
        }
    }
}

/// Makes room in a full table by forgetting its older half.
fn make_room<V>(table: &mut Map<u64, V>, most: usize, time: impl Fn(&V) -> SystemTime) {
    if table.len() >= most {
        let mut times = Vec::from_iter(table.values().map(&time));
        let (_, middle, _) = times.select_nth_unstable(most / 2);
        table.retain(|_, it| time(it) > *middle);
    }
}

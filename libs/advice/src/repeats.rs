//! Misses whose answer this pod has stored before: it has expired, or was pushed out.
//!
//! A key is in the sample or out of it by its own bits, so every miss of a sampled key is seen, and
//! all pods sample the same keys.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cachecar_core::{Key, Record};

use crate::advice::{Advice, Kind, Tally};
use crate::pods::{Bought, Sample};
use crate::{Lookup, Map, Setup, Stored};

const MOST_KEYS: usize = 1536;
/// The TTLs that are tried, as multiples of the one in force.
const LONGER: [u32; 3] = [2, 6, 24];
/// Answers age, so a shorter TTL is advised if it gains this much of what the longest does.
const GOOD_ENOUGH: f64 = 0.8;
const MEBIBYTE: f64 = (1 << 20) as f64;

#[derive(Default)]
pub struct Repeats {
    /// One key in 2^level is sampled.
    level: u8,
    keys: Map<u64, Seen>,
    evicted: Tally,
    /// By the TTL in force, what each longer one would have gained.
    expired: BTreeMap<Duration, [Tally; LONGER.len()]>,
}

struct Seen {
    stored: Stored,
    ttl: Duration,
    bytes: u64,
    cost: Option<f64>,
    /// When it would last have been stored under each longer TTL.
    otherwise: [Stored; LONGER.len()],
}

/// Few enough bits to be a JSON number in any language.
fn id(key: &Key) -> u64 {
    (key.0[..6].iter()).fold(0, |id, byte| id << 8 | u64::from(*byte))
}

pub fn is_sampled(id: u64, level: u8) -> bool {
    id.trailing_zeros() >= level.into()
}

pub fn weight(level: u8) -> f64 {
    2_f64.powi(level.into())
}

impl Repeats {
    pub fn samples(&self, key: &Key) -> bool {
        is_sampled(id(key), self.level)
    }

    pub fn note(
        &mut self,
        lookup: &Lookup,
        record: &Record,
        stored: Stored,
        bytes: u64,
        cost: Option<f64>,
    ) {
        if !self.samples(&lookup.key) {
            return;
        }
        let (ttl, case) = (lookup.ttl, Tally::case(weight(self.level), cost));
        let mut otherwise = [stored; LONGER.len()];
        if let Some(seen) = self.keys.get(&id(&lookup.key))
            && let Some(age) = seen.stored.age(lookup, record)
        {
            if age < ttl.min(seen.ttl) {
                self.evicted += case;
            } else {
                let gains = self.expired.entry(ttl).or_default();
                for (at, then) in seen.otherwise.into_iter().enumerate() {
                    let longer = ttl.saturating_mul(LONGER[at]);
                    if then.age(lookup, record).is_some_and(|age| age < longer) {
                        gains[at] += case;
                        otherwise[at] = then;
                    }
                }
            }
        }
        let seen = Seen {
            stored,
            ttl,
            bytes,
            cost,
            otherwise,
        };
        self.keys.insert(id(&lookup.key), seen);
        if self.keys.len() >= MOST_KEYS {
            self.thin_out(stored.at);
        }
    }

    /// Forgets the keys that no TTL would keep and, if those are few, samples half as many.
    fn thin_out(&mut self, now: SystemTime) {
        self.keys
            .retain(|_, it| it.is_within(now, LONGER[LONGER.len() - 1]));
        if self.keys.len() > MOST_KEYS * 3 / 4 {
            self.level += 1;
            self.keys.retain(|id, _| is_sampled(*id, self.level));
        }
    }

    pub fn sample(&self, pod: u32) -> Sample {
        let bought = |(id, seen): (&u64, &Seen)| Bought {
            id: *id,
            at: (seen
                .stored
                .at
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default())
            .as_secs_f64(),
            ttl: seen.ttl.as_secs_f64(),
            cost: seen.cost,
        };
        Sample {
            pod,
            level: self.level,
            keys: self.keys.iter().map(bought).collect(),
        }
    }

    pub fn advise(&self, all: u64, setup: &Setup) -> Vec<Advice> {
        let longer = |(ttl, gains): (&Duration, &[Tally; LONGER.len()])| {
            let best = gains.iter().map(|it| it.misses).fold(0.0, f64::max);
            let at = gains
                .iter()
                .position(|it| it.misses >= best * GOOD_ENOUGH)?;
            let (old, new) = (written(*ttl), written(ttl.saturating_mul(LONGER[at])));
            let finding =
                |share: &str| format!("A TTL of {new} would turn {share} of misses into hits.");
            let (whose, spec) = match *ttl == setup.ttl {
                true => ("the TTL", Some(format!("exact: {{ttl: {new}}}"))),
                false => ("the workflow's TTL", None),
            };
            let change = format!("Raise {whose} from {old} to {new}, if answers may be that old.");
            gains[at].advise(all, Kind::Ttl, finding, change, spec)
        };
        let advice = self.expired.iter().filter_map(longer);
        advice.chain(self.more_room(all, setup)).collect()
    }

    fn more_room(&self, all: u64, setup: &Setup) -> Option<Advice> {
        let latest = self.keys.values().map(|it| it.stored.at).max()?;
        let alive = self.keys.values().filter(|it| it.is_within(latest, 1));
        let needed = alive.map(|it| it.bytes as f64).sum::<f64>() * weight(self.level);
        let size = (needed * 1.25).max(setup.max_memory as f64 * 2.0);
        let size = (size / MEBIBYTE).ceil();
        let (store, change, spec) = match (setup.has_redis, setup.has_disk) {
            (true, _) => (
                "Redis",
                format!("Give Redis room for {size}Mi of answers."),
                None,
            ),
            (_, true) => (
                "The disk",
                format!("Give it room for {size}Mi of answers."),
                None,
            ),
            _ => (
                "Memory",
                format!(
                    "Give the cache {size}Mi, and raise the container's memory limit to match."
                ),
                Some(format!("exact: {{maxMemory: {size}Mi}}")),
            ),
        };
        let finding = |share: &str| {
            format!(
                "{store} is too small: {share} of misses were stored, and gone before their TTL."
            )
        };
        self.evicted
            .advise(all, Kind::Memory, finding, change, spec)
    }
}

impl Seen {
    fn is_within(&self, now: SystemTime, ttls: u32) -> bool {
        now.duration_since(self.stored.at).unwrap_or_default() < self.ttl.saturating_mul(ttls)
    }
}

/// As a manifest has it, in the largest unit that is exact.
fn written(time: Duration) -> String {
    let millis = time.as_millis();
    let mut units = [(3_600_000, "h"), (60_000, "m"), (1000, "s")].into_iter();
    let unit = units.find(|(size, _)| millis.is_multiple_of(*size));
    let (size, name) = unit.unwrap_or((1, "ms"));
    format!("{}{name}", millis / size)
}

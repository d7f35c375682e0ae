use fastrand::Rng;

use super::*;
use crate::samples::{damage, entry, key};

const SECOND: u64 = 1_000_000_000;

fn begun_at(log: &Log, number: usize) -> Entry {
    Entry {
        purge_epoch: log.epoch(),
        model: format!("model {}", number % 3).into(),
        ..entry(number, "")
    }
}

fn names(what: &Purge, entry: &Entry) -> bool {
    match what {
        Purge::Key(key) => *key == entry.key,
        Purge::Model(model) => **model == *entry.model,
        Purge::All => true,
    }
}

/// Pods whose clocks are hours apart, and a Redis that may forget or go back in time.
struct World {
    random: Rng,
    time: u64,
    /// Each pod's log, and how far ahead its clock is.
    pods: Vec<(Log, u64)>,
    shared: Option<Log>,
    /// Every entry, and whether a purge that reached the fleet has named it since it began.
    entries: Vec<(Entry, bool)>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let pods = (0..3).map(|_| (Log::default(), random.u64(..10_000 * SECOND)));
        Self {
            pods: pods.collect(),
            random,
            time: 1_000_000 * SECOND,
            shared: None,
            entries: Vec::new(),
        }
    }

    fn now(&mut self, pod: usize) -> u64 {
        self.time += self.random.u64(1..SECOND);
        self.time + self.pods[pod].1
    }

    fn sync(&mut self, pod: usize) {
        let now = self.now(pod);
        let log = self.pods[pod].0.reconcile(self.shared.as_ref(), false, now);
        (self.pods[pod].0, self.shared) = (log.clone(), Some(log));
    }

    fn settle(&mut self) {
        (0..6).for_each(|turn| self.sync(turn % 3));
    }

    fn store(&mut self, pod: usize) {
        let entry = begun_at(&self.pods[pod].0, self.random.usize(..8));
        self.entries.push((entry, false));
    }

    fn purge_alone(&mut self, pod: usize) -> Purge {
        let what = match self.random.u8(..10) {
            0 => Purge::All,
            1..4 => Purge::Model(format!("model {}", self.random.u8(..3))),
            _ => Purge::Key(key(self.random.usize(..8))),
        };
        let now = self.now(pod);
        self.pods[pod].0 = self.pods[pod].0.with(what.clone(), now);
        what
    }

    fn purge(&mut self, pod: usize) {
        self.sync(pod);
        let what = self.purge_alone(pod);
        self.shared = Some(self.pods[pod].0.clone());
        for (entry, is_named) in &mut self.entries {
            *is_named |= names(&what, entry);
        }
    }
}

#[test]
fn with_no_fault_purges_void_exactly_what_they_name() {
    for seed in 0..200 {
        let mut world = World::new(seed);
        for _ in 0..30 {
            world.settle();
            let pod = world.random.usize(..3);
            match world.random.u8(..3) {
                0 => world.purge(pod),
                _ => world.store(pod),
            }
        }
        world.settle();
        for ((entry, is_named), (log, _)) in world.entries.iter().zip(world.pods.iter().cycle()) {
            assert_eq!(log.voids(entry), *is_named, "seed {seed}");
        }
    }
}

#[test]
fn no_fault_or_clock_lets_an_entry_outlive_its_purge() {
    for seed in 0..3000 {
        let mut world = World::new(seed);
        let mut snapshot = None;
        for _ in 0..world.random.usize(5..40) {
            let pod = world.random.usize(..3);
            match world.random.u8(..14) {
                0 => world.shared = None,
                1 => snapshot = world.shared.clone(),
                2 => world.shared = snapshot.clone(),
                3 => drop(world.purge_alone(pod)),
                4..6 => world.purge(pod),
                6..9 => world.sync(pod),
                _ => world.store(pod),
            }
        }
        world.settle();
        for (log, _) in &world.pods {
            assert_eq!(Some(log), world.shared.as_ref(), "seed {seed}");
            let mut named = world.entries.iter().filter(|(_, is_named)| *is_named);
            assert!(named.all(|(entry, _)| log.voids(entry)), "seed {seed}");
        }
    }
}

#[test]
fn a_lost_log_is_restored_only_by_a_pod_that_cannot_have_missed_anything() {
    let log = Log::default().with(Purge::All, SECOND);
    let stored = begun_at(&log, 1);
    assert_eq!(log.reconcile(None, true, 2 * SECOND), log);
    assert!(log.reconcile(None, false, 2 * SECOND).voids(&stored));
}

#[test]
fn a_full_log_widens_its_oldest_purge() {
    let purges = (0..MOST_PURGES).map(|number| (10 + number as u64, Purge::Key(key(number))));
    let full = Log::new(1, purges.collect());
    let unnamed = |purge_epoch| Entry {
        purge_epoch,
        ..entry(usize::MAX, "")
    };
    assert!(!full.voids(&unnamed(1)));

    let log = full.with(Purge::Model("other".into()), SECOND);
    assert_eq!(log.purges.len(), MOST_PURGES);
    assert!(log.voids(&unnamed(1)) && !log.voids(&unnamed(10)));
}

#[test]
fn a_damaged_log_is_refused() {
    let log = (Log::default().with(Purge::All, SECOND))
        .with(Purge::Key(key(1)), 2 * SECOND)
        .with(Purge::Model("m\n\"".into()), 3 * SECOND);
    assert_eq!(Log::decode(&log.encode()), Some(log.clone()));
    let mut random = Rng::with_seed(1);
    for _ in 0..5000 {
        let decoded = Log::decode(&damage(&log.encode(), &mut random));
        assert_eq!(decoded, None);
    }
    let planted = Log::new(u64::MAX, Vec::new());
    assert_eq!(Log::decode(&planted.encode()), None);
}

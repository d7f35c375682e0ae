//! The error budget, and each partition's calibration under it.

use std::sync::Arc;

use cachecar_core::Key;
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use crate::calibration::{Calibration, Ground, Ruling};

/// Each takes under 1 KB. One that is pushed out has to earn its hits again.
const MOST_PARTITIONS: usize = 2048;

pub struct ErrorBudget {
    pub share: f64,
    partitions: Arc<Cache<Key, Arc<Mutex<Calibration>>>>,
}

impl ErrorBudget {
    /// Checks are facts, so they hold under a new share too.
    pub fn new(share: f64, previous: Option<&Self>) -> Self {
        let partitions = previous.map(|it| it.partitions.clone());
        let partitions = partitions.unwrap_or_else(|| Arc::new(Cache::new(MOST_PARTITIONS)));
        Self { share, partitions }
    }

    pub fn rule(&self, partition: &Key, ground: Ground) -> Ruling {
        let chance = fastrand::f64();
        self.of(partition).lock().rule(ground, self.share, chance)
    }

    pub fn bars(&self, partition: &Key, ground: Ground) -> bool {
        self.of(partition).lock().bars(ground, self.share)
    }

    pub fn learn(&self, partition: &Key, ground: Ground, is_wrong: bool) {
        (self.of(partition).lock()).learn(ground, self.share, is_wrong);
    }

    fn of(&self, partition: &Key) -> Arc<Mutex<Calibration>> {
        let fresh = || Ok::<_, std::convert::Infallible>(Arc::default());
        let Ok(calibration) = self.partitions.get_or_insert_with(partition, fresh);
        calibration
    }
}

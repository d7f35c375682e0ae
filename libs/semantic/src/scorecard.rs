//! What the tier has done in this pod: its hits, how many were wrong, and what it saved.

use parking_lot::Mutex;
use serde::Serialize;

use crate::calibration::Checks;
use crate::metrics;

#[derive(Default)]
pub struct Scorecard(Mutex<Totals>);

#[derive(Default)]
struct Totals {
    lookups: u64,
    hits: u64,
    audits: u64,
    wrong: u64,
    /// Each audit counts for the hits that it stands for.
    weighted: Checks,
    squared_weights: f64,
    saved: Option<f64>,
    spent: f64,
}

/// In shadow mode, a hit is one that would have been served.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    pub lookups: u64,
    pub hits: u64,
    pub hit_rate: Option<f64>,
    pub audits: u64,
    pub wrong: u64,
    pub error_rate: Option<f64>,
    pub error_bound: Option<f64>,
    /// On the judge and a remote embedder.
    pub spent: f64,
    /// `None` until something with a price has been saved or spent.
    pub net_saving: Option<f64>,
}

impl Scorecard {
    pub fn looked_up(&self) {
        self.update(|totals| totals.lookups += 1);
    }

    pub fn hit(&self, saving: Option<f64>) {
        self.update(|totals| {
            totals.hits += 1;
            if let Some(saving) = saving {
                *totals.saved.get_or_insert_default() += saving;
            }
        });
    }

    pub fn spent(&self, cost: f64) {
        self.update(|totals| {
            totals.spent += cost;
            totals.saved.get_or_insert_default();
        });
    }

    pub fn audited(&self, stands_for: f64, is_wrong: bool) {
        metrics::audit(is_wrong);
        self.update(|totals| {
            totals.audits += 1;
            totals.wrong += u64::from(is_wrong);
            totals.weighted.all += stands_for;
            totals.weighted.wrong += stands_for * f64::from(is_wrong);
            totals.squared_weights += stands_for * stands_for;
        });
    }

    pub fn score(&self) -> Score {
        self.0.lock().score()
    }

    fn update(&self, change: impl FnOnce(&mut Totals)) {
        let mut totals = self.0.lock();
        change(&mut totals);
        metrics::score(&totals.score());
    }
}

impl Totals {
    fn score(&self) -> Score {
        // Kish's effective sample size: unequal weights tell less than their number suggests.
        let checks = (self.audits > 0).then(|| {
            let scale = self.weighted.all / self.squared_weights;
            Checks {
                all: self.weighted.all * scale,
                wrong: self.weighted.wrong * scale,
            }
        });
        Score {
            lookups: self.lookups,
            hits: self.hits,
            hit_rate: (self.lookups > 0).then(|| self.hits as f64 / self.lookups as f64),
            audits: self.audits,
            wrong: self.wrong,
            error_rate: checks.map(|it| it.wrong / it.all),
            error_bound: checks.map(Checks::bound),
            spent: self.spent,
            net_saving: self.saved.map(|saved| saved - self.spent),
        }
    }
}

//! What one partition's checks have shown, and so which hits keep within the error budget.
//!
//! A check is a candidate's answer held against the provider's own. Every candidate that is not
//! served gives one for free, and an audit buys one with a hit.

use crate::agreement::LEVELS;

/// Bounds hold with 90% confidence.
const Z: f64 = 1.28;
/// The shares of hits that are audited: of those that are proven, and of those in doubt.
pub const AUDITED: f64 = 0.05;
const AUDITED_IN_DOUBT: f64 = 0.5;
/// Counts are halved once the budget would allow them this many wrong, so that old checks fade.
const MEMORY: f64 = 50.0;
/// The log of the odds of a shift at which all that was learnt is dropped.
const ALARM: f64 = 6.0;

/// What speaks for a candidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ground {
    Verifier,
    Agreement { level: usize },
    Judge,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ruling {
    Serve,
    /// Ask the provider, on behalf of this many hits.
    Audit {
        stands_for: f64,
    },
    Hold,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Proven,
    OnTrial,
    Barred,
}

#[derive(Clone, Copy, Default)]
pub struct Checks {
    pub all: f64,
    pub wrong: f64,
}

pub struct Calibration {
    levels: [Checks; LEVELS],
    verifier: Checks,
    judge: Checks,
    /// Page's CUSUM: how much likelier the latest audits are if the traffic has shifted.
    suspicion: f64,
    /// An audit is due when this reaches 1.
    audits_owed: f64,
}

impl Default for Calibration {
    fn default() -> Self {
        Self {
            levels: [Checks::default(); LEVELS],
            verifier: Checks::default(),
            judge: Checks::default(),
            suspicion: 0.0,
            audits_owed: 0.0,
        }
    }
}

impl Calibration {
    /// `chance` is uniform from 0 to 1. It keeps audits out of step with any rhythm in the traffic.
    pub fn rule(&mut self, ground: Ground, budget: f64, chance: f64) -> Ruling {
        let share = match self.standing(ground, budget) {
            Standing::Barred => return Ruling::Hold,
            Standing::Proven if self.suspicion == 0.0 => AUDITED,
            Standing::Proven | Standing::OnTrial => AUDITED_IN_DOUBT,
        };
        self.audits_owed += 2.0 * chance * share;
        if self.audits_owed < 1.0 {
            return Ruling::Serve;
        }
        self.audits_owed -= 1.0;
        let stands_for = (1.0 - share) / share;
        Ruling::Audit { stands_for }
    }

    pub fn bars(&self, ground: Ground, budget: f64) -> bool {
        self.standing(ground, budget) == Standing::Barred
    }

    pub fn learn(&mut self, ground: Ground, budget: f64, is_wrong: bool) {
        if self.standing(ground, budget) == Standing::Proven {
            // A long clean record would otherwise outweigh many fresh errors.
            self.suspicion = (self.suspicion + surprise(budget, is_wrong)).max(0.0);
            if self.suspicion >= ALARM {
                *self = Self::default();
            }
        }
        let (kept, at) = match ground {
            Ground::Verifier => (std::slice::from_mut(&mut self.verifier), 0),
            Ground::Agreement { level } => (&mut self.levels[..], level),
            Ground::Judge => (std::slice::from_mut(&mut self.judge), 0),
        };
        kept[at].all += 1.0;
        kept[at].wrong += f64::from(is_wrong);
        if kept.iter().map(|it| it.all).sum::<f64>() * budget >= MEMORY {
            kept.iter_mut().for_each(Checks::halve);
        }
    }

    /// Agreement is barred until it is proven. The verifier and the judge, which serve where there
    /// is no budget at all, are on trial until then.
    fn standing(&self, ground: Ground, budget: f64) -> Standing {
        let checks = match ground {
            Ground::Agreement { level } if self.cut(budget).is_some_and(|cut| level >= cut) => {
                return Standing::Proven;
            }
            Ground::Agreement { .. } => return Standing::Barred,
            Ground::Verifier => self.verifier,
            Ground::Judge => self.judge,
        };
        if checks.bound() <= budget {
            Standing::Proven
        } else if checks.wrong <= checks.all * budget {
            Standing::OnTrial
        } else {
            Standing::Barred
        }
    }

    /// The lowest level from which the checks upward are within the budget. It is a level that has
    /// been checked, since nothing is known of those below.
    fn cut(&self, budget: f64) -> Option<usize> {
        let mut upward = Checks::default();
        let levels = self.levels.iter().enumerate().rev();
        let within = levels.filter(|(_, checks)| {
            upward.all += checks.all;
            upward.wrong += checks.wrong;
            checks.all > checks.wrong && upward.bound() <= budget
        });
        within.map(|(level, _)| level).min()
    }
}

impl Checks {
    /// Wilson's upper bound on the share that is wrong.
    pub fn bound(self) -> f64 {
        let Self { all, wrong } = self;
        if all == 0.0 {
            return 1.0;
        }
        let spread = Z * (wrong * (all - wrong) / all + Z * Z / 4.0).sqrt();
        ((wrong + Z * Z / 2.0 + spread) / (all + Z * Z)).min(1.0)
    }

    fn halve(&mut self) {
        self.all /= 2.0;
        self.wrong /= 2.0;
    }
}

/// The log of how much likelier one audit's result is at ten times the budget.
fn surprise(budget: f64, is_wrong: bool) -> f64 {
    let shifted = (10.0 * budget).min(budget.midpoint(1.0));
    if is_wrong {
        (shifted / budget).ln()
    } else {
        ((1.0 - shifted) / (1.0 - budget)).ln()
    }
}

#[cfg(test)]
mod tests;

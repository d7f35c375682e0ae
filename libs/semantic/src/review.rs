//! What the tier learns from the provider's answer to a miss. No request waits for it.

use std::sync::Arc;

use cachecar_core::Entry;
use cachecar_wire::{Endpoint, Request};

use crate::decision::Check;
use crate::judge::Stake;
use crate::record::{Gist, Neighbour, Query, Record};
use crate::{Reason, Tier, shadow};

/// How many different answers a new one is held against.
const MOST_KIN: usize = 2;

/// A question that missed, kept until its answer comes.
pub struct Pending {
    pub(crate) reason: Reason,
    pub(crate) endpoint: Endpoint,
    pub(crate) query: Query,
    pub(crate) checks: Vec<Check>,
    /// The neighbours whose gist the answer may turn out to share.
    pub(crate) kin: Vec<Neighbour>,
    /// Only for a judge, which may need the caller's credential.
    pub(crate) caller: Option<Request>,
}

/// The provider's answer.
pub struct Fresh {
    pub entry: Arc<Entry>,
    /// Empty unless text is the whole of it.
    pub text: String,
}

impl Pending {
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// Serving would have neither learnt nor stored anything, and shadow mode measures what
    /// serving would do.
    pub(crate) fn was_withheld(&self) -> bool {
        self.reason == Reason::Shadow
    }
}

/// The nearest neighbour with each gist.
pub fn kin_among(neighbours: Vec<Neighbour>) -> Vec<Neighbour> {
    let mut kin = Vec::<Neighbour>::new();
    for neighbour in neighbours.into_iter().filter(|it| it.gist.is_some()) {
        if kin.len() < MOST_KIN && kin.iter().all(|it| it.gist != neighbour.gist) {
            kin.push(neighbour);
        }
    }
    kin
}

impl Tier {
    pub async fn review(self: Arc<Self>, pending: Pending, fresh: Fresh) {
        for check in &pending.checks {
            let agrees = self.agrees(&pending, &check.candidate.entry, &fresh).await;
            if let (Some(stands_for), Some(agrees)) = (check.stands_for, agrees) {
                self.purse.scorecard.audited(stands_for, !agrees);
            }
            if let Some(budget) = self.budget.as_ref().filter(|_| !pending.was_withheld()) {
                // Leaving out the checks that the judge missed would leave only the easy ones.
                let is_wrong = agrees != Some(true);
                budget.learn(&pending.query.partition, check.candidate.ground, is_wrong);
            }
        }
        if let Some(gist) = self.shared_gist(&pending, &fresh).await {
            self.store.put(Record {
                query: pending.query,
                gist: Some(gist),
                entry: fresh.entry,
            });
        }
    }

    /// The gist of a neighbour whose answer says the same in other words.
    async fn shared_gist(&self, pending: &Pending, fresh: &Fresh) -> Option<Gist> {
        let own = Gist::of(&fresh.text)?;
        if pending.kin.iter().any(|it| it.gist == Some(own)) {
            return None;
        }
        for neighbour in &pending.kin {
            let stored = self.store.fetch(&pending.query.partition, neighbour).await;
            if let Some(stored) = stored.ok()?
                && self.agrees(pending, &stored, fresh).await?
            {
                return neighbour.gist;
            }
        }
        None
    }

    /// `None` if it takes the judge to tell, and the judge did not.
    async fn agrees(&self, pending: &Pending, stored: &Entry, fresh: &Fresh) -> Option<bool> {
        let Some(gist) = Gist::of(&fresh.text) else {
            return Some(false);
        };
        let stored = shadow::text(pending.endpoint, stored);
        let is_equal = Gist::of(&stored) == Some(gist);
        let (Some(judge), Some(caller), false) = (&self.judge, &pending.caller, is_equal) else {
            return Some(is_equal);
        };
        let stake = Stake {
            caller,
            partition: &pending.query.partition,
            saving: self.purse.worth(&fresh.entry),
        };
        let answers = [&*stored, &fresh.text];
        let verdict = judge.on_answers(&pending.query.question, answers, stake);
        verdict.await.ok()
    }
}

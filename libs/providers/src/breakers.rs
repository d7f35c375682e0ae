//! A breaker for each model of one provider.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use cachecar_core::Breaker;
use cachecar_crds::spec::providers as spec;
use parking_lot::Mutex;

use crate::Target;

/// Callers choose model names freely, so what is remembered about them is bounded.
pub const MOST_MODELS: usize = 1024;
pub const LONGEST_MODEL: usize = 2048;

/// Only a model whose last call failed has an entry.
pub struct Breakers {
    policy: spec::Breaker,
    failing: Mutex<HashMap<Arc<str>, Breaker>>,
}

impl Breakers {
    pub fn new(policy: spec::Breaker) -> Self {
        Self {
            policy,
            failing: Mutex::default(),
        }
    }

    pub fn admits(&self, model: &str) -> bool {
        self.failing.lock().get(model).is_none_or(Breaker::admits)
    }

    pub fn succeeded(&self, model: &str) {
        if let Some(breaker) = self.failing.lock().remove(model) {
            breaker.succeeded();
        }
    }

    pub fn failed(&self, target: &Target, cause: impl Display) {
        let (policy, model) = (self.policy, target.model());
        if policy.failures() == 0 || model.len() > LONGEST_MODEL {
            return;
        }
        let mut failing = self.failing.lock();
        if failing.len() >= MOST_MODELS && !failing.contains_key(model) {
            failing.clear();
        }
        let new = || Breaker::new(target.to_string(), policy.failures(), policy.cool_down());
        let breaker = failing.entry(model.clone()).or_insert_with(new);
        breaker.failed(cause);
    }

    pub fn is_closed(&self, model: &str) -> bool {
        let failing = self.failing.lock();
        failing.get(model).is_none_or(|breaker| breaker.health().up)
    }

    pub fn all_closed(&self) -> bool {
        let failing = self.failing.lock();
        failing.values().all(|breaker| breaker.health().up)
    }
}

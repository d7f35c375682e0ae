//! Counts the bytes that requests hold, so that together they stay inside the memory limit.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Default)]
pub struct Budget(Arc<AtomicUsize>);

/// Bytes that count against the budget until this is dropped.
pub struct Held {
    budget: Budget,
    ceiling: usize,
    bytes: usize,
}

impl Budget {
    /// Starts an empty holding, which may grow while the total of all stays within `ceiling`.
    pub fn hold(&self, ceiling: usize) -> Held {
        Held {
            budget: self.clone(),
            ceiling,
            bytes: 0,
        }
    }
}

impl Held {
    #[must_use]
    pub fn grow(&mut self, bytes: usize) -> bool {
        let within = |total: usize| total.checked_add(bytes).filter(|&it| it <= self.ceiling);
        let fits = self.budget.0.fetch_update(Relaxed, Relaxed, within).is_ok();
        if fits {
            self.bytes += bytes;
        }
        fits
    }

    pub fn release(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.budget.0.fetch_sub(bytes, Relaxed);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.release(self.bytes);
    }
}

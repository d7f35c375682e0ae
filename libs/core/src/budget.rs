//! Counts the bytes that requests hold, so that together they stay inside the memory limit.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tokio::sync::{Mutex, Notify, OwnedMutexGuard};

#[derive(Clone, Default)]
pub struct Budget(Arc<Account>);

#[derive(Default)]
struct Account {
    used: AtomicUsize,
    freed: Notify,
    /// One share at a time may go past the ceiling. Otherwise several that had each filled a part
    /// of the room could wait for each other for ever.
    overdraft: Arc<Mutex<()>>,
}

/// Bytes that count against a budget until this is dropped.
pub struct Share {
    account: Arc<Account>,
    ceiling: usize,
    bytes: usize,
    overdraft: Option<OwnedMutexGuard<()>>,
}

impl Budget {
    /// Starts an empty share, which may grow while the total of all stays within `ceiling`.
    pub fn share(&self, ceiling: usize) -> Share {
        Share {
            account: self.0.clone(),
            ceiling,
            bytes: 0,
            overdraft: None,
        }
    }
}

impl Share {
    #[must_use]
    pub fn grow(&mut self, bytes: usize) -> bool {
        let within = |total: usize| total.checked_add(bytes).filter(|&it| it <= self.ceiling);
        let fits = (self.account.used.fetch_update(Relaxed, Relaxed, within)).is_ok();
        if fits {
            self.bytes += bytes;
        }
        fits
    }

    /// For what may not be refused, such as an answer that has been paid for.
    pub async fn wait_to_hold(&mut self, size: usize) {
        let account = self.account.clone();
        let mut overdraft = std::pin::pin!(account.overdraft.clone().lock_owned());
        loop {
            // Made first, so that it sees a release between the try and the wait.
            let freed = account.freed.notified();
            if self.overdraft.is_some() || self.grow(size.saturating_sub(self.bytes)) {
                return;
            }
            tokio::select! {
                () = freed => {}
                guard = &mut overdraft => self.overdraft = Some(guard),
            }
        }
    }

    pub fn release(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.account.used.fetch_sub(bytes, Relaxed);
        if Arc::strong_count(&self.account.overdraft) > 1 {
            self.account.freed.notify_waiters();
        }
    }

    /// Keeps the share until the last of these bytes has been dropped.
    pub fn fill(self, bytes: Vec<u8>) -> Bytes {
        struct Filled {
            bytes: Vec<u8>,
            _share: Share,
        }
        impl AsRef<[u8]> for Filled {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        Bytes::from_owner(Filled {
            bytes,
            _share: self,
        })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.release(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn past_the_ceiling_one_share_goes_on_and_the_next_waits_for_room() {
        let budget = Budget::default();
        let [mut full, mut over, mut next] = [(); 3].map(|()| budget.share(10));
        assert!(full.grow(10) && !over.grow(1));
        assert!(over.wait_to_hold(50).now_or_never().is_some());

        let mut waiting = Box::pin(next.wait_to_hold(5));
        assert!((&mut waiting).now_or_never().is_none());
        drop(full);
        assert!(waiting.now_or_never().is_some());
    }
}

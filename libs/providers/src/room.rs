//! Bounds the memory that large answers take together, by leaving some with their provider for now.
//!
//! An answer has been paid for, so it waits where a request would be refused.

use bytes::Bytes;
use tokio::sync::{Semaphore, SemaphorePermit};

/// An answer up to this size never waits.
const SMALL: usize = 256 << 10;
const SHARED_BYTES: usize = 16 << 20;

static SHARED: Semaphore = Semaphore::const_new(SHARED_BYTES);
/// One answer at a time may go past the shared room. Otherwise several that had each filled a part
/// of it could wait for each other for ever.
static OVERDRAFT: Semaphore = Semaphore::const_new(1);

/// The room that one answer has taken.
#[derive(Default)]
pub struct Room {
    shared: Option<SemaphorePermit<'static>>,
    overdraft: Option<SemaphorePermit<'static>>,
}

impl Room {
    /// Waits until the answer may be `size` bytes long.
    pub async fn grow_to(&mut self, size: usize) {
        let taken = self.shared.as_ref().map_or(0, SemaphorePermit::num_permits);
        if size <= SMALL.max(taken) || self.overdraft.is_some() {
            return;
        }
        tokio::select! {
            biased;
            Ok(more) = SHARED.acquire_many((size - taken) as u32), if size <= SHARED_BYTES => {
                match &mut self.shared {
                    Some(shared) => shared.merge(more),
                    None => self.shared = Some(more),
                }
            }
            overdraft = OVERDRAFT.acquire() => self.overdraft = overdraft.ok(),
        }
    }

    /// Keeps the room until the last of these bytes has been sent.
    pub fn fill(self, bytes: Vec<u8>) -> Bytes {
        struct Filled(
            Vec<u8>,
            #[expect(dead_code, reason = "held for its drop")] Room,
        );
        impl AsRef<[u8]> for Filled {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        Bytes::from_owner(Filled(bytes, self))
    }
}

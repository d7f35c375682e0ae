//! The readers of the pointer and the schedule, which other programs may have written.

#![no_main]

use cachecar_subscriptions::invariants;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    invariants::of_volume_file(bytes);
});

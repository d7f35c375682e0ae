//! The reader of Base64 lists and their links.

#![no_main]

use cachecar_subscriptions::invariants;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    invariants::of_list(bytes);
});

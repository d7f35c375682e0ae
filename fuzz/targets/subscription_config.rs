//! The YAML reader and writer, and the filter of Clash configs.

#![no_main]

use cachecar_subscriptions::invariants;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    invariants::of_yaml(bytes);
    invariants::of_config(bytes);
});

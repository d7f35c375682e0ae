//! System One.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| cachecar_fuzz::dialect("/v1/systemone/permute", bytes));

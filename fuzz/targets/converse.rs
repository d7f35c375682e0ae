//! Converse. No mutation gets past its frames' checksums, so each line is also put in a frame of
//! its own: the event's name, a space, and its data.

#![no_main]

use cachecar_wire::converse::ENDPOINT;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    cachecar_fuzz::dialect(ENDPOINT.path(), bytes);
    let dialect = ENDPOINT.conversation().unwrap();
    let text = String::from_utf8_lossy(bytes);
    let events = text.lines().filter_map(|line| line.split_once(' '));
    let frame =
        |(name, data): (&str, &str)| dialect.streaming().framing.frame(name, data.as_bytes());
    let stream: Vec<u8> = events.flat_map(|it| frame(it).into_bytes()).collect();
    cachecar_fuzz::stream(ENDPOINT, dialect, &stream);
});

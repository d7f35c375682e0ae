//! Generations, and names for them that sort in publishing order.

use jiff::Timestamp;
use sha2::{Digest, Sha256};

use crate::pair::Pair;

const TIME_DIGITS: usize = 13;
const SEQUENCE_DIGITS: usize = 6;
const SEQUENCES: u64 = 10_u64.pow(SEQUENCE_DIGITS as u32);
/// Names from here up are not ones that a clock gave, and would leave no room for a successor.
const END_OF_TIME: u64 = 10_u64.pow(TIME_DIGITS as u32) - 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Generation {
    pub name: String,
    /// SHA-256, in lower-case hex.
    pub hashes: Pair<String>,
}

pub fn hashes(files: &Pair<Vec<u8>>) -> Pair<String> {
    Pair::new(|format| hex::encode(Sha256::digest(&files[format])))
}

/// A name after all of `used`: `wanted` if that is one, or else `milliseconds-sequence`.
/// Where the clock is behind the last name, the sequence carries the order.
pub fn next_name<'a>(
    used: impl IntoIterator<Item = &'a str>,
    wanted: Option<&str>,
    now: Timestamp,
) -> String {
    let after_last = used
        .into_iter()
        .filter_map(rank)
        .max()
        .map_or(0, |it| it + 1);
    let millis = u64::try_from(now.as_millisecond()).unwrap_or(0);
    let by_clock = millis.min(END_OF_TIME - 1) * SEQUENCES;
    let next = wanted
        .and_then(rank)
        .filter(|wanted| *wanted >= after_last)
        .unwrap_or(by_clock.max(after_last));
    let (time, sequence) = (next / SEQUENCES, next % SEQUENCES);
    format!("{time:0TIME_DIGITS$}-{sequence:0SEQUENCE_DIGITS$}")
}

fn rank(name: &str) -> Option<u64> {
    let (time, sequence) = name.split_once('-')?;
    if (time.len(), sequence.len()) != (TIME_DIGITS, SEQUENCE_DIGITS) {
        return None;
    }
    let (time, sequence): (u64, u64) = (time.parse().ok()?, sequence.parse().ok()?);
    (time < END_OF_TIME).then(|| time * SEQUENCES + sequence)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: i64) -> Timestamp {
        Timestamp::from_millisecond(millis).unwrap()
    }

    #[test]
    fn names_sort_in_publishing_order_whatever_the_clocks_say() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut last = "1700000000000-999998".to_owned();
        for _ in 0..1000 {
            let now = at(random.i64(-1000..1_800_000_000_000));
            let next = next_name([last.as_str(), "notes"], None, now);
            assert!(next > last && next.len() == last.len(), "{next} {last}");
            last = next;
        }
    }

    #[test]
    fn a_full_sequence_carries_into_the_timestamp() {
        let next = next_name(["1700000000000-999999"], None, at(5));
        assert_eq!(next, "1700000000001-000000");
    }

    #[test]
    fn a_wanted_name_is_used_only_if_it_keeps_the_order() {
        let wanted = "0000000000005-000000";
        assert_eq!(next_name([], Some(wanted), at(9)), wanted);
        let next = next_name([wanted], Some(wanted), at(9));
        assert_eq!(next, "0000000000009-000000");
    }
}

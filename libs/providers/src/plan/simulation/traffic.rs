//! Kinds of traffic.

use std::ops::Range;
use std::time::Duration;

use cachecar_wire::Role::{self, Assistant, System, User};
use fastrand::Rng;

/// A role, a number that stands for a text, and its size.
type Part = (Role, u64, usize);

pub struct Sent {
    pub at: Duration,
    pub parts: Vec<Part>,
}

const BRISK: Range<u64> = 2..20;

fn new(rng: &mut Rng, role: Role, size: usize) -> Part {
    (role, rng.u64(..), size)
}

fn pause(rng: &mut Rng, seconds: &Range<u64>) -> Duration {
    Duration::from_millis(rng.u64(seconds.start * 1000..seconds.end * 1000))
}

fn series(
    rng: &mut Rng,
    gap: Range<u64>,
    mut parts: impl FnMut(&mut Rng) -> Vec<Part>,
) -> Vec<Sent> {
    let mut at = Duration::ZERO;
    let mut next = || {
        at += pause(rng, &gap);
        let parts = parts(rng);
        Sent { at, parts }
    };
    (0..120).map(|_| next()).collect()
}

fn questions(rng: &mut Rng, gap: Range<u64>) -> Vec<Sent> {
    let system = new(rng, System, 3000);
    series(rng, gap, |rng| vec![system, new(rng, User, 150)])
}

pub fn one_system_prompt(rng: &mut Rng) -> Vec<Sent> {
    questions(rng, BRISK)
}

pub fn sparse(rng: &mut Rng) -> Vec<Sent> {
    questions(rng, 60..3000)
}

pub fn daily(rng: &mut Rng) -> Vec<Sent> {
    questions(rng, 80_000..90_000)
}

pub fn never_repeating(rng: &mut Rng) -> Vec<Sent> {
    series(rng, BRISK, |rng| {
        vec![new(rng, System, 3000), new(rng, User, 150)]
    })
}

pub fn retrieval(rng: &mut Rng) -> Vec<Sent> {
    let examples = [
        (System, 500),
        (User, 800),
        (Assistant, 200),
        (User, 800),
        (Assistant, 200),
    ];
    let examples = examples.map(|(role, size)| new(rng, role, size));
    series(rng, BRISK, |rng| {
        let found = [600, 600, 50].map(|size| new(rng, User, size));
        [&examples[..], &found].concat()
    })
}

/// Each document gets `asked` bursts of `at_once` questions.
fn documents_asked(rng: &mut Rng, asked: usize, at_once: usize, gap: Range<u64>) -> Vec<Sent> {
    let (mut traffic, mut start) = (Vec::new(), Duration::ZERO);
    for _ in 0..(120 / asked / at_once).max(60 / asked) {
        let document = new(rng, User, 4000);
        start += pause(rng, &gap) * asked as u32 / 2;
        let mut at = start;
        for _ in 0..asked {
            at += pause(rng, &gap);
            for _ in 0..at_once {
                let parts = vec![document, new(rng, User, 50)];
                traffic.push(Sent { at, parts });
            }
        }
    }
    traffic
}

pub fn documents(rng: &mut Rng) -> Vec<Sent> {
    documents_asked(rng, 10, 1, BRISK)
}

/// The long life would be read, and still not pay.
pub fn documents_asked_twice_slowly(rng: &mut Rng) -> Vec<Sent> {
    documents_asked(rng, 2, 1, 2000..3000)
}

pub fn bursts(rng: &mut Rng) -> Vec<Sent> {
    documents_asked(rng, 3, 8, BRISK)
}

pub fn bursts_that_never_return(rng: &mut Rng) -> Vec<Sent> {
    documents_asked(rng, 1, 4, BRISK)
}

/// `system` gives each turn's system prompt from the first one.
fn talks(
    rng: &mut Rng,
    count: usize,
    gap: Range<u64>,
    system: fn(&mut Rng, Part) -> Part,
) -> Vec<Sent> {
    let (mut traffic, mut start) = (Vec::new(), Duration::ZERO);
    let first = new(rng, System, 1200);
    for _ in 0..count {
        start += pause(rng, &gap);
        let (mut at, mut parts) = (start, vec![first]);
        for _ in 0..rng.usize(6..14) {
            at += pause(rng, &gap);
            parts[0] = system(rng, first);
            parts.push(new(rng, User, 200));
            let sent = parts.clone();
            traffic.push(Sent { at, parts: sent });
            parts.push(new(rng, Assistant, 400));
        }
    }
    traffic
}

pub fn conversations(rng: &mut Rng) -> Vec<Sent> {
    talks(rng, 12, 20..120, |_, same| same)
}

pub fn many_conversations(rng: &mut Rng) -> Vec<Sent> {
    talks(rng, 100, 20..120, |_, same| same)
}

pub fn slow_conversations(rng: &mut Rng) -> Vec<Sent> {
    talks(rng, 30, 400..1500, |_, same| same)
}

pub fn conversations_with_uneven_pauses(rng: &mut Rng) -> Vec<Sent> {
    talks(rng, 12, 120..2700, |_, same| same)
}

pub fn conversations_that_tell_the_time(rng: &mut Rng) -> Vec<Sent> {
    talks(rng, 12, 20..120, |rng, _| new(rng, System, 1200))
}

/// Each step adds more blocks than a provider looks back over.
pub fn wide_tool_loop(rng: &mut Rng) -> Vec<Sent> {
    let (mut traffic, mut at) = (Vec::new(), Duration::ZERO);
    let tools = new(rng, System, 3000);
    for _ in 0..6 {
        let mut parts = vec![tools, new(rng, User, 200)];
        for _ in 0..12 {
            at += pause(rng, &BRISK);
            let sent = parts.clone();
            traffic.push(Sent { at, parts: sent });
            parts.extend((0..12).map(|_| new(rng, Assistant, 20)));
            parts.extend((0..12).map(|_| new(rng, User, 100)));
        }
    }
    traffic
}

pub fn mixed(rng: &mut Rng) -> Vec<Sent> {
    let kinds = [
        one_system_prompt,
        never_repeating,
        retrieval,
        documents,
        conversations,
    ];
    kinds.into_iter().flat_map(|kind| kind(rng)).collect()
}

//! Seeded traffic, through planners, to a stand-in that bills by the providers' rules.

mod provider;
mod traffic;

use std::time::Instant;

use cachecar_wire::Life;
use fastrand::Rng;
use foldhash::quality::RandomState;

use self::provider::{MINIMUM, Provider, least, takes_a_mark};
use self::traffic::Sent;
use super::choose::Choice;
use super::memory::{Decision, Memory};
use super::outline::{Outline, Sketch};
use super::terms::{Manner, Terms};

const MARKED: [Terms; 2] = [Terms::CLAUDE, Terms::OPENAI];
const SEEDS: u64 = 2;

#[derive(Clone, Copy)]
struct World {
    terms: Terms,
    pods: usize,
    /// Every pod forgets all after each so many requests.
    restart_after: usize,
    /// The share of reads that the provider makes. For Gemini, of those from its free cache.
    reliability: f64,
}

/// As shares of the bill with no planner.
#[derive(Debug)]
struct Bills {
    planned: f64,
    least: f64,
}

impl World {
    fn of(terms: Terms) -> Self {
        Self {
            terms,
            pods: 1,
            restart_after: usize::MAX,
            reliability: 1.0,
        }
    }

    fn run(self, traffic: fn(&mut Rng) -> Vec<Sent>, seed: u64) -> Bills {
        let (mut rng, hasher) = (Rng::with_seed(seed), RandomState::default());
        let mut traffic = traffic(&mut rng);
        traffic.sort_by_key(|it| it.at);
        let outline = |it: &Sent| (it.at, self.outline(&hasher, it));
        let outlines: Vec<_> = traffic.iter().map(outline).collect();
        let [mut planned, mut alone] =
            [(); 2].map(|()| Provider::new(self.terms, self.reliability));
        let mut pods: Vec<_> = (0..self.pods).map(|_| Memory::default()).collect();
        let (start, mut sent) = (Instant::now(), 0);
        // Requests of the same instant are all planned before any is answered.
        for burst in outlines.chunk_by(|a, b| a.0 == b.0) {
            let mut open: Vec<(usize, Decision)> = Vec::new();
            for (at, outline) in burst {
                sent += 1;
                if sent % self.restart_after == 0 {
                    pods.fill_with(Memory::default);
                }
                let pod = rng.usize(..self.pods);
                open.push((
                    pod,
                    pods[pod].decide(outline.clone(), &self.terms, start + *at),
                ));
                alone.serve(outline, &self.unplanned(outline), *at);
            }
            for (pod, decision) in open {
                let tokens = planned.serve(&decision.outline, &decision.choice, burst[0].0);
                pods[pod].answered(&decision);
                pods[pod].billed(&decision, tokens);
            }
        }
        Bills {
            planned: planned.bill / alone.bill,
            least: least(&traffic, &self.terms) / alone.bill,
        }
    }

    fn outline(self, hasher: &RandomState, sent: &Sent) -> Outline {
        let mut sketch = Sketch::new(hasher, 0, MINIMUM);
        for (index, &(role, text, size)) in sent.parts.iter().enumerate() {
            let mut part = vec![0; size];
            part[..8].copy_from_slice(&text.to_le_bytes());
            sketch.add(role, &part);
            if takes_a_mark(&self.terms, sent, index) {
                sketch.stop(());
            }
        }
        sketch.finish().0
    }

    fn unplanned(self, outline: &Outline) -> Choice {
        let last = outline.stops.len().checked_sub(1);
        let last = last.filter(|_| self.terms.manner == Manner::OptOut);
        Choice {
            marks: Vec::from_iter(last.map(|it| (it, Life::Short))),
            read: None,
        }
    }
}

/// At most 1.03 times the bill with no planner, and within `points` of the least possible.
#[track_caller]
fn check(world: impl Fn(Terms) -> World, traffic: fn(&mut Rng) -> Vec<Sent>, points: f64) {
    for (terms, seed) in MARKED
        .iter()
        .flat_map(|&it| (0..SEEDS).map(move |seed| (it, seed)))
    {
        let bills = world(terms).run(traffic, seed);
        let limit = (bills.least + points / 100.0).min(1.03);
        let is_good = (bills.least - 1e-6..=limit).contains(&bills.planned);
        assert!(is_good, "{:?}, seed {seed}: {bills:?}", terms.manner);
    }
}

fn pods(pods: usize) -> impl Fn(Terms) -> World {
    move |terms| World {
        pods,
        ..World::of(terms)
    }
}

#[test]
fn marks_go_where_prefixes_recur() {
    for traffic in [
        traffic::one_system_prompt,
        traffic::conversations,
        traffic::documents,
        traffic::retrieval,
        traffic::wide_tool_loop,
        traffic::mixed,
    ] {
        check(World::of, traffic, 3.0);
    }
}

#[test]
fn writes_that_nobody_reads_soon_stop() {
    check(World::of, traffic::never_repeating, 3.0);
    check(World::of, traffic::conversations_that_tell_the_time, 3.0);
}

#[test]
fn the_long_life_is_bought_where_the_gaps_make_it_pay() {
    check(World::of, traffic::sparse, 4.0);
    check(World::of, traffic::slow_conversations, 4.0);
    check(World::of, traffic::documents_asked_twice_slowly, 3.0);
    check(World::of, traffic::daily, 3.0);
    // Here the least is far off, since it knows the length of each pause before it begins.
    check(World::of, traffic::conversations_with_uneven_pauses, 19.0);
}

#[test]
fn a_burst_writes_once_at_most() {
    check(World::of, traffic::bursts, 3.0);
    check(World::of, traffic::bursts_that_never_return, 1.0);
}

#[test]
fn restarts_cost_little() {
    let restarting = |terms| World {
        restart_after: 50,
        ..World::of(terms)
    };
    for traffic in [
        traffic::conversations,
        traffic::sparse,
        traffic::never_repeating,
        traffic::mixed,
    ] {
        check(restarting, traffic, 8.0);
    }
}

#[test]
fn pods_read_each_others_writes() {
    for traffic in [
        traffic::conversations,
        traffic::slow_conversations,
        traffic::documents,
        traffic::never_repeating,
        traffic::mixed,
    ] {
        check(pods(4), traffic, 8.0);
    }
    check(pods(30), traffic::many_conversations, 3.0);
}

#[test]
fn a_provider_that_charges_for_writes_and_never_reads_is_soon_not_asked() {
    let world = World {
        reliability: 0.0,
        ..World::of(Terms::CLAUDE)
    };
    for traffic in [traffic::one_system_prompt, traffic::conversations] {
        let bills = world.run(traffic, 0);
        assert!(bills.planned <= 1.03, "{bills:?}");
    }
}

#[test]
fn gemini_objects_are_bought_only_for_what_its_free_cache_misses() {
    let bill = |reliability, traffic| {
        let world = World::of(Terms::GEMINI);
        World {
            reliability,
            ..world
        }
        .run(traffic, 0)
        .planned
    };
    assert!((bill(1.0, traffic::mixed) - 1.0).abs() < 1e-9);
    assert!(bill(0.7, traffic::one_system_prompt) < 0.6);
    assert!(bill(0.0, traffic::one_system_prompt) < 0.25);
    assert!(bill(0.0, traffic::mixed) < 0.7);
    for traffic in [
        traffic::sparse,
        traffic::never_repeating,
        traffic::bursts_that_never_return,
    ] {
        assert!(bill(0.0, traffic) <= 1.0);
    }
}

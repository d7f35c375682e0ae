//! A provider's cache and bill. A byte is a token, and plain input costs 1.

use std::collections::HashMap;
use std::time::Duration;

use cachecar_core::Tokens;
use cachecar_wire::{Life, Role};
use fastrand::Rng;

use super::traffic::Sent;
use crate::plan::choose::Choice;
use crate::plan::outline::Outline;
use crate::plan::terms::{MOST_MARKS, Manner, READ, Terms};

pub const MINIMUM: usize = 1024;
const LOOKBACK: usize = 20;

pub struct Provider {
    pub bill: f64,
    terms: Terms,
    reliability: f64,
    rng: Rng,
    entries: HashMap<u64, Entry>,
    objects: HashMap<u64, Duration>,
}

#[derive(Clone, Copy)]
struct Entry {
    written: Duration,
    used: Duration,
    life: Life,
}

impl Provider {
    pub fn new(terms: Terms, reliability: f64) -> Self {
        Self {
            bill: 0.0,
            terms,
            reliability,
            rng: Rng::with_seed(0),
            entries: HashMap::new(),
            objects: HashMap::new(),
        }
    }

    pub fn serve(&mut self, outline: &Outline, choice: &Choice, now: Duration) -> Tokens {
        let marks = &choice.marks;
        assert!(marks.len() <= MOST_MARKS && marks.is_sorted_by(|a, b| a.0 < b.0 && a.1 >= b.1));
        let (read, written) = match self.terms.manner {
            Manner::Objects => (self.read_gemini(outline, choice, now), 0),
            Manner::OptIn | Manner::OptOut => self.read_and_write(outline, choice, now),
        };
        self.bill += read as f64 * f64::from(READ) + (outline.size - read - written) as f64;
        Tokens {
            input: outline.size as u64,
            cache_read: read as u64,
            cache_write: written as u64,
            ..Tokens::default()
        }
    }

    fn read_and_write(
        &mut self,
        outline: &Outline,
        choice: &Choice,
        now: Duration,
    ) -> (usize, usize) {
        let last = outline.stops.len().saturating_sub(1);
        let looks_back = |mark| self.terms.manner == Manner::OptIn || mark == last;
        let reach = |mark: usize| if looks_back(mark) { LOOKBACK } else { 0 };
        let looked_at =
            (choice.marks.iter()).flat_map(|it| it.0.saturating_sub(reach(it.0))..=it.0);
        let hit = self.longest(outline, looked_at.collect(), now);
        let read = hit.map_or(0, |it| outline.stops[it.0].size);
        let mut end = read;
        for (stop, asked) in hit.into_iter().chain(choice.marks.iter().copied()) {
            let stop = outline.stops[stop];
            let life = match hit {
                Some((_, life)) if stop.size <= read => life,
                _ => asked,
            };
            let price = f64::from(self.terms.lease(life).price);
            self.bill += stop.size.saturating_sub(end) as f64 * price;
            end = end.max(stop.size);
            self.write(stop.hash, life, now);
        }
        (read, end - read)
    }

    fn read_gemini(&mut self, outline: &Outline, choice: &Choice, now: Duration) -> usize {
        if let Some(&(stop, _)) = choice.marks.first() {
            let (stop, lease) = (outline.stops[stop], self.terms.short);
            let until = self.objects.entry(stop.hash).or_default();
            if *until <= now {
                *until = now + lease.lasts;
                self.bill += stop.size as f64 * f64::from(lease.price);
            }
            return stop.size;
        }
        let hit = self.longest(outline, (0..outline.stops.len()).collect(), now);
        for stop in &outline.stops {
            self.write(stop.hash, Life::Short, now);
        }
        hit.map_or(0, |it| outline.stops[it.0].size)
    }

    fn longest(
        &mut self,
        outline: &Outline,
        stops: Vec<usize>,
        now: Duration,
    ) -> Option<(usize, Life)> {
        let readable = |stop: usize| {
            let entry = self.live(outline.stops[stop].hash, now)?;
            (entry.written < now).then_some((stop, entry.life))
        };
        let hit = stops.into_iter().filter_map(readable).max();
        hit.filter(|_| self.rng.f64() < self.reliability)
    }

    fn live(&self, hash: u64, now: Duration) -> Option<Entry> {
        let entry = self.entries.get(&hash).copied();
        entry.filter(|it| now < it.used + self.terms.lease(it.life).lasts)
    }

    fn write(&mut self, hash: u64, life: Life, now: Duration) {
        let (written, life) =
            (self.live(hash, now)).map_or((now, life), |it| (it.written, it.life));
        let used = now;
        self.entries.insert(
            hash,
            Entry {
                written,
                used,
                life,
            },
        );
    }
}

pub fn takes_a_mark(terms: &Terms, sent: &Sent, part: usize) -> bool {
    let is_input = sent.parts[part].0 != Role::Assistant;
    match terms.manner {
        Manner::OptIn => true,
        Manner::OptOut => is_input,
        Manner::Objects => is_input && part + 1 < sent.parts.len(),
    }
}

/// No plan costs less. It knows the future, has marks without limit, and renews for any life.
pub fn least(traffic: &[Sent], terms: &Terms) -> f64 {
    let mut uses: HashMap<u64, (usize, Vec<Duration>)> = HashMap::new();
    let mut bill = 0.0;
    for sent in traffic {
        let (mut prefix, mut start, mut end) = (0, 0, 0);
        for (index, &(_, text, size)) in sent.parts.iter().enumerate() {
            // Texts are random numbers, so this will do for a hash.
            (prefix, end) = (prefix ^ text, end + size);
            if end >= MINIMUM && takes_a_mark(terms, sent, index) {
                let stretch = uses.entry(prefix).or_insert((end - start, Vec::new()));
                stretch.1.push(sent.at);
                start = end;
            }
        }
        bill += (end - start) as f64;
    }
    for (size, times) in uses.into_values() {
        // The least cost so far, by whether the stretch is in the cache when the next burst comes.
        let (mut absent, mut present) = (0.0, f64::INFINITY);
        let mut bursts = times.chunk_by(|a, b| a == b).peekable();
        while let Some(burst) = bursts.next() {
            let count = burst.len() as f64;
            let (plain, read) = (absent + count, present + count * f64::from(READ));
            let life = bursts
                .peek()
                .and_then(|next| terms.spanning(next[0] - burst[0]));
            let written = |life| plain + f64::from(terms.lease(life).price) - 1.0;
            present = life.map_or(f64::INFINITY, |life| read.min(written(life)));
            absent = plain.min(read);
        }
        bill += absent * size as f64;
    }
    bill
}

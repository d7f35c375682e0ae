//! The decision: which prefixes of one request are worth their price.

use cachecar_wire::Life;

use super::odds::Chance;
use super::outline::Outline;
use super::terms::{Lease, MOST_MARKS, Manner, READ, Terms};

/// An object is all paid for before its first read, so it must be expected to repay twice over.
const SURELY: f32 = 2.0;

/// What is known about one stop.
#[derive(Clone, Copy, Default)]
pub struct Prospect {
    pub chance: Chance,
    /// If the provider should have it now, as it was asked to.
    pub held: Option<Life>,
    /// Whether it was sent plain within the short life, so that a free cache should have it.
    pub is_recent: bool,
    pub is_known: bool,
    /// About how many times it has been sent within the short life.
    pub heat: f32,
}

#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// Stops, in order, with long lives ahead of short ones. For an object, one at most.
    pub marks: Vec<(usize, Life)>,
    /// The stop up to which the provider is expected to read.
    pub read: Option<usize>,
}

/// `trust` is the share of expected reads that the provider makes.
pub fn choose(outline: &Outline, prospects: &[Prospect], terms: &Terms, trust: f32) -> Choice {
    match terms.manner {
        Manner::OptIn | Manner::OptOut => marks(outline, prospects, terms, trust),
        Manner::Objects => object(outline, prospects, terms.short, trust),
    }
}

fn marks(outline: &Outline, prospects: &[Prospect], terms: &Terms, trust: f32) -> Choice {
    // A mark that finds nothing is a write.
    let is_worth_asking = trust * (1.0 - READ) > (1.0 - trust) * (terms.short.price - 1.0);
    let read = (prospects.iter()).rposition(|it| it.held.is_some() && is_worth_asking);
    let (long_end, write_end) = writes(outline, prospects, read, terms, trust);
    let Some(end) = write_end.or(read) else {
        return Choice::default();
    };
    // Marks ahead of the last are free. They find what another pod wrote, and leave an entry where
    // other prompts branch off.
    let wanted = [
        Some(end),
        read,
        long_end,
        outline.previous_end().filter(|&it| Some(it) > read),
        prospects.iter().rposition(|it| it.is_known),
        outline.stops.iter().rposition(|it| it.is_in_head),
        end.checked_sub(1).filter(|_| read.is_none()),
    ];
    let mut stops = Vec::new();
    for stop in wanted.into_iter().flatten() {
        if stop <= end && stops.len() < MOST_MARKS && !stops.contains(&stop) {
            stops.push(stop);
        }
    }
    stops.sort_unstable();
    let long_end = long_end.or(read.filter(|&it| prospects[it].held == Some(Life::Long)));
    let life = |stop| match Some(stop) <= long_end {
        true => (stop, Life::Long),
        false => (stop, Life::Short),
    };
    Choice {
        marks: stops.into_iter().map(life).collect(),
        read,
    }
}

/// How far past `read` to write for the long life, and how far in all, for the greatest gain.
fn writes(
    outline: &Outline,
    prospects: &[Prospect],
    read: Option<usize>,
    terms: &Terms,
    trust: f32,
) -> (Option<usize>, Option<usize>) {
    let mut start = read.map_or(0, |it| outline.stops[it].size);
    // A long write keeps all that is ahead of it too, with no charge for the part that is read.
    let is_safe =
        |&stop: &usize| outline.stops[stop].is_in_head || prospects[stop].held == Some(Life::Long);
    let safe = (0..prospects.len())
        .rfind(is_safe)
        .map_or(0, |it| outline.stops[it].size);
    let at_risk = start.saturating_sub(safe) as f32;
    // The gains of writing all so far: for the long life, and by the best split between the two.
    let (mut all_long, mut split, mut long_end) = (0.0, 0.0, None);
    let mut best = (0.0, (None, None));
    for (stop, prospect) in prospects
        .iter()
        .enumerate()
        .skip(read.map_or(0, |it| it + 1))
    {
        let size = (outline.stops[stop].size - start) as f32;
        start = outline.stops[stop].size;
        let chance = prospect.chance.times(trust);
        split += size * gain(chance, Life::Short, terms.short);
        if let Some(lease) = terms.long {
            all_long += size * gain(chance, Life::Long, lease);
            let late = chance.once[Life::Long as usize] - chance.once[Life::Short as usize];
            let gain = all_long + at_risk * late * (terms.short.price - READ);
            if gain > split {
                (split, long_end) = (gain, Some(stop));
            }
        }
        if split > best.0 {
            best = (split, (long_end, Some(stop)));
        }
    }
    best.1
}

/// Of writing one byte. Its next use is a read, and is spared the write that it would itself have
/// made for the use after that.
fn gain(chance: Chance, life: Life, lease: Lease) -> f32 {
    let (once, twice) = (chance.once[life as usize], chance.twice[life as usize]);
    once * (1.0 - READ) - (1.0 - twice) * (lease.price - 1.0)
}

/// An object gains only what the free cache would miss, and what no older object holds.
fn object(outline: &Outline, prospects: &[Prospect], lease: Lease, trust: f32) -> Choice {
    let size = |stop: Option<usize>| stop.map_or(0.0, |it| outline.stops[it].size as f32);
    let held = prospects.iter().rposition(|it| it.held.is_some());
    let recent = prospects.iter().rposition(|it| it.is_recent);
    let known = prospects.iter().rposition(|it| it.is_known);
    let gain = |stop: usize| {
        let Prospect { chance, heat, .. } = prospects[stop];
        let again = chance.once[Life::Short as usize];
        let uses = 1.0 + (again * heat).min(again / (1.0 - again));
        // A conversation will outgrow its object, while the free cache would keep up.
        let reach = if outline.replies > 0 {
            outline.size as f32
        } else {
            size(known.max(Some(stop)))
        };
        let otherwise = size(held).max(trust * reach);
        let size = size(Some(stop));
        uses * (1.0 - READ) * (size - otherwise) - SURELY * lease.price * size
    };
    let gains = (0..prospects.len()).map(|stop| (stop, gain(stop)));
    let best = gains.max_by(|a, b| a.1.total_cmp(&b.1));
    let new = best.filter(|it| it.1 > 0.0).map(|it| it.0);
    match new.or(held.filter(|_| size(held) >= trust * size(known))) {
        Some(stop) => Choice {
            marks: vec![(stop, Life::Short)],
            read: None,
        },
        None => Choice {
            marks: Vec::new(),
            read: recent,
        },
    }
}

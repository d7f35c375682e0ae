//! System prompts whose start keeps changing while the rest does not, which no provider can cache.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::time::{Duration, SystemTime};

use cachecar_core::json::Node;
use cachecar_core::{Key, Record, Tokens};
use cachecar_wire::{BYTES_PER_TOKEN, Request};
use foldhash::fast::RandomState;

use crate::advice::{Advice, Kind, Tally};
use crate::{Map, Price, make_room};

/// Providers cache no prefix of fewer than 1,024 tokens, and keep one for five minutes.
const SHORTEST: usize = 1024 * BYTES_PER_TOKEN;
const PROVIDERS_TTL: Duration = Duration::from_mins(5);

/// The lengths at which a prompt's start is hashed.
const STARTS: [usize; 12] = [16, 24, 32, 40, 48, 64, 96, 128, 256, 512, 1024, 2048];
const CHUNK: usize = 256;
const MOST_CHUNKS: usize = 512;
const MOST_PROMPTS: usize = 128;

/// The hashes of a system prompt.
pub struct System {
    /// Of its end, by which it is known again.
    id: u64,
    starts: [u64; STARTS.len()],
    /// From the end, so that a start that changes in length doesn't shift them.
    chunks: Vec<u64>,
}

#[derive(Default)]
pub struct Prefixes {
    latest: Map<u64, (SystemTime, System)>,
    /// By the length of the shortest start that differed.
    found: BTreeMap<usize, Tally>,
}

impl System {
    /// `None` if it is too short to be cached.
    pub fn of(request: &Request, context: &Key, hasher: &RandomState) -> Option<Self> {
        let is_long = request.body.bytes().len() >= SHORTEST;
        let prompt = is_long.then(|| request.prompt())??;
        let text: String = prompt.system_texts().filter_map(Node::as_str).collect();
        let text = Some(text.as_bytes()).filter(|it| it.len() >= SHORTEST)?;
        let chunks = text.rchunks_exact(CHUNK).take(MOST_CHUNKS);
        Some(Self {
            id: hasher.hash_one((context, &text[text.len() - SHORTEST / 4..])),
            starts: STARTS.map(|length| hasher.hash_one(&text[..length])),
            chunks: chunks.map(|it| hasher.hash_one(it)).collect(),
        })
    }

    /// Where it first differs from `earlier`, and the tokens that recur, if those are most of it.
    fn change_from(&self, earlier: &Self) -> Option<(usize, u64)> {
        let step = (0..STARTS.len()).find(|&it| self.starts[it] != earlier.starts[it])?;
        let pairs = self.chunks.iter().zip(&earlier.chunks);
        let same = pairs.take_while(|(ours, theirs)| ours == theirs).count();
        let tokens = (same * CHUNK / BYTES_PER_TOKEN) as u64;
        (same * 2 > self.chunks.len()).then_some((STARTS[step], tokens))
    }
}

impl Prefixes {
    pub fn note(&mut self, system: System, weight: f64, record: &Record, price: Price<'_>) {
        // The misses that it stands for came in between.
        let is_recent = |at: SystemTime| at + PROVIDERS_TTL.mul_f64(weight) > record.started;
        let spent = record.tokens;
        if let Some((_, earlier)) = self.latest.get(&system.id).filter(|it| is_recent(it.0))
            && let Some((start, recurring)) = system.change_from(earlier)
            // A few variants that each recur are cached well enough.
            && spent.cache_read < recurring / 2
        {
            let read = recurring.min(spent.input);
            let mended = Tokens {
                cache_read: read.max(spent.cache_read),
                cache_write: spent.cache_write.saturating_sub(read),
                cache_write_1h: spent.cache_write_1h.saturating_sub(read),
                ..spent
            };
            let saving = price(&spent)
                .zip(price(&mended))
                .map(|(now, then)| now - then);
            *self.found.entry(start).or_default() += Tally::case(weight, saving);
        }
        make_room(&mut self.latest, MOST_PROMPTS, |it| it.0);
        self.latest.insert(system.id, (record.started, system));
    }

    pub fn advise(&self, all: u64) -> Option<Advice> {
        let mut tally = Tally::default();
        self.found.values().for_each(|it| tally += *it);
        // The shortest start that covers nearly all of them.
        let mut covered = 0.0;
        let (start, _) = self.found.iter().find(|(_, part)| {
            covered += part.misses;
            covered >= tally.misses * 0.9
        })?;
        let finding = |share: &str| {
            format!(
                "In {share} of misses the system prompt has changed in its first {start} bytes, \
                 and hardly after them, which defeats the provider's prompt cache."
            )
        };
        let change = "Have the app move what changes, such as the time or a name, out of the \
            system prompt and into the last user turn.";
        tally.advise(all, Kind::SystemPrompt, finding, change.into(), None)
    }
}

//! A prompt as the planner sees it: the hashes and sizes of its prefixes, and no text.

use std::hash::BuildHasher;

use cachecar_wire::Role;
use foldhash::quality::RandomState;

/// A long prompt keeps the stops at its start, which others share, and at its end, where it grows.
const FIRST_STOPS: usize = 24;
const LAST_STOPS: usize = 40;

#[derive(Clone, Default)]
pub struct Outline {
    /// Stands for the provider, credential and model. Every other hash starts from it.
    pub scope: u64,
    /// The hash of the tools and the system prompt.
    pub head: u64,
    /// Shortest first.
    pub stops: Vec<Stop>,
    pub size: usize,
    /// How many times the model has spoken.
    pub replies: usize,
}

/// The end of a prefix that the provider could cache.
#[derive(Clone, Copy)]
pub struct Stop {
    pub hash: u64,
    pub size: usize,
    pub replies: usize,
    pub is_in_head: bool,
}

impl Outline {
    /// Where the conversation's previous request ended, whichever pod sent it.
    pub fn previous_end(&self) -> Option<usize> {
        (self.stops.iter()).rposition(|it| it.replies < self.replies && !it.is_in_head)
    }
}

/// Makes an outline from the parts of a prompt, in order. A `P` is where a stop is in the body.
pub struct Sketch<'h, P> {
    hasher: &'h RandomState,
    /// The fewest bytes that the provider caches.
    minimum: usize,
    outline: Outline,
    places: Vec<P>,
    hash: u64,
    /// `None` until the head has ended.
    speaker: Option<Role>,
}

impl<'h, P> Sketch<'h, P> {
    pub fn new(hasher: &'h RandomState, scope: u64, minimum: usize) -> Self {
        Self {
            hasher,
            minimum,
            outline: Outline {
                scope,
                head: scope,
                ..Outline::default()
            },
            places: Vec::new(),
            hash: scope,
            speaker: None,
        }
    }

    /// A tool counts as the system's.
    pub fn add(&mut self, role: Role, part: &[u8]) {
        self.hash = self.hasher.hash_one((self.hash, role as u8, part));
        self.outline.size += part.len();
        if role == Role::System && self.speaker.is_none() {
            self.outline.head = self.hash;
            return;
        }
        let is_new_speaker = self.speaker.replace(role) != Some(role);
        self.outline.replies += usize::from(is_new_speaker && role == Role::Assistant);
    }

    /// The provider can be asked to cache all that has been added.
    pub fn stop(&mut self, place: P) {
        if self.outline.size >= self.minimum {
            self.places.push(place);
            self.outline.stops.push(Stop {
                hash: self.hash,
                size: self.outline.size,
                replies: self.outline.replies,
                is_in_head: self.speaker.is_none(),
            });
        }
    }

    /// The outline, and the place of each of its stops.
    pub fn finish(mut self) -> (Outline, Vec<P>) {
        let middle = FIRST_STOPS..self.places.len().saturating_sub(LAST_STOPS);
        if !middle.is_empty() {
            self.places.drain(middle.clone());
            self.outline.stops.drain(middle);
        }
        (self.outline, self.places)
    }
}

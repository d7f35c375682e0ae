//! How often each kind of prefix has come back, and how soon.
//!
//! A use counts against its kind at once, and for it when the prefix returns. So traffic that never
//! repeats is found out in a few requests, with no wait for anything to expire.

use std::array;

use cachecar_wire::Life;
use hashlink::LruCache;

use super::terms::Manner;

const MOST_KINDS: usize = 4096;
/// What a tally keeps of itself at each use, so that it follows a change in the traffic.
const MEMORY: f32 = 63.0 / 64.0;
/// How many uses a guess is worth. An app's guess is the tally of its whole scope.
const GUESSED: f32 = 4.0;

/// The chances that a prefix comes back within each [`Life`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Chance {
    pub once: [f32; 2],
    /// And then once more.
    pub twice: [f32; 2],
}

/// Prefixes that are likely to fare alike.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Kind {
    /// The hash of the tools and system prompt, which tells an app. The scope's, if those are new.
    pub app: u64,
    pub shape: Shape,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    pub past: Past,
    /// How many stops follow, up to a few. `None` within the tools and system prompt.
    pub from_end: Option<u8>,
    /// Whether the model has spoken in this prompt.
    pub has_history: bool,
}

/// With the life that would have spanned the gap since the last use, if any would.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Past {
    Never,
    /// Part of a burst: the request that came first has no answer yet.
    Awaited,
    Once(Option<Life>),
    Often(Option<Life>),
}

#[derive(Clone, Copy, Default)]
struct Tally {
    uses: f32,
    returns: Chance,
}

pub struct Odds {
    by_app: LruCache<Kind, Tally>,
    by_scope: LruCache<(u64, Shape), Tally>,
}

impl Default for Odds {
    fn default() -> Self {
        Self {
            by_app: LruCache::new(MOST_KINDS),
            by_scope: LruCache::new(MOST_KINDS),
        }
    }
}

impl Odds {
    pub fn chance(&self, scope: u64, kind: Kind, manner: Manner) -> Chance {
        let in_scope = self.by_scope.peek(&(scope, kind.shape)).copied();
        let in_app = self.by_app.peek(&kind).copied();
        let general = (in_scope.unwrap_or_default()).refine(kind.shape.guess(manner));
        in_app.unwrap_or_default().refine(general)
    }

    pub fn used(&mut self, scope: u64, kind: Kind) {
        self.update(scope, kind, |tally| {
            tally.uses = tally.uses * MEMORY + 1.0;
            tally.returns = tally.returns.times(MEMORY);
        });
    }

    pub fn returned(&mut self, scope: u64, kind: Kind, within: Life) {
        self.update(scope, kind, |it| count(&mut it.returns.once, within));
    }

    pub fn returned_again(&mut self, scope: u64, kind: Kind, within: Life) {
        self.update(scope, kind, |it| count(&mut it.returns.twice, within));
    }

    fn update(&mut self, scope: u64, kind: Kind, change: impl Fn(&mut Tally)) {
        let changed = |tally: Option<&Tally>| {
            let mut tally = tally.copied().unwrap_or_default();
            change(&mut tally);
            tally
        };
        let in_app = changed(self.by_app.get(&kind));
        self.by_app.insert(kind, in_app);
        let in_scope = changed(self.by_scope.get(&(scope, kind.shape)));
        self.by_scope.insert((scope, kind.shape), in_scope);
    }
}

/// What came back within the short life came back within the long one too.
fn count(returns: &mut [f32; 2], within: Life) {
    for returns in &mut returns[within as usize..] {
        *returns += 1.0;
    }
}

impl Tally {
    fn refine(self, guess: Chance) -> Chance {
        let mean = |returns: f32, guess| {
            (returns.min(self.uses) + guess * GUESSED) / (self.uses + GUESSED)
        };
        self.returns.zip(guess, mean)
    }
}

impl Past {
    pub fn within(self) -> Option<Life> {
        match self {
            Self::Once(life) | Self::Often(life) => life,
            Self::Never | Self::Awaited => None,
        }
    }
}

impl Shape {
    /// The end of a prompt that has not been sent before.
    pub fn newest(has_history: bool) -> Self {
        Self {
            past: Past::Never,
            from_end: Some(0),
            has_history,
        }
    }

    /// Where nothing is known, it leans to what the provider does when it is left alone.
    fn guess(self, manner: Manner) -> Chance {
        let once = match self.past {
            Past::Never if manner == Manner::OptOut => [1.0, 1.0],
            Past::Never if self.has_history => [0.8, 0.8],
            Past::Never => [0.35, 0.35],
            Past::Awaited => [0.0, 0.0],
            Past::Once(gap) | Past::Often(gap) => match gap {
                Some(Life::Short) => [0.8, 0.8],
                Some(Life::Long) => [0.1, 0.85],
                None => [0.1, 0.2],
            },
        };
        let twice = once.map(|it| it * it);
        Chance { once, twice }
    }
}

impl Chance {
    pub fn times(self, factor: f32) -> Self {
        self.zip(self, |it, _| it * factor)
    }

    pub fn max(self, other: Self) -> Self {
        self.zip(other, f32::max)
    }

    fn zip(self, other: Self, join: impl Fn(f32, f32) -> f32) -> Self {
        Self {
            once: array::from_fn(|life| join(self.once[life], other.once[life])),
            twice: array::from_fn(|life| join(self.twice[life], other.twice[life])),
        }
    }
}

/// How often the provider has read a prefix that it should have had.
#[derive(Clone, Copy, Default)]
pub struct Trust {
    expected: f32,
    read: f32,
}

impl Trust {
    /// Doubt costs nothing where it stops a write, but where it buys an object it must be firm.
    pub fn share(self, manner: Manner) -> f32 {
        let benefit = if manner == Manner::Objects { 3.0 } else { 1.0 };
        (self.read + benefit) / (self.expected + benefit)
    }

    pub fn note(&mut self, was_read: bool) {
        self.expected = self.expected * 0.95 + 1.0;
        self.read = self.read * 0.95 + f32::from(was_read);
    }

    /// At each request. A provider that is not asked can't show that it has mended.
    pub fn fade(&mut self) {
        self.expected *= 0.995;
        self.read *= 0.995;
    }
}

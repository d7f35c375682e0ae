//! What a provider's prompt cache costs, in multiples of plain input.

use std::time::Duration;

use cachecar_wire::Life;

pub const READ: f32 = 0.1;
pub const MOST_MARKS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    pub manner: Manner,
    pub short: Lease,
    pub long: Option<Lease>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Manner {
    /// Nothing is cached unless it is marked.
    OptIn,
    /// The whole prompt is written, and charged for, unless the request says otherwise.
    OptOut,
    /// A free cache that promises nothing, and objects that are paid for. A read renews neither.
    Objects,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lease {
    pub lasts: Duration,
    pub price: f32,
}

impl Terms {
    pub const CLAUDE: Self = Self {
        manner: Manner::OptIn,
        short: Lease::of(5, 1.25),
        long: Some(Lease::of(60, 2.0)),
    };
    pub const OPENAI: Self = Self {
        manner: Manner::OptOut,
        short: Lease::of(30, 1.25),
        long: Some(Lease::of(12 * 60, 2.5)),
    };
    /// An object costs its input once more, and about 0.3 for five minutes of storage.
    pub const GEMINI: Self = Self {
        manner: Manner::Objects,
        short: Lease::of(5, 1.3),
        long: None,
    };

    pub fn lease(&self, life: Life) -> Lease {
        match life {
            Life::Short => self.short,
            Life::Long => self.long.unwrap_or(self.short),
        }
    }

    /// The shortest life that outlasts a gap between two uses.
    pub fn spanning(&self, gap: Duration) -> Option<Life> {
        let mut lives = [Life::Short, Life::Long].into_iter();
        lives.find(|&life| gap < self.lease(life).lasts)
    }
}

impl Lease {
    const fn of(minutes: u64, price: f32) -> Self {
        Self {
            lasts: Duration::from_mins(minutes),
            price,
        }
    }
}

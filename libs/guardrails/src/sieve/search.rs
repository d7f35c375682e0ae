//! Finds a rule's matches in a text as it is written and as it folds, in one order.
//!
//! Neither reading is enough. A zero-width space may hide a word or be all that sets it apart, and
//! a footnote's `¹` folds into the number before it.

use std::cmp::Reverse;
use std::ops::Range;

use super::Pass;
use crate::find::{Folding, Place, Setting};

pub struct Search<'a> {
    folding: &'a Folding,
    written: &'a str,
    /// Absent while it would be the same.
    folded: Option<&'a str>,
    is_whole: bool,
    /// What is before this is only context.
    pub at: Place,
    /// The next match of each reading, once it has been looked for.
    ahead: [Option<Option<Found>>; 2],
}

/// Its places are those of the written text.
#[derive(Clone)]
pub struct Found {
    /// Where the pattern's match begins, which may be a little before the value.
    pub from: usize,
    /// `None` until the text that follows has told what this is.
    pub value: Option<Range<usize>>,
}

impl<'a> Search<'a> {
    pub fn new(
        folding: &'a Folding,
        written: &'a str,
        folded: Option<&'a str>,
        at: Place,
        is_whole: bool,
    ) -> Self {
        Self {
            folding,
            written,
            folded,
            is_whole,
            at,
            ahead: [None, None],
        }
    }

    /// The first match from `at` on. Of two that begin together, the longer.
    pub fn next(&mut self, pass: &mut Pass<'_>) -> Option<Found> {
        let at = self.at.written;
        for ahead in &mut self.ahead {
            ahead.take_if(|it| it.as_ref().is_some_and(|found| found.from < at));
        }
        if self.ahead[0].is_none() {
            self.ahead[0] = Some(confirmed(pass, self.written, at, self.is_whole));
        }
        if let (None, Some(folded)) = (&self.ahead[1], self.folded) {
            let found = confirmed(pass, folded, self.at.folded, self.is_whole);
            self.ahead[1] = Some(found.map(|found| self.as_written(found)));
        }
        let found = self.ahead.iter().flatten().flatten();
        let first = found.min_by_key(|it| (it.from, it.value.as_ref().map(|it| Reverse(it.end))));
        first.filter(|_| pass.halt.is_none()).cloned()
    }

    pub fn skip_to(&mut self, written: usize) {
        self.at = self.last_within(Place {
            written,
            folded: usize::MAX,
        });
    }

    /// The last place that is past `limit` in neither reading.
    pub fn last_within(&self, limit: Place) -> Place {
        if self.folded.is_none() {
            return Place {
                folded: limit.written,
                ..limit
            };
        }
        let is_within = |it: &Place| it.written <= limit.written && it.folded <= limit.folded;
        self.places()
            .take_while(is_within)
            .last()
            .unwrap_or(self.at)
    }

    /// A match takes in all of a letter that it has a part of, and nothing invisible at its ends.
    fn as_written(&self, found: Found) -> Found {
        let start = |folded| {
            let written = usize::MAX;
            self.last_within(Place { written, folded }).written
        };
        let end = |folded| {
            let place = self.places().find(|it| it.folded >= folded);
            place.map_or(self.written.len(), |it| it.written)
        };
        Found {
            from: start(found.from),
            value: found.value.map(|it| start(it.start)..end(it.end)),
        }
    }

    fn places(&self) -> impl Iterator<Item = Place> {
        self.folding.places(self.written, self.at)
    }
}

/// The first match in one reading that is what its pattern takes it for.
fn confirmed(pass: &mut Pass<'_>, text: &str, mut from: usize, is_whole: bool) -> Option<Found> {
    loop {
        let found = pass.find(text, from)?;
        pass.check_clock();
        from = found.start;
        let value = match pass.rule.shape {
            None => Some(found),
            Some(_) if !is_whole && Setting::is_open(&text[found.end..]) => None,
            Some(shape) => match shape.confirm(text, found) {
                Some(value) => Some(value),
                None => {
                    from = text.ceil_char_boundary(from + 1);
                    continue;
                }
            },
        };
        return Some(Found { from, value });
    }
}

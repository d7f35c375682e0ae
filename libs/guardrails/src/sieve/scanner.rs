//! Reads plain text as it arrives, holding back the tail that a match could span.

use std::ops::Range;

use super::{Edit, Pass, Rule, Search};
use crate::find::{Place, Threads};

#[derive(Default)]
pub struct Scanner {
    /// A little settled text for context, and from `start` on, the tail.
    text: String,
    /// The same, from when it first differs.
    folded: Option<String>,
    start: Place,
    attempts: Attempts,
    /// The text is JSON, so the `2019` of `\u2019` is no text of its own.
    pub has_escapes: bool,
    /// If set, a match counts only when one of these places is in it or just before it.
    marks: Option<Vec<usize>>,
}

/// The live attempts at the rule's pattern in each reading, and at its own output.
#[derive(Default)]
struct Attempts {
    written: Threads,
    folded: Threads,
    own: Threads,
}

impl Scanner {
    /// For a text that follows `context`.
    pub fn after(context: &str) -> Self {
        Self {
            text: context.into(),
            start: Place {
                written: context.len(),
                folded: 0,
            },
            ..Self::default()
        }
    }

    pub fn near_marks() -> Self {
        Self {
            marks: Some(Vec::new()),
            ..Self::default()
        }
    }

    /// Marks a place in the next piece.
    pub fn mark(&mut self, at: usize) {
        self.marks
            .get_or_insert_default()
            .push(self.text.len() + at);
    }

    fn passes_over(&self, found: &Range<usize>) -> bool {
        let Some(marks) = &self.marks else {
            return self.has_escapes && is_within_escape(&self.text, found);
        };
        let before = self.text.floor_char_boundary(found.start.saturating_sub(1));
        let next = marks.get(marks.partition_point(|&at| at < before));
        next.is_none_or(|&at| at >= found.end)
    }

    /// Returns the text that is newly settled, and the edits to make in it.
    pub fn push(&mut self, pass: &mut Pass<'_>, piece: &str, is_last: bool) -> (String, Vec<Edit>) {
        let rule = pass.rule;
        self.append(rule, piece);
        let is_whole = is_last || pass.halt.is_some();
        let (text, folded) = (self.text.as_str(), self.folded.as_deref());
        let mut search = Search::new(&rule.folding, text, folded, self.start, is_whole);
        let mut edits = Vec::new();
        let end = loop {
            let horizon = if is_last || pass.halt.is_some() {
                text.len()
            } else {
                pass.check_clock();
                let horizon = self.attempts.horizon(rule, text, folded, search.at);
                search.last_within(horizon).written
            };
            let found = (search.at.written < horizon).then(|| search.next(pass));
            let Some(found) = found.flatten().filter(|found| found.from < horizon) else {
                break horizon;
            };
            let Some(value) = found.value else {
                break found.from;
            };
            search.skip_to(value.end);
            if !self.passes_over(&value) {
                edits.extend(pass.settle(text, value));
            }
            // Attempts that began inside the match no longer count, and may stand for some that do.
            self.attempts = Attempts::default();
        };
        search.skip_to(end);

        let start = self.start.written;
        let settled = text[start..end].to_owned();
        for (range, _) in &mut edits {
            *range = range.start - start..range.end - start;
        }
        self.start = search.at;
        self.forget_all_but(rule.context());
        (settled, edits)
    }

    fn append(&mut self, rule: &Rule, piece: &str) {
        if self.folded.is_none() && rule.folding.changes(piece) {
            self.folded = Some(self.text.clone());
            self.start.folded = self.start.written;
        }
        self.text += piece;
        if let Some(folded) = &mut self.folded {
            rule.folding.append(piece, folded);
        }
    }

    /// Keeps this much of the settled text.
    fn forget_all_but(&mut self, context: usize) {
        let forget = |text: &mut String, start: &mut usize| {
            let dropped = text.floor_char_boundary(start.saturating_sub(context));
            text.drain(..dropped);
            *start -= dropped;
            dropped
        };
        if let Some(folded) = &mut self.folded {
            let dropped = forget(folded, &mut self.start.folded);
            self.attempts.folded.shift(dropped);
        }
        let dropped = forget(&mut self.text, &mut self.start.written);
        self.attempts.written.shift(dropped);
        self.attempts.own.shift(dropped);
        if let Some(marks) = &mut self.marks {
            marks.retain(|&at| at >= dropped);
            marks.iter_mut().for_each(|at| *at -= dropped);
        }
    }

    pub fn held(&self) -> usize {
        self.text.len() - self.start.written
    }
}

impl Attempts {
    /// In each reading, the first place where more text could start, change or undo a match.
    fn horizon(&mut self, rule: &Rule, text: &str, folded: Option<&str>, from: Place) -> Place {
        let written = rule.finder.horizon(&mut self.written, text, from.written);
        let own = rule.own_output.as_ref();
        let own = own.map(|own| own.horizon(&mut self.own, text, from.written));
        let folded = folded.map(|it| rule.finder.horizon(&mut self.folded, it, from.folded));
        Place {
            written: written.min(own.unwrap_or(usize::MAX)),
            folded: folded.unwrap_or(usize::MAX),
        }
    }
}

fn is_within_escape(text: &str, found: &Range<usize>) -> bool {
    (found.start.saturating_sub(5)..found.start).any(|at| match text.as_bytes()[at..] {
        [b'\\', b'u', ..] => {
            let digits = &text.as_bytes()[at + 2..found.end];
            digits.len() <= 4 && digits.iter().all(u8::is_ascii_hexdigit)
        }
        [b'\\', b'b' | b'f' | b'n' | b'r' | b't', ..] => found.end == at + 2,
        _ => false,
    })
}

//! Reads plain text as it arrives, holding back the tail that a match could span.

use std::ops::Range;

use super::{Edit, Pass};
use crate::find::Threads;

#[derive(Default)]
pub struct Scanner {
    /// A little settled text for context, and from `start` on, the tail.
    text: String,
    start: usize,
    /// The live attempts at the rule's pattern, and at its own output.
    threads: [Threads; 2],
    /// The text is JSON, so the `2019` of `\u2019` is no text of its own.
    pub has_escapes: bool,
    /// If set, a match counts only when one of these places is in it or just before it.
    marks: Option<Vec<usize>>,
}

impl Scanner {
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
        self.text += piece;
        let mut edits = Vec::new();
        let mut at = self.start;
        let end = loop {
            let horizon = if is_last || pass.halt.is_some() {
                self.text.len()
            } else {
                self.horizon(pass, at)
            };
            let found = (at < horizon).then(|| pass.find(&self.text, at)).flatten();
            let Some(found) = found.filter(|found| found.start < horizon) else {
                break horizon;
            };
            at = if self.passes_over(&found) {
                found.end
            } else {
                pass.settle(&self.text, found, &mut edits)
            };
            // Attempts that began inside the match no longer count, and may stand for some that do.
            self.threads = Default::default();
        };

        let settled = self.text[self.start..end].to_owned();
        for (range, _) in &mut edits {
            *range = range.start - self.start..range.end - self.start;
        }
        let context = end.saturating_sub(pass.rule.context());
        let dropped = self.text.floor_char_boundary(context);
        self.text.drain(..dropped);
        self.threads.iter_mut().for_each(|it| it.shift(dropped));
        if let Some(marks) = &mut self.marks {
            marks.retain(|&at| at >= dropped);
            marks.iter_mut().for_each(|at| *at -= dropped);
        }
        self.start = end - dropped;
        (settled, edits)
    }

    fn horizon(&mut self, pass: &mut Pass<'_>, from: usize) -> usize {
        pass.check_clock();
        let [threads, own_threads] = &mut self.threads;
        let horizon = pass.rule.finder.horizon(threads, &self.text, from);
        let own = pass.rule.own_output.as_ref();
        own.map_or(horizon, |own| {
            own.horizon(own_threads, &self.text, from).min(horizon)
        })
    }

    pub fn held(&self) -> usize {
        self.text.len() - self.start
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

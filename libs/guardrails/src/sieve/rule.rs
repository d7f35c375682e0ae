//! What to look for and what to do with it; and one use of that on one request.

use std::ops::Range;
use std::time::Instant;

use super::Edit;
use crate::find::{Finder, Pattern, Shape};
use crate::vault::{Owner, Vault};

/// Enough of the text before a match for any assertion, checksum or escape to look back on.
const CONTEXT: usize = 8;

pub struct Rule {
    pub finder: Finder,
    pub shape: Option<Shape>,
    /// What this rule's step writes, where the rule would match in that. Such a match is left
    /// alone, so a second reading does not turn `Acme Corp` into `Acme Corp Corp`.
    pub own_output: Option<Pattern>,
    pub effect: Effect,
}

pub enum Effect {
    Write(String),
    /// Swaps the match for a numbered placeholder with this label.
    Swap(String),
    Restore,
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    Matched,
    TimedOut,
    /// The step has already been given up on.
    Skipped,
}

pub struct Pass<'a> {
    pub rule: &'a Rule,
    pub vault: &'a mut Vault,
    pub owner: Owner,
    pub deadline: Instant,
    /// The step only wants to know whether anything matches.
    pub only_watches: bool,
    /// The text is not the model's own, so a match in it is cut out and stops nothing.
    pub is_echo: bool,
    /// Once this is set, text goes through untouched. The caller decides whether to send it.
    pub halt: Option<Halt>,
    pub has_edited: bool,
}

impl Rule {
    pub fn new(finder: Finder, effect: Effect) -> Self {
        Self {
            finder,
            shape: None,
            own_output: None,
            effect,
        }
    }

    /// How many bytes before a match can bear on it.
    pub fn context(&self) -> usize {
        CONTEXT + self.own_length()
    }

    fn own_length(&self) -> usize {
        let own = self.own_output.as_ref();
        own.and_then(Pattern::longest).unwrap_or(0)
    }

    fn is_own_output(&self, text: &str, found: &Range<usize>) -> bool {
        let Some(own) = &self.own_output else {
            return false;
        };
        let near = &text[..text.ceil_char_boundary(found.start + self.own_length())];
        let mut from = text.floor_char_boundary(found.end.saturating_sub(self.own_length()));
        while from <= found.start
            && let Some(written) = own.find(near, from)
        {
            if written.start <= found.start && found.end <= written.end {
                return true;
            }
            from = text.ceil_char_boundary(written.start + 1);
        }
        false
    }
}

impl Pass<'_> {
    /// The edits to a whole text, read as it stands.
    pub fn edits(&mut self, text: &str) -> Vec<Edit> {
        let mut edits = Vec::new();
        let mut at = 0;
        while let Some(found) = self.find(text, at) {
            at = self.settle(text, found, &mut edits);
        }
        edits
    }

    pub fn find(&self, text: &str, from: usize) -> Option<Range<usize>> {
        if self.halt.is_some() {
            return None;
        }
        self.rule.finder.find(text, from)
    }

    /// Deals with what `find` found, and returns where to look next.
    pub fn settle(&mut self, text: &str, found: Range<usize>, edits: &mut Vec<Edit>) -> usize {
        self.check_clock();
        let confirmed = match self.rule.shape {
            Some(shape) => shape.confirm(text, found.clone()),
            None => Some(found.clone()),
        };
        let Some(found) = confirmed else {
            return text.ceil_char_boundary(found.start + 1);
        };
        let end = found.end;
        if !self.rule.is_own_output(text, &found)
            && let Some(replacement) = self.replacement(&text[found.clone()])
        {
            self.has_edited = true;
            edits.push((found, replacement));
        }
        end
    }

    pub fn check_clock(&mut self) {
        if self.halt.is_none() && Instant::now() > self.deadline {
            self.halt = Some(Halt::TimedOut);
        }
    }

    fn replacement(&mut self, found: &str) -> Option<String> {
        match (&self.rule.effect, self.only_watches, self.is_echo) {
            (_, true, true) => None,
            (Effect::Stop, false, true) => Some("[removed]".into()),
            (Effect::Stop, ..) | (_, true, _) => {
                self.halt = Some(Halt::Matched);
                None
            }
            (Effect::Write(text), ..) => Some(text.clone()),
            (Effect::Swap(label), ..) => Some(self.vault.swap(self.owner, label, found)),
            (Effect::Restore, ..) => self.vault.restore(self.owner, found),
        }
    }
}

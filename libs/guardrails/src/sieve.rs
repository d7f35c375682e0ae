//! Applies one rule to one text, whole or piece by piece, with the same result either way.
//!
//! A text is read three ways in turn. The JSON in it, such as tool arguments, goes string by
//! string, so that an edit breaks nothing. Then all of it goes with its escapes decoded, so that
//! they hide nothing. Last it goes as it stands. Each time it is also searched in its folded form.

mod escapes;
mod json;
mod rule;
mod scanner;
mod search;
#[cfg(test)]
mod tests;

use std::ops::Range;

use escapes::{EscapeScanner, escape, nested_escape, unescape};
use json::JsonScanner;
pub use rule::{Effect, Halt, Pass, Rule};
use scanner::Scanner;
use search::Search;

/// A part of a text, and what takes its place.
pub type Edit = (Range<usize>, String);

/// The most that is read at once, which bounds what is read again after a match.
const BITE: usize = 256;

/// A text on its way through a rule.
#[derive(Default)]
pub struct Sieve {
    has_begun: bool,
    json: JsonScanner,
    escaped: EscapeScanner,
    plain: Scanner,
}

impl Sieve {
    /// Takes the next piece, and returns the text that no later piece can affect.
    pub fn push(&mut self, pass: &mut Pass<'_>, mut piece: &str, is_last: bool) -> String {
        let mut output = String::new();
        while !is_last && piece.len() > BITE {
            let (bite, rest) = piece.split_at(piece.floor_char_boundary(BITE));
            output += &self.bite(pass, bite, false);
            piece = rest;
        }
        output + &self.bite(pass, piece, is_last)
    }

    fn bite(&mut self, pass: &mut Pass<'_>, piece: &str, is_last: bool) -> String {
        if !self.has_begun && !piece.trim_start().is_empty() {
            self.has_begun = true;
            self.plain.has_escapes = opens_as_json(piece);
        }
        let piece = self.json.push(pass, piece, is_last);
        let piece = self.escaped.push(pass, &piece, is_last);
        let (text, edits) = self.plain.push(pass, &piece, is_last);
        if edits.is_empty() {
            text
        } else {
            apply(&text, &edits)
        }
    }

    /// How many bytes are being held back.
    pub fn held(&self) -> usize {
        self.plain.held() + self.escaped.held() + self.json.held()
    }

    /// How many of those are an unfinished escape or number, which the rule has yet to see.
    pub fn unread(&self) -> usize {
        self.escaped.unread() + self.json.unread()
    }
}

/// A whole text after the rule, if that changes it.
pub fn rewrite(pass: &mut Pass<'_>, text: &str) -> Option<String> {
    if !opens_as_json(text) && memchr::memchr2(b'{', b'\\', text.as_bytes()).is_none() {
        let edits = pass.edits(text);
        return (!edits.is_empty()).then(|| apply(text, &edits));
    }
    // One look at all the strings together is far quicker than one at each, and mostly enough.
    let may_match = |text: &str| pass.halt.is_none() && pass.rule.may_match(text);
    if !pass.rule.finder.is_anchored()
        && !may_match(text)
        && !unescape(text, escape).is_some_and(|text| may_match(&text))
        && !unescape(text, nested_escape).is_some_and(|text| may_match(&text))
    {
        return None;
    }
    Some(Sieve::default().push(pass, text, true)).filter(|edited| edited != text)
}

fn opens_as_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[', '"'])
}

pub fn apply(text: &str, edits: &[Edit]) -> String {
    let mut edited = String::with_capacity(text.len());
    let mut copied = 0;
    for (range, replacement) in edits {
        edited += &text[copied..range.start];
        edited += replacement;
        copied = range.end;
    }
    edited + &text[copied..]
}

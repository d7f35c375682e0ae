//! Word lists.
//!
//! A sorted list serves as a trie, so that fifty thousand words cost no more than their text. A
//! regex of that size would take seconds to build, and could not treat scripts differently.

use std::collections::BTreeSet;
use std::ops::Range;

use cachecar_crds::chain::fold_case;

use super::spelling;

pub struct Words {
    sorted: Box<[Box<[u8]>]>,
    /// Where in `sorted` the words that begin with each byte start, and where the last ones end.
    by_first_byte: Box<[usize]>,
    /// The bytes of a text, in any case, at which a word could begin.
    may_begin: Box<[bool; 256]>,
    ignore_case: bool,
    whole_words: bool,
}

/// What the list makes of the text from one place on.
#[derive(Default)]
struct Attempt {
    /// Where the longest word ends.
    end: Option<usize>,
    /// Whether more text could change that.
    is_open: bool,
}

impl Words {
    pub fn new(words: &BTreeSet<String>, ignore_case: bool, whole_words: bool) -> Self {
        let others = words
            .iter()
            .flat_map(|it| spelling::of_word(it, ignore_case));
        let all: BTreeSet<String> = words.iter().cloned().chain(others).collect();
        let sorted: Box<[Box<[u8]>]> = all.into_iter().map(|it| it.into_bytes().into()).collect();
        let start_of = |byte| sorted.partition_point(|it| it.first().map(|&it| it.into()) < byte);
        let by_first_byte: Box<[usize]> = (0..=256_u16).map(Some).map(start_of).collect();
        let is_first =
            |byte: u8| by_first_byte[usize::from(byte)] < by_first_byte[usize::from(byte) + 1];
        let may_begin = |byte: u8| match byte {
            _ if !ignore_case => is_first(byte),
            // 0xe3 to 0xe9 begin Chinese and Japanese letters, which have no case.
            ..0xc0 | 0xe3..=0xe9 => is_first(byte.to_ascii_lowercase()),
            _ => true,
        };
        Self {
            may_begin: std::array::from_fn(|byte| may_begin(byte as u8)).into(),
            by_first_byte,
            sorted,
            ignore_case,
            whole_words,
        }
    }

    pub fn find(&self, text: &str, from: usize) -> Option<Range<usize>> {
        self.starts(text, from)
            .find_map(|start| Some(start..self.attempt(text, start).end?))
    }

    pub fn horizon(&self, text: &str, from: usize) -> usize {
        self.starts(text, from)
            .find(|&start| self.attempt(text, start).is_open)
            .unwrap_or(text.len())
    }

    /// The places at which a word could begin.
    fn starts(&self, text: &str, from: usize) -> impl Iterator<Item = usize> {
        let is_inside = |at: usize| {
            let (before, after) = text.split_at(at);
            before.chars().next_back().is_some_and(joins) && after.starts_with(joins)
        };
        let bytes = (from..).zip(text[from..].bytes());
        bytes
            .filter(|&(_, byte)| self.may_begin[usize::from(byte)])
            .map(|(at, _)| at)
            .filter(move |&at| !(self.whole_words && is_inside(at)))
    }

    fn attempt(&self, text: &str, start: usize) -> Attempt {
        let mut attempt = Attempt::default();
        let mut words = &*self.sorted;
        let mut depth = 0;
        let mut letters = text[start..].char_indices().peekable();
        while let Some((at, letter)) = letters.next() {
            let mut wanted = if self.ignore_case {
                fold_case(letter)
            } else {
                letter
            };
            if letter.is_whitespace() {
                wanted = ' ';
            }
            for &byte in wanted.encode_utf8(&mut [0; 4]).as_bytes() {
                words = self.narrow(words, depth, byte);
                depth += 1;
            }
            let Some(shortest) = words.first() else {
                return attempt;
            };
            // The space in a phrase stands for any run of white space, line breaks included.
            while wanted == ' ' && letters.next_if(|it| it.1.is_whitespace()).is_some() {}
            let is_accent = matches!(letter, '\u{300}'..='\u{36f}');
            let needs_edge = self.whole_words && (joins(letter) || is_accent);
            if shortest.len() == depth {
                if !(needs_edge && letters.peek().is_some_and(|it| joins(it.1))) {
                    attempt.end = Some(start + at + letter.len_utf8());
                }
                if words.len() == 1 && !needs_edge {
                    return attempt;
                }
            }
        }
        attempt.is_open = true;
        attempt
    }

    /// Of words that agree up to `depth`, those that go on with `byte`.
    fn narrow<'a>(&'a self, words: &'a [Box<[u8]>], depth: usize, byte: u8) -> &'a [Box<[u8]>] {
        if depth == 0 {
            let byte = usize::from(byte);
            return &words[self.by_first_byte[byte]..self.by_first_byte[byte + 1]];
        }
        let words = &words[words.partition_point(|word| word.get(depth) < Some(&byte))..];
        &words[..words.partition_point(|word| word[depth] == byte)]
    }
}

/// Whether a letter makes one word with the letters beside it. In Thai, Chinese, Japanese and
/// their neighbours no space marks where a word ends.
fn joins(letter: char) -> bool {
    if letter.is_ascii() {
        return letter.is_ascii_alphanumeric();
    }
    letter.is_alphanumeric()
        && !matches!(letter, '\u{e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{2e80}'..)
}

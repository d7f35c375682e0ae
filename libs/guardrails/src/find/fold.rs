//! A text as its reader takes it: `ｍｏｏｎ` and `ﬁ` in their plain forms, and nothing invisible.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;
use unicode_normalization::UnicodeNormalization;

/// For each letter of the basic plane, whether it folds. Working that out takes far longer.
static FOLDS: LazyLock<Box<[u64]>> = LazyLock::new(|| {
    let mut bits = vec![0; 0x10000 / 64];
    for letter in ('\u{80}'..='\u{ffff}').filter(|&it| differs(it)) {
        bits[letter as usize / 64] |= 1 << (letter as usize % 64);
    }
    bits.into()
});

/// Folds letter by letter, so that where a text is split makes no difference.
#[derive(Clone, Default)]
pub struct Folding {
    /// A pattern that names `，` or U+200B means that very letter.
    pub kept: Box<[RangeInclusive<char>]>,
}

/// One place in a text, as written and as folded.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub written: usize,
    pub folded: usize,
}

impl Folding {
    pub fn changes(&self, text: &str) -> bool {
        !text.is_ascii() && self.letters_that_fold(text).next().is_some()
    }

    /// The folded text, if that is another.
    pub fn apply(&self, text: &str) -> Option<String> {
        self.changes(text).then(|| {
            let mut folded = String::with_capacity(text.len());
            self.append(text, &mut folded);
            folded
        })
    }

    pub fn append(&self, text: &str, folded: &mut String) {
        let mut copied = 0;
        for (at, letter) in self.letters_that_fold(text) {
            *folded += &text[copied..at];
            folded.extend(plain_form(letter));
            copied = at + letter.len_utf8();
        }
        *folded += &text[copied..];
    }

    /// The places between the letters of `text`, from `start` on.
    pub fn places(&self, text: &str, start: Place) -> impl Iterator<Item = Place> {
        let after = text[start.written..].chars().scan(start, |place, letter| {
            place.written += letter.len_utf8();
            place.folded += match self.folds(letter) {
                true => plain_form(letter).map(char::len_utf8).sum(),
                false => letter.len_utf8(),
            };
            Some(*place)
        });
        std::iter::once(start).chain(after)
    }

    fn letters_that_fold(&self, text: &str) -> impl Iterator<Item = (usize, char)> {
        let mut at = 0;
        let outside_ascii = std::iter::from_fn(move || {
            let start = at + text.as_bytes()[at..].iter().position(|it| !it.is_ascii())?;
            let letter = text[start..].chars().next()?;
            at = start + letter.len_utf8();
            Some((start, letter))
        });
        outside_ascii.filter(|it| self.folds(it.1))
    }

    fn folds(&self, letter: char) -> bool {
        let code = letter as usize;
        let folds = match code {
            ..0x80 => false,
            0x80..0x10000 => FOLDS[code / 64] >> (code % 64) & 1 == 1,
            _ => differs(letter),
        };
        folds && !self.kept.iter().any(|kept| kept.contains(&letter))
    }
}

fn differs(letter: char) -> bool {
    !plain_form(letter).eq([letter])
}

/// NFKC, which leaves the hyphens that typographers and some models put into numbers.
fn plain_form(letter: char) -> impl Iterator<Item = char> {
    let is_invisible = CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(letter)
        || (letter.is_control() && !letter.is_whitespace());
    let visible = (!is_invisible).then_some(letter);
    visible.into_iter().nfkc().map(|letter| match letter {
        '\u{2010}' | '\u{2012}' | '\u{2212}' => '-',
        _ => letter,
    })
}

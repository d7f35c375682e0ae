//! Backslash escapes, and the reading of a text that decodes them wherever they are.
//!
//! JSON inside a JSON string, a list quoted in prose and Python's `str(dict)` all write a line
//! break as `\n`, which would glue an `n` to the word or number after it.

use super::{Edit, Pass, Scanner};

/// Enough for strings that are nested four deep.
const MOST_BACKSLASHES: usize = 16;

type Decode = fn(&str, bool) -> Option<(char, usize)>;

/// Finds the matches that hold an escape or follow one.
pub struct EscapeScanner {
    /// What has not been sent on. The first `decoded` bytes are also in `scanner`, as its tail.
    raw: String,
    decoded: usize,
    scanner: Scanner,
}

impl Default for EscapeScanner {
    fn default() -> Self {
        Self {
            raw: String::new(),
            decoded: 0,
            scanner: Scanner::near_marks(),
        }
    }
}

impl EscapeScanner {
    pub fn push(&mut self, pass: &mut Pass<'_>, piece: &str, is_last: bool) -> String {
        self.raw += piece;
        let mut piece = String::new();
        loop {
            let unread = &self.raw[self.decoded..];
            let plain = unread.find('\\').unwrap_or(unread.len());
            piece += &unread[..plain];
            self.decoded += plain;
            let Some((letter, length)) = nested_escape(&unread[plain..], is_last) else {
                break;
            };
            if length > 1 {
                self.scanner.mark(piece.len());
            }
            piece.push(letter);
            self.decoded += length;
        }
        let (settled, edits) = self.scanner.push(pass, &piece, is_last);
        let mut output = String::new();
        let sent = splice(
            &mut &*self.raw,
            nested_escape,
            settled.len(),
            edits,
            &mut output,
        );
        self.raw.drain(..sent);
        self.decoded -= sent;
        output
    }

    pub fn held(&self) -> usize {
        self.raw.len()
    }

    pub fn unread(&self) -> usize {
        self.raw.len() - self.decoded
    }
}

/// Moves to `output` as much of `rest` as decodes to `length` bytes, with `edits`, whose places are
/// those in the decoded text. Returns how much it took.
pub fn splice(
    rest: &mut &str,
    decode: Decode,
    length: usize,
    edits: impl IntoIterator<Item = Edit>,
    output: &mut String,
) -> usize {
    let (before, mut done) = (rest.len(), 0);
    for (range, replacement) in edits {
        *output += take_decoded(rest, decode, range.start - done);
        take_decoded(rest, decode, range.len());
        *output += &replacement;
        done = range.end;
    }
    *output += take_decoded(rest, decode, length - done);
    before - rest.len()
}

/// As [`escape`], however often the backslash has been doubled. Quotes stay as they are.
pub fn nested_escape(text: &str, is_last: bool) -> Option<(char, usize)> {
    let run = text
        .bytes()
        .take(MOST_BACKSLASHES)
        .take_while(|&it| it == b'\\');
    let extra = run.count().checked_sub(1)?;
    Some(match escape(&text[extra..], is_last)? {
        ('\\' | '"', ..=2) => ('\\', 1),
        (letter, length) => (letter, extra + length),
    })
}

/// The text with all its escapes decoded, if it has any.
pub fn unescape(mut text: &str, decode: Decode) -> Option<String> {
    text.find('\\')?;
    let mut decoded = String::with_capacity(text.len());
    while let Some(at) = text.find('\\')
        && let Some((letter, length)) = decode(&text[at..], true)
    {
        decoded += &text[..at];
        decoded.push(letter);
        text = &text[at + length..];
    }
    Some(decoded + text)
}

pub fn take<'a>(rest: &mut &'a str, length: usize) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(length);
    taken
}

/// Takes as much as decodes to `wanted` bytes.
fn take_decoded<'a>(rest: &mut &'a str, decode: Decode, mut wanted: usize) -> &'a str {
    let mut length = 0;
    while let Some(plain) = memchr::memchr(b'\\', &rest.as_bytes()[length..length + wanted])
        && let Some((letter, escaped)) = decode(&rest[length + plain..], true)
    {
        wanted -= plain + letter.len_utf8();
        length += plain + escaped;
    }
    take(rest, length + wanted)
}

/// The letter that the escape at the start of `text` stands for, and the escape's length. `None`
/// if there is none, or if the rest of it may be yet to come. A wrong one stands for itself.
pub fn escape(text: &str, is_last: bool) -> Option<(char, usize)> {
    let letter = match text.strip_prefix('\\')?.bytes().next() {
        None if !is_last => return None,
        Some(b'u') => return unicode_escape(text.as_bytes(), is_last),
        Some(b'b') => '\u{8}',
        Some(b'f') => '\u{c}',
        Some(b'n') => '\n',
        Some(b'r') => '\r',
        Some(b't') => '\t',
        Some(itself @ (b'"' | b'\\' | b'/')) => itself.into(),
        _ => return Some(('\\', 1)),
    };
    Some((letter, 2))
}

fn unicode_escape(text: &[u8], is_last: bool) -> Option<(char, usize)> {
    let is_unfinished = |text: &[u8]| {
        let (mark, digits) = text.split_at(text.len().min(2));
        !is_last
            && text.len() < 6
            && br"\u".starts_with(mark)
            && digits.iter().all(u8::is_ascii_hexdigit)
    };
    let unit = |text: &[u8]| {
        let mut digits = text.strip_prefix(br"\u")?.get(..4)?.iter();
        digits.try_fold(0, |unit, &it| {
            Some(unit << 4 | char::from(it).to_digit(16)?)
        })
    };
    let Some(first) = unit(text) else {
        return (!is_unfinished(text)).then_some(('\\', 1));
    };
    let (code, length) = match (first, unit(&text[6..])) {
        (0xd800..0xdc00, Some(low @ 0xdc00..0xe000)) => {
            (0x10000 + ((first - 0xd800) << 10) + (low - 0xdc00), 12)
        }
        (0xd800..0xdc00, None) if is_unfinished(&text[6..]) => return None,
        _ => (first, 6),
    };
    let letter = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
    Some((letter, length))
}

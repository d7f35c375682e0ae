//! Finds the JSON in a text as it arrives, and shows a rule each string and number by itself.
//!
//! JSON is what the text opens with, or what follows a `{"` later on. Only its quotes and brackets
//! are followed, so it may be cut short or wrong, and every byte that no edit touches comes out as
//! it went in.

use cachecar_core::json::quote;

use super::{Pass, Scanner, apply};

#[derive(Default)]
pub struct JsonScanner {
    /// What has not been sent on. The first `decoded` bytes are also in `string`, as its tail.
    raw: String,
    decoded: usize,
    /// The string that is open.
    string: Option<Scanner>,
    /// How many brackets are open.
    depth: usize,
    /// The last letter outside a string that was not white space.
    last: Option<char>,
}

impl JsonScanner {
    pub fn push(&mut self, pass: &mut Pass<'_>, piece: &str, is_last: bool) -> String {
        let mut raw = std::mem::take(&mut self.raw) + piece;
        let mut rest = raw.as_str();
        let mut output = String::new();
        loop {
            let goes_on = if self.string.is_some() {
                self.read_string(pass, &mut rest, is_last, &mut output)
            } else {
                self.read_token(pass, &mut rest, is_last, &mut output)
            };
            if !goes_on {
                break;
            }
        }
        let sent = raw.len() - rest.len();
        raw.drain(..sent);
        self.raw = raw;
        output
    }

    pub fn held(&self) -> usize {
        self.raw.len()
    }

    /// Reads one letter, a number or a run of prose. Returns false if it needs more text first.
    fn read_token(
        &mut self,
        pass: &mut Pass<'_>,
        rest: &mut &str,
        is_last: bool,
        output: &mut String,
    ) -> bool {
        let Some(first) = rest.chars().next() else {
            return false;
        };
        let mut length = first.len_utf8();
        let mut edits = Vec::new();
        match (self.depth, self.last, first) {
            (0, None, '{' | '[') | (1.., _, '{' | '[') => self.depth += 1,
            (1.., _, '}' | ']') => self.depth -= 1,
            (0, None, '"') | (1.., _, '"') => self.string = Some(Scanner::default()),
            (0, Some('{'), '"') => (self.depth, self.string) = (1, Some(Scanner::default())),
            (1.., Some(':' | ',' | '['), '0'..='9' | '-') => {
                let is_past = |letter| !matches!(letter, '0'..='9' | '-' | '+' | '.' | 'e' | 'E');
                let may_end = is_last || pass.halt.is_some();
                let Some(end) = rest.find(is_past).or(may_end.then_some(rest.len())) else {
                    return false;
                };
                length = end;
                if rest[..end].parse::<f64>().is_ok() {
                    edits = pass.edits(&rest[..end]);
                }
            }
            (0, ..) if first != '{' && !first.is_whitespace() => {
                length = rest.find('{').unwrap_or(rest.len());
            }
            _ => {}
        }
        let token = take(rest, length);
        if edits.is_empty() {
            *output += token;
        } else {
            *output += &quote(&apply(token, &edits));
        }
        self.last = Some(first).filter(|it| !it.is_whitespace()).or(self.last);
        true
    }

    /// Reads on in the open string. Returns whether it has closed.
    fn read_string(
        &mut self,
        pass: &mut Pass<'_>,
        rest: &mut &str,
        is_last: bool,
        output: &mut String,
    ) -> bool {
        let mut piece = String::new();
        let is_closed = loop {
            let unread = &rest[self.decoded..];
            let plain = unread.find(['"', '\\']).unwrap_or(unread.len());
            piece += &unread[..plain];
            self.decoded += plain;
            let unread = &unread[plain..];
            let Some((letter, length)) = escape(unread, is_last) else {
                break unread.starts_with('"');
            };
            piece.push(letter);
            self.decoded += length;
        };

        let scanner = self.string.get_or_insert_default();
        let (settled, edits) = scanner.push(pass, &piece, is_closed || is_last);
        let unsent = rest.len();
        let mut done = 0;
        for (range, replacement) in edits {
            *output += take_decoded(rest, range.start - done);
            take_decoded(rest, range.len());
            let quoted = quote(&replacement);
            *output += &quoted[1..quoted.len() - 1];
            done = range.end;
        }
        *output += take_decoded(rest, settled.len() - done);
        self.decoded -= unsent - rest.len();
        if is_closed {
            *output += take(rest, 1);
            self.string = None;
        }
        is_closed
    }
}

/// The text with all its escapes decoded, if it has any.
pub fn unescape(mut text: &str) -> Option<String> {
    text.find('\\')?;
    let mut decoded = String::with_capacity(text.len());
    while let Some(at) = text.find('\\')
        && let Some((letter, length)) = escape(&text[at..], true)
    {
        decoded += &text[..at];
        decoded.push(letter);
        text = &text[at + length..];
    }
    Some(decoded + text)
}

fn take<'a>(rest: &mut &'a str, length: usize) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(length);
    taken
}

/// Takes as much as decodes to `wanted` bytes.
fn take_decoded<'a>(rest: &mut &'a str, mut wanted: usize) -> &'a str {
    let mut length = 0;
    while let Some(plain) = memchr::memchr(b'\\', &rest.as_bytes()[length..length + wanted])
        && let Some((letter, escaped)) = escape(&rest[length + plain..], true)
    {
        wanted -= plain + letter.len_utf8();
        length += plain + escaped;
    }
    take(rest, length + wanted)
}

/// The letter that the escape at the start of `text` stands for, and the escape's length. `None`
/// if there is none, or if the rest of it may be yet to come. A wrong one stands for itself.
fn escape(text: &str, is_last: bool) -> Option<(char, usize)> {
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

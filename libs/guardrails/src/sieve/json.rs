//! Finds the JSON in a text as it arrives, and shows a rule each string and number by itself.
//!
//! JSON is what the text opens with, or what follows a `{"` later on. Only its quotes and brackets
//! are followed, so it may be cut short or wrong, and every byte that no edit touches comes out as
//! it went in.

use cachecar_core::json::quote;

use super::escapes::{escape, splice, take};
use super::{Pass, Scanner, apply};
use crate::find::REACH;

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
    /// The start of the latest string. Before a colon, it is a name.
    name: String,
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

    pub fn unread(&self) -> usize {
        self.raw.len() - self.decoded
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
            (0, None, '"') | (1.., _, '"') => self.open_string(pass),
            (0, Some('{'), '"') => {
                self.depth = 1;
                self.open_string(pass);
            }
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

    /// An entity's checks see a member's name, as in `"version": "1.2.3.4"`.
    fn open_string(&mut self, pass: &Pass<'_>) {
        let is_named = self.last == Some(':') && self.name.len() < REACH;
        self.string = Some(match is_named && pass.rule.shape.is_some() {
            true => Scanner::after(&format!("{}: ", self.name)),
            false => Scanner::default(),
        });
        self.name.clear();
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

        if self.name.len() < REACH {
            self.name += &piece[..piece.ceil_char_boundary(REACH)];
        }
        let scanner = self.string.get_or_insert_default();
        let (settled, edits) = scanner.push(pass, &piece, is_closed || is_last);
        let quoted = edits.into_iter().map(|(range, replacement)| {
            let quoted = quote(&replacement);
            (range, quoted[1..quoted.len() - 1].to_owned())
        });
        self.decoded -= splice(rest, escape, settled.len(), quoted, output);
        if is_closed {
            *output += take(rest, 1);
            self.string = None;
        }
        is_closed
    }
}

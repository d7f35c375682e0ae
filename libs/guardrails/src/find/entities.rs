//! What each kind of personal data looks like, and the checks that tell it from other numbers.

use std::net::IpAddr;
use std::ops::Range;

use cachecar_crds::chain::spec::Entity;

use super::Setting;

/// A word's edge, where an underscore counts as one: `card_4111…` and `_4111…_` both hold a card.
const EDGE: &str = r"(?:(?-u:\b)|_)";
/// Digits and the letters of alphabets. Chinese has no spaces, so an address would swallow it.
const LETTER: &str = r"0-9A-Za-zÀ-ÖØ-öø-ɏΑ-ωЀ-ӿ\u0300-\u036F";

const API_KEYS: [&str; 11] = [
    "sk-[0-9A-Za-z_-]{20,}",
    "[rs]k_(?:live|test)_[0-9A-Za-z]{16,}",
    "A[KS]IA[0-9A-Z]{16}",
    "AIza[0-9A-Za-z_-]{35,}",
    "gh[oprsu]_[0-9A-Za-z]{36,}",
    "github_pat_[0-9A-Za-z_]{22,}",
    "glpat-[0-9A-Za-z_-]{20,}",
    "xox[abeprs]-[0-9A-Za-z-]{10,}",
    "hf_[0-9A-Za-z]{30,}",
    "npm_[0-9A-Za-z]{36,}",
    r"eyJ[0-9A-Za-z_-]{8,}\.eyJ[0-9A-Za-z_-]{8,}\.[0-9A-Za-z_-]*",
];
const PRIVATE_KEY: &str =
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[0-9A-Za-z+/=\\[:space:]]+(?:-----END [A-Z ]*-----)?";

/// The length of an IBAN in each of the countries that have long used them.
const IBAN_LENGTHS: &str = "AD24 AE23 AL28 AT20 AZ28 BA20 BE16 BG22 BH22 BR29 BY28 CH21 CR22 CY28 \
    CZ24 DE22 DK18 DO28 EE20 EG29 ES24 FI18 FO18 FR27 GB22 GE22 GI23 GL18 GR27 GT28 HR21 HU28 IE22 \
    IL23 IS26 IT27 JO30 KW30 KZ20 LB28 LI21 LT20 LU20 LV21 MC27 MD24 ME22 MK19 MT31 MU30 NL18 NO15 \
    PK24 PL28 PT25 QA29 RO24 RS22 SA24 SE24 SI19 SK24 SM27 TN24 TR26 UA29";

#[derive(Clone, Copy)]
pub struct Shape {
    is_valid: fn(&str) -> bool,
    is_number: bool,
    is_lookalike: fn(&Setting<'_>) -> bool,
}

/// An entity's label, its pattern, and what else a match must meet.
pub fn shape_of(entity: Entity) -> (&'static str, String, Shape) {
    let word = |pattern| format!("{EDGE}(?:{pattern}){EDGE}");
    let number = |is_valid| Shape {
        is_valid,
        is_number: true,
        is_lookalike: |it| it.is_in_identifier(),
    };
    let any = Shape {
        is_valid: |_| true,
        is_number: false,
        is_lookalike: |_| false,
    };
    match entity {
        Entity::ApiKey => {
            let keys = API_KEYS.join("|");
            ("API_KEY", format!("{EDGE}(?:{keys})|{PRIVATE_KEY}"), any)
        }
        Entity::Email => {
            let user = format!("[{LETTER}][{LETTER}._%+'-]{{0,63}}");
            let host = format!(r"(?:[{LETTER}-]+\.)+[[{LETTER}]--[0-9]]{{2,}}");
            let shape = Shape {
                is_lookalike: |it| it.is_no_mailbox(),
                ..any
            };
            ("EMAIL", format!("{user}@{host}"), shape)
        }
        Entity::Iban => {
            let groups = r"(?:[ \xA0]?[0-9A-Za-z]{4}){2,7}(?:[ \xA0]?[0-9A-Za-z]{1,3})?";
            let pattern = word(&*format!("[A-Za-z]{{2}}[0-9]{{2}}{groups}"));
            (
                "IBAN",
                pattern,
                Shape {
                    is_valid: is_iban,
                    ..any
                },
            )
        }
        Entity::CreditCard => {
            let pattern = word(r"[2-6][0-9]{3}(?:[ \xA0-]?[0-9]){9,15}");
            ("CREDIT_CARD", pattern, number(is_card))
        }
        Entity::Ssn => {
            let pattern = word("[0-9]{3}-[0-9]{2}-[0-9]{4}|[0-9]{3} [0-9]{2} [0-9]{4}");
            ("SSN", pattern, number(is_ssn))
        }
        Entity::IpAddress => {
            let v6 = r"[0-9A-Fa-f]{4}(?:::?[0-9A-Fa-f]{1,4}){1,7}(?:\.[0-9]{1,3}){0,3}";
            let pattern = word(&format!(r"{v6}|[0-9]{{1,3}}(?:\.[0-9]{{1,3}}){{3,4}}"));
            let shape = Shape {
                is_lookalike: |it| it.is_version(),
                ..number(is_ip_address)
            };
            ("IP_ADDRESS", pattern, shape)
        }
        Entity::Phone => {
            let forms = [
                r"\+[1-9](?:[ \xA0.()-]{0,2}[0-9]){7,14}".to_owned(),
                format!(r"(?:{EDGE}1[ .-]?)?\([0-9]{{3}}\)[ .-]?[0-9]{{3}}[ .-]?[0-9]{{4}}"),
                format!("{EDGE}(?:1[ .-])?[0-9]{{3}}[ .-][0-9]{{3}}[ .-][0-9]{{4}}"),
                format!("{EDGE}0[1-9][0-9]{{0,3}}[ -][0-9]{{3,4}}[ -]?[0-9]{{3,4}}"),
                format!("{EDGE}0[1-9](?:[ .][0-9]{{2}}){{4}}"),
            ];
            let pattern = format!("(?:{}){EDGE}", forms.join("|"));
            ("PHONE", pattern, number(is_phone))
        }
    }
}

impl Shape {
    /// The part of a match that is the entity, if any is. A pattern is greedy, so a card number
    /// may come with the month that follows it.
    pub fn confirm(self, text: &str, found: Range<usize>) -> Option<Range<usize>> {
        let start = found.end - text[found.clone()].trim_start_matches('_').len();
        let candidate = text[start..found.end].trim_end_matches('_');
        let is_fraction = matches!(text.as_bytes()[..start], [.., b'0'..=b'9', b'.']);
        if self.is_number && is_fraction {
            return None;
        }
        let breaks = candidate.rmatch_indices([' ', '\u{a0}', '-']);
        std::iter::once(candidate.len())
            .chain(breaks.map(|(at, _)| at))
            .find(|&length| (self.is_valid)(&candidate[..length]))
            .map(|length| start..start + length)
            .filter(|value| !(self.is_lookalike)(&Setting::of(text, value.clone())))
    }
}

fn digits(text: &str) -> impl DoubleEndedIterator<Item = u32> {
    text.chars().filter_map(|letter| letter.to_digit(10))
}

/// Luhn's check. No card begins with 20 or 21, as the time `20240412153045` does.
fn is_card(text: &str) -> bool {
    let weigh = |(place, digit): (usize, u32)| match place % 2 {
        0 => digit,
        _ => digit * 2 % 10 + digit / 5,
    };
    let sum: u32 = digits(text).rev().enumerate().map(weigh).sum();
    let is_issued = !text.starts_with("20") && !text.starts_with("21");
    is_issued && digits(text).count() >= 13 && sum.is_multiple_of(10)
}

/// ISO 7064's check, with the country's length. Other countries' must be in capitals, and must not
/// look like a hash.
fn is_iban(text: &str) -> bool {
    let compact: String = text.chars().filter(char::is_ascii_alphanumeric).collect();
    let capitals = compact.to_ascii_uppercase();
    let mut lengths = IBAN_LENGTHS.split_whitespace();
    let is_hash =
        compact.len().is_multiple_of(8) && compact.bytes().all(|it| it.is_ascii_hexdigit());
    let fits = match lengths.find_map(|entry| entry.strip_prefix(&capitals[..2])) {
        Some(length) => length.parse() == Ok(compact.len()),
        None => compact == capitals && !is_hash && (15..=34).contains(&compact.len()),
    };
    let moved = compact[4..].chars().chain(compact[..4].chars());
    let remainder = moved
        .filter_map(|letter| letter.to_digit(36))
        .fold(0, |sum, it| {
            (sum * if it < 10 { 10 } else { 100 } + it) % 97
        });
    fits && remainder == 1
}

/// An SSN has no checksum, but some numbers are never given out.
fn is_ssn(text: &str) -> bool {
    text.len() == 11
        && !matches!(
            text.as_bytes()[..3],
            [b'0', b'0', b'0'] | [b'6', b'6', b'6'] | [b'9', ..]
        )
        && &text[4..6] != "00"
        && &text[7..] != "0000"
}

/// It must have a digit, for `face::add` is more likely code.
fn is_ip_address(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok() && digits(text).next().is_some()
}

fn is_phone(text: &str) -> bool {
    digits(text).count() >= 8
}

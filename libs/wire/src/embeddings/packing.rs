//! A vector's JSON in fewer bytes, and back with every digit as it was.
//!
//! Numbers are never parsed: servers print floats of different widths, each in its own way.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// All that a list of numbers is written with, so each takes half a byte.
const SYMBOLS: &[u8; 16] = b"0123456789,.-+eE";
const COMMA: u8 = 10;

const NUMBERS: u8 = b'n';
const BASE64: u8 = b'b';
const AS_WRITTEN: u8 = b'w';

pub struct Packed {
    /// A letter for the form, then the vector in that form.
    pub bytes: Vec<u8>,
    /// The form and the dimensions, where those are known.
    pub shape: String,
}

pub fn pack(json: &str) -> Packed {
    let (form, (bytes, length)) = (numbers(json).map(|it| (NUMBERS, it)))
        .or_else(|| base64(json).map(|it| (BASE64, it)))
        .unwrap_or_else(|| (AS_WRITTEN, (json.into(), 0)));
    Packed {
        bytes: [&[form], &bytes[..]].concat(),
        shape: format!("{}{length}", char::from(form)),
    }
}

pub fn unpack(packed: &[u8], json: &mut Vec<u8>) {
    match packed {
        [NUMBERS, pairs @ ..] => {
            json.reserve(pairs.len() * 2 + 4);
            json.push(b'[');
            for pair in pairs {
                json.push(SYMBOLS[usize::from(pair >> 4)]);
                json.push(SYMBOLS[usize::from(pair & 0xf)]);
            }
            json.pop_if(|last| *last == b',');
            json.push(b']');
        }
        [BASE64, bytes @ ..] => json.extend(format!("\"{}\"", STANDARD.encode(bytes)).as_bytes()),
        [_, text @ ..] => json.extend(text),
        [] => {}
    }
}

fn numbers(json: &str) -> Option<(Vec<u8>, usize)> {
    let list = json.strip_prefix('[')?.strip_suffix(']')?;
    let mut codes = Vec::with_capacity(list.len());
    for &symbol in list.as_bytes() {
        match symbol {
            b'0'..=b'9' => codes.push(symbol - b'0'),
            b' ' | b'\n' | b'\r' | b'\t' => {}
            _ => codes.push(SYMBOLS.iter().rposition(|it| *it == symbol)? as u8),
        }
    }
    let count = memchr::memchr_iter(COMMA, &codes).count() + 1;
    // No list ends in a comma, so one can fill the last byte.
    codes.push(COMMA);
    let (pairs, _) = codes.as_chunks();
    let pairs = pairs.iter().map(|[high, low]| high << 4 | low);
    Some((pairs.collect(), count))
}

/// The decoder takes only the one way to write any bytes, so they give the same text again.
fn base64(json: &str) -> Option<(Vec<u8>, usize)> {
    let text: String = serde_json::from_str(json).ok()?;
    let bytes = STANDARD.decode(text).ok()?;
    let length = bytes.len();
    Some((bytes, length))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn again(json: &str) -> String {
        let mut text = Vec::new();
        unpack(&pack(json).bytes, &mut text);
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn every_digit_comes_back_from_half_the_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in 1..200 {
            let number = |_| match (random.u8(..4), random.f64() - 0.5) {
                (0, value) => format!("{value}"),
                (1, value) => format!("{value:e}"),
                (2, value) => format!("{value:.3}0E+2"),
                (_, value) => format!("{}", (value * 255.0) as i8),
            };
            let numbers = Vec::from_iter((0..count).map(number));
            let compact = format!("[{}]", numbers.join(","));
            let spread = format!("[\n  {}\n]", numbers.join(",\n  "));
            assert_eq!(again(&spread), compact);
            assert!(pack(&spread).bytes.len() <= compact.len() / 2 + 1);
            assert_eq!(pack(&compact).shape, format!("n{count}"));
        }
    }

    #[test]
    fn what_is_neither_numbers_nor_strict_base64_stays_as_written() {
        for json in [
            "[[1, 2]]",
            "[1,null]",
            r#""AAB""#,
            r#""AAB=""#,
            r#"{"7":1}"#,
        ] {
            assert_eq!((again(json).as_str(), &*pack(json).shape), (json, "w0"));
        }
        assert_eq!(again(r#""AACAPw==""#), r#""AACAPw==""#);
        assert_eq!(pack(r#""AACAPw==""#).bytes.len(), 5);
    }
}

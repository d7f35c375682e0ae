//! String escapes.

use std::borrow::Cow;

/// The UTF-16 unit of the `\uXXXX` that `text` starts with.
pub(super) fn unicode_escape(text: &[u8]) -> Option<u32> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, &digit| {
        Some(unit << 4 | char::from(digit).to_digit(16)?)
    })
}

/// Hands over, piece by piece, the meaning of a string whose escapes the parser has checked.
///
/// Half a surrogate pair is written as WTF-8, so that strings which differ stay different.
pub(super) fn decode(mut rest: &[u8], write: &mut impl FnMut(&[u8])) {
    while let Some(at) = memchr::memchr(b'\\', rest) {
        write(&rest[..at]);
        rest = &rest[at..];
        let Some(unit) = unicode_escape(rest) else {
            write(&[match rest[1] {
                b'b' => 0x08,
                b'f' => 0x0c,
                b'n' => b'\n',
                b'r' => b'\r',
                b't' => b'\t',
                itself => itself,
            }]);
            rest = &rest[2..];
            continue;
        };
        rest = &rest[6..];
        let code = match (unit, unicode_escape(rest)) {
            (0xd800..0xdc00, Some(low @ 0xdc00..0xe000)) => {
                rest = &rest[6..];
                0x10000 + ((unit - 0xd800) << 10) + (low - 0xdc00)
            }
            _ => unit,
        };
        match char::from_u32(code) {
            Some(letter) => write(letter.encode_utf8(&mut [0; 4]).as_bytes()),
            None => write(&[
                0xed,
                0x80 | (code >> 6 & 0x3f) as u8,
                0x80 | (code & 0x3f) as u8,
            ]),
        }
    }
    write(rest);
}

/// `String::from_utf8_lossy`, which is several times slower than `from_utf8` on valid text.
pub(super) fn to_text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

/// `bytes` is WTF-8, as [`decode`] writes it.
pub(super) fn to_utf16(mut bytes: &[u8]) -> Vec<u16> {
    let mut units = Vec::with_capacity(bytes.len());
    while let Some(chunk) = bytes.utf8_chunks().next() {
        units.extend(chunk.valid().encode_utf16());
        let [_, high, low, rest @ ..] = &bytes[chunk.valid().len()..] else {
            break;
        };
        units.push(0xd000 | u16::from(high & 0x3f) << 6 | u16::from(low & 0x3f));
        bytes = rest;
    }
    units
}

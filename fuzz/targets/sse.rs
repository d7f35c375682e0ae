//! The splitter of event streams. The first four bytes give the sizes of the pieces.

#![no_main]

use cachecar_core::sse::{Frame, Splitter, frames};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((sizes, stream)) = bytes.split_first_chunk::<4>() else {
        return;
    };
    let found = split(stream, sizes);
    assert!(found.iter().flat_map(Frame::bytes).eq(stream));
    assert!(found.iter().cloned().eq(frames(stream)));

    for (index, frame) in found.iter().enumerate() {
        let lines = lines(frame.bytes());
        let blank = lines.iter().position(Vec::is_empty);
        let is_last = index + 1 == found.len();
        assert!(blank == Some(lines.len() - 1) || blank.is_none() && is_last);

        let data = values(&lines, "data");
        let data = (!data.is_empty()).then(|| data.join(&b'\n'));
        assert_eq!(frame.data().as_deref(), data.as_deref());
        let event = values(&lines, "event").pop();
        assert_eq!(frame.event(), event.and_then(|it| str::from_utf8(it).ok()));

        if let Some(data) = data {
            let written = Frame::new(frame.event(), &data);
            assert_eq!(
                (written.event(), written.data()),
                (frame.event(), frame.data())
            );
            assert!(frames(written.bytes()).eq([written.clone()]));
        }
    }
});

fn split(mut stream: &[u8], sizes: &[u8]) -> Vec<Frame> {
    let (mut splitter, mut found) = (Splitter::default(), Vec::new());
    let mut sizes = sizes.iter().cycle().map(|&size| usize::from(size) + 1);
    while !stream.is_empty() {
        let piece;
        (piece, stream) = stream.split_at(stream.len().min(sizes.next().unwrap()));
        splitter.push(piece);
        found.extend(std::iter::from_fn(|| splitter.next_frame()));
    }
    found.extend(splitter.finish());
    found
}

/// As the HTML standard cuts them, a byte at a time.
fn lines(frame: &[u8]) -> Vec<Vec<u8>> {
    let (mut lines, mut line, mut previous) = (Vec::new(), Vec::new(), 0);
    for &byte in frame {
        match (previous, byte) {
            (b'\r', b'\n') => {}
            (_, b'\r' | b'\n') => lines.push(std::mem::take(&mut line)),
            _ => line.push(byte),
        }
        previous = byte;
    }
    lines.extend((!line.is_empty()).then_some(line));
    lines
}

/// As the standard reads a field: a line with no colon is a name with an empty value.
fn values<'a>(lines: &'a [Vec<u8>], wanted: &str) -> Vec<&'a [u8]> {
    let value = |(index, line): (usize, &'a Vec<u8>)| {
        let unmarked = line.strip_prefix("\u{feff}".as_bytes());
        let line = unmarked.filter(|_| index == 0).unwrap_or(line);
        let mut parts = line.splitn(2, |&byte| byte == b':');
        let (name, value) = (parts.next()?, parts.next().unwrap_or_default());
        (name == wanted.as_bytes()).then(|| value.strip_prefix(b" ").unwrap_or(value))
    };
    lines.iter().enumerate().filter_map(value).collect()
}

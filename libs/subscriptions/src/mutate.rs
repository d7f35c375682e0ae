//! Seeded mutations of a sample, for fuzzing the parsers.

const SYNTAX: &[u8] = b"\n\r\t :=#,-?&*!|>'\"\\%[]{}<0u\xe9";

/// `count` copies of `sample`, each with a few random edits.
pub fn mutations(sample: &[u8], count: usize) -> impl Iterator<Item = Vec<u8>> + use<> {
    let (sample, mut random) = (sample.to_vec(), fastrand::Rng::with_seed(7));
    (0..count).map(move |_| {
        let mut bytes = sample.clone();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=bytes.len());
            let end = bytes.len().min(start + random.usize(..12));
            let from = random.usize(..sample.len());
            let (range, with) = match random.u8(..4) {
                0 => (start..end, &[][..]),
                1 => (start..start, &sample[from..sample.len().min(from + 24)]),
                2 => (start..start, &SYNTAX[from % SYNTAX.len()..][..1]),
                _ => (
                    start..end.min(start + 1),
                    &SYNTAX[from % SYNTAX.len()..][..1],
                ),
            };
            bytes.splice(range, with.iter().copied());
        }
        bytes
    })
}

//! How a record looks in a store.
//!
//! ```text
//!                   plain                       with an encryption key
//! id, partition     a hash                      a keyed hash of that
//! vector            the embedder's              turned by a secret rotation
//! label             QUESTION [U+FFFD GIST]      base64 of that, sealed for its partition
//! answer            zstd(entry)                 that, sealed for its id
//! ```

use std::f32::consts::TAU;
use std::io::Read;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cachecar_core::{Entry, Key};
use cachecar_seal::Seal;

use super::{Error, LARGEST_ANSWER, Match, Point, Row, seconds};
use crate::record::{Gist, Neighbour, Query, Record};

/// No question holds it.
const SEPARATOR: char = char::REPLACEMENT_CHARACTER;

pub struct Envelope(pub Seal);

impl Envelope {
    pub fn id(&self, id: &Key) -> Key {
        self.0.disguise(id)
    }

    pub fn point(&self, query: &Query) -> Point {
        Point {
            partition: self.0.disguise(&query.partition),
            vector: self.turn(&query.vector),
        }
    }

    pub fn row(&self, record: &Record) -> Result<Row, Error> {
        let Record { query, gist, entry } = record;
        let mut label = query.question.clone();
        label.extend(gist.map(|gist| format!("{SEPARATOR}{}", gist.0)));
        if self.0.has_secret() {
            label = STANDARD.encode(self.0.close(&query.partition.to_string(), label.into()));
        }
        // Event streams shrink tenfold.
        let packed = zstd::bulk::compress(&entry.encode(), 1).map_err(Error::of)?;
        Ok(Row {
            id: self.id(&query.id()),
            point: self.point(query),
            label,
            answer: self.0.close(&query.id().to_string(), packed),
            // Rounded up; the entry itself knows to the instant.
            expires_at: seconds(entry.stored_at + entry.ttl) + 1,
        })
    }

    /// `None` for a label that is damaged, or was not sealed for this partition.
    pub fn neighbour(&self, partition: &Key, found: Match) -> Option<Neighbour> {
        let Match { mut label, score } = found;
        if self.0.has_secret() {
            let sealed = STANDARD.decode(label).ok()?;
            label = String::from_utf8(self.0.open(&partition.to_string(), sealed)?).ok()?;
        }
        let (question, gist) = label.split_once(SEPARATOR).unwrap_or((&label, ""));
        Some(Neighbour {
            question: question.into(),
            gist: gist.parse().ok().map(Gist),
            score: score.min(1.0),
        })
    }

    /// `None` for an answer that is damaged, or was not sealed for this id.
    pub fn entry(&self, id: &Key, answer: Vec<u8>) -> Option<Arc<Entry>> {
        let packed = self.0.open(&id.to_string(), answer)?;
        let decoder = zstd::Decoder::with_buffer(&*packed).ok()?;
        let mut plain = Vec::new();
        let mut bounded = decoder.take(LARGEST_ANSWER as u64);
        bounded.read_to_end(&mut plain).ok()?;
        Entry::decode(plain.into()).map(Arc::new)
    }

    /// Anyone can run the embedder, and so match a plain vector with a guess at its question. A
    /// rotation keeps each cosine among stored vectors, and none with a vector from outside.
    fn turn(&self, vector: &Arc<[f32]>) -> Arc<[f32]> {
        if !self.0.has_secret() {
            return vector.clone();
        }
        let blocks = (0_u32..).map_while(|block| self.0.derive(b"turn", &block.to_be_bytes()));
        let mut angles = blocks.flatten().map(|byte| f32::from(byte) * TAU / 256.0);
        let mut turned = vector.to_vec();
        // A round turns the two halves into each other and riffles them, so that each value
        // reaches twice as many places as before.
        for _ in 0..2 * vector.len().next_power_of_two().ilog2() {
            let (low, high) = turned.split_at(turned.len() / 2);
            let pairs = low.iter().zip(high).zip(&mut angles);
            let pairs = pairs.flat_map(|((x, y), angle)| {
                let (sin, cos) = angle.sin_cos();
                [x * cos - y * sin, x * sin + y * cos]
            });
            let odd_one = high.get(low.len()).copied();
            turned = odd_one.into_iter().chain(pairs).collect();
        }
        turned.into()
    }
}

#[cfg(test)]
mod tests {
    use cachecar_vectors::{dot, normalised};

    use super::*;

    #[test]
    fn a_secret_rotation_keeps_cosines_within_a_store_only() {
        let mut random = fastrand::Rng::with_seed(1);
        let [ours, theirs] = ["a", "b"].map(|secret| Envelope(Seal::new(Some(secret))));
        for dimension in [255, 384, 1536] {
            let [a, b]: [Arc<[f32]>; 2] = [(); 2].map(|()| {
                let values = (0..dimension).map(|_| random.f32());
                normalised(values.collect()).unwrap().into()
            });
            let turned = ours.turn(&a);
            assert!((dot(&turned, &ours.turn(&b)) - dot(&a, &b)).abs() < 1e-4);
            assert!(dot(&turned, &a).abs() < 0.25);
            assert!(dot(&turned, &theirs.turn(&a)).abs() < 0.25);
        }
    }

    #[test]
    fn a_label_with_no_gist_is_a_question() {
        let (label, score) = ("Why?".into(), 0.9);
        let found = Envelope(Seal::new(None)).neighbour(&Key([0; 32]), Match { label, score });
        let found = found.unwrap();
        assert_eq!((&*found.question, found.gist), ("Why?", None));
    }
}

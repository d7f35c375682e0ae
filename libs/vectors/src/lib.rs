//! The semantic tier's arithmetic: a BERT encoder and a nearest-neighbour index.
//!
//! It is a crate of its own so that debug builds can optimise it. Nothing here does I/O.

mod bert;
mod forest;
mod matrix;
mod model;

pub use forest::Forest;
pub use model::{Files, Model, ModelError};

/// Scales a vector to length 1. `None` if it has no direction.
pub fn normalised(mut vector: Vec<f32>) -> Option<Vec<f32>> {
    let length = dot(&vector, &vector).sqrt();
    vector.iter_mut().for_each(|value| *value /= length);
    length.is_normal().then_some(vector)
}

/// For vectors of length 1, this is their cosine similarity.
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

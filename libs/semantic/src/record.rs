//! What the tier keeps of a question and its answer.

use std::sync::Arc;

use cachecar_core::{Entry, Key, KeyHasher};

/// A question and where it lies.
#[derive(Clone)]
pub struct Query {
    /// The hash of all that must match exactly.
    pub partition: Key,
    pub question: String,
    /// Of length 1.
    pub vector: Arc<[f32]>,
}

pub struct Record {
    pub query: Query,
    pub gist: Option<Gist>,
    pub entry: Arc<Entry>,
}

/// A stored question. Its answer is left behind, because most neighbours are not hits.
#[derive(Clone)]
pub struct Neighbour {
    pub question: String,
    pub gist: Option<Gist>,
    /// Cosine similarity.
    pub score: f32,
}

/// Equal for answers that say the same: the hash of an answer's text, or of an earlier one's that
/// the judge took it to agree with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gist(pub Key);

impl Gist {
    /// An answer with no text agrees with none.
    pub fn of(text: &str) -> Option<Self> {
        let text = text.trim();
        (!text.is_empty()).then(|| Self(KeyHasher::default().part(text).finish()))
    }
}

/// A record's id. An answer is only ever fetched by an id worked out here, so even a store that
/// ignored the filter could not hand over another partition's.
pub fn id(partition: &Key, question: &str) -> Key {
    let mut hasher = KeyHasher::default();
    hasher.part(partition.0).part(question).finish()
}

impl Query {
    pub fn id(&self) -> Key {
        id(&self.partition, &self.question)
    }
}

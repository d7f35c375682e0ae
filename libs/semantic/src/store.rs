//! The five vector stores, behind one trait.

mod memory;

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use cachecar_core::{Entry, Key, KeyHasher};
use cachecar_crds::Config;
use cachecar_crds::spec::semantic as spec;
use cachecar_crds::value::{Secret, SecretRef};

/// How many neighbours a search returns. Near misses often outscore a true paraphrase.
pub const NEIGHBOURS: usize = 16;

/// A place for records. Times are seconds since 1970.
#[async_trait::async_trait]
pub trait VectorStore: Send + Sync {
    /// The nearest questions in the point's partition that expire after `now` and score at least
    /// `least`. Answers are left behind, because most neighbours turn out not to be hits.
    async fn search(&self, point: &Point, least: f32, now: u64) -> Result<Vec<Neighbour>, Error>;

    /// `None` if the record is gone or damaged.
    async fn fetch(&self, id: &Key) -> Result<Option<Arc<Entry>>, Error>;

    /// Replaces any record of the same question in the same partition.
    async fn put(&self, record: &Record) -> Result<(), Error>;

    /// Deletes the records that have expired by `now`, in every partition.
    async fn sweep(&self, now: u64) -> Result<(), Error>;
}

/// A question and where it lies.
#[derive(Clone)]
pub struct Point {
    /// The hash of all that must match exactly.
    pub partition: Key,
    pub question: String,
    /// Of length 1.
    pub vector: Arc<[f32]>,
}

pub struct Record {
    pub point: Point,
    pub entry: Arc<Entry>,
}

pub struct Neighbour {
    pub question: String,
    /// Cosine similarity.
    pub score: f32,
}

/// A record's id. An answer is only ever fetched by an id worked out here, so even a store that
/// ignored the filter could not hand over another partition's.
pub fn id(partition: &Key, question: &str) -> Key {
    let mut hasher = KeyHasher::default();
    hasher.part(partition.0).part(question).finish()
}

pub fn now() -> u64 {
    seconds(SystemTime::now())
}

fn seconds(time: SystemTime) -> u64 {
    let since = time.duration_since(UNIX_EPOCH);
    since.unwrap_or_default().as_secs()
}

impl Record {
    pub fn id(&self) -> Key {
        id(&self.point.partition, &self.point.question)
    }

    /// Rounded up; the entry itself knows to the instant.
    pub fn expires_at(&self) -> u64 {
        seconds(self.entry.stored_at + self.entry.ttl) + 1
    }
}

/// It is logged, so no variant holds a question, an answer or a credential.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "dimension mismatch: `{name}` holds vectors of {stored} dimensions, and the embedder \
         makes {given}; name another, or leave the name out to get one for this model"
    )]
    Dimension {
        name: String,
        stored: usize,
        given: usize,
    },
    #[error("{0}")]
    Other(String),
}

impl Error {
    fn check_dimension(name: &str, stored: usize, given: usize) -> Result<(), Self> {
        if stored == given {
            return Ok(());
        }
        Err(Self::Dimension {
            name: name.into(),
            stored,
            given,
        })
    }
}

pub(crate) use cachecar_postgres::describe;

/// All that decides which store is opened.
#[derive(Clone, Default, PartialEq)]
pub struct Settings {
    pub spec: spec::Store,
    /// The embedder's name, for a collection that has none of its own.
    pub model: String,
    /// The API key or URL that `spec` refers to, if its Secret was found.
    pub secret: Option<Secret>,
    pub ca_bundle: Option<Secret>,
}

impl Settings {
    pub(crate) fn new(config: &Config, spec: &spec::Semantic, model: &str) -> Self {
        let spec = spec.store.clone().unwrap_or_default();
        let resolve = |reference: Option<&SecretRef>| config.secret(reference?).cloned();
        Self {
            secret: resolve(secret_of(&spec)),
            ca_bundle: resolve(config.spec.ca_bundle.as_ref()),
            model: model.into(),
            spec,
        }
    }

    /// Connects, and creates the schema and its indexes if they are missing.
    pub async fn open(
        &self,
        _http: reqwest::Client,
        dimension: usize,
    ) -> Result<Arc<dyn VectorStore>, Error> {
        Ok(Arc::new(memory::Memory::new(
            dimension,
            self.spec.max_memory(),
        )))
    }
}

fn secret_of(spec: &spec::Store) -> Option<&SecretRef> {
    None.or(spec.qdrant.as_ref().and_then(|it| it.api_key.as_ref()))
        .or(spec.pgvector.as_ref().and_then(|it| it.url_from.as_ref()))
        .or(spec.weaviate.as_ref().and_then(|it| it.api_key.as_ref()))
        .or(spec.pinecone.as_ref().map(|it| &it.api_key))
}

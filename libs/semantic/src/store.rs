//! The five vector stores, behind one trait.

mod memory;
mod packed;
mod pgvector;
mod pinecone;
mod qdrant;
mod rest;
mod weaviate;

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

/// Qdrant and Weaviate want a UUID.
fn uuid(id: &Key) -> String {
    let half = std::array::from_fn(|at| id.0[at]);
    uuid::Uuid::from_bytes(half).to_string()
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
    pub(crate) fn of(error: impl std::error::Error + 'static) -> Self {
        Self::Other(describe(&error))
    }

    fn not_cosine(name: &str) -> Self {
        Self::Other(format!(
            "`{name}` must hold one unnamed vector for each record, compared by cosine"
        ))
    }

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
        http: reqwest::Client,
        dimension: usize,
    ) -> Result<Arc<dyn VectorStore>, Error> {
        if let (Some(reference), None) = (secret_of(&self.spec), &self.secret) {
            let name = &reference.secret_key_ref.name;
            return Err(Error::Other(format!("the Secret `{name}` is unavailable")));
        }
        let place = Place {
            dimension,
            default_name: default_name(&self.model, dimension),
            secret: self.secret.as_ref().map(|secret| secret.expose().trim()),
            ca_bundle: self.ca_bundle.as_ref().map(Secret::expose),
            http,
        };
        let store = &self.spec;
        Ok(if let Some(spec) = &store.qdrant {
            Arc::new(qdrant::Qdrant::open(spec, place).await?)
        } else if let Some(spec) = &store.pgvector {
            Arc::new(pgvector::Pgvector::open(spec, place).await?)
        } else if let Some(spec) = &store.weaviate {
            Arc::new(weaviate::Weaviate::open(spec, place).await?)
        } else if let Some(spec) = &store.pinecone {
            Arc::new(pinecone::Pinecone::open(spec, place).await?)
        } else {
            Arc::new(memory::Memory::new(dimension, store.max_memory()))
        })
    }
}

/// What any store needs to open, beside its own spec.
struct Place<'a> {
    dimension: usize,
    default_name: String,
    secret: Option<&'a str>,
    ca_bundle: Option<&'a str>,
    http: reqwest::Client,
}

/// Such as `cachecar_all_minilm_l6_v2_384`. Pinecone allows 45 characters.
fn default_name(model: &str, dimension: usize) -> String {
    let model = model.trim_end_matches('/').rsplit('/').next();
    let model = model.unwrap_or_default().to_lowercase();
    let words = model.split(|c: char| !c.is_ascii_alphanumeric());
    let mut model = words
        .filter(|it| !it.is_empty())
        .collect::<Vec<_>>()
        .join("_");
    model.truncate(30);
    format!("cachecar_{model}_{dimension}")
}

fn secret_of(spec: &spec::Store) -> Option<&SecretRef> {
    None.or(spec.qdrant.as_ref().and_then(|it| it.api_key.as_ref()))
        .or(spec.pgvector.as_ref().and_then(|it| it.url_from.as_ref()))
        .or(spec.weaviate.as_ref().and_then(|it| it.api_key.as_ref()))
        .or(spec.pinecone.as_ref().map(|it| &it.api_key))
}

fn bad_key() -> Error {
    Error::Other("the API key holds a character that no header can carry".into())
}

//! The five vector stores, behind one trait.

mod client;
mod envelope;
mod memory;
mod pgvector;
mod pinecone;
mod qdrant;
mod rest;
mod weaviate;

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cachecar_core::Key;
use cachecar_crds::Config;
use cachecar_crds::spec::semantic as spec;
use cachecar_crds::value::{Secret, SecretRef};

pub(crate) use self::client::StoreClient;

/// Far above any answer that is stored, and below what would exhaust a pod.
const LARGEST_ANSWER: usize = 128 << 20;
/// How many neighbours a search returns. Near misses often outscore a true paraphrase.
pub const NEIGHBOURS: usize = 16;

/// A place for rows, which it need not understand. Times are seconds since 1970.
#[async_trait::async_trait]
pub trait VectorStore: Send + Sync {
    /// The nearest rows in the point's partition that expire after `now` and score at least `least`.
    async fn search(&self, point: &Point, least: f32, now: u64) -> Result<Vec<Match>, Error>;

    /// A row's answer, or `None` if the row is gone.
    async fn fetch(&self, id: &Key) -> Result<Option<Vec<u8>>, Error>;

    /// Replaces any row with the same id.
    async fn put(&self, row: &Row) -> Result<(), Error>;

    /// Deletes the rows that have expired by `now`, in every partition.
    async fn sweep(&self, now: u64) -> Result<(), Error>;
}

#[derive(Clone)]
pub struct Point {
    pub partition: Key,
    /// Of length 1.
    pub vector: Arc<[f32]>,
}

pub struct Row {
    pub id: Key,
    pub point: Point,
    /// What a search gives back. Schemas call it `question`.
    pub label: String,
    pub answer: Vec<u8>,
    pub expires_at: u64,
}

pub struct Match {
    pub label: String,
    /// Cosine similarity.
    pub score: f32,
}

/// For the stores that hold no bytes.
fn to_text(answer: &[u8]) -> String {
    STANDARD.encode(answer)
}

fn from_text(text: &str) -> Option<Vec<u8>> {
    STANDARD.decode(text).ok()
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
    /// The name of a Secret that the store needs, and that was not.
    pub missing_secret: Option<String>,
    pub encryption_key: Option<Secret>,
    pub ca_bundle: Option<Secret>,
}

impl Settings {
    pub(crate) fn new(config: &Config, spec: &spec::Semantic, model: &str) -> Self {
        let spec = spec.store.clone().unwrap_or_default();
        let resolve = |reference: Option<&SecretRef>| config.secret(reference?).cloned();
        let seal = config.spec.exact.as_ref();
        let seal = seal.and_then(|exact| exact.encryption_key.as_ref());
        let seal = seal.filter(|_| spec.is_shared());
        let is_missing = |it: &&SecretRef| config.secret(it).is_none();
        let missing = secret_of(&spec)
            .filter(is_missing)
            .or(seal.filter(is_missing));
        Self {
            secret: resolve(secret_of(&spec)),
            missing_secret: missing.map(|it| it.secret_key_ref.name.clone()),
            encryption_key: resolve(seal),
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
        if let Some(name) = &self.missing_secret {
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

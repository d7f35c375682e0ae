//! Pinecone, over its REST API.
//!
//! A record's metadata holds 40 KB, so a long answer runs on into further records. Those have no
//! partition, which keeps them out of every search.

use std::time::Duration;

use cachecar_core::Key;
use cachecar_crds::spec::semantic as spec;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};

use super::rest::{self, Rest, items};
use super::{
    Error, LARGEST_ANSWER, Match, NEIGHBOURS, Place, Point, Row, VectorStore, from_text, to_text,
};

const API_VERSION: &str = "2026-10";
/// Leaves room for the longest question, however it is escaped.
const PIECE: usize = 24_000;
/// A request may hold 2 MB.
const BATCH_BYTES: usize = 1_500_000;
const CONCURRENT_FETCHES: usize = 4;

pub struct Pinecone {
    rest: Rest,
    namespace: String,
    dimension: usize,
}

impl Pinecone {
    pub(super) async fn open(spec: &spec::Pinecone, place: Place<'_>) -> Result<Self, Error> {
        let headers = [
            ("api-key", place.secret.unwrap_or_default().to_owned()),
            ("x-pinecone-api-version", API_VERSION.into()),
        ];
        let connect = |url: &str| Rest::new(place.http.clone(), url, headers.clone());
        let name = spec.index.as_ref().or(spec.host.as_ref()).cloned();
        let name = name.unwrap_or_else(|| place.default_name.replace('_', "-"));
        let host = match &spec.host {
            Some(host) => host.clone(),
            None => host_of(&connect(spec.control_url())?, spec, &name, place.dimension).await?,
        };
        let rest = connect(&spec::Pinecone::url_of(&host))?;

        let stats = rest.post("/describe_index_stats", &json!({})).await?;
        if let Some(stored) = stats["dimension"].as_u64() {
            Error::check_dimension(&name, stored as usize, place.dimension)?;
        }
        // For vectors of length 1, the dot product is the cosine.
        if stats["metric"] == "euclidean" {
            return Err(Error::not_cosine(&name));
        }
        Ok(Self {
            rest,
            namespace: spec.namespace().into(),
            dimension: place.dimension,
        })
    }

    fn records_per_batch(&self) -> usize {
        // A number takes up to 24 bytes of JSON.
        (BATCH_BYTES / (PIECE + 24 * self.dimension)).max(1)
    }

    /// The metadata of each record, or null.
    async fn metadata(&self, ids: Vec<String>) -> Result<Vec<Value>, Error> {
        let mut query = vec![("namespace", &self.namespace)];
        query.extend(ids.iter().map(|id| ("ids", id)));
        let request = self.rest.request(Method::GET, "/vectors/fetch");
        let answer = rest::send(request.query(&query)).await?.unwrap_or_default();
        let found = ids
            .iter()
            .map(|id| answer["vectors"][id]["metadata"].clone());
        Ok(found.collect())
    }
}

/// Creates the index if it is missing, and waits until it is ready.
async fn host_of(
    control: &Rest,
    spec: &spec::Pinecone,
    name: &str,
    dimension: usize,
) -> Result<String, Error> {
    // A schema with `_values` alone gives an index that the vectors API serves.
    let values = json!({"type": "dense_vector", "dimension": dimension, "metric": "cosine"});
    let wanted = json!({
        "name": name,
        "schema": {"fields": {"_values": values}},
        "deployment": {"deployment_type": "managed", "cloud": spec.cloud(), "region": spec.region()},
    });
    let mut pause = Duration::from_millis(250);
    loop {
        let index = control
            .get_or_create(&format!("/indexes/{name}"), &wanted)
            .await?;
        match index["host"].as_str() {
            Some(host) if index["status"]["ready"] == true => return Ok(host.into()),
            _ => tokio::time::sleep(pause).await,
        }
        pause *= 2;
    }
}

fn piece_id(id: &Key, number: usize) -> String {
    format!("{id}-{number}")
}

#[async_trait::async_trait]
impl VectorStore for Pinecone {
    async fn search(&self, point: &Point, least: f32, now: u64) -> Result<Vec<Match>, Error> {
        let query = json!({
            "namespace": self.namespace,
            "vector": &*point.vector,
            "topK": NEIGHBOURS,
            "filter": {"partition": {"$eq": point.partition}, "expires_at": {"$gt": now}},
            "includeMetadata": true,
        });
        let answer = self.rest.post("/query", &query).await?;
        let found = items(&answer["matches"]).filter_map(|found| {
            Some(Match {
                label: found["metadata"]["question"].as_str()?.into(),
                score: found["score"].as_f64()? as f32,
            })
        });
        Ok(found.filter(|it| it.score >= least).collect())
    }

    async fn fetch(&self, id: &Key) -> Result<Option<Vec<u8>>, Error> {
        let mut pieces = self.metadata(vec![piece_id(id, 0)]).await?;
        // Pinecone gives every number back as a float.
        let count = pieces[0]["pieces"].as_f64().unwrap_or(0.0) as usize;
        let ids = (1..count.min(LARGEST_ANSWER / PIECE)).map(|number| piece_id(id, number));
        let batches = stream::iter(ids).chunks(self.records_per_batch());
        let rest = batches.map(|ids| self.metadata(ids));
        pieces.extend(rest.buffered(CONCURRENT_FETCHES).try_concat().await?);
        // The entry's checksum catches pieces from two different writes.
        let text: Option<String> = pieces.iter().map(|it| it["answer"].as_str()).collect();
        Ok(text.and_then(|text| from_text(&text)))
    }

    async fn put(&self, row: &Row) -> Result<(), Error> {
        let Row { id, point, .. } = row;
        let text = to_text(&row.answer);
        let count = text.len().div_ceil(PIECE);
        let piece = |number: usize| {
            let answer = &text[number * PIECE..text.len().min((number + 1) * PIECE)];
            let mut metadata = json!({"answer": answer, "expires_at": row.expires_at});
            if number == 0 {
                metadata["partition"] = json!(point.partition);
                metadata["question"] = json!(row.label);
                metadata["pieces"] = json!(count);
            }
            json!({"id": piece_id(id, number), "values": &*point.vector, "metadata": metadata})
        };
        // The piece that a search finds goes last.
        let numbers: Vec<_> = (0..count).rev().collect();
        for batch in numbers.chunks(self.records_per_batch()) {
            let vectors: Vec<_> = batch.iter().copied().map(piece).collect();
            let batch = json!({"namespace": self.namespace, "vectors": vectors});
            self.rest.post("/vectors/upsert", &batch).await?;
        }
        Ok(())
    }

    async fn sweep(&self, now: u64) -> Result<(), Error> {
        let expired = json!({"namespace": self.namespace, "filter": {"expires_at": {"$lte": now}}});
        // A 404 only says that nothing has been written to the namespace yet.
        let request = self.rest.request(Method::POST, "/vectors/delete");
        rest::send(request.json(&expired)).await.map(drop)
    }
}

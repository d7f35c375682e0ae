//! `spec.semantic.store`: the five vector stores.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Problems;
use crate::value::{self, ByteSize, SecretRef};

const WEB: &[&str] = &["http", "https"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.memory), has(self.qdrant), has(self.pgvector), has(self.weaviate), has(self.pinecone)].filter(it, it).size() <= 1",
    "message": "set at most one of memory, qdrant, pgvector, weaviate and pinecone",
}]))]
pub struct Store {
    /// Each pod's own memory. This is the default.
    pub memory: Option<Memory>,
    /// A Qdrant server, over gRPC.
    pub qdrant: Option<Qdrant>,
    /// PostgreSQL with pgvector 0.8 or later.
    pub pgvector: Option<Pgvector>,
    /// A Weaviate server.
    pub weaviate: Option<Weaviate>,
    /// A Pinecone index.
    pub pinecone: Option<Pinecone>,
    /// How long a request waits for the store before it goes on as a miss. Default: 500ms.
    pub timeout: Option<value::Duration>,
    /// About how often each pod deletes what has expired. Default: 5m.
    pub sweep_interval: Option<value::Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Memory {
    /// The size at which the entries that expire soonest make room. Default: 128Mi.
    pub max_size: Option<ByteSize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Qdrant {
    /// The gRPC address, such as `http://qdrant:6334`.
    pub url: String,
    /// Created if it is missing. Omitted: named for the model and its dimension.
    pub collection: Option<String>,
    /// Omitted: no key is sent.
    pub api_key: Option<SecretRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.url) != has(self.urlFrom)",
    "message": "set exactly one of url and urlFrom",
}]))]
pub struct Pgvector {
    /// Such as `postgres://cachecar@db/cache`. A URL with a password belongs in `urlFrom`.
    pub url: Option<String>,
    /// A Secret that holds the URL.
    pub url_from: Option<SecretRef>,
    /// Created if it is missing. Omitted: named for the model and its dimension.
    pub table: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Weaviate {
    /// The REST address, such as `http://weaviate:8080`.
    pub url: String,
    /// Created if it is missing. Omitted: named for the model and its dimension.
    pub collection: Option<String>,
    /// Omitted: no key is sent.
    pub api_key: Option<SecretRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.host) && has(self.index))",
    "message": "set at most one of host and index",
}]))]
pub struct Pinecone {
    /// The project's API key.
    pub api_key: SecretRef,
    /// The host of an index that exists, for a key that may not manage indexes.
    pub host: Option<String>,
    /// A serverless index, created if it is missing. Omitted: named for the model and its
    /// dimension.
    pub index: Option<String>,
    /// The namespace within the index. Default: cachecar.
    pub namespace: Option<String>,
    /// Where a new index is created. Default: aws.
    pub cloud: Option<String>,
    /// Where a new index is created. Default: us-east-1.
    pub region: Option<String>,
    /// The API that manages indexes. Default: `https://api.pinecone.io`.
    pub control_url: Option<String>,
}

impl Store {
    /// Whether it is outside the pod.
    pub fn is_shared(&self) -> bool {
        self.qdrant.is_some()
            || self.pgvector.is_some()
            || self.weaviate.is_some()
            || self.pinecone.is_some()
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
            .map_or(Duration::from_millis(500), |time| time.0)
    }

    pub fn sweep_interval(&self) -> Duration {
        self.sweep_interval
            .map_or(Duration::from_mins(5), |time| time.0)
    }

    pub fn max_memory(&self) -> usize {
        let size = self.memory.as_ref().and_then(|memory| memory.max_size);
        size.map_or(128 << 20, |size| size.0)
    }

    pub(super) fn validate(&self, problems: &mut Problems<'_>) {
        let chosen = [
            self.memory.is_some(),
            self.qdrant.is_some(),
            self.pgvector.is_some(),
            self.weaviate.is_some(),
            self.pinecone.is_some(),
        ];
        if chosen.into_iter().filter(|&is_set| is_set).count() > 1 {
            let cause = "set at most one of memory, qdrant, pgvector, weaviate and pinecone";
            problems.invalid("spec.semantic.store", cause);
        }
        if self.timeout().is_zero() {
            problems.invalid(at("timeout"), "must be more than 0");
        }
        if self.sweep_interval() < Duration::from_secs(1) {
            problems.invalid(at("sweepInterval"), "must be at least 1s");
        }
        if self.max_memory() < 64 << 10 {
            problems.invalid(at("memory.maxSize"), "must be at least 64Ki");
        }
        if let Some(qdrant) = &self.qdrant {
            problems.url(at("qdrant.url"), &qdrant.url, WEB);
            if url::Url::parse(&qdrant.url).is_ok_and(|url| url.port() == Some(6333)) {
                let cause = "6333 is Qdrant's REST port; cachecar speaks gRPC, which is on 6334";
                problems.invalid(at("qdrant.url"), cause);
            }
            check_name("qdrant.collection", &qdrant.collection, "_-", 255, problems);
        }
        if let Some(pgvector) = &self.pgvector {
            if pgvector.url.is_some() == pgvector.url_from.is_some() {
                problems.invalid(at("pgvector"), "set exactly one of url and urlFrom");
            }
            if let Some(url) = &pgvector.url {
                problems.url(at("pgvector.url"), url, &["postgres", "postgresql"]);
            }
            check_name("pgvector.table", &pgvector.table, "_-", 63, problems);
        }
        if let Some(Weaviate {
            url, collection, ..
        }) = &self.weaviate
        {
            problems.url(at("weaviate.url"), url, WEB);
            check_name("weaviate.collection", collection, "_", 255, problems);
        }
        if let Some(pinecone) = &self.pinecone {
            pinecone.validate(problems);
        }
    }
}

impl Pinecone {
    /// Pinecone shows a host with no scheme.
    pub fn url_of(host: &str) -> String {
        let scheme = if host.contains("://") { "" } else { "https://" };
        format!("{scheme}{host}")
    }

    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or("cachecar")
    }

    pub fn cloud(&self) -> &str {
        self.cloud.as_deref().unwrap_or("aws")
    }

    pub fn region(&self) -> &str {
        self.region.as_deref().unwrap_or("us-east-1")
    }

    pub fn control_url(&self) -> &str {
        let url = self.control_url.as_deref();
        url.unwrap_or("https://api.pinecone.io")
    }

    fn validate(&self, problems: &mut Problems<'_>) {
        if self.host.is_some() && self.index.is_some() {
            problems.invalid(at("pinecone"), "set at most one of host and index");
        }
        if let Some(host) = &self.host {
            problems.url(at("pinecone.host"), &Self::url_of(host), WEB);
        }
        problems.url(at("pinecone.controlUrl"), self.control_url(), WEB);
        check_name("pinecone.index", &self.index, "-", 45, problems);
    }
}

fn at(field: &str) -> String {
    format!("spec.semantic.store.{field}")
}

/// Names go into SQL, GraphQL and URLs as they are.
fn check_name(
    field: &str,
    name: &Option<String>,
    marks: &str,
    longest: usize,
    problems: &mut Problems<'_>,
) {
    let Some(name) = name else { return };
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || marks.contains(c);
    if !name.starts_with(char::is_alphabetic)
        || !name.chars().all(is_allowed)
        || name.len() > longest
    {
        let cause = format!(
            "must start with a letter, and hold at most {longest} letters, digits and `{marks}`"
        );
        problems.invalid(at(field), cause);
    }
}

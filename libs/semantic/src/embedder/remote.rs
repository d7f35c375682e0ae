//! An embedder at an OpenAI-compatible provider.

use std::sync::Arc;

use cachecar_core::{Endpoint, Key, KeyHasher, Models, Request};
use cachecar_crds::Config;
use cachecar_crds::spec::semantic as spec;
use serde::Deserialize;
use serde_json::json;

use super::Failure;

/// No store takes more.
const LONGEST_VECTOR: usize = 65_535;

pub struct Remote {
    pub spec: spec::Remote,
    pub identity: Key,
    models: Arc<dyn Models>,
    /// With no key of its own, the provider judges each caller's.
    has_key: bool,
}

#[derive(Deserialize)]
struct Embeddings {
    data: [Embedding; 1],
}

#[derive(Deserialize)]
struct Embedding {
    embedding: Vec<f32>,
}

impl Remote {
    pub fn new(config: &Config, spec: spec::Remote, models: Arc<dyn Models>) -> Self {
        let mut providers = config.spec.providers.iter();
        let provider = providers.find(|provider| provider.name == spec.provider);
        let base_url = provider.and_then(|provider| provider.base_url.as_deref());
        let identity = KeyHasher::default()
            .part(base_url.unwrap_or_default())
            .part(&spec.model)
            .part(spec.dimensions.unwrap_or_default().to_be_bytes())
            .finish();
        Self {
            spec,
            identity,
            models,
            has_key: provider.is_some_and(|provider| provider.api_key.is_some()),
        }
    }

    pub(super) async fn embed(&self, text: &str, caller: &Request) -> Result<Vec<f32>, Failure> {
        let mut body = json!({"model": self.spec.model, "input": text});
        if let Some(dimensions) = self.spec.dimensions {
            body["dimensions"] = dimensions.into();
        }
        let request = Request::parse(Endpoint::Embeddings, body.to_string())
            .map_err(|_| Failure::Refused("no_question"))?;
        let answer = self.models.ask(Some(&self.spec.provider), request, caller);
        // The provider's own message could quote the question, so only its status is passed on.
        let answer = answer.await.map_err(|error| match error.status.as_u16() {
            400 | 413 | 422 => Failure::Refused("embedder_refused"),
            401 | 403 | 429 if !self.has_key => Failure::Refused("embedder_refused"),
            status => Failure::Down(format!("the provider gave {status} ({})", error.code)),
        })?;
        match serde_json::from_slice(&answer) {
            Ok(Embeddings { data: [only] }) if only.embedding.len() <= LONGEST_VECTOR => {
                Ok(only.embedding)
            }
            _ => Err(Failure::Down("the answer is not one embedding".into())),
        }
    }
}

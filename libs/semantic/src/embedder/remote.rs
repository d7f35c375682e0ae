//! An embedder at an OpenAI-compatible provider.

use std::sync::Arc;

use cachecar_core::{Key, KeyHasher, Purpose};
use cachecar_crds::Config;
use cachecar_crds::spec::semantic as spec;
use cachecar_wire::{Models, Request, embeddings};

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
        let request = embeddings::request(&self.spec.model, text, self.spec.dimensions)
            .map_err(|_| Failure::Refused("no_question"))?;
        let answer = self.models.ask(
            Purpose::Embedder,
            Some(&self.spec.provider),
            request,
            caller,
        );
        // The provider's own message could quote the question, so only its status is passed on.
        let answer = answer.await.map_err(|error| match error.status.as_u16() {
            400 | 413 | 422 => Failure::Refused("embedder_refused"),
            401 | 403 | 429 if !self.has_key => Failure::Refused("embedder_refused"),
            status => Failure::Down(format!("the provider gave {status} ({})", error.code)),
        })?;
        let vector = embeddings::only_vector(&answer).filter(|it| it.len() <= LONGEST_VECTOR);
        vector.ok_or_else(|| Failure::Down("the answer is not one embedding".into()))
    }
}

//! An embedder at an OpenAI-compatible provider.

use cachecar_core::{Key, KeyHasher, Purpose};
use cachecar_crds::Config;
use cachecar_crds::spec::semantic as spec;
use cachecar_wire::{Request, embeddings};

use crate::Reason;
use crate::dependency::Fault;
use crate::purse::{Hired, Purse};

/// No store takes more.
const LONGEST_VECTOR: usize = 65_535;

pub struct Remote {
    pub spec: spec::Remote,
    pub identity: Key,
    hired: Hired,
}

impl Remote {
    pub fn new(config: &Config, spec: spec::Remote, purse: &Purse) -> Self {
        let mut providers = config.spec.providers.iter();
        let provider = providers.find(|provider| provider.name == spec.provider);
        let base_url = provider.and_then(|provider| provider.base_url.as_deref());
        let identity = KeyHasher::default()
            .part(base_url.unwrap_or_default())
            .part(&spec.model)
            .part(spec.dimensions.unwrap_or_default().to_be_bytes())
            .finish();
        Self {
            hired: purse.hire(config, &spec.provider, &spec.model),
            spec,
            identity,
        }
    }

    pub(super) async fn embed(&self, text: &str, caller: &Request) -> Result<Vec<f32>, Fault> {
        let request = embeddings::request(&self.spec.model, text, self.spec.dimensions)
            .map_err(|_| Fault::Own(Reason::NoQuestion))?;
        let refused = Reason::EmbedderRefused;
        let (answer, _) = self
            .hired
            .ask(Purpose::Embedder, request, caller, refused)
            .await?;
        let vector = embeddings::only_vector(&answer).filter(|it| it.len() <= LONGEST_VECTOR);
        vector.ok_or_else(|| Fault::Down("the answer is not one embedding".into()))
    }
}

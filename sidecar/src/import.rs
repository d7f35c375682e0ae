//! Turns a GoModel config into manifests.
//!
//! Each setting that is carried over is taken out of the source. Whatever then remains is listed,
//! so a setting that this code has never heard of can't get lost in silence.

mod cache;
mod providers;
mod source;

use cachecar_crds::manifest::{self, API_VERSION};
use cachecar_crds::{Resources, SECRET_LABEL, compile, to_sparse_value};
use serde_json::{Map, Value, json};

use source::Source;

const SECRET: &str = "gomodel";

pub struct Imported {
    pub manifests: String,
    /// What was not carried over, or was changed on the way. It never quotes a secret.
    pub left_behind: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Yaml(String),
    #[error("this is not a GoModel config: that is one YAML document with `providers` or `cache`")]
    NotAConfig,
    #[error("{path}: {cause}")]
    Setting { path: String, cause: &'static str },
    #[error("it would give an invalid CacheConfig: {0}")]
    Invalid(String),
}

pub fn gomodel(yaml: &[u8]) -> Result<Imported, Error> {
    let mut documents = manifest::documents(yaml).map_err(Error::Yaml)?;
    documents.retain(|document| !document.is_null());
    let config = match <[Value; 1]>::try_from(documents) {
        Ok([config]) if config.get("providers").or(config.get("cache")).is_some() => config,
        _ => return Err(Error::NotAConfig),
    };
    let (mut source, mut import) = (Source::new(config), Import::default());
    import.providers(&mut source)?;
    import.cache(&mut source)?;
    import.note_routing();
    for path in source.remains() {
        import.note(&path, why_not(&path));
    }

    let manifests = import.manifests();
    verify(&manifests)?;
    Ok(Imported {
        manifests,
        left_behind: import.notes,
    })
}

/// What has been carried over so far.
#[derive(Default)]
struct Import {
    providers: Vec<Value>,
    models: Vec<Value>,
    /// The other fields of the spec.
    spec: Map<String, Value>,
    secrets: Map<String, Value>,
    notes: Vec<String>,
}

impl Import {
    fn note(&mut self, path: &str, text: impl std::fmt::Display) {
        self.notes.push(format!("{path}: {text}"));
    }

    /// Moves a value into the Secret, and returns the reference to it. A variable stays as it is:
    /// a file that held no credential must not turn into one that does.
    fn secret(&mut self, path: &str, key: &str, value: String) -> Value {
        if source::has_variable(&value) {
            let advice = "is a variable; put its value in key";
            self.note(path, format!("{advice} `{key}` of Secret `{SECRET}`"));
        }
        self.secrets.insert(key.into(), value.into());
        json!({"secretKeyRef": {"name": SECRET, "key": key}})
    }

    /// `url`, or `urlFrom` if the URL could hold a password.
    fn store_url(&mut self, path: &str, key: &str, url: String) -> Value {
        if url.contains(['@', '$', '?']) || !url.contains("://") {
            json!({"urlFrom": self.secret(path, key, url)})
        } else {
            json!({"url": url})
        }
    }

    fn manifests(&self) -> String {
        let models = Some(&self.models).filter(|models| !models.is_empty());
        let mut spec = Map::new();
        spec.insert("providers".into(), json!(self.providers));
        spec.insert("models".into(), json!(models));
        spec.extend(self.spec.clone());
        let config = json!({
            "apiVersion": API_VERSION,
            "kind": "CacheConfig",
            "metadata": {"name": "default"},
            "spec": spec,
        });
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": SECRET, "labels": {SECRET_LABEL: "true"}},
            "stringData": self.secrets,
        });
        let documents = [Some(config), (!self.secrets.is_empty()).then_some(secret)];
        let documents = documents.iter().flatten().map(|document| {
            serde_saphyr::to_string(&to_sparse_value(document)).expect("any JSON can be YAML")
        });
        Vec::from_iter(documents).join("---\n")
    }
}

fn why_not(path: &str) -> &'static str {
    match path.rsplit('.').next().unwrap_or_default() {
        "guardrails" => "NOT carried over, so nothing is guarded until you write a GuardrailChain",
        "fallback" | "failover" | "virtual_models" => "not carried over; see spec.models",
        "resilience" | "http" => "not carried over; see spec.failover",
        "storage" | "usage" => "not carried over; see spec.usage",
        "dimension" => "not needed: the dimension is learned from the embedder",
        "table" | "class" => "holds GoModel's layout, so cachecar creates one of its own",
        "exclude_system_prompt" | "max_conversation_messages" => {
            "not carried over: all but the last question must always match exactly"
        }
        _ => "not carried over",
    }
}

/// What is printed must pass `cachecar check`.
fn verify(manifests: &str) -> Result<(), Error> {
    let mut resources = Resources::default();
    manifest::read("the output", manifests.as_bytes(), &mut resources)
        .map_err(|error| Error::Invalid(error.to_string()))?;
    let configs = resources.cache_configs.values();
    let mut problems = configs.flat_map(|config| compile("", config, &resources, None).problems);
    match problems.next() {
        Some(first) => Err(Error::Invalid(format!("{}: {}", first.path, first.cause))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = r#"
providers:
  a: {type: azure, base_url: "https://r/openai/deployments/d", api_key: "${K:-x}", models: [m, {id: n}]}
  g: {type: gemini}
cache: {response: {simple: {redis: {url: "redis://u:p@r", ttl: 60}}, semantic: {ttl: 5,
  embedder: {provider: g}, vector_store: {type: qdrant, qdrant: {url: "http://q:6333"}}}}}"#;

    #[test]
    fn a_damaged_config_is_imported_or_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        let imported = (0..500).filter(|_| {
            let mut yaml = CONFIG.as_bytes().to_vec();
            for _ in 0..2 {
                let at = random.usize(..yaml.len());
                yaml[at] = *random.choice(b"${}:-.[], \n\"0a\xff").unwrap();
            }
            gomodel(&yaml).is_ok_and(|imported| imported.manifests.contains("providers:"))
        });
        assert!((20..480).contains(&imported.count()));
    }
}

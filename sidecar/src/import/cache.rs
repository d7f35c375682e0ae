//! GoModel's `cache.response.simple` and `cache.response.semantic`.

use serde_json::{Value, json};

use super::source::Source;
use super::{Error, Import};

const DEFAULT_THRESHOLD: f64 = 0.92;
const DEFAULT_TTL: u32 = 3600;

impl Import {
    pub(super) fn cache(&mut self, config: &mut Source) -> Result<(), Error> {
        let mut simple_ttl = None;
        config.section("cache", |cache| {
            cache.section("response", |response| {
                simple_ttl = response.section("simple", |simple| self.simple(simple))?;
                let simple_ttl = simple_ttl.flatten();
                response.section("semantic", |semantic| self.semantic(semantic, simple_ttl))
            })
        })?;
        if simple_ttl.is_none() {
            let text = "not set, but cachecar's exact tier is on unless a workflow turns it off";
            self.note("cache.response.simple", text);
        }
        Ok(())
    }

    fn exact(&mut self) -> &mut Value {
        self.spec.entry("exact").or_insert(Value::Null)
    }

    /// Returns the TTL, if the tier is on.
    fn simple(&mut self, simple: &mut Source) -> Result<Option<u32>, Error> {
        if !simple.is_enabled()? {
            let workflows = json!([{"name": "no-exact-tier", "exact": false}]);
            self.spec.insert("workflows".into(), workflows);
            self.switched_off(simple);
            return Ok(None);
        }
        let ttl = simple.section("redis", |redis| {
            if let Some(url) = redis.text("url")? {
                self.exact()["redis"] = self.store_url(&redis.path_of("url"), "redis-url", url);
            }
            if let Some(prefix) = redis.literal("key")? {
                self.exact()["redis"]["keyPrefix"] = prefix.into();
            }
            Ok(redis.number::<u32>("ttl")?.filter(|ttl| *ttl > 0))
        })?;
        if let Some(ttl) = ttl.flatten() {
            self.exact()["ttl"] = duration(ttl);
        }
        Ok(Some(ttl.flatten().unwrap_or(DEFAULT_TTL)))
    }

    fn semantic(&mut self, semantic: &mut Source, simple_ttl: Option<u32>) -> Result<(), Error> {
        if !semantic.is_enabled()? {
            self.switched_off(semantic);
            return Ok(());
        }
        let threshold = semantic.number::<f64>("similarity_threshold")?;
        let threshold = threshold
            .filter(|it| *it != 0.0)
            .unwrap_or(DEFAULT_THRESHOLD);
        if !(0.0..=1.0).contains(&threshold) {
            return Err(semantic.error("similarity_threshold", "must be from 0 to 1"));
        }
        match (semantic.number::<u32>("ttl")?, simple_ttl) {
            (Some(ttl @ 1..), None) => self.exact()["ttl"] = duration(ttl),
            (Some(ttl), simple_ttl) if Some(ttl) != simple_ttl => {
                let text = "not carried over: both tiers keep answers for spec.exact.ttl";
                self.note(&semantic.path_of("ttl"), text);
            }
            _ => {}
        }

        let embedder = semantic.section("embedder", |embedder| self.remote_embedder(embedder))?;
        let embedder = embedder.flatten();
        if embedder.is_none() {
            let text = "names no provider that can embed, so the local model is used";
            self.note(&semantic.path_of("embedder"), text);
        }
        let store = semantic.section("vector_store", |store| self.vector_store(store))?;
        let spec = json!({"threshold": threshold, "embedder": embedder, "store": store.flatten()});
        self.spec.insert("semantic".into(), spec);
        Ok(())
    }

    fn switched_off(&mut self, tier: &mut Source) {
        self.note(tier.path(), "is disabled, so its settings are left out");
        tier.discard();
    }

    fn remote_embedder(&mut self, embedder: &mut Source) -> Result<Option<Value>, Error> {
        let (provider, model) = (embedder.literal("provider")?, embedder.literal("model")?);
        let provider = provider.and_then(|name| self.embedder(&name));
        Ok(provider.map(|(provider, default)| {
            let model = model.as_deref().unwrap_or(default);
            json!({"remote": {"provider": provider, "model": model}})
        }))
    }

    fn vector_store(&mut self, store: &mut Source) -> Result<Option<Value>, Error> {
        let kind = store.required("type")?;
        let read = match &*kind {
            "qdrant" => Self::qdrant,
            "pgvector" => Self::pgvector,
            "weaviate" => Self::weaviate,
            "pinecone" => Self::pinecone,
            _ => {
                let text = format!("type `{kind}` is unknown, so each pod's memory is used");
                self.note(store.path(), text);
                store.discard();
                return Ok(None);
            }
        };
        let settings = store.section(&kind, |settings| read(self, settings))?;
        let settings = settings.ok_or_else(|| store.error(&kind, "missing"))?;
        Ok(Some(json!({kind: settings})))
    }

    fn qdrant(&mut self, qdrant: &mut Source) -> Result<Value, Error> {
        let url = qdrant.required("url")?;
        let mut url = url::Url::parse(&url).map_err(|_| qdrant.error("url", "not a URL"))?;
        let text = if url.port() == Some(6333) && url.set_port(Some(6334)).is_ok() {
            "port 6333 became 6334, because cachecar speaks gRPC and not REST"
        } else {
            "cachecar speaks gRPC and not REST; check that this port does"
        };
        self.note(&qdrant.path_of("url"), text);
        Ok(json!({
            "url": url.as_str().trim_end_matches('/'),
            "collection": qdrant.literal("collection")?,
            "apiKey": self.api_key(qdrant, "qdrant")?,
        }))
    }

    fn pgvector(&mut self, pgvector: &mut Source) -> Result<Value, Error> {
        let url = pgvector.text("url")?;
        let url = url.ok_or_else(|| pgvector.error("url", "missing"))?;
        Ok(self.store_url(&pgvector.path_of("url"), "pgvector-url", url))
    }

    fn weaviate(&mut self, weaviate: &mut Source) -> Result<Value, Error> {
        let url = weaviate.required("url")?;
        Ok(json!({"url": url, "apiKey": self.api_key(weaviate, "weaviate")?}))
    }

    fn pinecone(&mut self, pinecone: &mut Source) -> Result<Value, Error> {
        let key = self.api_key(pinecone, "pinecone")?;
        Ok(json!({
            "host": pinecone.required("host")?,
            "namespace": pinecone.literal("namespace")?,
            "apiKey": key.ok_or_else(|| pinecone.error("api_key", "missing"))?,
        }))
    }

    fn api_key(&mut self, store: &mut Source, kind: &str) -> Result<Option<Value>, Error> {
        let (path, secret_key) = (store.path_of("api_key"), format!("{kind}-store-key"));
        let key = store.text("api_key")?;
        Ok(key.map(|key| self.secret(&path, &secret_key, key)))
    }
}

fn duration(seconds: u32) -> Value {
    match (seconds % 3600, seconds % 60) {
        (0, _) => format!("{}h", seconds / 3600).into(),
        (_, 0) => format!("{}m", seconds / 60).into(),
        _ => format!("{seconds}s").into(),
    }
}

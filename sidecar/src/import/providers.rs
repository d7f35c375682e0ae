//! GoModel's `providers`.

use serde_json::{Value, json};

use super::source::{Source, has_variable};
use super::{Error, Import};

/// GoModel's types that speak OpenAI's API, with the base URL that each has by default.
const COMPATIBLE: [(&str, Option<&str>); 11] = [
    ("openai", Some("https://api.openai.com/v1")),
    ("deepseek", Some("https://api.deepseek.com")),
    ("groq", Some("https://api.groq.com/openai/v1")),
    ("minimax", Some("https://api.minimax.io/v1")),
    ("ollama", Some("http://localhost:11434/v1")),
    ("openrouter", Some("https://openrouter.ai/api/v1")),
    ("vllm", Some("http://localhost:8000/v1")),
    ("xai", Some("https://api.x.ai/v1")),
    ("zai", Some("https://api.z.ai/api/paas/v4")),
    ("azure", None),
    ("oracle", None),
];
const GEMINI: &str = "https://generativelanguage.googleapis.com";

impl Import {
    pub(super) fn providers(&mut self, config: &mut Source) -> Result<(), Error> {
        config.section("providers", |providers| {
            providers.names().iter().try_for_each(|name| {
                let read = |provider: &mut Source| self.provider(name, provider);
                providers.section(name, read).map(drop)
            })
        })?;
        Ok(())
    }

    fn provider(&mut self, name: &str, source: &mut Source) -> Result<(), Error> {
        let kind = source.literal("type")?.unwrap_or_else(|| name.into());
        let base_url = source.text("base_url")?;
        let mut provider = match translate(name, &kind, base_url.as_deref()) {
            Ok(provider) => provider,
            Err(cause) => {
                self.note(source.path(), format!("not carried over: {cause}"));
                source.discard();
                return Ok(());
            }
        };
        if kind == "azure" {
            let version = source.literal("api_version")?;
            provider["azure"] = json!({"apiVersion": version.as_deref().unwrap_or("2024-10-21")});
        }
        let path = source.path_of("api_key");
        match source.text("api_key")? {
            Some(key) => {
                let secret_key = format!("{}-api-key", plain(name));
                provider["apiKey"] = self.secret(&path, &secret_key, key);
            }
            None => self.note(&path, "not set, so each caller's own key is forwarded"),
        }
        self.providers.push(provider);
        self.listed_models(name, source)
    }

    /// GoModel knows which provider has which model. Here a virtual model says so.
    fn listed_models(&mut self, provider: &str, source: &mut Source) -> Result<(), Error> {
        let listed = match source.take("models") {
            Value::Null => Vec::new(),
            Value::Array(listed) => listed,
            _ => return Err(source.error("models", "must be a list")),
        };
        let path = source.path_of("models");
        for item in listed {
            let Some(model) = item.as_str().or(item["id"].as_str()) else {
                return Err(source.error("models", "each must be a name, or have an `id`"));
            };
            if item.get("metadata").is_some() {
                let text =
                    format!("the metadata of `{model}` is not carried over; see spec.prices");
                self.note(&path, text);
            }
            if self.models.iter().any(|known| known["name"] == model) {
                self.note(&path, format!("`{model}` goes to the first that lists it"));
            } else {
                let target = json!({"provider": plain(provider), "model": model});
                self.models
                    .push(json!({"name": model, "targets": [target]}));
            }
        }
        Ok(())
    }

    /// The provider to embed with, and GoModel's default model there. `None` if it can't embed.
    pub(super) fn embedder(&mut self, name: &str) -> Option<(String, &'static str)> {
        let name = plain(name);
        let known = self.providers.iter().find(|known| known["name"] == name);
        let mut provider = known.cloned().or_else(|| self.assume(&name))?;
        if provider["type"] != "gemini" {
            return (provider["type"] == "openai").then_some((name, "text-embedding-ada-002"));
        }
        // Embedders speak OpenAI's API, which Gemini serves at another path.
        let name = format!("{name}-embeddings");
        let origin = provider["baseUrl"].as_str().unwrap_or(GEMINI);
        provider["baseUrl"] = format!("{origin}/v1beta/openai").into();
        (provider["name"], provider["type"]) = (json!(name), json!("openai"));
        self.providers.push(provider);
        Some((name, "gemini-embedding-001"))
    }

    /// GoModel also takes providers from variables such as `OPENAI_API_KEY`, named for their type.
    fn assume(&mut self, kind: &str) -> Option<Value> {
        let provider = translate(kind, kind, None).ok()?;
        let text = "not in the file, so it was added with its usual URL and no `apiKey`";
        self.note(&format!("providers.{kind}"), text);
        self.providers.push(provider.clone());
        Some(provider)
    }

    pub(super) fn note_routing(&mut self) {
        if self.providers.is_empty() {
            self.assume("openai");
        }
        if self.providers.len() > 1 {
            let text = "models are not discovered; one that spec.models does not name goes to the \
                first provider that speaks the endpoint";
            self.note("providers", text);
        }
    }
}

fn translate(name: &str, kind: &str, base_url: Option<&str>) -> Result<Value, String> {
    if base_url.is_some_and(has_variable) {
        return Err("its base_url is a variable; write its value, as `envsubst` does".into());
    }
    // cachecar takes a base URL as the provider's SDK does.
    let base_url = base_url.map(|url| url.trim_end_matches('/'));
    let before = |tail| base_url.map(|url| url.rsplit_once(tail).map_or(url, |(start, _)| start));
    let compatible = COMPATIBLE.iter().find(|(known, _)| *known == kind);
    let (kind, base_url) = match (kind, compatible) {
        ("anthropic", _) => (kind, base_url.map(|url| url.trim_end_matches("/v1"))),
        ("jev", _) => ("systemone", base_url.map(|url| url.trim_end_matches("/v1"))),
        ("gemini", _) => (kind, before("/v1beta")),
        ("azure", _) if base_url.is_some() => {
            let root = before("/openai/deployments/").map(|url| url.trim_end_matches("/openai"));
            ("openai", root)
        }
        (_, Some((_, default))) => {
            let url = base_url.or(*default).ok_or("it has no base_url")?;
            ("openai", Some(url))
        }
        (_, None) => return Err(format!("type `{kind}` has to be written by hand")),
    };
    Ok(json!({"name": plain(name), "type": kind, "baseUrl": base_url}))
}

/// A name that both a provider and a Secret's key may have.
fn plain(name: &str) -> String {
    name.replace(
        |it: char| !it.is_ascii_alphanumeric() && !"._".contains(it),
        "-",
    )
}

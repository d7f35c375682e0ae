//! The config of a gateway that was given no file.

use cachecar_crds::{Kind, Name, Resource, Resources};
use serde_json::{Value, json};
use url::Url;

use super::{Error, manifests};
use crate::gateway::Gateway;

pub fn load(upstream: Option<&Url>, installation: &str, gateway: &Gateway) -> Result<(), Error> {
    let resource = Resource {
        kind: Kind::CacheConfig,
        name: Name::new("default", "default"),
        generation: 0,
        file: Some("--upstream".into()),
        spec: json!({"providers": providers(upstream)}),
    };
    manifests::load(installation, &resource, &Resources::default(), gateway)
}

/// The URL may be a bare origin, or the base URL of an OpenAI SDK.
fn providers(upstream: Option<&Url>) -> Value {
    let Some(upstream) = upstream else {
        return json!([
            {"name": "openai", "type": "openai"},
            {"name": "anthropic", "type": "anthropic"},
        ]);
    };
    let given = upstream.as_str().trim_end_matches('/');
    let root = given.strip_suffix("/v1").unwrap_or(given);
    let openai = match upstream.path() {
        "/" => format!("{root}/v1"),
        _ => given.to_owned(),
    };
    json!([
        {"name": "openai", "type": "openai", "baseUrl": openai},
        {"name": "anthropic", "type": "anthropic", "baseUrl": root},
        {"name": "systemone", "type": "systemone", "baseUrl": root},
    ])
}

//! Short ways to write manifests. Join them with `+`; a spec may be indented to any depth.

use crate::provider::Provider;

/// A CacheConfig with exactly this spec.
pub fn cache_config(spec: &str) -> String {
    resource("CacheConfig", "default", spec)
}

/// A CacheConfig whose providers `main`, `claude` and `one` are all `provider`, plus `more` spec.
pub fn config(provider: &Provider, more: &str) -> String {
    let url = provider.url();
    cache_config(&format!(
        "providers:
- {{name: main, type: openai, baseUrl: '{url}/v1'}}
- {{name: claude, type: anthropic, baseUrl: '{url}'}}
- {{name: one, type: systemone, baseUrl: '{url}'}}
{}",
        indent(more, "")
    ))
}

pub fn chain(name: &str, spec: &str) -> String {
    resource("GuardrailChain", name, spec)
}

/// A labelled Secret with one key.
pub fn secret(name: &str, key: &str, value: &str) -> String {
    let manifest = serde_json::json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "labels": {"cachecar.dev/secret": "true"}},
        "stringData": {key: value},
    });
    format!("---\n{manifest}\n")
}

pub fn resource(kind: &str, name: &str, spec: &str) -> String {
    let spec = indent(spec, "  ");
    format!(
        "---\napiVersion: cachecar.dev/v1alpha1\nkind: {kind}\nmetadata: {{name: {name}}}\nspec:\n{spec}"
    )
}

fn indent(text: &str, by: &str) -> String {
    let lines = || text.lines().filter(|line| !line.trim().is_empty());
    let margin = lines()
        .map(|line| line.len() - line.trim_start().len())
        .min()
        .unwrap_or(0);
    lines()
        .map(|line| format!("{by}{}\n", &line[margin..]))
        .collect()
}

//! `cachecar import gomodel`.

use std::fs;

use cachecar_tests::gateway::{Gateway, cachecar, check};
use cachecar_tests::requests::{CHAT, MESSAGES, ask, chat, with};
use serde_json::{Value, json};

use crate::redis::rig::{Rig, until_sharing};

const EXAMPLE: &str = r#"
cache:
  response:
    simple: {redis: {url: "redis://localhost:6379", ttl: 3600}}
    semantic:
      enabled: true
      embedder: {provider: openai}
      vector_store:
        type: qdrant
        qdrant: {url: "http://localhost:6333", collection: gomodel_semantic}
"#;

#[derive(Debug, PartialEq)]
struct Imported {
    manifests: String,
    notes: String,
}

/// The error is what it printed.
async fn try_import(config: impl AsRef<[u8]>) -> Result<Imported, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, config).unwrap();
    let mut command = cachecar();
    command.args(["import", "gomodel"]).arg(file.path());
    let output = command.output().await.unwrap();
    let [manifests, notes] =
        [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    if !output.status.success() {
        assert_eq!(manifests, "");
        return Err(notes);
    }
    let (passed, said) = check(&manifests).await;
    assert!(passed, "{said}\n{manifests}");
    Ok(Imported { manifests, notes })
}

async fn import(config: impl AsRef<[u8]>) -> Imported {
    try_import(config).await.unwrap()
}

impl Imported {
    fn document(&self, index: usize) -> Value {
        serde_saphyr::from_str(self.manifests.split("---\n").nth(index).unwrap()).unwrap()
    }

    fn spec(&self) -> Value {
        self.document(0)["spec"].take()
    }

    fn assert_notes(&self, expected: &[&str]) {
        for note in expected {
            assert!(self.notes.contains(note), "{note}\n{}", self.notes);
        }
    }
}

#[tokio::test]
async fn both_tiers_are_carried_over() {
    let imported = import(EXAMPLE).await;
    let expected = json!({
        "providers": [{"name": "openai", "type": "openai", "baseUrl": "https://api.openai.com/v1"}],
        "exact": {"ttl": "1h", "redis": {"url": "redis://localhost:6379"}},
        "semantic": {
            "threshold": 0.92,
            "embedder": {"remote": {"provider": "openai", "model": "text-embedding-ada-002"}},
            "store": {"qdrant": {"url": "http://localhost:6334", "collection": "gomodel_semantic"}},
        },
    });
    assert_eq!(imported.spec(), expected);
    imported.assert_notes(&["6333 became 6334", "providers.openai: not in the file"]);
}

#[tokio::test]
async fn the_manifests_serve_what_the_config_served() {
    let rig = Rig::start().await;
    let (url, redis) = (rig.provider.url(), rig.redis.url());
    let imported = import(format!(
        "
        providers:
          main: {{type: openai, base_url: '{url}/v1', api_key: 'sk: #1'}}
          claude: {{type: anthropic, base_url: '{url}/v1/', api_key: sk-2}}
          my server: {{type: vllm, base_url: '{url}/local/v1', models: [llama]}}
        cache: {{response: {{simple: {{redis: {{url: '{redis}', key: 'gomodel:response:'}}}}}}}}"
    ))
    .await;
    let pod = Gateway::start(&imported.manifests).await;
    pod.chat("hi").await;
    let call = rig.provider.last_call();
    assert_eq!(call.header("authorization"), Some("Bearer sk: #1"));
    pod.call(MESSAGES, &ask(MESSAGES, "hi")).await;
    let call = rig.provider.last_call();
    assert_eq!(
        (&*call.path, call.header("x-api-key")),
        (MESSAGES, Some("sk-2"))
    );
    pod.call(CHAT, &with(chat("hi"), json!({"model": "llama"})))
        .await;
    assert_eq!(rig.provider.last_call().path, "/local/v1/chat/completions");

    until_sharing(&pod, &Gateway::start(&imported.manifests).await).await;
    assert!(rig.redis.entries().await[0].starts_with("gomodel:response:"));
}

#[tokio::test]
async fn what_is_left_behind_is_listed_and_credentials_go_only_into_the_secret() {
    let imported = import(
        "
        server: {master_key: hunter1}
        guardrails: {enabled: true}
        providers:
          gemini: {type: gemini, api_key: '${GEMINI_API_KEY}', resilience: {retry: {}}}
          azure: {type: azure, base_url: 'https://r.example/openai/deployments/d', api_key: hunter2}
          odd: {type: telepathy, api_key: hunter3}
          oracle: {type: oracle, base_url: '${ORACLE_BASE_URL}'}
        cache:
          model: {refresh_interval: 60}
          response:
            simple: {redis: {url: 'redis://:hunter4@redis', ttl: '${TTL:-90}', new_setting: 1}}
            semantic:
              ttl: 0
              exclude_system_prompt: true
              embedder: {provider: gemini}
              vector_store:
                type: pgvector
                pgvector: {url: 'postgres://u:hunter5@db/d', table: t, dimension: 768}",
    )
    .await;
    imported.assert_notes(&[
        "server: not carried over",
        "guardrails: NOT carried over",
        "providers.gemini.api_key: is a variable",
        "providers.gemini.resilience: not carried over",
        "providers.odd: not carried over: type `telepathy`",
        "providers.oracle: not carried over: its base_url is a variable",
        "cache.model: not carried over",
        "simple.redis.new_setting: not carried over",
        "semantic.ttl: not carried over",
        "semantic.exclude_system_prompt: not carried over",
        "pgvector.table:",
        "pgvector.dimension:",
    ]);
    let spec = imported.spec();
    assert!(!imported.notes.contains("hunter") && !spec.to_string().contains("hunter"));
    assert_eq!(spec["exact"]["ttl"], "90s");
    assert_eq!(spec["providers"][1]["baseUrl"], "https://r.example");
    assert_eq!(
        spec["semantic"]["embedder"]["remote"]["provider"],
        "gemini-embeddings"
    );
    let secrets = json!({
        "gemini-api-key": "${GEMINI_API_KEY}",
        "azure-api-key": "hunter2",
        "redis-url": "redis://:hunter4@redis",
        "pgvector-url": "postgres://u:hunter5@db/d",
    });
    assert_eq!(imported.document(1)["stringData"], secrets);
}

#[tokio::test]
async fn the_other_vector_stores_are_carried_over() {
    let key = |key| json!({"secretKeyRef": {"name": "gomodel", "key": key}});
    for (kind, settings, expected) in [
        (
            "weaviate",
            "{url: 'http://w:8080', class: C, api_key: ''}",
            json!({"url": "http://w:8080"}),
        ),
        (
            "pinecone",
            "{host: 'https://i.example', api_key: k, namespace: n}",
            json!({"host": "https://i.example", "namespace": "n", "apiKey": key("pinecone-store-key")}),
        ),
    ] {
        let store = format!("vector_store: {{type: {kind}, {kind}: {settings}}}");
        let imported = import(format!("cache: {{response: {{semantic: {{{store}}}}}}}")).await;
        assert_eq!(
            imported.spec()["semantic"]["store"],
            json!({kind: expected})
        );
    }
}

#[tokio::test]
async fn a_tier_that_is_disabled_stays_off() {
    let config = EXAMPLE.replace("enabled: true", "enabled: false");
    let spec = import(config.replace("simple: {", "simple: {enabled: no, "))
        .await
        .spec();
    assert_eq!(spec["workflows"][0]["exact"], false);
    assert!(spec["semantic"].is_null() && spec["exact"].is_null());
}

#[tokio::test]
async fn a_file_as_people_save_it_gives_the_same_manifests() {
    let clean = import(EXAMPLE).await;
    let utf16 = format!("\u{feff}{EXAMPLE}");
    for saved in [
        format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n")).into_bytes(),
        format!("---\n# nothing\n---{EXAMPLE}  # the end\n---\n").into_bytes(),
        EXAMPLE
            .replace("{provider: openai}", "{<<: &it {provider: openai}}")
            .into_bytes(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        assert_eq!(import(saved).await, clean);
    }
}

#[tokio::test]
async fn a_bad_file_is_refused_with_its_cause() {
    for (config, cause) in [
        ("", "not a GoModel config"),
        ("apiVersion: v1\nkind: Secret", "not a GoModel config"),
        ("cache: {response: [", "line 1"),
        ("providers: [openai]", "providers: must be a mapping"),
        (
            &EXAMPLE.replace("3600", "1h"),
            "simple.redis.ttl: must be a number",
        ),
        (
            &EXAMPLE.replace("type: qdrant", "type: weaviate"),
            "vector_store.weaviate: missing",
        ),
        (
            &EXAMPLE.replace("redis://", "http://"),
            "the URL must start with redis://",
        ),
    ] {
        let message = try_import(config).await.unwrap_err();
        assert!(message.contains(cause), "{message}");
    }
}

//! The semantic tier, and shadow mode in both tiers.

mod budget;
mod contract;
mod faults;
mod judge;
mod local;
mod matching;
mod sealing;
mod shadow;
mod stores;

use cachecar_tests::gateway::Gateway;
use cachecar_tests::manifests::cache_config;
use cachecar_tests::provider::{Call, Provider, Reply};
use cachecar_tests::requests::{CHAT, MESSAGES, RESPONSES, ask, with};
use serde_json::{Value, json};

const HIT: &str = "HIT (semantic)";
const QUESTION: &str = "How do I reset my password?";
const REWORDED: &str = "How can I reset my password, please?";
/// The stand-in embedder puts this one at a cosine of 0.9 from the rest.
const FARTHER: &str = "Hello, how do I reset my password?";

/// Deadlines that a busy machine won't reach.
const PATIENT: &str = "timeout: 50s";

/// A provider, and a stand-in embedder that is as blind as can be: it gives nearly every text one
/// vector. So all that keeps two requests apart is the partition and the verifier.
struct Upstreams {
    provider: Provider,
    embedder: Provider,
}

impl Upstreams {
    async fn start() -> Self {
        let (provider, embedder) = (Provider::start().await, Provider::start().await);
        embedder.always(embedding);
        Self { provider, embedder }
    }

    /// `semantic` and `store` are further members of those two mappings.
    fn manifest(&self, semantic: &str, store: &str, more: &str) -> String {
        let (provider, embedder) = (self.provider.url(), self.embedder.url());
        cache_config(&format!(
            "providers:
- {{name: main, type: openai, baseUrl: '{provider}/v1'}}
- {{name: claude, type: anthropic, baseUrl: '{provider}'}}
- {{name: one, type: systemone, baseUrl: '{provider}'}}
- {{name: vectors, type: openai, baseUrl: '{embedder}/v1'}}
semantic:
  embedder: {{{PATIENT}, remote: {{provider: vectors, model: org/Embed-v1.5}}}}
  store: {{{PATIENT}, {store}}}
  {semantic}
{more}"
        ))
    }
}

fn embedding(call: &Call) -> Reply {
    let request = call.json();
    let mut vector = vec![0.0; request["dimensions"].as_u64().unwrap_or(768) as usize];
    vector[0] = 1.0;
    if request["input"] == FARTHER {
        vector[1] = 0.9f64.acos().tan();
    }
    Reply::json(200, json!({"data": [{"embedding": vector}]}))
}

async fn start(more: &str) -> (Upstreams, Gateway) {
    let upstreams = Upstreams::start().await;
    let gateway = Gateway::start(&upstreams.manifest("", "", more)).await;
    (upstreams, gateway)
}

fn unstored(path: &str, text: &str) -> Value {
    match path {
        RESPONSES => with(ask(path, text), json!({"store": false})),
        _ => ask(path, text),
    }
}

fn user(content: impl Into<Value>) -> Value {
    json!({"role": "user", "content": content.into()})
}

fn instructed(path: &str, system: &str, text: &str) -> Value {
    let more = match path {
        CHAT => json!({"messages": [{"role": "developer", "content": system}, user(text)]}),
        MESSAGES => json!({"system": [{"type": "text", "text": system}]}),
        _ => json!({"instructions": system}),
    };
    with(unstored(path, text), more)
}

async fn score(gateway: &Gateway) -> Value {
    gateway.ops_get("/admin/status").await.json()["semantic"].take()
}

/// Whether `/admin/status` shows this dependency as up.
async fn is_up(gateway: &Gateway, name: &str) -> bool {
    let status = gateway.ops_get("/admin/status").await.json();
    let stores = status["stores"].as_array().unwrap();
    stores.iter().find(|it| it["name"] == name).unwrap()["up"] == true
}

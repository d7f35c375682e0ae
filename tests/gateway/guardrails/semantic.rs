//! What holds for the exact tier holds for the semantic one. The stand-in embedder gives every
//! question the same vector.

use cachecar_tests::eventually;
use cachecar_tests::gateway::Gateway;
use cachecar_tests::manifests::{chain, config};
use cachecar_tests::provider::{Provider, Reply};
use cachecar_tests::requests::EMBEDDINGS;
use serde_json::json;

use super::chat_as;

const SEMANTIC_HIT: &str = "HIT (semantic)";

fn manifest(provider: &Provider, steps: &str) -> String {
    let spec = "
        guardrailChain: own
        semantic: {embedder: {remote: {provider: main, model: e}, timeout: 60s}, threshold: 0.9}
        workflows: [{name: literal, match: {userPath: /literal}, semantic: false}]";
    config(provider, spec) + &chain("own", steps)
}

/// A gateway whose semantic tier has an answer for `/a`.
async fn warm(steps: &str) -> (Provider, Gateway) {
    let provider = Provider::start().await;
    provider.always(|call| match call.path == EMBEDDINGS {
        true => Reply::json(
            200,
            json!({"data": [{"index": 0, "embedding": [1.0, 0.5]}]}),
        ),
        false => Reply::numbered(),
    });
    let gateway = Gateway::start(&manifest(&provider, steps)).await;
    let mut question = "what is a falcon".to_owned();
    let hits = async || {
        question.push(' ');
        chat_as(&gateway, "/a", &question).await.cache() == SEMANTIC_HIT
    };
    eventually("the semantic tier has the answer", hits).await;
    (provider, gateway)
}

#[tokio::test]
async fn a_new_step_a_swap_or_a_workflow_keeps_a_request_from_it() {
    let steps = "prompt: [{name: a, pii: {custom: [{name: bird, pattern: Eagle}], restore: true}}]";
    let (provider, gateway) = warm(steps).await;
    for (path, question, outcome) in [
        ("/b", "What is a falcon", SEMANTIC_HIT),
        ("/b", "what is an Eagle", "BYPASS"),
        ("/literal", "what is a falcon?", "MISS"),
    ] {
        assert_eq!(chat_as(&gateway, path, question).await.cache(), outcome);
    }
    let more = "stream: [{name: b, block: {words: [hawk]}}]";
    gateway
        .reload(&manifest(&provider, &format!("{steps}\n{more}")))
        .await;
    assert_eq!(
        chat_as(&gateway, "/b", "What is a falcon").await.cache(),
        "MISS"
    );
}

#[tokio::test]
async fn an_output_webhook_keeps_user_paths_apart_and_can_keep_an_answer_out() {
    let hook = Provider::start().await;
    hook.always(|call| {
        Reply::json(
            200,
            json!({"action": "allow", "noStore": call.json()["userPath"] == "/b"}),
        )
    });
    let (_provider, gateway) = warm(&format!(
        "response: [{{name: a, webhook: {{url: '{}'}}}}]",
        hook.url()
    ))
    .await;
    for question in ["What is a falcon", "what is a falcon?", "What is a falcon?"] {
        assert_eq!(chat_as(&gateway, "/b", question).await.cache(), "MISS");
    }
    assert_eq!(
        chat_as(&gateway, "/a", "What is a falcon?").await.cache(),
        SEMANTIC_HIT
    );
}

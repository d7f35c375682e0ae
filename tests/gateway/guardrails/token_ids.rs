//! Token ids as embedding input pass the prompt steps like the text that they stand for.

use cachecar_tests::gateway::{Gateway, Seen};
use cachecar_tests::manifests::{chain, config};
use cachecar_tests::provider::Provider;
use cachecar_tests::requests::EMBEDDINGS;
use serde_json::{Value, json};

use super::{assert_blocked, assert_error, start};

const STEPS: &str = "prompt: [{name: a, block: {words: [moonshot]}}, {name: b, pii: {}}]";
const MODEL: &str = "text-embedding-3-small";
const HELLO_WORLD: [u32; 2] = [15339, 1917];

/// Spelt letter by letter, as no tokenizer would: the first ids are ASCII's, from `!` on.
fn letters(text: &str) -> Vec<u8> {
    text.bytes().map(|it| it - b'!').collect()
}

async fn embed(gateway: &Gateway, model: &str, input: Value) -> Seen {
    let request = json!({"model": model, "input": input});
    gateway.call(EMBEDDINGS, &request).await
}

#[tokio::test]
async fn ids_go_on_as_they_came_unless_a_step_acts() {
    let (provider, gateway) = start(STEPS).await;
    for input in [json!([HELLO_WORLD]), json!(letters("hi"))] {
        assert_eq!(embed(&gateway, MODEL, input.clone()).await.status, 200);
        assert_eq!(provider.last_call().json()["input"], input);
    }
    let input = json!([letters("ann@example.org"), [1917, 15339]]);
    assert_eq!(embed(&gateway, MODEL, input).await.status, 200);
    assert_eq!(
        provider.last_call().json()["input"],
        json!(["[EMAIL]", " worldhello"])
    );
    let word = letters("moonshot");
    for input in [
        json!(word),
        json!([HELLO_WORLD, word]),
        json!(["text", word]),
    ] {
        assert_blocked(&embed(&gateway, MODEL, input).await, EMBEDDINGS, 400);
    }
}

#[tokio::test]
async fn what_is_no_id_is_refused() {
    let (provider, gateway) = start(STEPS).await;
    for input in [
        json!([100_256]),
        json!([[u64::MAX]]),
        json!([-1]),
        json!([1.5]),
        json!([1, [2]]),
    ] {
        assert_error(
            &embed(&gateway, MODEL, input).await,
            400,
            "guardrail_failed",
        );
    }
    assert_eq!(provider.count(), 0);
}

#[tokio::test]
async fn the_models_that_may_read_the_ids_count_and_not_the_name_that_was_asked_for() {
    let provider = Provider::start().await;
    let spec = format!(
        "guardrailChain: own
models:
- {{name: search, targets: [{{provider: main, model: {MODEL}}}]}}
- {{name: text-embedding-3-large, targets: [{{provider: main, model: other}}]}}"
    );
    let gateway = Gateway::start(&(config(&provider, &spec) + &chain("own", STEPS))).await;
    assert_eq!(
        embed(&gateway, "search", json!(HELLO_WORLD)).await.status,
        200
    );
    let seen = embed(&gateway, "text-embedding-3-large", json!(HELLO_WORLD)).await;
    assert_error(&seen, 400, "guardrail_failed");
}

//! Gemini's cached-content objects.

use cachecar_tests::gateway::{Gateway, Seen, SendExt};
use cachecar_tests::manifests::cache_config;
use cachecar_tests::provider::{Call, Gate, Provider, Reply};
use cachecar_tests::requests::CHAT;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{conversation, refusal, tokens};

const CREATE: &str = "/v1beta/cachedContents";
const LOST: &str = "CachedContent not found (or permission denied)";

struct Gemini {
    provider: Provider,
    gateway: Gateway,
}

/// An object is named for the number of the call that made it.
fn reply(call: &Call) -> Reply {
    let candidate = json!({"content": {"parts": [{"text": "fine"}]}, "finishReason": "STOP"});
    match &*call.path {
        CREATE => Reply::json(
            200,
            json!({"name": format!("cachedContents/{}", call.number)}),
        ),
        _ => Reply::json(200, json!({"candidates": [candidate]})),
    }
}

impl Gemini {
    async fn start() -> Self {
        let provider = Provider::start().await;
        provider.always(reply);
        let manifest = cache_config(&format!(
            "providers: [{{name: google, type: gemini, baseUrl: '{}'}}]
models: [{{name: g, targets: [{{provider: google, model: gemini-2.5-flash}}]}}]",
            provider.url()
        ));
        Self {
            gateway: Gateway::start(&manifest).await,
            provider,
        }
    }

    /// These turns after a long system prompt.
    fn ask(&self, key: &str, turns: &[(&str, &str)]) -> impl Future<Output = Seen> + use<> {
        let system = tokens(2100);
        let request = conversation("g", &[&[("system", &*system)], turns].concat());
        self.gateway.post(CHAT, &request).bearer_auth(key).seen()
    }

    /// For each call so far: `create`, `plain`, or the number of the object that it used.
    fn history(&self) -> Vec<String> {
        let describe = |call: Call| match call.json()["cachedContent"].as_str() {
            Some(name) => name.replace("cachedContents/", ""),
            None if call.path == CREATE => "create".into(),
            None => {
                assert!(call.json()["systemInstruction"].is_object());
                "plain".into()
            }
        };
        self.provider.calls().into_iter().map(describe).collect()
    }
}

fn turn(role: &str, text: &str) -> Value {
    json!({"role": role, "parts": [{"text": text}]})
}

#[tokio::test]
async fn the_prefix_moves_into_an_object_and_only_the_rest_is_sent() {
    let gemini = Gemini::start().await;
    gemini
        .ask(
            "key",
            &[("user", "one"), ("assistant", "1"), ("user", "two")],
        )
        .await;
    let [create, generate] = &gemini.provider.calls()[..] else {
        panic!("{:?}", gemini.history());
    };
    let object = json!({
        "model": "models/gemini-2.5-flash",
        "ttl": "300s",
        "systemInstruction": {"parts": [{"text": tokens(2100)}]},
        "contents": [turn("user", "one"), turn("model", "1")],
    });
    assert_eq!(
        (create.json(), create.header("x-goog-api-key")),
        (object, Some("key"))
    );
    let rest = json!({
        "contents": [turn("user", "two")],
        "generationConfig": {"maxOutputTokens": 100},
        "cachedContent": "cachedContents/1",
    });
    assert_eq!(generate.json(), rest);
}

#[tokio::test]
async fn concurrent_requests_share_one_object_even_if_the_first_leaves() {
    let gemini = Gemini::start().await;
    let gate = Gate::default();
    gemini
        .provider
        .script([Reply::json(200, json!({"name": "cachedContents/1"})).after(&gate)]);
    let first = tokio::spawn(gemini.ask("key", &[("user", "first")]));
    gemini.provider.wait_for_calls(1).await;
    first.abort();
    let others = ["a", "b", "c"].map(|text| tokio::spawn(gemini.ask("key", &[("user", text)])));
    // Nothing shows that they have begun to wait, so a round trip stands in for that.
    gemini.gateway.revision().await;
    assert_eq!(gemini.history(), ["create"]);
    gate.open();
    assert!(
        join_all(others)
            .await
            .into_iter()
            .all(|seen| seen.unwrap().text() == "fine")
    );
    assert_eq!(gemini.history(), ["create", "1", "1", "1"]);
}

#[tokio::test]
async fn another_credential_gets_its_own_object() {
    let gemini = Gemini::start().await;
    for (key, text) in [("mine", "a"), ("yours", "b"), ("mine", "c")] {
        gemini.ask(key, &[("user", text)]).await;
    }
    assert_eq!(gemini.history(), ["create", "1", "create", "3", "1"]);
}

#[tokio::test]
async fn a_conversation_keeps_its_object_until_it_has_grown_by_the_minimum() {
    let gemini = Gemini::start().await;
    let essay = tokens(2100);
    let turns = [
        ("user", "one"),
        ("assistant", "1"),
        ("user", "two"),
        ("assistant", &essay),
        ("user", "three"),
    ];
    for (count, sent) in [(1, 1), (3, 3), (5, 1)] {
        gemini.ask("key", &turns[..count]).await;
        assert_eq!(
            gemini.provider.last_call().json()["contents"]
                .as_array()
                .unwrap()
                .len(),
            sent
        );
    }
    assert_eq!(gemini.history(), ["create", "1", "1", "create", "4"]);
}

#[tokio::test]
async fn when_creating_fails_requests_go_plain_and_do_not_keep_trying() {
    let gemini = Gemini::start().await;
    gemini
        .provider
        .script([refusal(400, "Cached content is too small")]);
    for text in ["a", "b"] {
        assert_eq!(gemini.ask("key", &[("user", text)]).await.text(), "fine");
    }
    assert_eq!(gemini.history(), ["create", "plain", "plain"]);
}

#[tokio::test]
async fn when_using_fails_the_request_goes_plain_and_a_lost_object_is_replaced() {
    let gemini = Gemini::start().await;
    gemini.ask("key", &[("user", "a")]).await;
    gemini.provider.script([refusal(403, LOST)]);
    for text in ["b", "c"] {
        assert_eq!(gemini.ask("key", &[("user", text)]).await.text(), "fine");
    }
    assert_eq!(
        gemini.history(),
        ["create", "1", "1", "plain", "create", "5"]
    );
}

#[tokio::test]
async fn an_object_that_never_worked_is_not_made_again_at_once() {
    let gemini = Gemini::start().await;
    gemini
        .provider
        .always(|call| match call.json().get("cachedContent") {
            Some(_) => refusal(403, LOST),
            None => reply(call),
        });
    for text in ["a", "b"] {
        assert_eq!(gemini.ask("key", &[("user", text)]).await.text(), "fine");
    }
    assert_eq!(gemini.history(), ["create", "1", "plain", "plain"]);
}

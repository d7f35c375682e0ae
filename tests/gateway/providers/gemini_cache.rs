//! Gemini's cached-content objects.

use cachecar_tests::gateway::{Gateway, Seen, SendExt};
use cachecar_tests::manifests::cache_config;
use cachecar_tests::provider::{Call, Gate, Provider, Reply};
use cachecar_tests::requests::CHAT;
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{conversation, refusal, tokens};

const CREATE: &str = "/v1beta/cachedContents";
const WARMING: usize = 5;
const LOST: &str = "CachedContent not found (or permission denied)";

struct Gemini {
    provider: Provider,
    gateway: Gateway,
}

/// An object is named for the number of the call that made it.
fn reply(call: &Call) -> Reply {
    let name = format!("cachedContents/{}", call.number);
    match &*call.path {
        CREATE => Reply::json(
            200,
            json!({"name": name, "usageMetadata": {"totalTokenCount": 1_200_000}}),
        ),
        _ => answer(0),
    }
}

fn answer(cached: u64) -> Reply {
    let candidate = json!({"content": {"parts": [{"text": "fine"}]}, "finishReason": "STOP"});
    let usage = json!({"promptTokenCount": 2100, "cachedContentTokenCount": cached});
    Reply::json(
        200,
        json!({"candidates": [candidate], "usageMetadata": usage}),
    )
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

    /// One more use of the system prompt, which the free cache keeps missing, will buy an object.
    async fn warm() -> Self {
        let gemini = Self::start().await;
        for number in 0..WARMING {
            gemini.ask("key", &[("user", &number.to_string())]).await;
        }
        assert_eq!(gemini.history(), ["plain"; WARMING]);
        gemini.provider.forget_calls();
        gemini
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
async fn no_object_is_bought_while_the_free_cache_does_the_work() {
    let gemini = Gemini::start().await;
    gemini.provider.always(|_| answer(2048));
    for number in 0..20 {
        gemini.ask("key", &[("user", &number.to_string())]).await;
    }
    assert_eq!(gemini.history(), ["plain"; 20]);
}

#[tokio::test]
async fn the_prefix_moves_into_an_object_that_never_ends_on_the_models_turn() {
    let gemini = Gemini::start().await;
    let essay = tokens(2100);
    for number in 0..20 {
        gemini.provider.forget_calls();
        let question = number.to_string();
        gemini
            .ask(
                "key",
                &[("user", &essay), ("assistant", "1"), ("user", &question)],
            )
            .await;
        if gemini.provider.count() > 1 {
            break;
        }
    }
    let [create, generate] = &gemini.provider.calls()[..] else {
        panic!("{:?}", gemini.history());
    };
    let object = json!({
        "model": "models/gemini-2.5-flash",
        "ttl": "300s",
        "systemInstruction": {"parts": [{"text": tokens(2100)}]},
        "contents": [turn("user", &essay)],
    });
    assert_eq!(
        (create.json(), create.header("x-goog-api-key")),
        (object, Some("key"))
    );
    let rest = generate.json();
    assert_eq!(rest["contents"][0], turn("model", "1"));
    assert_eq!(rest["contents"].as_array().unwrap().len(), 2);
    assert!(rest["cachedContent"].is_string() && rest.get("systemInstruction").is_none());
}

#[tokio::test]
async fn an_objects_storage_is_part_of_its_cost() {
    let gemini = Gemini::warm().await;
    gemini.ask("key", &[("user", "a")]).await;
    let summary = gemini.gateway.ops_get("/admin/usage/summary").await.json();
    // 1.2 million tokens, at 0.30 dollars a million and 1 dollar an hour for five minutes.
    assert_eq!(summary["own_call_cost"], json!(0.46));
}

#[tokio::test]
async fn concurrent_requests_share_one_object_even_if_the_first_leaves() {
    let gemini = Gemini::warm().await;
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
async fn another_credential_does_not_get_the_object() {
    let gemini = Gemini::warm().await;
    for (key, text) in [("key", "a"), ("yours", "b"), ("key", "c")] {
        gemini.ask(key, &[("user", text)]).await;
    }
    assert_eq!(gemini.history(), ["create", "1", "plain", "1"]);
}

#[tokio::test]
async fn when_creating_fails_requests_go_plain_and_do_not_keep_trying() {
    let gemini = Gemini::warm().await;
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
    let gemini = Gemini::warm().await;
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
    let gemini = Gemini::warm().await;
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

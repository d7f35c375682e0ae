//! Embeddings are cached input by input.

mod rules;

use std::hash::{DefaultHasher, Hash, Hasher};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cachecar_tests::gateway::{Gateway, Seen};
use cachecar_tests::provider::{Call, Provider, Reply};
use cachecar_tests::requests::{EMBEDDINGS, with};
use serde_json::{Value, json};

/// The vector that the stand-in gives an input, whatever else the request holds.
fn vector(input: &Value) -> Value {
    let mut hasher = DefaultHasher::new();
    input.hash(&mut hasher);
    json!([hasher.finish() as u32, -0.25])
}

fn inputs_of(request: &Value) -> Vec<Value> {
    match request["input"].as_array() {
        Some(list) if !list[0].is_number() => list.clone(),
        _ => vec![request["input"].clone()],
    }
}

/// Each input costs ten tokens.
fn answer(request: &Value) -> Value {
    let item = |(index, input)| {
        let embedding = match request["encoding_format"] == "base64" {
            true => STANDARD.encode(vector(&input).to_string()).into(),
            false => vector(&input),
        };
        json!({"object": "embedding", "index": index, "embedding": embedding})
    };
    let data = Vec::from_iter(inputs_of(request).into_iter().enumerate().map(item));
    let usage = json!({"prompt_tokens": 10 * data.len(), "total_tokens": 10 * data.len()});
    json!({"object": "list", "model": "m", "data": data, "usage": usage})
}

fn embedder(call: &Call) -> Reply {
    Reply::json(200, answer(&call.json()))
}

/// Has the stand-in change each answer before it sends it.
fn quirk(provider: &Provider, change: fn(&mut Value)) {
    provider.always(move |call| {
        let mut answer = answer(&call.json());
        change(&mut answer);
        Reply::json(200, answer)
    });
}

async fn start(more: &str) -> (Provider, Gateway) {
    let (provider, gateway) = crate::start(more).await;
    provider.always(embedder);
    (provider, gateway)
}

/// One input for each letter.
fn letters(text: &str) -> Value {
    json!({"model": "m", "input": Vec::from_iter(text.chars())})
}

/// Checks that the vectors are those of an uncached call.
async fn embed(gateway: &Gateway, request: &Value) -> Seen {
    let seen = gateway.call(EMBEDDINGS, request).await;
    assert_eq!(seen.json()["data"], answer(request)["data"], "{request}");
    seen
}

/// The inputs of each call since the last look.
fn sent(provider: &Provider) -> Vec<String> {
    let calls = provider.calls();
    provider.forget_calls();
    let text = |input: Value| input.as_str().map_or(input.to_string(), Into::into);
    let inputs = calls.iter().map(|it| inputs_of(&it.json()));
    inputs
        .map(|it| it.into_iter().map(text).collect())
        .collect()
}

#[tokio::test]
async fn only_the_distinct_inputs_that_are_missing_go_upstream() {
    for form in ["float", "base64"] {
        let (provider, gateway) = start("").await;
        let ask = |text| with(letters(text), json!({"encoding_format": form}));
        embed(&gateway, &with(ask(""), json!({"input": "b"}))).await;
        let partial = embed(&gateway, &ask("abcab")).await;
        let hit = embed(&gateway, &ask("cba")).await;
        assert_eq!(sent(&provider), ["b", "ac"]);
        assert_eq!((partial.cache(), hit.cache()), ("MISS", "HIT (exact)"));
        assert_eq!(hit.json(), answer(&ask("cba")));
    }
}

#[tokio::test]
async fn token_ids_are_inputs_too() {
    let (provider, gateway) = start("").await;
    for input in [json!([1, 2]), json!([[3], [1, 2], [1]]), json!(["[3]"])] {
        embed(&gateway, &json!({"model": "m", "input": input})).await;
    }
    assert_eq!(sent(&provider), ["[1,2]", "[3][1]", "[3]"]);
}

#[tokio::test]
async fn billed_and_saved_tokens_are_shown_apart() {
    let (_provider, gateway) = start("prices: [{model: m, input: 1000}]").await;
    embed(&gateway, &letters("abc")).await;
    let partial = embed(&gateway, &letters("abcd")).await;
    let usage = json!({"prompt_tokens": 40, "total_tokens": 40,
        "prompt_tokens_details": {"cached_tokens": 30}});
    assert_eq!(partial.json()["usage"], usage);
    assert_eq!(partial.cache_status("reused-tokens"), "30");
    embed(&gateway, &letters("d")).await;

    let billed = gateway.ops_get("/admin/usage/summary").await.json();
    assert_eq!(billed["total_input_tokens"], 40);
    let saved = gateway.ops_get("/admin/cache/overview").await.json();
    assert_eq!(saved["summary"]["total_input_tokens"], 40);
    let saved = saved["summary"]["total_saved_cost"].as_f64().unwrap();
    assert!((saved - 0.04).abs() < 1e-9, "{saved}");
}

#[tokio::test]
async fn numbers_come_back_digit_for_digit_with_the_items_other_members() {
    let (provider, gateway) = start("").await;
    let numbers = "[0.10000000149011612, -0.0,\n 1.50E+3,2e-08]";
    let body = format!(r#"{{"data": [{{"embedding": {numbers}, "sparse": {{"7": 0.10}}}}]}}"#);
    provider.script([Reply::raw(200, "application/json", [body.clone()])]);
    let miss = gateway.call(EMBEDDINGS, &letters("a")).await;
    assert_eq!(miss.body_text(), body);
    let hit = gateway.call(EMBEDDINGS, &letters("aa")).await.body_text();
    let item =
        r#"{"sparse":{"7": 0.10},"index":1,"embedding":[0.10000000149011612,-0.0,1.50E+3,2e-08]}"#;
    assert!(hit.contains(item), "{hit}");
}

#[tokio::test]
async fn vectors_are_matched_to_inputs_by_their_index() {
    let (provider, gateway) = start("").await;
    quirk(&provider, |it| it["data"].as_array_mut().unwrap().reverse());
    gateway.call(EMBEDDINGS, &letters("abc")).await;
    embed(&gateway, &letters("adec")).await;
    assert_eq!(sent(&provider), ["abc", "de"]);
}

#[tokio::test]
async fn a_server_that_ignores_the_encoding_is_answered_for_in_its_own() {
    let (provider, gateway) = start("").await;
    provider.always(|call| Reply::json(200, answer(&json!({"input": call.json()["input"]}))));
    for text in ["ab", "bc", "ca"] {
        let request = with(letters(text), json!({"encoding_format": "base64"}));
        let seen = gateway.call(EMBEDDINGS, &request).await;
        assert_eq!(seen.json()["data"], answer(&letters(text))["data"]);
    }
    assert_eq!(sent(&provider), ["ab", "c"]);
}

#[tokio::test]
async fn vectors_of_two_models_sizes_or_forms_never_share_an_answer() {
    fn each(answer: &mut Value, embedding: Value) {
        for item in answer["data"].as_array_mut().unwrap() {
            item["embedding"] = embedding.clone();
        }
    }
    let changes: [fn(&mut Value); 3] = [
        |it| it["model"] = "m-2".into(),
        |it| each(it, json!([1, 2, 3])),
        |it| each(it, json!("AACAPw==")),
    ];
    for change in changes {
        let (provider, gateway) = start("").await;
        embed(&gateway, &letters("az")).await;
        quirk(&provider, change);
        for text in ["ab", "ba", "bz"] {
            let mut expected = answer(&letters(text));
            change(&mut expected);
            let seen = gateway.call(EMBEDDINGS, &letters(text)).await.json();
            assert_eq!(seen["data"], expected["data"]);
            assert_eq!(seen["model"], expected["model"]);
        }
        assert_eq!(sent(&provider), ["az", "b", "ab", "z"]);
        let billed = gateway.ops_get("/admin/usage/summary").await.json();
        assert_eq!(billed["total_input_tokens"], 60);
    }
}

#[tokio::test]
async fn an_answer_that_cannot_be_taken_apart_is_kept_whole() {
    let changes: [fn(&mut Value); 4] = [
        |it| it["data"][1]["index"] = 0.into(),
        |it| it["data"][1]["index"] = 2.into(),
        |it| drop(it["data"].as_array_mut().unwrap().pop()),
        |it| it["texts"] = json!(["a", "b"]),
    ];
    for change in changes {
        let (provider, gateway) = start("").await;
        quirk(&provider, change);
        let miss = gateway.call(EMBEDDINGS, &letters("ab")).await;
        let hit = gateway.call(EMBEDDINGS, &letters("ab")).await;
        assert_eq!((hit.cache(), &hit.body), ("HIT (exact)", &miss.body));
        provider.always(embedder);
        embed(&gateway, &letters("ba")).await;
        assert_eq!(sent(&provider), ["ab", "ba"]);
    }
}

#[tokio::test]
async fn inputs_that_may_depend_on_each_other_are_sent_together() {
    for more in [
        json!({"late_chunking": true}),
        json!({"titles": ["x", "y"]}),
    ] {
        let (provider, gateway) = start("").await;
        for text in ["ab", "ab", "bc"] {
            embed(&gateway, &with(letters(text), more.clone())).await;
        }
        assert_eq!(sent(&provider), ["ab", "bc"]);
    }
}

#[tokio::test]
async fn a_complaint_is_about_the_request_that_the_app_sent() {
    let (provider, gateway) = start("failover: {retries: 0}").await;
    embed(&gateway, &letters("a")).await;
    provider.always(|call| {
        let last = inputs_of(&call.json()).len() - 1;
        Reply::json(
            400,
            json!({"error": {"message": format!("input[{last}] is bad")}}),
        )
    });
    let seen = gateway.call(EMBEDDINGS, &letters("ab")).await;
    assert_eq!(seen.json()["error"]["message"], "input[1] is bad");

    provider.always(|_| Reply::error(429));
    assert_eq!(gateway.call(EMBEDDINGS, &letters("ac")).await.status, 429);
    assert_eq!(sent(&provider), ["a", "b", "ab", "c"]);
}

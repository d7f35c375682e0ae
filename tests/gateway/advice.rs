//! Each kind of advice is followed, and its gain measured against what it promised.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::Duration;

use cachecar_tests::gateway::{Gateway, SendExt, cachecar};
use cachecar_tests::manifests::config;
use cachecar_tests::provider::{Provider, Reply};
use cachecar_tests::redis::Redis;
use cachecar_tests::requests::{CHAT, chat, with};
use serde_json::{Value, json};

/// An answer of the scripted provider costs 0.01 for its 10 input tokens.
const PRICES: &str = "prices: [{model: m, input: 1000, cacheRead: 100}]\n";
const COST: f64 = 0.01;

async fn start(more: &str) -> (Provider, Gateway) {
    crate::start(&format!("{PRICES}{more}")).await
}

async fn advice(gateway: &Gateway) -> Vec<Value> {
    let findings = gateway.ops_get("/admin/cache/advice").await.json();
    findings["advice"].as_array().unwrap().clone()
}

async fn only_advice(gateway: &Gateway, kind: &str) -> Value {
    let [advice] = <[_; 1]>::try_from(advice(gateway).await).unwrap();
    assert_eq!(advice["kind"], kind, "{advice}");
    advice
}

/// Runs the traffic, then again on a new gateway with the advised spec. Returns the advice and the
/// calls that it saved.
async fn follow(
    spec: &str,
    kind: &str,
    prepare: impl Fn(&Provider),
    traffic: impl AsyncFn(&Gateway),
) -> (Value, usize) {
    let (provider, gateway) = start(spec).await;
    prepare(&provider);
    traffic(&gateway).await;
    let given = only_advice(&gateway, kind).await;

    let (mended_provider, mended) = start(given["spec"].as_str().unwrap()).await;
    prepare(&mended_provider);
    traffic(&mended).await;
    assert_eq!(advice(&mended).await, [] as [Value; 0]);
    let saved = provider.count() - mended_provider.count();
    assert_promised(&given, saved as f64 * COST);
    (given, saved)
}

fn assert_promised(advice: &Value, saved: f64) {
    let error = advice["saving"].as_f64().unwrap() / saved - 1.0;
    assert!(error.abs() < 0.15, "saved {saved} by {advice}");
}

async fn ask_each(gateway: &Gateway, questions: usize) {
    for number in 0..questions {
        gateway.chat(&format!("question {number}")).await;
    }
}

#[tokio::test]
async fn an_id_in_the_metadata_is_named_and_ignoring_it_brings_the_hits_back() {
    let traffic = async |gateway: &Gateway| {
        for number in 0..100 {
            let metadata = json!({"team": "a", "request_id": format!("private-{number}")});
            let more = json!({"metadata": metadata, "user": number.to_string()});
            let request = with(chat(&format!("private {}", number % 7)), more);
            gateway.call(CHAT, &request).await;
        }
        for route in ["advice", "sample"] {
            let page = gateway.ops_get(&format!("/admin/cache/{route}")).await;
            assert!(page.status == 200 && !page.body_text().contains("private"));
        }
    };
    let (advice, saved) = follow("ignoreFields: [user]", "fields", |_| {}, traffic).await;
    let finding = advice["finding"].as_str().unwrap();
    assert!(finding.ends_with("only in `metadata.request_id`."));
    assert_eq!(saved, 93);
}

#[tokio::test]
async fn a_longer_ttl_keeps_what_is_asked_again() {
    let traffic = async |gateway: &Gateway| {
        ask_each(gateway, 6).await;
        tokio::time::sleep(Duration::from_millis(2100)).await;
        ask_each(gateway, 4).await;
    };
    let (advice, saved) = follow("exact: {ttl: 1s}", "ttl", |_| {}, traffic).await;
    assert_eq!((saved, advice["share"].as_f64()), (4, Some(0.4)));
}

#[tokio::test]
async fn more_memory_keeps_what_was_pushed_out() {
    let prepare = |provider: &Provider| provider.always(|_| Reply::text(&"word ".repeat(20_000)));
    let traffic = async |gateway: &Gateway| {
        for _ in 0..2 {
            ask_each(gateway, 30).await;
        }
    };
    let (_, saved) = follow("exact: {maxMemory: 1Mi}", "memory", prepare, traffic).await;
    assert!(saved >= 20, "{saved}");
}

#[tokio::test]
async fn pods_that_repeat_each_others_misses_are_told_to_add_redis() {
    let provider = Provider::start().await;
    let run = async |spec: &str| {
        provider.forget_calls();
        let mut pods = Vec::new();
        for _ in 0..3 {
            let pod = Gateway::start(&config(&provider, &format!("{PRICES}{spec}"))).await;
            ask_each(&pod, 10).await;
            pods.push(pod);
        }
        let mut command = cachecar();
        command.args(["advise", "--url", &pods[0].ops_url, "--peer"]);
        let output = command.args(pods.iter().map(|it| &it.ops_url)).output();
        let printed = String::from_utf8(output.await.unwrap().stdout).unwrap();
        (printed, provider.count())
    };
    let (printed, before) = run("").await;
    assert!(printed.contains("67% of the misses of these 3 pods repeat another pod's."));
    assert!(printed.contains("0.20, on about 20 misses"), "{printed}");

    let redis = Redis::start().await;
    let (_, spec) = printed.split_once("  spec     ").unwrap();
    let address = format!("127.0.0.1:{}', timeout: 60s", redis.port());
    let (printed, after) = run(&spec.replace("HOST:6379'", &address)).await;
    assert!(printed.contains("Nothing in them stands out."), "{printed}");
    assert_eq!(before - after, 20);
}

/// A stand-in that reads a system prompt from its cache if it has seen that prompt before.
fn caching(provider: &Provider) {
    let seen = Mutex::new(HashSet::new());
    provider.always(move |call| {
        let system = call.json()["messages"][0]["content"].to_string();
        let tokens = system.len() / 4;
        let cached = if seen.lock().unwrap().insert(system) {
            0
        } else {
            tokens
        };
        let usage = json!({"prompt_tokens": tokens + 10, "completion_tokens": 1,
            "prompt_tokens_details": {"cached_tokens": cached}});
        let choice = json!({"message": {"content": "ok"}, "finish_reason": "stop"});
        Reply::json(200, json!({"choices": [choice], "usage": usage}))
    });
}

/// The bill for thirty questions, each with the texts that `turns` makes of its number.
async fn bill(turns: impl Fn(usize) -> [String; 2]) -> (f64, Gateway) {
    let (provider, gateway) = start("").await;
    caching(&provider);
    for [system, user] in (0..30).map(turns) {
        let messages =
            json!([{"role": "system", "content": system}, {"role": "user", "content": user}]);
        gateway
            .call(CHAT, &json!({"model": "m", "messages": messages}))
            .await;
    }
    let summary = gateway.ops_get("/admin/usage/summary").await.json();
    (summary["total_cost"].as_f64().unwrap(), gateway)
}

#[tokio::test]
async fn moving_the_time_out_of_the_system_prompt_lowers_the_bill() {
    let rules = String::from_iter((0..400).map(|it| format!("Rule {it} is to be kind. ")));
    let time = |second| format!("The time in UTC is 2026-12-31 09:00:{second}. ");
    let (before, gateway) = bill(|it| [time(it) + &rules, format!("question {it}")]).await;
    let given = only_advice(&gateway, "system_prompt").await;
    assert!(
        given["finding"]
            .as_str()
            .unwrap()
            .contains("first 40 bytes")
    );

    let (after, mended) = bill(|it| [rules.clone(), format!("{}question {it}", time(it))]).await;
    assert_promised(&given, before - after);
    assert!(after < before * 0.2);
    assert!(advice(&mended).await.is_empty());

    // Two variants that take turns are both in the provider's cache.
    let (_, gateway) = bill(|it| [time(it % 2) + &rules, format!("question {it}")]).await;
    assert!(advice(&gateway).await.is_empty());
}

#[tokio::test]
async fn misses_that_no_setting_would_mend_bring_no_advice() {
    let (provider, gateway) = start("partitionBy: {userPath: true}").await;
    for _ in 0..2 {
        ask_each(&gateway, 5).await;
        gateway
            .ops_post("/admin/purge", &json!({"all": true}))
            .await;
    }
    for number in 0..5 {
        let refresh = gateway.post(CHAT, &chat("again"));
        refresh.header("cache-control", "max-age=0").seen().await;
        let tenant = gateway.post(CHAT, &with(chat("ours"), json!({"user": number})));
        tenant
            .header("x-user-path", format!("/{number}"))
            .seen()
            .await;
        provider.script([Reply::error(400)]);
        gateway
            .call(CHAT, &with(chat("bad"), json!({"user": number})))
            .await;
    }
    assert_eq!(provider.count(), 25);
    assert_eq!(advice(&gateway).await, [] as [Value; 0]);
}

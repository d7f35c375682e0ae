//! The product's main job, from two resources and a label.

use std::time::{Duration, Instant};

use cachecar_tests::manifests::{cache_config, chain, secret};
use cachecar_tests::provider::{Provider, Reply};
use cachecar_tests::redis::{REDIS, Redis};
use cachecar_tests::requests::{chat, with};
use serde_json::json;

use crate::team::{CHAIN, CONFIG, NODE, Team};
use crate::workloads::{CALL, deployment, pod};

const PROMPT: &str = "prompt: [{name: tone, systemPrompt: {content: Be brief.}}]";
const RESPONSE: &str =
    r#"response: [{name: names, replace: {pattern: 'Project \w+', with: "[redacted]"}}]"#;

/// Shows that the pods were nudged, for the kubelet alone takes about a minute. The benchmark
/// measures the speed.
const ENFORCEMENT_DEADLINE: Duration = Duration::from_secs(30);

#[tokio::test]
async fn two_pods_share_answers_follow_a_chain_edit_and_fail_over() {
    let team = Team::alone("main").await;
    let backup = Provider::start_on(NODE.into()).await;
    let settings = format!("bind 127.0.0.1 {NODE}\nprotected-mode no");
    let redis = Redis::start_with(REDIS, &settings).await;
    team.provider
        .always(|call| Reply::text(&format!("Project Falcon {}", call.number)));
    let config = cache_config(&format!(
        "providers:
- {{name: main, type: openai, baseUrl: '{}/v1', apiKey: {{secretKeyRef: {{name: llm, key: key}}}}}}
- {{name: backup, type: openai, baseUrl: '{}/v1'}}
models: [{{name: smart, targets: [{{provider: main, model: a}}, {{provider: backup, model: b}}]}}]
guardrailChain: baseline
exact: {{redis: {{url: 'redis://{NODE}:{}', timeout: 30s}}}}",
        team.provider.url(),
        backup.url(),
        redis.port()
    ));
    team.apply(config + &chain("baseline", PROMPT) + &secret("llm", "key", "sk-main"))
        .await;
    let pods = team.deploy(deployment(pod("app", json!({})), 2)).await;
    let ask = async |pod: &str, text| {
        team.curl(pod, CALL, with(chat(text), json!({"model": "smart"})))
            .await
    };
    team.counts(json!({"current": 2, "total": 2})).await;

    let first = ask(&pods[0], "hello").await;
    assert_eq!(
        (first.cache(), &*first.text()),
        ("MISS", "Project Falcon 1")
    );
    let call = team.provider.last_call();
    assert_eq!(call.header("authorization"), Some("Bearer sk-main"));
    assert_eq!(call.json()["messages"][0]["content"], "Be brief.");
    for (pod, store) in pods.iter().zip(["memory", "redis"]) {
        let again = ask(pod, "hello").await;
        assert_eq!(
            (again.cache(), again.cache_status("detail")),
            ("HIT (exact)", store)
        );
        assert_eq!(again.body, first.body);
    }
    assert_eq!(ask(&pods[1], "goodbye").await.cache(), "MISS");

    let before = team.get(CHAIN).await["status"]["fingerprint"].clone();
    team.apply(chain("baseline", &format!("{PROMPT}\n{RESPONSE}")))
        .await;
    let edited = Instant::now();
    team.enforced(CHAIN).await;
    let taken = edited.elapsed();
    println!("enforced after {taken:?}");
    assert!(taken < ENFORCEMENT_DEADLINE, "enforced after {taken:?}");
    for (pod, text) in pods.iter().zip(["hello", "goodbye"]) {
        let guarded = ask(pod, text).await;
        assert_eq!(guarded.cache(), "MISS");
        assert!(guarded.text().starts_with("[redacted] "), "{guarded:?}");
        let status = &team.get(&format!("pod/{pod}")).await["status"];
        assert_eq!(status["initContainerStatuses"][0]["restartCount"], 0);
    }
    let after = team.get(CHAIN).await["status"]["fingerprint"].clone();
    assert!(before.is_string() && after.is_string() && before != after);
    let message = team.condition(CONFIG, "Enforced", "Enforced").await;
    assert_eq!(message, "2 of 2 sidecars are current");

    team.provider.stop().await;
    let stored = redis.entries().await.len();
    for (pod, text) in pods.iter().zip(["answer 1", "answer 2"]) {
        let rescued = ask(pod, "something new").await;
        assert_eq!((rescued.cache(), &*rescued.text()), ("MISS", text));
        assert_eq!(rescued.header("x-cachecar-target"), "backup/b");
        assert_eq!(ask(pod, "hello").await.cache(), "HIT (exact)");
    }
    assert_eq!(redis.entries().await.len(), stored);
}

//! Chains on the cluster: word lists, faults, and company-wide rules.

use cachecar_tests::manifests::{chain, resource};
use serde_json::{Value, json};

use crate::programs::until;
use crate::team::{CHAIN, CONFIG, Team};
use crate::workloads::pod;

fn words(list: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "words"}, "data": {"list": list}})
}

#[tokio::test]
async fn a_config_map_edit_alone_makes_pods_miss() {
    let team = Team::new("words").await;
    let source = "wordsFrom: {configMapKeyRef: {name: words, key: list}}";
    team.apply(chain(
        "baseline",
        &format!("response: [{{name: a, replace: {{{source}, with: X}}}}]"),
    ))
    .await;
    let message = team.condition(CHAIN, "Ready", "InvalidSpec").await;
    assert!(
        message.contains("ConfigMap `words` is missing"),
        "{message}"
    );
    let status = team.get(CHAIN).await["status"].to_string();
    assert!(!status.contains("Stalled"), "{status}");
    team.apply(words("falcon")).await;
    team.configure("guardrailChain: baseline").await;
    team.start(pod("app", json!({}))).await;
    team.enforced(CHAIN).await;
    assert_eq!(team.ask("app", "hello").await.text(), "answer 1");
    assert_eq!(team.ask("app", "hello").await.cache(), "HIT (exact)");

    let before = team.get(CHAIN).await["status"]["fingerprint"].clone();
    team.apply(words("falcon\nanswer")).await;
    let changed = async || (team.get(CHAIN).await["status"]["fingerprint"] != before).then_some(());
    until("the fingerprint changes", changed).await;
    team.enforced(CHAIN).await;
    let answer = team.ask("app", "hello").await;
    assert_eq!((answer.cache(), &*answer.text()), ("MISS", "X 2"));
}

#[tokio::test]
async fn a_bad_pattern_is_reported_with_its_step_and_the_last_good_chain_stays() {
    let team = Team::new("pattern").await;
    let pod = team.guarded_app(1).await.remove(0);
    team.apply(chain(
        "baseline",
        "response: [{name: codenames, block: {pattern: '(open'}}]",
    ))
    .await;

    let message = team.condition(CHAIN, "Ready", "InvalidSpec").await;
    assert!(
        message.starts_with("spec.response[0].block.pattern: "),
        "{message}"
    );
    assert!(message.contains("codenames"), "{message}");
    team.condition(CHAIN, "Enforced", "NotCompiled").await;
    team.condition(CONFIG, "Ready", "ChainUnavailable").await;
    team.enforced(CONFIG).await;
    assert_eq!(team.ask(&pod, "hello").await.text(), "first 1");
}

#[tokio::test]
async fn a_cluster_chain_applies_where_its_selector_says_and_shows_where() {
    let team = Team::new("company").await;
    let name = &team.namespace;
    let company = format!("clusterguardrailchain/{name}");
    let rules = |word: &str| {
        let selector = format!("namespaceSelector: {{matchLabels: {{rules: {name}}}}}");
        let step = format!("{{name: a, replace: {{pattern: '[0-9]+', with: '{word}'}}}}");
        resource(
            "ClusterGuardrailChain",
            name,
            &format!("{selector}\nresponse: [{step}]"),
        )
    };
    let pod = team.guarded_app(1).await.remove(0);
    team.apply(rules("N")).await;
    team.condition(&company, "Enforced", "Unused").await;
    assert_eq!(team.ask(&pod, "hello").await.text(), "first 1");
    team.counts(json!({"current": 1})).await;
    let before = team.get(CONFIG).await["status"]["fingerprints"].clone();

    team.label_namespace(&format!("rules={name}")).await;
    team.condition(&company, "Enforced", "Enforced").await;
    assert_eq!(team.ask(&pod, "hello").await.text(), "first N");
    let status = &team.get(&company).await["status"];
    assert_eq!(
        status["configs"],
        json!([{"namespace": name, "name": "default", "enforced": true}])
    );
    assert_eq!(status["sidecars"]["current"], 1);
    assert_ne!(team.get(CONFIG).await["status"]["fingerprints"], before);

    team.apply(rules("M")).await;
    team.enforced(&company).await;
    assert_eq!(team.ask(&pod, "hello").await.text(), "first M");
    team.kubectl(&format!("delete {company}"))
        .await
        .warned("stops applying");
}

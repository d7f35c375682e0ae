//! The error budget: hits earned from the provider's own answers.

use cachecar_tests::eventually;
use cachecar_tests::gateway::{Gateway, Seen, SendExt};
use cachecar_tests::manifests::secret;
use cachecar_tests::postgres::Postgres;
use cachecar_tests::provider::{Call, Reply};
use cachecar_tests::requests::{CHAT, MESSAGES, RESPONSES, streamed};
use cachecar_tests::vector_stores::{API_KEY, Api, StandIn};
use serde_json::{Value, json};

use super::stores::KEY;
use super::{HIT, QUESTION, REWORDED, Upstreams, instructed, score};

/// Wide, so that some fifteen checks prove it.
pub const BUDGET: &str = "errorBudget: 0.1";
const CLASSIFY: &str = "Classify the message.";
const TOPICS: [&str; 2] = ["billing", "shipping"];

pub fn topic_of(call: &Call) -> &'static str {
    let body = call.text();
    let named = TOPICS.into_iter().find(|topic| body.contains(topic));
    named.unwrap_or(TOPICS[0])
}

/// A provider that names the topic, and a stand-in embedder that sees nothing else.
pub async fn classifier() -> Upstreams {
    let upstreams = Upstreams::start().await;
    upstreams.embedder.always(|call| {
        let vector = TOPICS.map(|topic| u8::from(topic == topic_of(call)));
        Reply::json(200, json!({"data": [{"embedding": vector}]}))
    });
    upstreams
        .provider
        .always(|call| Reply::text(topic_of(call)));
    upstreams
}

/// It shares one word with any other.
fn message(topic: &str) -> String {
    let word = || String::from_iter([(); 8].map(|()| fastrand::lowercase()));
    format!("{topic} {} {} {}", word(), word(), word())
}

pub async fn classify(gateway: &Gateway, topic: &str) -> Seen {
    let request = instructed(CHAT, CLASSIFY, &message(topic));
    gateway.call(CHAT, &request).await
}

/// Asks until there is a hit, each answer the right one. Returns how many requests that took.
async fn learn(gateway: &Gateway, path: &str, shape: fn(Value) -> Value) -> usize {
    for (number, topic) in TOPICS.into_iter().cycle().take(200).enumerate() {
        let request = shape(instructed(path, CLASSIFY, &message(topic)));
        let seen = gateway.call(path, &request).await;
        assert_eq!(seen.text(), topic);
        if seen.cache() == HIT {
            return number;
        }
    }
    panic!("no hit at {path}");
}

/// It has learnt under a budget that nothing could meet, so it has more records and checks.
async fn practised() -> (Upstreams, Gateway) {
    let upstreams = classifier().await;
    let gateway = Gateway::start(&upstreams.manifest("errorBudget: 0.001", "", "")).await;
    assert_eq!(hits_among(&gateway, 50).await, 0);
    gateway.reload(&upstreams.manifest(BUDGET, "", "")).await;
    (upstreams, gateway)
}

pub async fn hits_among(gateway: &Gateway, count: usize) -> usize {
    let mut hits = 0;
    for _ in 0..count {
        hits += usize::from(classify(gateway, TOPICS[0]).await.cache() == HIT);
    }
    hits
}

#[tokio::test]
async fn each_partition_earns_its_own_hits_in_any_dialect_streamed_or_not() {
    let (_upstreams, gateway) = practised().await;
    for path in [CHAT, RESPONSES, MESSAGES] {
        assert!(learn(&gateway, path, streamed).await > 15, "{path}");
    }
    assert!(learn(&gateway, MESSAGES, |it| it).await > 15);
}

#[tokio::test]
async fn answers_that_never_agree_earn_nothing_and_leave_the_verifier_its_hits() {
    let (upstreams, gateway) = super::start("").await;
    gateway.reload(&upstreams.manifest(BUDGET, "", "")).await;
    assert_eq!(hits_among(&gateway, 40).await, 0);
    gateway.chat(QUESTION).await;
    for _ in 0..5 {
        assert_eq!(gateway.chat(REWORDED).await.cache(), HIT);
    }
}

#[tokio::test]
async fn it_goes_on_auditing_and_backs_off_when_the_answers_change() {
    let (upstreams, gateway) = practised().await;
    assert!(hits_among(&gateway, 100).await > 50);
    let before = score(&gateway).await;
    assert!(before["audits"].as_u64() > Some(0), "{before}");
    assert_eq!(before["errorRate"], 0.0);

    upstreams.provider.always(|_| Reply::numbered());
    let has_stopped = async || hits_among(&gateway, 30).await == 0;
    eventually("the tier stops serving", has_stopped).await;
    assert!(score(&gateway).await["errorRate"].as_f64() > Some(0.0));
    let wrong = gateway.metric("cachecar_semantic_audits_total", &[r#"result="wrong""#]);
    assert!(wrong.await > 0.0);
}

#[tokio::test]
async fn the_verifiers_hits_are_held_to_the_budget_too() {
    let upstreams = classifier().await;
    let gateway = Gateway::start(&upstreams.manifest(BUDGET, "", "")).await;
    gateway.chat(QUESTION).await;
    gateway.chat("Why is the sky blue?").await;
    upstreams.provider.always(|_| Reply::text("shipping"));
    let mut wrong = 0;
    for blanks in 1..40 {
        let seen = gateway.chat(&format!("{REWORDED}{:blanks$}", "")).await;
        wrong += usize::from(seen.text() == "billing");
    }
    assert!((1..15).contains(&wrong), "{wrong}");
}

#[tokio::test]
async fn a_warm_partition_has_no_candidate_for_a_look_alike() {
    let (upstreams, gateway) = practised().await;
    // These are nearer to one another than to the rest, which all agree with them.
    let aside = Reply::json(200, json!({"data": [{"embedding": [1, -0.3]}]}));
    upstreams.embedder.always(move |_| aside.clone());
    let ask = |text| gateway.post(CHAT, &instructed(CHAT, CLASSIFY, text));
    let first = ask("block the card for Ann").header("x-cache-semantic-threshold", "0.99");
    assert_eq!(first.seen().await.cache(), "MISS");
    for (text, is_a_look_alike) in [
        ("Block the card for Ann!", false),
        ("block the card 8 for Ann", true),
        ("unblock the card for Ann", true),
        ("block the card for Bob", true),
    ] {
        let seen = ask(text).seen().await;
        let has_no_candidate = seen.cache_status("detail") == "wording_matters";
        assert_eq!(has_no_candidate, is_a_look_alike, "{text}");
    }
}

#[tokio::test]
async fn what_was_learnt_outlasts_a_reload_but_not_a_purge_or_strict() {
    let (upstreams, gateway) = practised().await;
    let reload = async |semantic: &str| gateway.reload(&upstreams.manifest(semantic, "", "")).await;
    reload("errorBudget: 0.2").await;
    assert!(hits_among(&gateway, 5).await > 0);

    gateway
        .ops_post("/admin/purge", &json!({"all": true}))
        .await;
    assert_eq!(classify(&gateway, "billing").await.cache(), "MISS");
    reload("errorBudget: 0.2\n  strict: true").await;
    let seen = classify(&gateway, "billing").await;
    assert_eq!(seen.cache_status("detail"), "wording_matters");
}

#[tokio::test]
async fn an_explanation_is_no_audit_and_no_part_of_the_score() {
    let (_upstreams, gateway) = practised().await;
    let lookups = score(&gateway).await["lookups"].take();
    for _ in 0..60 {
        let body = instructed(CHAT, CLASSIFY, &message("billing"));
        let asked = json!({"requests": [{"body": body}]});
        let explained = gateway.ops_post("/admin/explain", &asked).await.json();
        assert_eq!(explained["requests"][0]["outcome"], "semantic_hit");
    }
    assert_eq!(score(&gateway).await["lookups"], lookups);
}

#[tokio::test]
async fn the_threshold_header_holds_for_agreement() {
    let (upstreams, gateway) = practised().await;
    let aside = Reply::json(200, json!({"data": [{"embedding": [0.9, -0.44]}]}));
    upstreams.embedder.script([aside]);
    let request = gateway.post(CHAT, &instructed(CHAT, CLASSIFY, &message("billing")));
    let seen = request.header("x-cache-semantic-threshold", "0.95").seen();
    assert_eq!(seen.await.cache_status("detail"), "wording_matters");
}

#[tokio::test]
async fn shadow_mode_reports_the_hits_the_errors_and_the_saving_that_serving_would_have() {
    let upstreams = classifier().await;
    // A call of ten tokens in costs 1.
    let prices = "prices: [{model: m, input: 100000}]";
    let manifest = upstreams.manifest(&format!("{BUDGET}\n  mode: shadow"), "", prices);
    let gateway = Gateway::start(&manifest).await;
    let mut withheld = 0;
    for _ in 0..80 {
        let seen = classify(&gateway, "billing").await;
        assert_eq!(seen.cache(), "MISS");
        withheld += u32::from(seen.cache_status("detail") == "shadow");
    }
    assert!(withheld > 20, "{withheld}");
    let are_checked = async || score(&gateway).await["audits"].as_u64() >= Some(withheld.into());
    eventually("each would-be hit is checked", are_checked).await;

    let score = score(&gateway).await;
    let (hits, bound) = (f64::from(withheld), score["errorBound"].as_f64().unwrap());
    assert!(0.0 < bound && bound < 0.5, "{score}");
    for (field, metric, value) in [
        ("hitRate", "hit_rate", hits / 80.0),
        ("errorRate", "error_rate", 0.0),
        ("errorBound", "error_bound", bound),
        ("netSaving", "net_saving", hits),
    ] {
        let metric = format!("cachecar_semantic_{metric}");
        for figure in [
            score[field].as_f64().unwrap(),
            gateway.metric(&metric, &[]).await,
        ] {
            assert!((figure - value).abs() < 1e-9, "{field}: {figure}");
        }
    }
}

/// The second pod finds the first one's records, and makes its own checks.
async fn is_earned_across_pods(store: &str) {
    let upstreams = classifier().await;
    let manifest = upstreams.manifest(BUDGET, store, "") + &secret("store", "key", API_KEY);
    let (first, second) = tokio::join!(Gateway::start(&manifest), Gateway::start(&manifest));
    learn(&first, CHAT, |it| it).await;
    let seen = classify(&second, "billing").await;
    assert_eq!(seen.cache_status("detail"), "unproven");
    learn(&second, CHAT, |it| it).await;
}

#[tokio::test]
async fn hits_are_earned_across_pods_on_pgvector() {
    let postgres = Postgres::start().await;
    is_earned_across_pods(&format!("pgvector: {{url: '{}'}}", postgres.url())).await;
}

#[tokio::test]
async fn hits_are_earned_across_pods_on_stand_ins_for_qdrant_weaviate_and_pinecone() {
    for (api, member) in [
        (Api::Qdrant, "qdrant: {url"),
        (Api::Weaviate("1.40.0"), "weaviate: {url"),
        (Api::Pinecone, "pinecone: {controlUrl"),
    ] {
        let store = StandIn::start(api, None);
        is_earned_across_pods(&format!("{member}: '{}', {KEY}}}", store.url)).await;
    }
}

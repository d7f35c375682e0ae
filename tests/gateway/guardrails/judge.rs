//! The `judge` step. A scripted provider stands in for the model that judges.

use cachecar_tests::gateway::Gateway;
use cachecar_tests::manifests::{cache_config, chain};
use cachecar_tests::provider::{Gate, Provider, Reply};
use cachecar_tests::requests::{CHAT, chat, streamed};

use super::{HIT, assert_blocked, assert_error, decisions, every_form};

fn manifest(provider: &Provider, judge: &Provider, model: &str, step: &str) -> String {
    let (url, judge_url) = (provider.url(), judge.url());
    let spec = format!(
        "providers:
- {{name: main, type: openai, baseUrl: '{url}/v1'}}
- {{name: claude, type: anthropic, baseUrl: '{url}'}}
- {{name: court, type: openai, baseUrl: '{judge_url}/v1'}}
models: [{{name: referee, targets: [{{provider: court, model: {model}}}]}}]
guardrailChain: own"
    );
    cache_config(&spec) + &chain("own", step)
}

fn step(phase: &str, more: &str) -> String {
    format!(
        "{phase}: [{{name: birds, {more} judge: {{model: referee, policy: No birds of prey.}}}}]"
    )
}

async fn start(phase: &str, more: &str) -> (Provider, Provider, Gateway) {
    let (provider, judge) = (Provider::start().await, Provider::start().await);
    judge.always(|call| {
        Reply::text(if call.text().contains("falcon") {
            "BLOCK"
        } else {
            "ALLOW"
        })
    });
    let gateway = Gateway::start(&manifest(&provider, &judge, "small", &step(phase, more))).await;
    (provider, judge, gateway)
}

#[tokio::test]
async fn a_judge_reads_the_policy_and_every_prompt_hits_included() {
    let (provider, judge, gateway) = start("prompt", "").await;
    for (path, request) in every_form("a falcon") {
        assert_blocked(&gateway.call(path, &request).await, path, 400);
    }
    let question = judge.last_call().json();
    assert_eq!(question["model"], "small");
    assert!(
        question["messages"][0]["content"]
            .as_str()
            .unwrap()
            .contains("No birds of prey.")
    );

    assert_eq!(gateway.chat("a wren").await.cache(), "MISS");
    assert_eq!(gateway.chat("a wren").await.cache(), HIT);
    judge.script([Reply::text("BLOCK")]);
    assert_blocked(&gateway.chat("a wren").await, CHAT, 400);
    assert_eq!(provider.count(), 1);
}

#[tokio::test]
async fn a_judge_sees_the_whole_answer_and_is_not_asked_on_a_hit() {
    let (provider, judge, gateway) = start("response", "").await;
    for (path, request) in every_form("hi") {
        provider.script([
            Reply::deltas(["a fal", "con"]),
            Reply::deltas(["a wr", "en"]),
        ]);
        assert_blocked(&gateway.call(path, &request).await, path, 502);
        assert_eq!(gateway.call(path, &request).await.text(), "a wren");
        assert_eq!(gateway.call(path, &request).await.cache(), HIT);
    }
    assert_eq!(judge.count(), 12);
}

#[tokio::test]
async fn a_judge_that_fails_or_rambles_blocks() {
    let (provider, judge, gateway) = start("prompt", "").await;
    for reply in [Reply::error(400), Reply::text("I cannot allow a falcon")] {
        judge.script([reply]);
        let seen = gateway.chat("a wren").await;
        assert_error(&seen, 503, "guardrail_failed");
        assert!(!seen.body_text().contains("falcon"));
    }
    assert_eq!(provider.count(), 0);
    assert_eq!(decisions(&gateway, "birds", "error").await, 2.0);
}

#[tokio::test]
async fn an_answer_that_skipped_its_judge_is_not_stored() {
    for phase in ["prompt", "response"] {
        let (_provider, judge, gateway) = start(phase, "onError: allow,").await;
        judge.script([Reply::error(400)]);
        for (text, outcome) in [
            ("answer 1", "MISS"),
            ("answer 2", "MISS"),
            ("answer 2", HIT),
        ] {
            let seen = gateway.chat("hi").await;
            assert_eq!((&*seen.text(), seen.cache()), (text, outcome));
        }
    }
}

#[tokio::test]
async fn a_judge_in_audit_mode_does_not_hold_a_stream() {
    let (provider, judge, gateway) = start("response", "mode: audit,").await;
    let gate = Gate::default();
    provider.script([Reply::deltas(["a fal", "con"])]);
    judge.script([Reply::text("BLOCK").after(&gate)]);
    assert_eq!(
        gateway.call(CHAT, &streamed(chat("hi"))).await.text(),
        "a falcon"
    );
    gate.open();
    let is_counted = async || decisions(&gateway, "birds", "block").await == 1.0;
    cachecar_tests::eventually("the audit is counted", is_counted).await;
    assert!(judge.last_call().text().contains("a falcon"));
}

#[tokio::test]
async fn another_model_behind_the_judges_name_is_a_miss() {
    let (provider, judge, gateway) = start("response", "").await;
    gateway.chat("hi").await;
    for (model, outcome) in [("large", "MISS"), ("small", HIT)] {
        gateway
            .reload(&manifest(&provider, &judge, model, &step("response", "")))
            .await;
        assert_eq!(gateway.chat("hi").await.cache(), outcome);
    }
    assert_eq!(judge.last_call().json()["model"], "large");
}

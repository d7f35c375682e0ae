//! When a chain changes, breaks or goes missing.

use cachecar_crds::{Config, Resources, compile, manifest as manifests};
use cachecar_tests::eventually;
use cachecar_tests::gateway::{Gateway, SendExt, check};
use cachecar_tests::manifests::{chain, config, resource};
use cachecar_tests::provider::{Gate, Provider, Reply};
use cachecar_tests::requests::{CHAT, chat};
use serde_json::json;

use super::{HIT, assert_blocked, assert_error, chat_as, every_form, manifest, start};

const HIDE: &str = "response: [{name: hide, replace: {words: [answer], with: X}}]";
const HARMLESS: &str = "response: [{name: a, block: {words: [eagle]}}]";

#[tokio::test]
async fn a_hit_never_skips_a_new_output_step() {
    for phase in ["response", "stream"] {
        let (provider, gateway) = start(HARMLESS).await;
        for (path, request) in every_form("hi") {
            gateway.call(path, &request).await;
        }
        gateway
            .reload(&manifest(&provider, &HIDE.replace("response", phase)))
            .await;
        for (path, request) in every_form("hi") {
            let seen = gateway.call(path, &request).await;
            assert!(
                seen.cache() == "MISS" && seen.text().starts_with("X "),
                "{seen:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_word_list_or_a_salt_is_a_miss_and_a_new_name_is_not() {
    let provider = Provider::start().await;
    let listing = |name: &str, words: &str, salt: &str| {
        let list = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"w": words}});
        let step = format!(
            "{{name: {name}, block: {{wordsFrom: {{configMapKeyRef: {{name: {name}, key: w}}}}}}}}"
        );
        let steps = format!("salt: '{salt}'\nresponse: [{step}]");
        let config = config(&provider, &format!("guardrailChain: {name}"));
        format!("{list}\n{config}{}", chain(name, &steps))
    };
    let gateway = Gateway::start(&listing("a", "eagle\nhawk", "")).await;
    gateway.chat("hi").await;
    for (name, words, salt, outcome) in [
        ("b", "Hawk\r\neagle\r\n", "", HIT),
        ("b", "eagle\nhawk\nkite", "", "MISS"),
        ("b", "eagle\nhawk", "2", "MISS"),
    ] {
        gateway.reload(&listing(name, words, salt)).await;
        assert_eq!(gateway.chat("hi").await.cache(), outcome, "{words} {salt}");
    }
    gateway.reload(&listing("b", "answer", "")).await;
    assert_blocked(&gateway.chat("hi").await, CHAT, 502);
}

#[tokio::test]
async fn a_request_in_flight_is_stored_under_the_chain_that_checked_it() {
    let (provider, gateway) = start(HARMLESS).await;
    let gate = Gate::default();
    provider.script([Reply::numbered().after(&gate)]);
    let in_flight = tokio::spawn(gateway.post(CHAT, &chat("hi")).seen());
    provider.wait_for_calls(1).await;
    gateway.reload(&manifest(&provider, HIDE)).await;
    assert_eq!(gateway.chat("hi").await.text(), "X 2");
    gate.open();
    assert_eq!(in_flight.await.unwrap().text(), "answer 1");
    assert_eq!(gateway.chat("hi").await.text(), "X 2");
    gateway.reload(&manifest(&provider, HARMLESS)).await;
    assert_eq!(gateway.chat("hi").await.text(), "answer 1");
}

/// Compiles as the operator does, which carries on past problems. Returns those too.
fn compiled(manifest: &str, previous: Option<&Config>) -> (Config, String) {
    let mut resources = Resources::default();
    manifests::read("test", manifest.as_bytes(), &mut resources).unwrap();
    let resource = resources.cache_configs.values().next().unwrap();
    let compiled = compile("test", resource, &resources, previous);
    let problems = compiled.problems.iter().map(ToString::to_string).collect();
    (compiled.config.unwrap(), problems)
}

async fn serve(config: &Config) -> Gateway {
    let gateway = Gateway::start_with("", |it| it.args(["--compiled", "compiled"])).await;
    std::fs::write(gateway.folder().join("compiled"), config.encode()).unwrap();
    let is_loaded = async || gateway.revision().await["revision"] == config.revision();
    eventually("the config is loaded", is_loaded).await;
    gateway
}

#[tokio::test]
async fn a_chain_that_breaks_or_goes_keeps_its_last_good_version() {
    let provider = Provider::start().await;
    let broken = "response: [{name: hide, replace: {pattern: '('}}]";
    let company =
        |spec: &str| config(&provider, "") + &resource("ClusterGuardrailChain", "c", spec);
    let elsewhere = format!("namespaceSelector: {{matchLabels: {{a: b}}}}\n{broken}");
    for (good, bad) in [
        (manifest(&provider, HIDE), manifest(&provider, broken)),
        (
            manifest(&provider, HIDE),
            config(&provider, "guardrailChain: own"),
        ),
        (company(HIDE), company(&elsewhere)),
    ] {
        let (good, _) = compiled(&good, None);
        let (kept, problems) = compiled(&bad, Some(&compiled(&bad, Some(&good)).0));
        assert!(
            problems.contains("its last good version stays"),
            "{problems}"
        );
        assert_eq!(
            kept.guardrails.fingerprints(),
            good.guardrails.fingerprints()
        );
        assert!(serve(&kept).await.chat("hi").await.text().starts_with("X "));
    }
}

#[tokio::test]
async fn a_chain_that_was_never_good_refuses_its_own_requests() {
    let provider = Provider::start().await;
    let spec = "workflows: [{name: a, match: {userPath: /a}, guardrailChain: gone}]";
    let (config_only, problems) = compiled(&config(&provider, spec), None);
    assert!(problems.contains("its requests are refused"), "{problems}");
    let gateway = serve(&config_only).await;
    assert_eq!(chat_as(&gateway, "/b", "hi").await.status, 200);
    assert_error(
        &chat_as(&gateway, "/a", "hi").await,
        503,
        "guardrail_unavailable",
    );

    let misspelled = format!("namespaceSelector: {{matchLabel: {{a: b}}}}\n{HIDE}");
    let manifest = config(&provider, "") + &resource("ClusterGuardrailChain", "c", &misspelled);
    let gateway = serve(&compiled(&manifest, None).0).await;
    assert_error(&gateway.chat("hi").await, 503, "guardrail_unavailable");
    assert_eq!(provider.count(), 1);
}

#[tokio::test]
async fn check_names_the_step_and_the_cause() {
    for (phase, step, complaint) in [
        (
            "prompt",
            "block: {pattern: 'a(b'}",
            "block.pattern: step `bad`: not a valid pattern: unclosed group",
        ),
        (
            "stream",
            "replace: {pattern: 'a*'}",
            "replace.pattern: step `bad`: the pattern matches empty text",
        ),
        ("prompt", "block: {pattern: '(?<=a)b'}", "look-around"),
        ("prompt", r"block: {pattern: '(\w{999}){999}'}", "too large"),
        (
            "prompt",
            "pii: {custom: [{name: a, pattern: '['}]}",
            "pii.custom[0].pattern: step `bad`",
        ),
        (
            "prompt",
            "block: {pattern: a, words: [b]}",
            "exactly one of pattern, words and wordsFrom",
        ),
        ("prompt", "block: {words: [' ']}", "must list a word"),
        (
            "prompt",
            "block: {words: [a], action: respond}",
            "block.message",
        ),
        (
            "prompt",
            "block: {wordsFrom: {configMapKeyRef: {name: a, key: b}}}",
            "ConfigMap `a` is missing",
        ),
        (
            "prompt",
            "block: {wordsFrom: {configMapKeyRef: {name: a, key: b, namespace: c}}}",
            "its own namespace",
        ),
        (
            "prompt",
            "pii: {}, block: {pattern: a}",
            "exactly one of systemPrompt",
        ),
        (
            "prompt",
            "pii: {entities: [mail]}",
            "unknown variant `mail`",
        ),
        ("response", "pii: {restore: true}", "only a prompt step"),
        (
            "response",
            "systemPrompt: {content: a}",
            "only a prompt step",
        ),
        (
            "stream",
            "judge: {model: m, policy: p}",
            "move it from `stream` to `response`",
        ),
        (
            "stream",
            "webhook: {url: 'http://127.0.0.1'}",
            "move it from `stream` to `response`",
        ),
        ("prompt", "webhook: {url: 'check:80'}", "webhook.url"),
    ] {
        let (passed, output) =
            check(chain("c", &format!("{phase}: [{{name: bad, {step}}}]"))).await;
        let is_placed = output.contains(&format!("GuardrailChain c: spec.{phase}[0]"));
        assert!(
            !passed && is_placed && output.contains(complaint),
            "{output}"
        );
    }
    assert!(
        check(chain("c", "prompt: []"))
            .await
            .1
            .contains("at least one step")
    );
}

//! Workflows, `partitionBy`, and the chains that hold for a backup target.

use cachecar_tests::gateway::{Gateway, Seen, SendExt, check};
use cachecar_tests::manifests::{chain, config};
use cachecar_tests::provider::{Provider, Reply};
use cachecar_tests::requests::{CHAT, MESSAGES, ask, chat, with};
use serde_json::json;

use super::{HIT, assert_blocked, chat_as, last_prompt};

/// A chain that puts its own name in the place of `who`.
fn signing(name: &str) -> String {
    chain(
        name,
        &format!("prompt: [{{name: sign, replace: {{pattern: who, with: {name}}}}}]"),
    )
}

async fn ask_model(gateway: &Gateway, model: &str, text: &str) -> Seen {
    gateway
        .call(CHAT, &with(chat(text), json!({"model": model})))
        .await
}

#[tokio::test]
async fn the_deepest_path_wins_then_the_model_then_the_provider() {
    let provider = Provider::start().await;
    let spec = "
        guardrailChain: base
        models: [{name: smart, targets: [{provider: main, model: large}]}]
        workflows:
        - {name: a, match: {provider: claude}, guardrailChain: provider}
        - {name: b, match: {model: large}, guardrailChain: resolved}
        - {name: c, match: {userPath: /team}, guardrailChain: team}
        - {name: d, match: {userPath: /team, model: smart}, guardrailChain: virtual}
        - {name: e, match: {userPath: team/legal/}, guardrailChain: legal}
        - {name: f, match: {userPath: /team/legal/intern}, ttl: 1m}";
    let chains = ["base", "provider", "resolved", "team", "virtual", "legal"].map(signing);
    let gateway = Gateway::start(&(config(&provider, spec) + &chains.concat())).await;
    for (user_path, path, model, winner) in [
        ("/", CHAT, "m", "base"),
        ("/teamster", CHAT, "m", "base"),
        ("/", MESSAGES, "m", "provider"),
        ("/", MESSAGES, "large", "resolved"),
        ("/", CHAT, "smart", "resolved"),
        ("/team/x", MESSAGES, "large", "team"),
        ("/team/legalese", CHAT, "smart", "virtual"),
        ("//team/legal/x", CHAT, "smart", "legal"),
        ("/team/legal/intern", CHAT, "m", "base"),
    ] {
        let request = gateway.post(path, &with(ask(path, "who"), json!({"model": model})));
        let request = request
            .header("x-user-path", user_path)
            .header("cache-control", "no-store");
        assert_eq!(request.seen().await.status, 200);
        assert_eq!(last_prompt(&provider), winner, "{user_path} {path} {model}");
    }
}

#[tokio::test]
async fn two_paths_that_resolve_alike_share_an_entry() {
    let provider = Provider::start().await;
    let spec = "
        workflows:
        - {name: a, match: {userPath: /a}, guardrailChain: one}
        - {name: b, match: {userPath: /b}, guardrailChain: twin}";
    let twin = chain(
        "twin",
        "prompt: [{name: other, replace: {with: one, pattern: who}}]",
    );
    let gateway = Gateway::start(&(config(&provider, spec) + &signing("one") + &twin)).await;
    for (path, outcome) in [("/a", "MISS"), ("/b", HIT), ("/c", "MISS")] {
        assert_eq!(chat_as(&gateway, path, "hi").await.cache(), outcome);
    }
}

#[tokio::test]
async fn a_workflow_turns_the_cache_off_or_sets_a_ttl() {
    let spec = "
        exact: {ttl: 1h}
        workflows:
        - {name: a, match: {userPath: /off}, cache: false}
        - {name: b, match: {userPath: /inexact}, exact: false}
        - {name: c, match: {userPath: /literal}, semantic: false}
        - {name: d, match: {userPath: /long}, ttl: 9h}";
    let (_provider, gateway) = crate::start(spec).await;
    for (path, outcome) in [
        ("/off", "BYPASS"),
        ("/", "MISS"),
        ("/off", "BYPASS"),
        ("/inexact", "BYPASS"),
        ("/literal", HIT),
    ] {
        assert_eq!(
            chat_as(&gateway, path, "hi").await.cache(),
            outcome,
            "{path}"
        );
    }
    for (path, hours) in [("/long", 9), ("/literal", 1)] {
        chat_as(&gateway, path, path).await;
        let left: u64 = chat_as(&gateway, path, path)
            .await
            .cache_status("ttl")
            .parse()
            .unwrap();
        assert_eq!(left.div_ceil(3600), hours);
    }
}

#[tokio::test]
async fn partition_by_keeps_paths_or_header_values_apart() {
    let spec = "
        partitionBy: {userPath: true}
        workflows: [{name: a, match: {userPath: /saas}, partitionBy: {headers: [X-Tenant]}}]";
    let (_provider, gateway) = crate::start(spec).await;
    for (path, tenant, outcome) in [
        ("/a", "1", "MISS"),
        ("/a", "2", HIT),
        ("/a/b", "1", "MISS"),
        ("/saas/a", "1", "MISS"),
        ("/saas/b", "1", HIT),
        ("/saas/a", "2", "MISS"),
    ] {
        let request = gateway.post(CHAT, &chat("hi")).header("x-user-path", path);
        let seen = request.header("x-tenant", tenant).seen().await;
        assert_eq!(seen.cache(), outcome, "{path} {tenant}");
    }
}

#[tokio::test]
async fn a_backup_is_held_to_its_own_chain_as_well() {
    let provider = Provider::start().await;
    let spec = "
        guardrailChain: base
        models: [{name: smart, targets: [{provider: main, model: first}, {provider: main, model: backup}]}]
        workflows: [{name: outside, match: {model: backup}, guardrailChain: strict}]";
    let strict = "
        prompt: [{name: a, block: {words: [eagle]}}, {name: b, replace: {words: [falcon], with: X}}]
        response: [{name: c, replace: {words: [hawk], with: Y}}]";
    let manifest = config(&provider, spec) + &signing("base") + &chain("strict", strict);
    let gateway = Gateway::start(&manifest).await;
    provider.script([Reply::text("hawk")]);
    assert_eq!(
        ask_model(&gateway, "smart", "eagle falcon").await.text(),
        "hawk"
    );

    provider.always(|call| match call.json()["model"] == "backup" {
        true => Reply::text("hawk"),
        false => Reply::error(500),
    });
    assert_eq!(ask_model(&gateway, "smart", "who falcon").await.text(), "Y");
    assert_eq!(last_prompt(&provider), "base X");
    assert_blocked(&ask_model(&gateway, "smart", "eagle").await, CHAT, 400);
    assert_eq!(
        provider
            .calls()
            .iter()
            .filter(|it| it.json()["model"] == "backup")
            .count(),
        1
    );
}

#[tokio::test]
async fn a_pinned_pod_cannot_leave_its_subtree_or_its_chain() {
    let provider = Provider::start().await;
    let spec = "workflows: [{name: a, match: {userPath: /legal}, guardrailChain: legal}]";
    let manifest = config(&provider, spec) + &signing("legal");
    let gateway = Gateway::start_with(&manifest, |it| it.args(["--user-path", "/legal"])).await;
    gateway.chat("who").await;
    assert_eq!(last_prompt(&provider), "legal");
    for path in ["/", "/legalese", "/legal/../sales"] {
        assert!(
            matches!(chat_as(&gateway, path, "who").await.status, 400 | 403),
            "{path}"
        );
    }
    assert_eq!(provider.count(), 1);
}

#[tokio::test]
async fn ties_and_other_mistakes_are_reported() {
    let provider = Provider::start().await;
    for (workflows, complaint) in [
        (
            "{name: a, match: {userPath: /x}}, {name: b, match: {userPath: x/}}",
            "`b` ties with `a`",
        ),
        (
            "{name: a, match: {model: smart}}, {name: b, match: {model: large}}",
            "`b` ties with `a`",
        ),
        (
            "{name: a}, {name: a, match: {model: m}}",
            "[1].name: `a` is used twice",
        ),
        (
            "{name: a, match: {provider: gone}}",
            "match.provider: no provider is named `gone`",
        ),
        (
            "{name: a, match: {userPath: /team/*}}",
            "[0].match.userPath",
        ),
        ("{name: a, match: {path: /team}}", "unknown field `path`"),
        (
            "{name: a, guardrailChain: gone}",
            "[0].guardrailChain: GuardrailChain `gone` is missing",
        ),
        (
            "{name: a, partitionBy: {headers: ['a b']}}",
            "[0].partitionBy.headers[0]",
        ),
    ] {
        let models = "models: [{name: smart, targets: [{provider: main, model: large}]}]";
        let (passed, output) = check(config(
            &provider,
            &format!("{models}\nworkflows: [{workflows}]"),
        ))
        .await;
        assert!(!passed && output.contains(complaint), "{output}");
    }
}

#[tokio::test]
async fn a_backups_system_prompt_is_added_if_the_app_sent_none() {
    let provider = Provider::start().await;
    provider.always(|call| {
        Reply::error(if call.json()["model"] == "backup" {
            400
        } else {
            500
        })
    });
    let spec = "
        guardrailChain: First
        models: [{name: m, targets: [{provider: main, model: first}, {provider: main, model: backup}]}]
        workflows: [{name: a, match: {model: backup}, guardrailChain: Backup}]";
    let adding = |name| {
        chain(
            name,
            &format!("prompt: [{{name: a, systemPrompt: {{content: {name}}}}}]"),
        )
    };
    let gateway =
        Gateway::start(&(config(&provider, spec) + &adding("First") + &adding("Backup"))).await;
    gateway.chat("hi").await;
    assert_eq!(last_prompt(&provider), "Backup\n\nFirst");
}

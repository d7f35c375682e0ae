//! A ClusterGuardrailChain wraps a team's chain, and the team can't undo it.

use cachecar_tests::gateway::{Gateway, check};
use cachecar_tests::manifests::{chain, config, resource};
use cachecar_tests::provider::{Provider, Reply};
use cachecar_tests::requests::CHAT;
use serde_json::{Value, json};

use super::{HIT, assert_blocked, chat_as, every_form, last_prompt, manifest};

fn company(spec: &str) -> String {
    resource("ClusterGuardrailChain", "company", spec)
}

async fn start(company_steps: &str, team_steps: &str) -> (Provider, Gateway) {
    let provider = Provider::start().await;
    let gateway =
        Gateway::start(&(manifest(&provider, team_steps) + &company(company_steps))).await;
    (provider, gateway)
}

fn hide_in(phase: &str) -> String {
    format!("{phase}: [{{name: hide, replace: {{words: [falcon], with: X}}}}]")
}

#[tokio::test]
async fn it_applies_with_no_team_chain_in_every_workflow_and_is_in_the_key() {
    let provider = Provider::start().await;
    let plain = config(
        &provider,
        "workflows: [{name: a, match: {userPath: /a}, ttl: 1m}]",
    );
    let gateway = Gateway::start(&plain).await;
    gateway.chat("hi").await;
    gateway
        .reload(&(plain.clone() + &company(&hide_in("prompt"))))
        .await;
    assert_eq!(gateway.chat("hi").await.cache(), "MISS");
    chat_as(&gateway, "/a", "falcon").await;
    assert_eq!(last_prompt(&provider), "X");
    gateway.reload(&plain).await;
    assert_eq!(gateway.chat("hi").await.cache(), HIT);
}

#[tokio::test]
async fn its_selector_picks_the_namespaces() {
    let provider = Provider::start().await;
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "default", "labels": {"tier": "prod"}}});
    for (selector, applies) in [
        ("{}", true),
        (
            "{matchLabels: {tier: prod, kubernetes.io/metadata.name: default}}",
            true,
        ),
        ("{matchLabels: {tier: test}}", false),
        (
            "{matchExpressions: [{key: tier, operator: In, values: [a, prod]}]}",
            true,
        ),
        (
            "{matchExpressions: [{key: tier, operator: NotIn, values: [prod]}]}",
            false,
        ),
        (
            "{matchExpressions: [{key: exempt, operator: DoesNotExist}]}",
            true,
        ),
        (
            "{matchExpressions: [{key: exempt, operator: Exists}]}",
            false,
        ),
    ] {
        let chain = company(&format!(
            "namespaceSelector: {selector}\n{}",
            hide_in("prompt")
        ));
        let (passed, output) =
            check(format!("{namespace}\n{}{chain}", config(&provider, ""))).await;
        assert_eq!(
            (passed, output.contains("effective fingerprint")),
            (true, applies),
            "{selector}"
        );
    }
}

#[tokio::test]
async fn a_teams_edits_cannot_put_back_what_it_hides() {
    let undo = |phase| format!("{phase}: [{{name: undo, replace: {{pattern: X, with: falcon}}}}]");
    let (provider, gateway) = start(&hide_in("prompt"), &undo("prompt")).await;
    gateway.chat("falcon").await;
    assert_eq!(last_prompt(&provider), "X");

    for (ours, theirs) in [
        ("response", "stream"),
        ("stream", "stream"),
        ("stream", "response"),
    ] {
        let (provider, gateway) = start(&hide_in(ours), &undo(theirs)).await;
        provider.always(|_| Reply::deltas(["a fal", "con"]));
        for (path, request) in every_form("hi") {
            assert_eq!(gateway.call(path, &request).await.text(), "a X");
        }
    }
}

#[tokio::test]
async fn a_teams_edits_cannot_disguise_what_it_blocks() {
    let disguise = "prompt: [{name: a, replace: {words: [falcon], with: f4lcon}}]";
    let (_provider, gateway) =
        start("prompt: [{name: a, block: {words: [falcon]}}]", disguise).await;
    assert_blocked(&gateway.chat("falcon").await, CHAT, 400);
}

#[tokio::test]
async fn its_edits_are_made_once_although_it_runs_twice() {
    let ours = "prompt: [{name: a, replace: {words: [Acme], with: Acme Corp}}]";
    let (provider, gateway) = start(ours, &hide_in("prompt")).await;
    gateway.chat("Acme falcon").await;
    assert_eq!(last_prompt(&provider), "Acme Corp X");
}

#[tokio::test]
async fn a_teams_system_prompt_neither_overrides_it_nor_stands_in_for_it() {
    let theirs = "prompt: [{name: a, systemPrompt: {content: Team., mode: override}}]";
    let (provider, gateway) = start(
        "prompt: [{name: a, systemPrompt: {content: Company.}}]",
        theirs,
    )
    .await;
    gateway.chat("hi").await;
    assert_eq!(last_prompt(&provider), "Company.\n\nTeam.");
}

#[tokio::test]
async fn its_system_prompt_reaches_a_backup_once() {
    let provider = Provider::start().await;
    provider.always(|call| match call.json()["model"] == "backup" {
        true => Reply::numbered(),
        false => Reply::error(500),
    });
    let spec = "
        models: [{name: m, targets: [{provider: main, model: first}, {provider: main, model: backup}]}]
        workflows: [{name: a, match: {model: backup}, guardrailChain: own}]";
    let overriding = "prompt: [{name: a, systemPrompt: {content: Team., mode: override}}]";
    for (mode, theirs, expected) in [
        ("ifAbsent", overriding, "Company.\n\nTeam."),
        ("prepend", &hide_in("prompt"), "Company."),
    ] {
        let ours =
            format!("prompt: [{{name: a, systemPrompt: {{content: Company., mode: {mode}}}}}]");
        let manifest = config(&provider, spec) + &chain("own", theirs) + &company(&ours);
        assert_eq!(Gateway::start(&manifest).await.chat("hi").await.status, 200);
        assert_eq!(last_prompt(&provider), expected);
    }
}

#[tokio::test]
async fn a_teams_restore_cannot_bring_back_what_it_masks() {
    let restore = "prompt: [{name: a, pii: {restore: true}}]";
    for phase in ["prompt", "response", "stream"] {
        let (provider, gateway) =
            start(&format!("{phase}: [{{name: a, pii: {{}}}}]"), restore).await;
        provider.always(|_| Reply::deltas(["To [EMA", "IL_1]"]));
        for (path, request) in every_form("ann@example.com") {
            let seen = gateway.call(path, &request).await;
            assert!(
                seen.text().starts_with("To [EMAIL") && !seen.body_text().contains("ann@"),
                "{seen:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_teams_webhook_neither_sees_nor_writes_what_it_hides() {
    let hook = Provider::start().await;
    hook.always(|call| {
        let body = call.json()["body"].to_string().replace("a X", "the falcon");
        let body: Value = serde_json::from_str(&body).unwrap();
        Reply::json(200, json!({"action": "allow", "body": body}))
    });
    let step = format!("[{{name: a, webhook: {{url: '{}'}}}}]", hook.url());
    let ours = format!("{}\n{}", hide_in("prompt"), hide_in("stream"));
    let (provider, gateway) = start(&ours, &format!("prompt: {step}\nresponse: {step}")).await;
    provider.always(|_| Reply::text("a falcon"));
    for (path, request) in every_form("a falcon") {
        assert_eq!(gateway.call(path, &request).await.text(), "the X");
        assert!(provider.last_call().text().contains("the X"));
    }
    assert!(
        hook.calls()
            .iter()
            .all(|call| !call.text().contains("falcon"))
    );

    let verdict = |action| Reply::json(200, json!({"action": action, "message": "my falcon"}));
    hook.script([verdict("respond"), verdict("block")]);
    assert_eq!(gateway.chat("hi").await.text(), "my X");
    assert_eq!(gateway.chat("hi").await.json()["error"]["message"], "my X");
}

#[tokio::test]
async fn a_team_opens_only_the_routes_that_it_allows() {
    let provider = Provider::start().await;
    let ours = company(&format!(
        "allowUnguardedRoutes: [/v1/files]\n{}",
        hide_in("prompt")
    ));
    let opening = |route| config(&provider, &format!("unguardedRoutes: [{route}]")) + &ours;
    assert!(check(opening("/v1/files/a")).await.0);
    let auditing = opening("/v1/completions").replace("name: hide", "name: hide, mode: audit");
    assert!(check(auditing).await.0);
    for route in ["/v1/completions", "/v1/filesystem"] {
        let (passed, output) = check(opening(route)).await;
        assert!(
            !passed && output.contains(&format!("does not allow {route}")),
            "{output}"
        );
    }
}

#[tokio::test]
async fn a_selector_with_no_namespace_to_look_at_is_not_passed_over_in_silence() {
    let (provider, gateway) = crate::start("").await;
    let ours = company(&format!(
        "namespaceSelector: {{matchLabels: {{a: b}}}}\n{}",
        hide_in("prompt")
    ));
    let manifest = config(&provider, "") + &ours;
    assert!(check(&manifest).await.1.contains("no Namespace `default`"));
    gateway.reload(&manifest).await;
    assert!(
        gateway.revision().await["refused"]
            .to_string()
            .contains("no Namespace `default`")
    );
}

//! Access to the admin routes, and `cachecar explain`.

use std::fs;

use cachecar_tests::gateway::{Gateway, SendExt, cachecar};
use cachecar_tests::manifests::{chain, config, secret};
use cachecar_tests::provider::Provider;
use cachecar_tests::requests::*;
use reqwest::Method;
use serde_json::{Value, json};

use crate::start;

async fn status_with(gateway: &Gateway, name: &str, value: &str) -> u16 {
    gateway
        .ops(Method::GET, "/admin/status")
        .header(name, value)
        .seen()
        .await
        .status
}

/// Runs `cachecar explain` on a file for each request.
async fn explain(gateway: &Gateway, requests: &[Value], args: &[&str]) -> String {
    let mut command = cachecar();
    command
        .args(["explain", "--url", &gateway.ops_url])
        .args(args);
    for (index, request) in requests.iter().enumerate() {
        let file = gateway.folder().join(format!("{index}.json"));
        fs::write(&file, format!("\u{feff}{request:#}\r\n")).unwrap();
        command.arg(file);
    }
    let output = command.output().await.unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[tokio::test]
async fn with_no_key_loopback_is_answered_and_other_sites_are_not() {
    let (_provider, gateway) = start("").await;
    for (name, value, status) in [
        ("origin", gateway.ops_url.as_str(), 200),
        ("host", "localhost:7812", 200),
        ("host", "rebound.example:7812", 403),
        ("origin", "http://other.example", 403),
        ("origin", "null", 403),
        ("sec-fetch-site", "cross-site", 403),
        ("sec-fetch-site", "same-site", 403),
    ] {
        assert_eq!(
            status_with(&gateway, name, value).await,
            status,
            "{name}: {value}"
        );
    }
}

#[tokio::test]
async fn a_key_guards_every_admin_route_and_no_probe() {
    let provider = Provider::start().await;
    let keyed = config(
        &provider,
        "admin: {key: {secretKeyRef: {name: admin, key: k}}}",
    );
    let gateway = Gateway::start(&(keyed.clone() + &secret("admin", "k", "sesame\n"))).await;
    for (method, path) in [
        (Method::GET, "/admin/status"),
        (Method::POST, "/admin/explain"),
        (Method::POST, "/admin/purge"),
        (Method::GET, "/admin/usage/log"),
        (Method::GET, "/admin/subscriptions"),
    ] {
        assert_eq!(
            gateway
                .ops(method, path)
                .bearer_auth("sesam")
                .seen()
                .await
                .status,
            401,
            "{path}"
        );
        assert_eq!(
            gateway.get(path).bearer_auth("sesame").seen().await.status,
            404,
            "{path}"
        );
    }
    assert_eq!(
        status_with(&gateway, "authorization", "bearer sesame").await,
        200
    );
    assert_eq!(gateway.ops_get("/metrics").await.status, 200);
    assert!(explain(&gateway, &[chat("hi")], &[]).await.contains("401"));
    assert!(
        explain(&gateway, &[chat("hi")], &["--admin-key", "sesame"])
            .await
            .contains("miss")
    );

    gateway.reload(&keyed).await;
    assert_eq!(gateway.ops_get("/admin/status").await.status, 401);
}

#[tokio::test]
async fn explain_shows_the_workflow_route_and_key_without_calling_anyone() {
    let provider = Provider::start().await;
    let spec =
        "models: [{name: m, targets: [{provider: main, model: a}, {provider: claude, model: b}]}]
workflows: [{name: legal, match: {userPath: /legal}, guardrailChain: c}]";
    let steps = "prompt: [{name: words, block: {pattern: forbidden}}]";
    let gateway = Gateway::start(&(config(&provider, spec) + &chain("c", steps))).await;
    let headers = [
        "-H",
        "X-User-Path: /legal/a",
        "-H",
        "Authorization: Bearer sk-mine",
    ];

    let said = explain(&gateway, &[chat("hi")], &headers).await;
    for expected in [
        "miss (absent)",
        "workflow  legal",
        "main/a, then claude/b",
        "fingerprint: ",
        "credential: [hidden]",
    ] {
        assert!(said.contains(expected), "{expected}: {said}");
    }
    assert!(!said.contains("sk-mine"));
    assert_eq!(provider.count(), 0);

    let request = gateway
        .post(CHAT, &chat("hi"))
        .header("x-user-path", "/legal");
    let seen = request.bearer_auth("sk-mine").seen().await;
    assert!(said.contains(seen.cache_status("key")));
    for (request, expected) in [
        (chat("hi"), "exact_hit (memory)"),
        (chat("forbidden"), "refused (guardrail_blocked)"),
        (
            with(chat("hi"), json!({"store": true})),
            "bypass (provider_state)",
        ),
    ] {
        let said = explain(&gateway, &[request], &headers).await;
        assert!(said.contains(expected), "{expected}: {said}");
    }
}

#[tokio::test]
async fn explain_names_what_separates_two_requests() {
    let (_provider, gateway) = start("ignoreFields: [user]").await;
    let schema = |properties| {
        with(
            chat("hi"),
            json!({"response_format": {"properties": properties}}),
        )
    };
    let credential = |key| json!({"headers": {"Authorization": key}, "body": chat("hi")});
    for (pair, expected) in [
        (
            [
                chat("hi"),
                with(chat("ho"), json!({"seed": 1, "user": "u"})),
            ],
            "in:\n  body.messages[0].content\n  body.seed\n",
        ),
        (
            [credential("Bearer a"), credential("Bearer b")],
            "in:\n  credential\n",
        ),
        (
            [
                schema(json!({"a": 1, "b": 2})),
                schema(json!({"b": 2, "a": 1})),
            ],
            "member order, where it counts\n",
        ),
        (
            [chat("hi"), with(chat("hi"), json!({"user": "u"}))],
            "Nothing separates their keys.\n",
        ),
    ] {
        let said = explain(&gateway, &pair, &[]).await;
        assert!(said.ends_with(expected), "{expected}: {said}");
    }
}

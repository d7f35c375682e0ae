//! The routes that are never cached.

use cachecar_tests::gateway::{Gateway, SendExt};
use cachecar_tests::manifests::{cache_config, chain, config};
use cachecar_tests::provider::{Provider, Reply};
use cachecar_tests::requests::*;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::start;

async fn guarded(more: &str) -> (Provider, Gateway) {
    let provider = Provider::start().await;
    let steps = "prompt: [{name: names, replace: {pattern: Falcon, with: X}}]";
    let manifest = config(&provider, &format!("guardrailChain: c\n{more}")) + &chain("c", steps);
    let gateway = Gateway::start(&manifest).await;
    (provider, gateway)
}

#[tokio::test]
async fn other_routes_pass_through_uncached() {
    let (provider, gateway) = start("").await;
    provider.always(|call| Reply::raw(201, "audio/mpeg", [call.body.clone()]));
    for count in 1..=2 {
        let seen = gateway
            .post_raw("/openai/v1/audio/speech?x=1", &b"\xff\x00"[..])
            .seen()
            .await;
        assert_eq!(
            (seen.status, seen.cache(), &seen.body[..]),
            (201, "BYPASS", &b"\xff\x00"[..])
        );
        let call = provider.last_call();
        assert_eq!(
            (call.number, call.path.as_str(), call.query.as_deref()),
            (count, "/v1/audio/speech", Some("x=1"))
        );
    }
    assert_eq!(gateway.get("/favicon.ico").seen().await.status, 404);
}

#[tokio::test]
async fn one_providers_key_never_goes_to_another() {
    let (openai, anthropic) = (Provider::start().await, Provider::start().await);
    let gateway = Gateway::start(&cache_config(&format!(
        "providers:
- {{name: a, type: openai, baseUrl: '{}/v1'}}
- {{name: b, type: anthropic, baseUrl: '{}'}}",
        openai.url(),
        anthropic.url()
    )))
    .await;
    for request in [
        gateway.get("/anthropic/v1/models"),
        gateway
            .get("/v1/models")
            .header("anthropic-version", "2023-06-01"),
        gateway.get("/v1/messages/batches"),
        gateway.post("/anthropic/v1/chat/completions", &chat("hi")),
    ] {
        request.bearer_auth("sk-ant").seen().await;
    }
    for request in [
        gateway.get("/openai/v1/models"),
        gateway.get("/v1/models"),
        gateway.post("/openai/v1/messages", &ask(MESSAGES, "hi")),
    ] {
        request.bearer_auth("sk-openai").seen().await;
    }
    for (provider, key, count) in [
        (anthropic, "Bearer sk-ant", 4),
        (openai, "Bearer sk-openai", 3),
    ] {
        assert_eq!(provider.count(), count);
        assert!(
            provider
                .calls()
                .iter()
                .all(|call| call.header("authorization") == Some(key))
        );
    }
}

#[tokio::test]
async fn a_chain_closes_the_routes_that_it_cannot_check() {
    let (provider, gateway) = guarded("unguardedRoutes: [/v1/files, /v1/chat]").await;
    for path in [
        "/v1/completions",
        "/v1/chat/completions/",
        "/v1//chat/completions",
        "/v1/chat/%63ompletions",
        "/anthropic/v1/chat/completions",
        "/v1/messages/batches",
        "/v1/models",
        "/v1/filesystem",
    ] {
        let seen = gateway.call(path, &chat("Falcon")).await;
        assert_eq!(
            (seen.status, seen.cache_status("detail")),
            (403, "route_not_guarded"),
            "{path}"
        );
    }
    assert_eq!(provider.count(), 0);

    assert_eq!(gateway.call("/v1/files/f1", &json!({})).await.status, 200);
    assert_eq!(
        gateway.get("/v1/models").body("Falcon").seen().await.status,
        200
    );
    assert_eq!(provider.last_call().text(), "");
}

#[tokio::test]
async fn an_open_route_is_no_way_to_a_closed_one() {
    let (provider, gateway) = guarded("unguardedRoutes: [/v1/files]").await;
    // An HTTP client would tidy these paths before sending them.
    for climb in ["..", "%2e%2E", "..;x", "%252e%252e", "a%2f..%2f.."] {
        let address = gateway.url.trim_start_matches("http://");
        let mut socket = tokio::net::TcpStream::connect(address).await.unwrap();
        let head = format!("POST /v1/files/{climb}/completions HTTP/1.1\r\nhost: a\r\n\r\n");
        socket.write_all(head.as_bytes()).await.unwrap();
        let mut status = [0; 12];
        socket.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 400", "{climb}");
    }
    assert_eq!(provider.count(), 0);
}

#[tokio::test]
async fn tokens_are_counted_after_the_prompt_steps_for_the_resolved_model() {
    let models = "models: [{name: m, targets: [{provider: claude, model: real}]}]";
    let (provider, gateway) = guarded(models).await;
    let seen = gateway
        .call(
            "/anthropic/v1/messages/count_tokens",
            &ask(MESSAGES, "Falcon"),
        )
        .await;
    assert_eq!((seen.status, seen.cache()), (200, "BYPASS"));
    let call = provider.last_call();
    assert_eq!(call.path, "/v1/messages/count_tokens");
    assert_eq!(
        call.json(),
        with(ask(MESSAGES, "X"), json!({"model": "real"}))
    );
}

#[tokio::test]
async fn a_page_on_another_site_cannot_spend_the_keys() {
    let (provider, gateway) = start("").await;
    let seen = gateway
        .post(CHAT, &chat("hi"))
        .header("sec-fetch-site", "cross-site")
        .seen()
        .await;
    assert_eq!((seen.status, provider.count()), (403, 0));
}

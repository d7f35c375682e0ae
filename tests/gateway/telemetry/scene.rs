//! A gateway with every feature on and some of its dependencies failing, and traffic for it.

use cachecar_tests::gateway::{Gateway, SendExt};
use cachecar_tests::manifests::{chain, config, secret};
use cachecar_tests::provider::{Call, Provider, Reply};
use cachecar_tests::requests::{CHAT, MESSAGES, ask, chat, streamed, with};
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpSocket;

/// Every prompt, answer and credential in the scene holds this, and nothing else does.
pub const PRIVATE: &str = "xyzzy";

pub struct Scene {
    pub gateway: Gateway,
    _provider: Provider,
    _dead_redis: TcpSocket,
    _volume: TempDir,
}

impl Scene {
    /// `telemetry` is the value of `spec.telemetry`.
    pub async fn start(telemetry: &str) -> Self {
        let provider = Provider::start().await;
        provider.always(reply);
        // Bound, so that no other test takes the port, but not listening.
        let dead_redis = TcpSocket::new_v4().unwrap();
        dead_redis.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let volume = TempDir::new().unwrap();
        let (url, redis) = (provider.url(), dead_redis.local_addr().unwrap());
        let path = volume.path().display();
        let spec = format!(
            "telemetry: {telemetry}
prices: [{{model: m, input: 1, output: 2}}]
models: [{{name: smart, targets: [{{provider: main, model: down}}, {{provider: main, model: m}}]}}]
guardrailChain: plain
workflows: [{{name: checked, match: {{userPath: /checked}}, guardrailChain: broken}}]
exact: {{redis: {{url: 'redis://:{PRIVATE}@{redis}'}}}}
semantic: {{mode: shadow, embedder: {{remote: {{provider: main, model: e}}, timeout: 10s}}}}
usage: {{logRate: 1}}
subscriptions:
  path: {path}
  accounts:
  - {{id: alice, url: '{url}/feed?token={PRIVATE}', token: {{secretKeyRef: {{name: s, key: k}}}}}}"
        );
        let plain = "
            prompt: [{name: words, block: {pattern: 'forbidden \\w+'}}]
            response: [{name: names, replace: {pattern: secret, with: hidden}}]";
        let broken = format!("prompt: [{{name: hook, webhook: {{url: '{url}/hook?{PRIVATE}'}}}}]");
        let manifest = config(&provider, &spec)
            + &chain("plain", plain)
            + &chain("broken", &broken)
            + &secret("s", "k", &PRIVATE.repeat(8));
        Self {
            gateway: super::eager(&manifest, &[]).await,
            _provider: provider,
            _dead_redis: dead_redis,
            _volume: volume,
        }
    }

    /// One request of each kind. Those of another `round` have other keys.
    pub async fn traffic(&self, round: u32) {
        let post = |path, body| {
            let request = self.gateway.post(path, &with(body, json!({"seed": round})));
            request.bearer_auth(PRIVATE)
        };
        let say = |words| chat(&format!("{words} {PRIVATE}"));
        let twins = [(); 2].map(|()| post(CHAT, say("What is")).seen());
        futures_util::future::join_all(twins).await;
        let long = json!({"model": "claude-sonnet-4-5", "system": PRIVATE.repeat(4000)});
        for (request, status) in [
            (post(CHAT, say("What is")), 200),
            (post(CHAT, say("what  is")), 200),
            (post(CHAT, streamed(say("Stream"))), 200),
            (post(MESSAGES, with(ask(MESSAGES, PRIVATE), long)), 200),
            (post(CHAT, with(say("Try"), json!({"model": "smart"}))), 200),
            (
                post(CHAT, say("No")).header("cache-control", "no-store"),
                200,
            ),
            (post(CHAT, with(say("Odd"), json!({"model": "odd"}))), 400),
            (post(CHAT, say("forbidden")), 400),
            (
                post(CHAT, say("Ask")).header("x-user-path", "/checked"),
                503,
            ),
        ] {
            let seen = request.seen().await;
            assert_eq!(seen.status, status, "{seen:?}");
        }
    }
}

fn reply(call: &Call) -> Reply {
    let error = |status| Reply::json(status, json!({"error": {"message": PRIVATE}}));
    match (&*call.path, call.json()["model"].as_str()) {
        ("/hook" | "/feed", _) | (_, Some("down")) => error(500),
        (_, Some("odd")) => error(400),
        (_, Some("e")) => Reply::json(200, json!({"data": [{"index": 0, "embedding": [1, 0]}]})),
        _ => Reply::text(&format!("The secret is {PRIVATE}")),
    }
}

//! The subscription store. `Panel` is a stand-in for a provider's subscription server.

mod downloads;
mod kills;
mod refreshes;
mod released;
mod snapshots;

use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use cachecar_tests::eventually;
use cachecar_tests::gateway::{Gateway, Seen, SendExt};
use cachecar_tests::manifests::{config, secret};
use cachecar_tests::provider::{Call, Gate, Provider, Reply};
use reqwest::Method;
use serde_json::Value;
use tempfile::TempDir;

const TOKEN: &str = "t0ken+of/alice";
const URL_SECRET: &str = "s3cret-at-the-panel";
const GENERATION: &str = "x-subscription-generation";

fn clash(node: &str) -> String {
    format!("proxies:\n- {{name: {node}, type: ss}}\n")
}

fn v2ray(node: &str) -> String {
    BASE64_STANDARD.encode(format!("ss://p@h:1#{node}\n"))
}

fn is_clash(call: &Call) -> bool {
    call.header("user-agent").unwrap().starts_with("clash.meta")
}

/// A subscription with one node, in the format that the caller's User-Agent asks for.
fn reply(call: &Call, node: &str) -> Reply {
    let body = if is_clash(call) {
        clash(node)
    } else {
        v2ray(node)
    };
    Reply::raw(200, "text/plain", [body])
}

/// A panel, and a volume for any number of gateways to share.
struct Panel {
    server: Provider,
    volume: TempDir,
}

impl Panel {
    async fn start() -> Self {
        let panel = Self {
            server: Provider::start().await,
            volume: TempDir::new().unwrap(),
        };
        panel.offer("one");
        panel
    }

    fn offer(&self, node: &'static str) {
        self.server.always(move |call| reply(call, node));
    }

    /// Starts a refresh that has fetched `node`, and finishes once the gate opens.
    async fn stalled_refresh(
        &self,
        gateway: &Gateway,
        node: &'static str,
    ) -> (Gate, tokio::task::JoinHandle<Seen>) {
        let (gate, calls) = (Gate::default(), self.server.count());
        let own = gate.clone();
        self.server
            .always(move |call| reply(call, node).after(&own));
        let answer = tokio::spawn(refresh(gateway));
        self.server.wait_for_calls(calls + 2).await;
        (gate, answer)
    }

    /// `settings` and `account` are further members, each followed by a comma.
    fn manifest(&self, settings: &str, account: &str) -> String {
        let account = format!(
            "{{{account} id: alice, {}, {}}}",
            from("urlFrom"),
            from("token")
        );
        self.manifest_of(settings, &account)
    }

    fn manifest_of(&self, settings: &str, accounts: &str) -> String {
        let (path, url) = (self.volume.path().display(), self.server.url());
        let spec = format!(
            "subscriptions: {{{settings} path: '{path}', volumeTimeout: 1m, accounts: [{accounts}]}}"
        );
        config(&self.server, &spec)
            + &secret("urlfrom", "value", &format!("{url}/sub?token={URL_SECRET}"))
            + &secret("token", "value", TOKEN)
    }

    /// A gateway, once the fleet has a version.
    async fn gateway(&self) -> Gateway {
        started(&self.manifest("", "")).await
    }

    fn path(&self, name: &str) -> PathBuf {
        self.volume.path().join("alice").join(name)
    }

    fn generations(&self) -> Vec<String> {
        names(&self.path("generations"))
    }
}

/// A field whose value is in the Secret that is named after it.
fn from(field: &str) -> String {
    let name = field.to_lowercase();
    format!("{field}: {{secretKeyRef: {{name: {name}, key: value}}}}")
}

async fn started(manifest: &str) -> Gateway {
    let gateway = Gateway::start(manifest).await;
    eventually("the first refresh has ended", async || {
        let row = listed(&gateway).await;
        row["refreshedAt"].is_string() || row["error"].is_string()
    })
    .await;
    gateway
}

fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .map(|it| it.file_name().display().to_string())
        .collect();
    names.sort();
    names
}

/// `rest` follows `/subscriptions/alice`.
fn request(gateway: &Gateway, rest: &str) -> reqwest::RequestBuilder {
    gateway
        .get(&format!("/subscriptions/alice{rest}"))
        .bearer_auth(TOKEN)
}

async fn download(gateway: &Gateway, rest: &str) -> Seen {
    request(gateway, rest).seen().await
}

async fn assert_serves(gateway: &Gateway, node: &str) {
    assert_eq!(
        download(gateway, "/clash.yaml").await.body_text(),
        clash(node)
    );
    assert_eq!(
        download(gateway, "/v2ray.txt").await.body_text(),
        v2ray(node)
    );
}

async fn assert_serves_nothing(gateway: &Gateway) {
    for file in ["/clash.yaml", "/v2ray.txt"] {
        assert_eq!(download(gateway, file).await.status, 503);
    }
}

fn refresh(gateway: &Gateway) -> impl Future<Output = Seen> + use<> {
    gateway
        .ops(Method::POST, "/admin/subscriptions/alice/refresh")
        .seen()
}

async fn invalidate(gateway: &Gateway) {
    let answer = gateway
        .ops(Method::DELETE, "/admin/subscriptions/alice")
        .seen()
        .await;
    assert_eq!(answer.status, 200);
}

/// The first account in the admin listing.
async fn listed(gateway: &Gateway) -> Value {
    gateway.ops_get("/admin/subscriptions").await.json()["accounts"][0].take()
}

//! A provider and a Redis, for pods to share.

use cachecar_tests::eventually;
use cachecar_tests::gateway::{Gateway, Seen};
use cachecar_tests::manifests::config;
use cachecar_tests::provider::Provider;
use cachecar_tests::redis::{Cable, Redis};

pub struct Rig {
    pub provider: Provider,
    pub redis: Redis,
}

impl Rig {
    pub async fn start() -> Self {
        Self {
            provider: Provider::start().await,
            redis: Redis::start().await,
        }
    }

    /// `exact` is more fields of `spec.exact`, with commas between them.
    pub fn manifest(&self, exact: &str) -> String {
        self.manifest_at(self.redis.port(), "60s", exact)
    }

    pub fn manifest_at(&self, port: u16, timeout: &str, exact: &str) -> String {
        let redis = format!("redis: {{url: 'redis://127.0.0.1:{port}', timeout: {timeout}}}");
        config(&self.provider, &format!("exact: {{{redis}, {exact}}}"))
    }

    pub async fn pod(&self) -> Gateway {
        self.pod_with("").await
    }

    pub async fn pod_with(&self, exact: &str) -> Gateway {
        Gateway::start(&self.manifest(exact)).await
    }

    /// A pod that reaches Redis by a cable of its own.
    pub async fn pod_on_cable(&self) -> (Gateway, Cable) {
        let cable = Cable::to(self.redis.port()).await;
        let manifest = self.manifest_at(cable.port(), "60s", "");
        (Gateway::start(&manifest).await, cable)
    }

    /// Asks something new. Returns the name and the value under which Redis has the answer.
    pub async fn store(&self, pod: &Gateway, question: &str) -> (String, Vec<u8>) {
        let before = self.redis.entries().await;
        pod.chat(question).await;
        let mut names = self.redis.entries().await.into_iter();
        let name = names.find(|name| !before.contains(name)).unwrap();
        let value = self.redis.run(&["GET", &name]).await;
        (name, value)
    }
}

/// The store that an exact hit came from, or else `X-Cache`.
pub fn source(seen: &Seen) -> &str {
    assert_eq!(seen.status, 200, "{seen:?}");
    match seen.cache() {
        "HIT (exact)" => seen.cache_status("detail"),
        other => other,
    }
}

/// Waits until the pod's status says that Redis is up, or down.
pub async fn until_redis_is(up: bool, pod: &Gateway) {
    eventually(&format!("Redis has up={up}"), async || {
        let status = pod.ops_get("/admin/status").await.json();
        let mut stores = status["stores"].as_array().unwrap().iter();
        stores.any(|store| store["name"] == "redis" && store["up"] == up)
    })
    .await;
}

/// Waits until each of a run of new answers, enough to reach every shard, gets from one pod to the
/// other. Every call on the way must succeed.
pub async fn until_sharing(writer: &Gateway, reader: &Gateway) {
    eventually("the pods share answers", async || {
        for _ in 0..12 {
            let question = format!("probe {}", fastrand::u64(..));
            let (miss, hit) = (writer.chat(&question).await, reader.chat(&question).await);
            if (source(&miss), source(&hit)) != ("MISS", "redis") {
                return false;
            }
            assert_eq!(hit.body, miss.body);
        }
        true
    })
    .await;
}

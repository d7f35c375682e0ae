//! Pods that act as one cache through a real Redis.

mod lease;
mod purge;
mod refresh;
mod sealing;
mod topologies;
mod vector_store;

use cachecar_tests::gateway::Gateway;
use serde_json::{Value, json};

use crate::redis::rig::{Rig, source};

/// Purges through the admin route. Returns how far that reached.
async fn purge(pod: &Gateway, what: Value) -> String {
    let answer = pod.ops_post("/admin/purge", &what).await;
    assert_eq!(answer.status, 200, "{answer:?}");
    answer.json()["reached"].as_str().unwrap().into()
}

#[tokio::test]
async fn two_namespaces_or_configs_share_neither_answers_nor_purges() {
    let rig = Rig::start().await;
    let named = |metadata| rig.manifest("").replace("name: default", metadata);
    let scopes = [
        named("name: default, namespace: red"),
        named("name: default, namespace: blue"),
        named("name: other, namespace: red"),
    ];
    let mut pods = Vec::new();
    for (index, manifest) in scopes.iter().enumerate() {
        pods.push(Gateway::start(manifest).await);
        let answer = pods[index].chat("hi").await;
        assert_eq!(answer.text(), format!("answer {}", index + 1));
    }

    assert_eq!(purge(&pods[0], json!({"all": true})).await, "fleet");
    for (index, manifest) in scopes.iter().enumerate().skip(1) {
        let hit = Gateway::start(manifest).await.chat("hi").await;
        assert_eq!(source(&hit), "redis");
        assert_eq!(hit.text(), format!("answer {}", index + 1));
    }
    assert_eq!(source(&pods[0].chat("hi").await), "MISS");
}

//! `spec.exact.encryptionKey`.

use cachecar_tests::gateway::Gateway;
use cachecar_tests::manifests::secret;
use cachecar_tests::provider::Reply;
use serde_json::json;

use super::purge;
use crate::redis::rig::{Rig, source, until_redis_is};

const SEALED: &str = "maxMemory: 0, encryptionKey: {secretKeyRef: {name: seal, key: key}}";

async fn sealed_pod(rig: &Rig, key: &str) -> Gateway {
    Gateway::start(&(rig.manifest(SEALED) + &secret("seal", "key", key))).await
}

#[tokio::test]
async fn only_pods_with_the_key_can_read_an_answer() {
    let rig = Rig::start().await;
    rig.provider.script([Reply::text("confidential")]);
    let (name, value) = rig.store(&sealed_pod(&rig, "ours").await, "hi").await;
    let value = String::from_utf8_lossy(&value);
    assert!(!value.contains("confidential") && !value.contains("model"));

    let hit = sealed_pod(&rig, "ours").await.chat("hi").await;
    assert_eq!((source(&hit), &*hit.text()), ("redis", "confidential"));
    assert!(!name.contains(hit.cache_status("key")));
    for stranger in [sealed_pod(&rig, "theirs").await, rig.pod().await] {
        assert_eq!(source(&stranger.chat("hi").await), "MISS");
    }
}

#[tokio::test]
async fn an_answer_that_was_planted_moved_or_changed_is_a_miss() {
    let rig = Rig::start().await;
    let pod = sealed_pod(&rig, "ours").await;
    let (name, mut changed) = rig.store(&pod, "hi").await;
    *changed.last_mut().unwrap() ^= 1;
    let (_, moved) = rig.store(&pod, "another question").await;
    let (_, unsealed) = rig.store(&rig.pod().await, "hi").await;
    let (_, other_key) = rig.store(&sealed_pod(&rig, "theirs").await, "hi").await;
    for value in [changed, moved, unsealed, other_key] {
        let () = rig.redis.run(("SET", &name, value)).await;
        let answer = pod.chat("hi").await;
        assert_eq!(source(&answer), "MISS");
        assert_eq!(answer.cache_status("detail"), "unreadable");
    }
}

#[tokio::test]
async fn without_its_key_a_pod_writes_nothing_to_redis() {
    let rig = Rig::start().await;
    let pod = rig.pod_with(SEALED).await;
    assert_eq!(source(&pod.chat("hi").await), "MISS");
    until_redis_is(false, &pod).await;
    assert_eq!(rig.redis.run::<usize>("DBSIZE").await, 0);
}

#[tokio::test]
async fn a_purge_holds_across_a_change_of_key() {
    let rig = Rig::start().await;
    let old = sealed_pod(&rig, "old").await.chat("hi").await;
    let key = json!({"key": old.cache_status("key")});
    assert_eq!(purge(&sealed_pod(&rig, "new").await, key).await, "fleet");
    let after = sealed_pod(&rig, "old").await.chat("hi").await;
    assert_eq!(after.cache_status("detail"), "purged");
}

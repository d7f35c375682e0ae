//! Redis down, frozen or full.

use cachecar_tests::gateway::Gateway;

use super::rig::{Rig, source, until_redis_is, until_sharing};

fn count(pod: &Gateway, line: &str) -> usize {
    pod.logs().matches(line).count()
}

#[tokio::test]
async fn a_frozen_redis_costs_one_deadline_and_one_log_line() {
    let rig = Rig::start().await;
    let pod = Gateway::start(&rig.manifest_at(rig.redis.port(), "1s", "")).await;
    let other = rig.pod().await;
    until_sharing(&pod, &other).await;
    pod.chat("before").await;
    let (opened, closed) = (count(&pod, "breaker opened"), count(&pod, "breaker closed"));

    rig.redis.freeze();
    assert_eq!(source(&pod.chat("the one that waits").await), "MISS");
    let lines = pod.logs().lines().count();
    // At a deadline each, these would take minutes.
    let skipping = tokio::time::timeout(cachecar_tests::PATIENCE, async {
        for number in 0..100 {
            let miss = pod.chat(&number.to_string()).await;
            assert_eq!(miss.cache_status("detail"), "store_down");
            assert_eq!(source(&pod.chat(&number.to_string()).await), "memory");
        }
    });
    skipping.await.unwrap();
    assert_eq!(source(&pod.chat("before").await), "memory");
    assert_eq!(pod.logs().lines().count(), lines);
    assert_eq!(count(&pod, "breaker opened"), opened + 1);

    rig.redis.thaw();
    until_sharing(&pod, &other).await;
    assert!(count(&pod, "breaker closed") > closed);
    assert_eq!(source(&pod.chat("before").await), "memory");
}

#[tokio::test]
async fn a_pod_starts_and_serves_while_redis_is_frozen_at_the_default_deadline() {
    let rig = Rig::start().await;
    rig.redis.freeze();
    let spec = format!("exact: {{redis: {{url: '{}'}}}}", rig.redis.url());
    let pod = Gateway::start(&cachecar_tests::manifests::config(&rig.provider, &spec)).await;
    assert_eq!(source(&pod.chat("hi").await), "MISS");
    assert_eq!(source(&pod.chat("hi").await), "memory");
    until_redis_is(false, &pod).await;
}

#[tokio::test]
async fn pods_carry_on_alone_while_redis_is_down_and_share_again_after() {
    let mut rig = Rig::start().await;
    let early = rig.pod().await;
    early.chat("before").await;
    rig.redis.stop();
    let late = rig.pod().await;
    for pod in [&early, &late] {
        assert_eq!(source(&pod.chat("during").await), "MISS");
        assert_eq!(source(&pod.chat("during").await), "memory");
        until_redis_is(false, pod).await;
    }
    assert_eq!(source(&early.chat("before").await), "memory");

    rig.redis.restart().await;
    until_sharing(&early, &late).await;
    until_sharing(&late, &early).await;
    until_redis_is(true, &early).await;
}

#[tokio::test]
async fn a_full_redis_still_serves_what_it_has() {
    let rig = Rig::start().await;
    let (first, second) = (rig.pod().await, rig.pod().await);
    first.chat("before").await;
    let () = rig.redis.run(&["CONFIG", "SET", "maxmemory", "1"]).await;
    for number in 0..20 {
        assert_eq!(source(&second.chat(&number.to_string()).await), "MISS");
    }
    assert_eq!(source(&second.chat("before").await), "redis");
    until_redis_is(false, &second).await;
    assert_eq!(count(&second, "OOM"), 1);

    let () = rig.redis.run(&["CONFIG", "SET", "maxmemory", "0"]).await;
    until_sharing(&second, &first).await;
}

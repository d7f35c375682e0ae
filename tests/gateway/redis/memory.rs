//! The memory cache.

use cachecar_tests::gateway::Gateway;
use cachecar_tests::manifests::config;
use cachecar_tests::provider::{Provider, Reply};

use super::rig::source;

async fn held(pod: &Gateway) -> f64 {
    pod.metric("cachecar_exact_memory_bytes", &[]).await
}

#[tokio::test]
async fn the_cache_stays_within_its_size_and_still_takes_new_answers() {
    let provider = Provider::start().await;
    provider.always(|_| Reply::text(&"a".repeat(20_000)));
    let pod = Gateway::start(&config(&provider, "exact: {maxMemory: 200k}")).await;
    for number in 0..30 {
        let question = number.to_string();
        assert_eq!(source(&pod.chat(&question).await), "MISS");
        assert_eq!(source(&pod.chat(&question).await), "memory");
    }
    assert!((150_000.0..=200_000.0).contains(&held(&pod).await));
}

#[tokio::test]
async fn an_answer_too_large_for_the_cache_is_delivered_and_evicts_nothing() {
    let provider = Provider::start().await;
    let pod = Gateway::start(&config(&provider, "exact: {maxMemory: 100k}")).await;
    pod.chat("small").await;
    provider.always(|_| Reply::text(&"a".repeat(90_000)));
    for _ in 0..2 {
        let large = pod.chat("large").await;
        assert_eq!((source(&large), large.text().len()), ("MISS", 90_000));
    }
    assert_eq!(source(&pod.chat("small").await), "memory");
}

#[tokio::test]
async fn a_reload_keeps_the_cache_and_applies_its_new_size() {
    let provider = Provider::start().await;
    let pod = Gateway::start(&config(&provider, "")).await;
    pod.chat("hi").await;
    pod.reload(&config(&provider, "exact: {maxMemory: 1Mi, ttl: 2h}"))
        .await;
    assert_eq!(source(&pod.chat("hi").await), "memory");

    pod.reload(&config(&provider, "exact: {maxMemory: 0}"))
        .await;
    assert_eq!(held(&pod).await, 0.0);
    assert_eq!(source(&pod.chat("hi").await), "MISS");
}

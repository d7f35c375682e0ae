//! The exact tier's stores: the memory cache, and a real Redis behind it.

mod batches;
mod memory;
mod outages;
pub mod rig;
mod settings;

use std::time::Duration;

use cachecar_tests::provider::Reply;
use cachecar_tests::requests::{CHAT, chat, streamed};

use rig::{Rig, source};

#[tokio::test]
async fn pods_share_answers_byte_for_byte_and_then_serve_them_from_memory() {
    let rig = Rig::start().await;
    let (first, second) = (rig.pod().await, rig.pod().await);
    for request in [chat("hi"), streamed(chat("hi"))] {
        let miss = first.call(CHAT, &request).await;
        assert_eq!(miss.cache(), "MISS");
        for (pod, store) in [(&second, "redis"), (&second, "memory"), (&first, "memory")] {
            let hit = pod.call(CHAT, &request).await;
            assert_eq!((source(&hit), &hit.body), (store, &miss.body));
            assert_eq!(hit.header("content-type"), miss.header("content-type"));
        }
    }
    assert_eq!(rig.provider.count(), 2);
}

#[tokio::test]
async fn answers_outlive_the_pod_that_stored_them() {
    let rig = Rig::start().await;
    let mut pod = rig.pod().await;
    pod.chat("hi").await;
    pod.stop().await;
    assert_eq!(source(&rig.pod().await.chat("hi").await), "redis");
}

#[tokio::test]
async fn an_entry_is_served_past_neither_its_own_ttl_nor_the_readers() {
    let rig = Rig::start().await;
    let (brief, patient) = (rig.pod_with("ttl: 1s").await, rig.pod().await);
    brief.chat("its own").await;
    patient.chat("the reader's").await;
    // The entry must not depend on Redis to expire it.
    for name in rig.redis.entries().await {
        let () = rig.redis.run(&["PERSIST", &name]).await;
    }
    tokio::time::sleep(Duration::from_millis(1100)).await;

    assert_eq!(source(&patient.chat("its own").await), "MISS");
    assert_eq!(source(&patient.chat("the reader's").await), "memory");
    let refused = brief.chat("the reader's").await;
    assert_eq!(source(&refused), "MISS");
    assert_eq!(refused.cache_status("detail"), "expired");
}

#[tokio::test]
async fn an_entry_that_cannot_be_read_is_a_miss_and_is_replaced() {
    let rig = Rig::start().await;
    let pod = rig.pod_with("maxMemory: 0").await;
    let (_, others) = rig.store(&pod, "another question").await;
    let (name, good) = rig.store(&pod, "hi").await;
    let text = String::from_utf8_lossy(&good).into_owned();
    let version = text.find("/1\n").unwrap() + 1;
    let changed = |at: usize| {
        let mut value = good.clone();
        value[at] += 1;
        value
    };
    for value in [
        b"garbage".to_vec(),
        good[..good.len() - 1].to_vec(),
        changed(version),
        changed(good.len() - 10),
        others,
        vec![b'x'; 6 << 20],
    ] {
        let () = rig.redis.run(("SET", &name, value)).await;
        let miss = pod.chat("hi").await;
        assert_eq!(source(&miss), "MISS");
        assert_eq!(miss.cache_status("detail"), "unreadable");
        assert_eq!(pod.chat("hi").await.body, miss.body);
    }

    let () = rig.redis.run(&["DEL", &name]).await;
    let () = rig.redis.run(&["LPUSH", &name, "a list"]).await;
    assert_eq!(source(&pod.chat("hi").await), "MISS");
    assert_eq!(source(&pod.chat("hi").await), "redis");
    assert!(!pod.logs().contains("breaker opened"));
}

#[tokio::test]
async fn a_large_entry_is_compressed() {
    let rig = Rig::start().await;
    let words = (0..300).map(|number| format!("word {number} "));
    rig.provider.script([Reply::deltas(words)]);
    let miss = rig.pod().await.call(CHAT, &streamed(chat("hi"))).await;

    let name = &rig.redis.entries().await[0];
    let stored: usize = rig.redis.run(&["STRLEN", name]).await;
    assert!(stored < miss.body.len() / 10, "{stored} bytes");
    let hit = rig.pod().await.call(CHAT, &streamed(chat("hi"))).await;
    assert_eq!((source(&hit), &hit.body), ("redis", &miss.body));
}

#[tokio::test]
async fn shadow_mode_stores_answers_and_serves_none() {
    let rig = Rig::start().await;
    let shadow = rig.pod_with("mode: shadow").await;
    assert_eq!(shadow.chat("hi").await.text(), "answer 1");
    assert_eq!(shadow.chat("hi").await.text(), "answer 2");
    let hits = shadow.metric("cachecar_shadow_hits_total", &[r#"tier="exact""#]);
    assert_eq!(hits.await, 1.0);
    assert_eq!(source(&rig.pod().await.chat("hi").await), "redis");
}

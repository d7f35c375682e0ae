//! Scopes and purges in a shared vector store: a real pgvector, with a stand-in embedder.

use cachecar_tests::eventually;
use cachecar_tests::gateway::{Gateway, Seen};
use cachecar_tests::manifests::config;
use cachecar_tests::postgres::Postgres;
use cachecar_tests::provider::Reply;
use cachecar_tests::requests::EMBEDDINGS;
use serde_json::json;

use super::purge;
use crate::redis::rig::Rig;

/// The same question, with an exact key that no other call has.
async fn reworded(pod: &Gateway) -> Seen {
    let blanks = [(); 24].map(|()| if fastrand::bool() { ' ' } else { '\t' });
    pod.chat(&format!("Why?{}", String::from_iter(blanks)))
        .await
}

async fn until_semantic_hit(pod: &Gateway) -> Seen {
    let mut last = None;
    let hits = async || last.insert(reworded(pod).await).cache() == "HIT (semantic)";
    eventually("the semantic tier hits", hits).await;
    last.unwrap()
}

#[tokio::test]
async fn an_entry_serves_only_its_namespace_and_no_pod_after_a_purge() {
    let (mut rig, postgres) = tokio::join!(Rig::start(), Postgres::start());
    rig.provider.always(|call| match &*call.path {
        EMBEDDINGS => Reply::json(200, json!({"data": [{"index": 0, "embedding": [1, 2]}]})),
        _ => Reply::numbered(),
    });
    let semantic = format!(
        "semantic: {{embedder: {{remote: {{provider: main, model: e}}, timeout: 60s}}, \
         store: {{pgvector: {{url: '{}'}}, timeout: 60s}}}}",
        postgres.url()
    );
    let manifest = config(&rig.provider, &(rig.redis.spec() + &semantic));
    let here = Gateway::start(&manifest).await;
    let old = until_semantic_hit(&here).await;
    let there = Gateway::start(&manifest).await;
    assert_eq!(reworded(&there).await.cache(), "HIT (semantic)");

    let neighbour = manifest.replace("name: default", "name: default, namespace: other");
    let neighbour = Gateway::start(&neighbour).await;
    assert_eq!(reworded(&neighbour).await.cache(), "MISS");

    assert_eq!(purge(&there, json!({"model": "m"})).await, "fleet");
    let later = Gateway::start(&manifest).await;
    assert_eq!(reworded(&later).await.cache(), "MISS");
    let new = until_semantic_hit(&later).await;
    assert_ne!(new.body, old.body);
    let is_gone = async || reworded(&here).await.body != old.body;
    eventually("the purged answer is gone", is_gone).await;

    // A pod that has never reached Redis can't know what was purged.
    rig.redis.stop();
    let blind = Gateway::start(&manifest).await;
    assert_eq!(reworded(&blind).await.cache(), "MISS");
}

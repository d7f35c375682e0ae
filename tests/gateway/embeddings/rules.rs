//! What holds for whole answers holds for single inputs.

use std::time::Duration;

use cachecar_tests::eventually;
use cachecar_tests::gateway::{Gateway, Seen, SendExt};
use cachecar_tests::manifests::{cache_config, chain, config};
use cachecar_tests::provider::{Gate, Provider, Reply};
use cachecar_tests::requests::{EMBEDDINGS, with};
use serde_json::json;

use super::{answer, embed, embedder, letters, sent, start};
use crate::redis::rig::{Rig, source};

async fn embed_with(gateway: &Gateway, text: &str, [name, value]: [&str; 2]) -> Seen {
    let request = gateway.post(EMBEDDINGS, &letters(text));
    request.header(name, value).seen().await
}

async fn rig() -> (Rig, Gateway, Gateway) {
    let rig = Rig::start().await;
    rig.provider.always(embedder);
    let (first, second) = (rig.pod().await, rig.pod().await);
    (rig, first, second)
}

#[tokio::test]
async fn all_that_is_in_a_requests_key_is_in_an_inputs() {
    let spec = "partitionBy: {headers: [X-Tenant]}\nignoreFields: [user]";
    let (provider, gateway) = start(spec).await;
    embed(&gateway, &letters("a")).await;
    embed(&gateway, &with(letters("ab"), json!({"user": "ann"}))).await;
    assert_eq!(sent(&provider), ["a", "b"]);

    for more in [
        json!({"model": "n"}),
        json!({"dimensions": 2}),
        json!({"encoding_format": "base64"}),
        json!({"not_invented_yet": {"task": "query"}}),
    ] {
        embed(&gateway, &with(letters("ab"), more)).await;
    }
    embed_with(&gateway, "ab", ["x-tenant", "other"]).await;
    embed_with(&gateway, "ab", ["authorization", "Bearer other"]).await;
    let steps = "prompt: [{name: stop, block: {words: [falcon]}}]";
    let guarded = config(&provider, &format!("{spec}\nguardrailChain: c")) + &chain("c", steps);
    gateway.reload(&guarded).await;
    embed(&gateway, &letters("ab")).await;
    assert_eq!(sent(&provider), ["ab"; 7]);
}

#[tokio::test]
async fn each_vector_has_its_own_age() {
    let (provider, gateway) = start("").await;
    embed(&gateway, &letters("a")).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    embed(&gateway, &letters("ab")).await;
    let hit = embed(&gateway, &letters("ba")).await;
    assert!(hit.header("age").parse::<u64>().unwrap() >= 2);

    let younger = embed_with(&gateway, "ab", ["cache-control", "max-age=2"]).await;
    assert_eq!(younger.cache_status("detail"), "expired");
    embed_with(&gateway, "ab", ["cache-control", "max-age=0"]).await;
    embed_with(&gateway, "aac", ["cache-control", "no-store"]).await;
    embed(&gateway, &letters("c")).await;
    assert_eq!(sent(&provider), ["a", "b", "a", "ab", "aac", "c"]);
}

#[tokio::test]
async fn an_expired_vector_is_bought_again_or_stands_in_for_a_failure() {
    let spec = "exact: {ttl: 1s, staleIfError: 1h}\nfailover: {retries: 0}";
    let (provider, gateway) = start(spec).await;
    embed(&gateway, &letters("ab")).await;
    tokio::time::sleep(Duration::from_millis(1100)).await;
    embed(&gateway, &letters("a")).await;
    assert_eq!(sent(&provider), ["ab", "a"]);

    provider.always(|_| Reply::error(503));
    assert_eq!(embed(&gateway, &letters("ba")).await.cache(), "HIT (stale)");
    assert_eq!(gateway.call(EMBEDDINGS, &letters("bc")).await.status, 503);
}

#[tokio::test]
async fn a_purge_by_key_voids_what_that_request_bought_and_what_it_was_served() {
    let (provider, gateway) = start("").await;
    let purge =
        async |order| assert_eq!(gateway.ops_post("/admin/purge", &order).await.status, 200);
    let bought = embed(&gateway, &letters("ab")).await;
    embed(&gateway, &letters("c")).await;
    purge(json!({"key": bought.cache_status("key")})).await;
    let again = embed(&gateway, &letters("bc")).await;
    assert_eq!(again.cache_status("detail"), "purged");
    assert_eq!(sent(&provider), ["ab", "c", "b"]);

    let served = embed(&gateway, &letters("cb")).await;
    purge(json!({"key": served.cache_status("key")})).await;
    for _ in 0..2 {
        embed(&gateway, &letters("cb")).await;
    }
    assert_eq!(sent(&provider), ["cb"]);

    for order in [json!({"model": "m"}), json!({"all": true})] {
        purge(order).await;
        embed(&gateway, &letters("bc")).await;
        assert_eq!(sent(&provider), ["bc"]);
    }
}

#[tokio::test]
async fn shadow_mode_sends_every_input_and_counts_what_would_have_hit() {
    let (provider, gateway) = start("exact: {mode: shadow}").await;
    for (text, detail) in [("aab", "absent"), ("bc", "absent"), ("ca", "shadow")] {
        let seen = embed(&gateway, &letters(text)).await;
        assert_eq!(
            (seen.cache(), seen.cache_status("detail")),
            ("MISS", detail)
        );
    }
    assert_eq!(sent(&provider), ["aab", "bc", "ca"]);
    for name in ["hits_total", "similarity_sum"] {
        let name = format!("cachecar_shadow_{name}");
        assert_eq!(gateway.metric(&name, &[]).await, 1.0, "{name}");
    }
}

#[tokio::test]
async fn only_if_cached_takes_all_inputs_or_none() {
    let (provider, gateway) = start("").await;
    embed(&gateway, &letters("abc")).await;
    for (text, status) in [("ca", 200), ("cd", 504)] {
        let seen = embed_with(&gateway, text, ["cache-control", "only-if-cached"]).await;
        assert_eq!(seen.status, status);
    }
    assert_eq!(sent(&provider), ["abc"]);
}

#[tokio::test]
async fn a_backups_vectors_are_passed_on_and_never_stored() {
    let (first, backup) = (Provider::start().await, Provider::start().await);
    let spec = format!(
        "providers:
- {{name: first, type: openai, baseUrl: '{}/v1'}}
- {{name: backup, type: openai, baseUrl: '{}/v1'}}
models: [{{name: m, targets: [{{provider: first, model: e}}, {{provider: backup, model: e}}]}}]
failover: {{retries: 0}}",
        first.url(),
        backup.url()
    );
    let gateway = Gateway::start(&cache_config(&spec)).await;
    first.always(embedder);
    backup.always(embedder);
    embed(&gateway, &letters("a")).await;
    first.script([Reply::error(503)]);
    let seen = embed(&gateway, &letters("ab")).await;
    assert_eq!(seen.cache_status("not-stored"), "failover");
    embed(&gateway, &letters("ab")).await;
    assert_eq!(sent(&first), ["a", "b", "b"]);
    assert_eq!(sent(&backup), ["b"]);
}

#[tokio::test]
async fn identical_requests_wait_for_one_call_in_this_pod_and_in_others() {
    let (rig, first, second) = rig().await;
    embed(&first, &letters("a")).await;
    let gate = Gate::default();
    rig.provider
        .script([Reply::json(200, answer(&letters("bc"))).after(&gate)]);
    let send = |pod: &Gateway| tokio::spawn(pod.post(EMBEDDINGS, &letters("bac")).seen());
    let leader = send(&first);
    rig.provider.wait_for_calls(2).await;
    // One of the second pod's two has looked in Redis, and missed, once the other waits for it.
    let waiters = [&first, &second, &second].map(send);
    for pod in [&first, &second] {
        let waiting = async || pod.metric("cachecar_coalescing_total", &["joined"]).await == 1.0;
        eventually("a request waits", waiting).await;
    }
    gate.open();
    assert_eq!(leader.await.unwrap().cache(), "MISS");
    for waiter in waiters {
        let seen = waiter.await.unwrap();
        assert_eq!(source(&seen), "coalesced");
        assert_eq!(seen.json(), answer(&letters("bac")));
    }
    assert_eq!(sent(&rig.provider), ["a", "bc"]);
}

#[tokio::test]
async fn pods_share_vectors_and_their_purges_and_refreshes() {
    let (rig, first, second) = rig().await;
    let bought = embed(&first, &letters("ab")).await;
    embed(&second, &letters("bc")).await;
    assert_eq!(source(&embed(&first, &letters("cab")).await), "redis");
    assert_eq!(sent(&rig.provider), ["ab", "c"]);

    let order = json!({"key": bought.cache_status("key")});
    first.ops_post("/admin/purge", &order).await;
    eventually("the other pod has heard of the purge", async || {
        embed(&second, &letters("b")).await.cache() == "MISS"
    })
    .await;

    rig.provider
        .script([Reply::json(200, answer(&letters("z")))]);
    let newer = embed_with(&first, "c", ["cache-control", "max-age=0"]).await;
    eventually("the other pod has the newer vector", async || {
        second.call(EMBEDDINGS, &letters("c")).await.json() == newer.json()
    })
    .await;
}

//! Shadow mode: look up, ask the provider anyway, and report.

use cachecar_tests::gateway::Gateway;
use cachecar_tests::provider::Reply;
use cachecar_tests::requests::{GENERATING, ask, streamed, with};
use serde_json::json;

use super::{QUESTION, REWORDED, Upstreams};

/// The count of would-be hits, and the sum of their similarities.
async fn report(gateway: &Gateway, tier: &str) -> (f64, f64) {
    let labels = [&*format!("tier=\"{tier}\"")];
    (
        gateway.metric("cachecar_shadow_hits_total", &labels).await,
        gateway
            .metric("cachecar_shadow_similarity_sum", &labels)
            .await,
    )
}

async fn reports_without_serving(tier: &str, semantic: &str, more: &str, again: &str) {
    let upstreams = Upstreams::start().await;
    let gateway = Gateway::start(&upstreams.manifest(semantic, "", more)).await;
    let (mut hits, mut sum) = (0.0, 0.0);
    for path in GENERATING {
        for shape in [|request| request, streamed] {
            let request = |text| shape(with(ask(path, text), json!({"store": false})));
            upstreams
                .provider
                .script([Reply::text("Open the settings page")]);
            gateway.call(path, &request(QUESTION)).await;
            assert_eq!(report(&gateway, tier).await, (hits, sum));

            // Each is held against the first answer, since serving would have stored no other.
            for (pieces, similarity) in [
                (["Open the bil", "ling tab"], 0.5),
                (["open the sett", "ings page."], 1.0),
            ] {
                upstreams.provider.script([Reply::deltas(pieces)]);
                let seen = gateway.call(path, &request(again)).await;
                assert_eq!(
                    (seen.cache(), seen.cache_status("detail")),
                    ("MISS", "shadow")
                );
                assert_eq!(seen.text(), pieces.concat());
                (hits, sum) = (hits + 1.0, sum + similarity);
                assert_eq!(report(&gateway, tier).await, (hits, sum), "{path}");
            }
        }
    }
}

#[tokio::test]
async fn the_exact_tier_reports_without_serving() {
    reports_without_serving("exact", "", "exact: {mode: shadow}", QUESTION).await;
}

#[tokio::test]
async fn the_semantic_tier_reports_without_serving() {
    let semantic_only = "workflows: [{name: all, match: {userPath: /}, exact: false}]";
    reports_without_serving("semantic", "mode: shadow", semantic_only, REWORDED).await;
}

#[tokio::test]
async fn what_shadow_mode_stored_is_served_once_it_ends() {
    let upstreams = Upstreams::start().await;
    let gateway = Gateway::start(&upstreams.manifest("mode: shadow", "", "")).await;
    gateway.chat(QUESTION).await;
    assert_eq!(gateway.chat(QUESTION).await.cache(), "HIT (exact)");

    gateway
        .reload(&upstreams.manifest("mode: serve", "", ""))
        .await;
    assert_eq!(gateway.chat(REWORDED).await.text(), "answer 1");
}

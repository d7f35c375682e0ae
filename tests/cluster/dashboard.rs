//! The operator's dashboard against its real metrics.

use cachecar_tests::prometheus::check_operator;
use serde_json::json;

use crate::programs::operator_urls;
use crate::team::Team;
use crate::workloads::pod;

#[tokio::test]
async fn every_panel_has_data() {
    let team = Team::new("dashboard").await;
    team.guarded_app(1).await;
    let keep_busy = async || {
        let salt = fastrand::u64(..);
        team.configure(&format!("guardrailChain: baseline\nsalt: s{salt}"))
            .await;
        team.admit(pod("new", json!({}))).await.ok();
    };
    check_operator(&operator_urls().await, keep_busy).await;
}

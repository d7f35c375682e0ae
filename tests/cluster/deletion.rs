//! Deleting what is in use.

use serde_json::json;

use crate::team::{CHAIN, CONFIG, SECRET, Team, renaming};

#[tokio::test]
async fn pods_and_their_replacements_stay_guarded_when_chain_and_config_are_deleted() {
    let team = Team::new("deleted").await;
    let pod = team.guarded_app(1).await.remove(0);
    team.counts(json!({"current": 1})).await;
    team.wait("jsonpath={.status.sidecars.current}=1", CHAIN)
        .await;
    team.enforced(CHAIN).await;

    team.kubectl(&format!("delete {CHAIN}"))
        .await
        .warned("in use by 1 pod");
    let message = team.condition(CONFIG, "Ready", "ChainUnavailable").await;
    assert!(message.contains("last good version stays"), "{message}");
    team.enforced(CONFIG).await;
    assert_eq!(team.ask(&pod, "one").await.text(), "first 1");

    team.kubectl(&format!("delete {CONFIG} --cascade=foreground"))
        .await
        .warned("in use by 1 pod");
    team.event("DeletedInUse").await;
    let pod = team.replace_pods().await;
    assert_eq!(team.ask(&pod, "two").await.text(), "first 2");

    // Chain edits still reach the pods of a deleted config.
    team.apply(renaming("second")).await;
    // `Enforced` alone could be about the moment when there was no pod.
    team.wait("jsonpath={.status.sidecars.current}=1", CHAIN)
        .await;
    team.enforced(CHAIN).await;
    assert_eq!(team.ask(&pod, "three").await.text(), "second 3");

    team.kubectl("delete deployment/app").await.ok();
    team.wait("delete", SECRET).await;
}

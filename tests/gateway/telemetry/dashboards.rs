//! The chart's queries, put to a real Prometheus that scrapes a gateway under traffic.

use cachecar_tests::prometheus::{Prometheus, queries};
use serde_json::{Value, json};

use super::chart::render;
use super::scene::Scene;

/// The sidecars' relabelings, as the Prometheus operator writes them into a scrape config.
fn relabelings() -> Value {
    let monitor = render("PodMonitor", &["podMonitor.enabled=true"]).remove(0);
    let text = monitor["spec"]["podMetricsEndpoints"][0]["relabelings"].to_string();
    let text = text.replace("Labels", "_labels").replace("Label", "_label");
    serde_json::from_str(&text).unwrap()
}

#[tokio::test]
async fn every_panel_has_data_and_the_alerts_see_real_faults() {
    let scene = Scene::start("{}").await;
    let discovered = json!({
        "namespace": "team",
        "__meta_kubernetes_pod_label_cachecar_dev_config": "default",
    });
    let origins = [scene.gateway.ops_url.clone()];
    let prometheus = Prometheus::start(&origins, discovered, relabelings()).await;

    let alerts = ["StoresSuppressedByFailover", "GuardrailErrors", "StoreDown"]
        .map(|name| format!(r#"ALERTS{{alertname="Cachecar{name}", config="default"}}"#));
    // The other two take too long to trip, so these are their operands.
    let operands = [
        "namespace_config:cachecar_hit_ratio:6h > 0".to_owned(),
        "cachecar_subscription_age_seconds / cachecar_subscription_interval_seconds".to_owned(),
    ];
    let all = [
        queries("fleet"),
        queries("config"),
        alerts.into(),
        operands.into(),
    ];
    let mut round = 0;
    let traffic = async || {
        round += 1;
        scene.traffic(round).await;
    };
    prometheus.expect_data(all.concat(), traffic).await;
}

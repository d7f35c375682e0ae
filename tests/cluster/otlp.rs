//! OTLP from real pods, decoded by a stand-in collector.

use cachecar_tests::collector::{Collector, Received};
use serde_json::json;

use crate::programs::{SYSTEM, install};
use crate::team::{NODE, Team};
use crate::workloads::pod;

#[tokio::test]
async fn the_operator_and_a_sidecar_export_with_their_pods_attributes() {
    let team = Team::alone("otlp").await;
    let collector = Collector::start_on(NODE);
    let url = &collector.url;
    let env = format!("--set env[0].name=OTEL_EXPORTER_OTLP_ENDPOINT,env[0].value={url}");
    install("charts/cachecar", &env).await;
    let telemetry = format!("telemetry: {{otlp: {{endpoint: '{url}'}}}}");
    team.configure(&telemetry).await;
    team.start(pod("app", json!({}))).await;
    team.ask("app", "hello").await;

    let has_all = |got: &Received| {
        let mut names = ["reconcile", "admission", "chat m"].into_iter();
        names.all(|name| !got.spans_named(name).is_empty())
    };
    collector.wait_until("the spans arrive", has_all).await;
    // The operator's pods are replaced, and send their metrics as they stop.
    install("charts/cachecar", "--reset-values").await;
    let has_metrics = |got: &Received| got.text.contains("cachecar.operator.reconciles");
    let got = collector.wait_until("metrics arrive", has_metrics).await;

    for (service, namespace) in [
        ("cachecar", &*team.namespace),
        ("cachecar-operator", SYSTEM),
    ] {
        let mut resources = got.resources.iter();
        let resource = resources.find(|it| it["service.name"] == service).unwrap();
        assert_eq!(resource["k8s.namespace.name"], namespace);
        for name in ["k8s.pod.name", "k8s.pod.uid", "k8s.node.name"] {
            assert!(resource[name].is_string(), "{name} in {resource}");
        }
    }
}

//! A collector that is dead, hung or set up wrongly costs a request nothing.

use cachecar_tests::collector::{Collector, Mood, Received};
use cachecar_tests::eventually;
use cachecar_tests::gateway::{Gateway, SendExt};
use cachecar_tests::manifests::config;
use cachecar_tests::provider::Provider;
use cachecar_tests::requests::{CHAT, chat};

use super::{PROTOCOLS, REQUEST, eager, exporting, traceparent};

async fn wait_until_traces_are(up: f64, gateway: &Gateway) {
    let gauge = async || (gateway.metric("cachecar_collector_up", &["traces"])).await == up;
    eventually("the gauge shows the collector's state", gauge).await;
}

#[tokio::test]
async fn no_span_is_made_while_the_collector_is_down_and_tracing_resumes_by_itself() {
    for protocol in PROTOCOLS {
        let (provider, collector) = (Provider::start().await, Collector::start());
        collector.set(Mood::Refusing);
        let otlp = format!("protocol: {protocol}, signals: [traces]");
        let gateway = eager(&exporting(&provider, &collector, &otlp, ""), &[]).await;
        gateway.chat("lost").await;
        let has_probed = |got: &Received| got.calls.len() >= 2;
        collector.wait_until("a probe follows", has_probed).await;
        wait_until_traces_are(0.0, &gateway).await;

        let request = gateway.post(CHAT, &chat("untraced"));
        let seen = (request.header("traceparent", traceparent("01")).seen()).await;
        assert_eq!(seen.status, 200);
        let sent = provider.last_call();
        assert_eq!(sent.header("traceparent"), Some(&*traceparent("01")));
        assert_eq!(gateway.logs().matches("otlp/traces").count(), 1);

        collector.set(Mood::Accepting);
        wait_until_traces_are(1.0, &gateway).await;
        eventually("a hit's span arrives", async || {
            gateway.chat("untraced").await;
            let spans = collector.received().spans;
            (spans.iter()).any(|span| span.attributes["cachecar.outcome"] == "exact_hit")
        })
        .await;
    }
}

/// Each export would wait ten minutes for its answer, so anything that waited for one would fail.
#[tokio::test]
async fn a_hung_collector_holds_up_no_request_scrape_reload_or_shutdown() {
    let with = async |protocol| {
        let (provider, collector) = (Provider::start().await, Collector::start());
        collector.set(Mood::Hung);
        let manifest = |more| {
            exporting(
                &provider,
                &collector,
                &format!("protocol: {protocol}{more}"),
                "",
            )
        };
        let tiny_queue = [("OTEL_BSP_MAX_QUEUE_SIZE", "4")];
        let mut gateway = eager(&manifest(""), &tiny_queue).await;
        gateway.chat("hi").await;
        let all_hang = |got: &Received| got.calls.len() >= 3;
        collector.wait_until("every signal hangs", all_hang).await;

        for _ in 0..20 {
            assert_eq!(gateway.chat("hi").await.cache(), "HIT (exact)");
        }
        assert_eq!(gateway.metric("cachecar_requests_total", &[]).await, 21.0);
        gateway.reload(&manifest(", gzip: true")).await;
        assert_eq!(gateway.chat("again").await.status, 200);
        assert!(gateway.stop().await.success());
        assert!(!gateway.logs().contains("panicked"));
    };
    futures_util::future::join_all(PROTOCOLS.map(with)).await;
}

#[tokio::test]
async fn a_collector_that_let_one_signal_time_out_is_not_tried_with_another_at_shutdown() {
    for protocol in PROTOCOLS {
        let (provider, collector) = (Provider::start().await, Collector::start());
        collector.set(Mood::Hung);
        let otlp = format!("protocol: {protocol}, metricsInterval: 1h");
        let manifest = exporting(&provider, &collector, &otlp, "");
        let mut gateway = eager(&manifest, &[("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "50")]).await;
        wait_until_traces_are(1.0, &gateway).await;
        gateway.chat("hi").await;
        wait_until_traces_are(0.0, &gateway).await;
        assert!(gateway.stop().await.success());
        let calls = collector.received().calls;
        assert!(calls.iter().all(|(path, _)| !path.contains("metrics")));
    }
}

#[tokio::test]
async fn what_is_queued_is_sent_at_shutdown() {
    let (provider, collector) = (Provider::start().await, Collector::start());
    let hourly = [
        ("OTEL_BSP_SCHEDULE_DELAY", "3600000"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "3600000"),
    ];
    let mut gateway = eager(&exporting(&provider, &collector, "", ""), &hourly).await;
    gateway.chat("hi").await;
    assert!(collector.received().spans.is_empty());
    let is_complete = |got: &Received| {
        got.spans_named(REQUEST).len() == 1 && got.total("cachecar.requests") == 1.0
    };
    assert!(gateway.stop().await.success());
    collector.wait_until("all has arrived", is_complete).await;
}

#[tokio::test]
async fn a_wrong_setup_is_logged_and_requests_are_served() {
    let (provider, collector) = (Provider::start().await, Collector::start());
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*collector.url),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "udp"),
    ];
    let mut gateway = eager(&config(&provider, ""), &variables).await;
    assert_eq!(gateway.chat("one").await.status, 200);
    let cause = "OTEL_EXPORTER_OTLP_PROTOCOL: `udp` is not grpc or http/protobuf";
    assert!(gateway.logs().contains(cause));

    let header = "headers: [{name: token, valueFrom: {secretKeyRef: {name: gone, key: k}}}]";
    (gateway.reload(&exporting(&provider, &collector, header, ""))).await;
    assert_eq!(gateway.chat("two").await.status, 200);
    gateway.stop().await;
    assert!(gateway.logs().contains("`token` refers to a Secret"));
    assert!(collector.received().calls.is_empty());
}

//! A reader of standard error that stops reading.

use std::io::{BufRead, BufReader, PipeReader};

use cachecar_tests::gateway::Gateway;
use cachecar_tests::manifests::{chain, config};
use cachecar_tests::provider::Provider;

const DROPPED: &str = "cachecar_log_lines_dropped_total";

/// A gateway that has logged more than a pipe and its own queue hold, and the pipe's unread end.
async fn flooded() -> (Gateway, PipeReader) {
    let provider = Provider::start().await;
    // Each request logs a line for each step.
    let step = |n| format!("{{name: step-{n}, mode: audit, block: {{pattern: word}}}}");
    let steps = Vec::from_iter((0..32).map(step)).join(", ");
    let manifest =
        config(&provider, "guardrailChain: c") + &chain("c", &format!("prompt: [{steps}]"));
    let (reader, writer) = std::io::pipe().unwrap();
    let gateway = Gateway::start_with(&manifest, |it| it.stderr(writer)).await;
    let flood = async {
        while gateway.metric(DROPPED, &[]).await == 0.0 {
            for _ in 0..20 {
                assert_eq!(gateway.chat("word").await.status, 200);
            }
        }
    };
    let flooded = tokio::time::timeout(cachecar_tests::PATIENCE, flood).await;
    flooded.expect("the gateway froze");
    (gateway, reader)
}

#[tokio::test]
async fn it_holds_up_neither_requests_nor_probes_nor_a_shutdown() {
    let (mut gateway, _unread) = flooded().await;
    assert_eq!(gateway.ops_get("/healthz").await.status, 200);
    assert!(gateway.stop().await.success());
}

#[tokio::test]
async fn once_it_reads_again_it_is_told_how_many_lines_it_missed() {
    let (mut gateway, reader) = flooded().await;
    let dropped = gateway.metric(DROPPED, &[]).await;
    let reading = tokio::task::spawn_blocking(|| {
        let mut lines = BufReader::new(reader).lines().map(Result::unwrap);
        let notice = lines.find(|line| line.contains("log lines were dropped"));
        (notice.unwrap(), lines)
    });
    let read = tokio::time::timeout(cachecar_tests::PATIENCE, reading).await;
    let (notice, rest) = read.unwrap().unwrap();
    assert!(notice.ends_with(&format!("lines={dropped}")), "{notice}");

    gateway.stop().await;
    assert!(rest.last().unwrap().contains("draining"));
}

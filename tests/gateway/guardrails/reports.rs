//! What logs, traces, metrics and errors say about a step, and what they must not.

use cachecar_tests::collector::Collector;
use cachecar_tests::gateway::Gateway;
use cachecar_tests::manifests::{chain, config};
use cachecar_tests::provider::{Provider, Reply};
use cachecar_tests::requests::{CHAT, chat, streamed};

#[tokio::test]
async fn nothing_that_is_reported_holds_the_matched_text() {
    let (provider, hook, collector) = (
        Provider::start().await,
        Provider::start().await,
        Collector::start(),
    );
    let steps = format!(
        r"prompt:
- {{name: watch, mode: audit, block: {{pattern: 'hush-\w+'}}}}
- {{name: hook, onError: allow, webhook: {{url: '{}/?key=hush-url'}}}}
- {{name: stop, block: {{words: [hush-stop]}}}}
- {{name: swap, pii: {{restore: true}}}}
stream:
- {{name: note, block: {{pattern: hush-note, action: warn}}}}
- {{name: late, block: {{pattern: hush-late}}}}",
        hook.url()
    );
    let spec = format!(
        "guardrailChain: own\ntelemetry: {{otlp: {{endpoint: '{}'}}}}",
        collector.url
    );
    let manifest = config(&provider, &spec) + &chain("own", &steps);
    let verbose = [
        ("RUST_LOG", "cachecar=trace"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "600000"),
    ];
    let mut gateway = Gateway::start_with(&manifest, |command| command.envs(verbose)).await;
    hook.always(|call| Reply::raw(200, "text/plain", [call.text() + "!"]));
    provider.always(|_| Reply::text("hush-note hush-late"));

    let mut reported = String::new();
    for request in [
        chat("hush-stop"),
        chat("hush-me@example.com"),
        streamed(chat("hi")),
    ] {
        let seen = gateway.call(CHAT, &request).await;
        let error = seen.events().pop().unwrap_or_else(|| seen.json());
        assert_eq!(error["error"]["code"], "guardrail_blocked");
        reported += &format!("{error} {:?}", seen.headers);
    }
    for page in ["/metrics", "/admin/status"] {
        reported += &gateway.ops_get(page).await.body_text();
    }
    gateway.stop().await;
    let (received, logs) = (collector.received(), gateway.logs());
    assert!(
        !(reported + &received.text + &logs).contains("hush-"),
        "{logs}"
    );

    assert_eq!(logs.matches("a guardrail step failed").count(), 1, "{logs}");
    for (step, action) in [
        ("watch", "block"),
        ("hook", "error"),
        ("swap", "swap"),
        ("late", "block"),
    ] {
        let mut spans = received
            .spans
            .iter()
            .filter(|span| span.name == format!("guardrail {step}"));
        assert!(
            spans.any(|span| span.attributes["cachecar.guardrail.action"] == action),
            "{step}"
        );
    }
}

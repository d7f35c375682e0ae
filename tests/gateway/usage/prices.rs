//! Prices that nobody typed in, and what prompt caching saves.

use cachecar_tests::gateway::Gateway;
use cachecar_tests::manifests::config;
use cachecar_tests::postgres::Postgres;
use cachecar_tests::provider::{Provider, Reply};
use cachecar_tests::requests::{MESSAGES, ask, with};
use serde_json::{Value, json};

use super::{pick, report};
use crate::start;

/// Its list prices are 3 dollars for input, 0.30 for a read, 3.75 for a write and 15 for output.
const CLAUDE: &str = "claude-sonnet-4-5";

async fn ask_claude(gateway: &Gateway, provider: &Provider, text: &str, usage: Value) {
    let answer = json!({
        "type": "message",
        "content": [{"type": "text", "text": "hi"}],
        "stop_reason": "end_turn",
        "usage": usage,
    });
    provider.always(move |_| Reply::json(200, answer.clone()));
    let request = with(ask(MESSAGES, text), json!({"model": CLAUDE}));
    assert_eq!(gateway.call(MESSAGES, &request).await.status, 200);
}

#[tokio::test]
async fn with_no_prices_set_the_net_saving_from_prompt_caching_stands_beside_that_from_hits() {
    let (provider, gateway) = start("").await;
    let money = async || {
        let summary = report(&gateway, "usage/summary?cache_mode=all").await;
        pick(
            &summary,
            "currency total_cost saved_cost prompt_cache_saved_cost",
        )
    };
    let write =
        json!({"input_tokens": 0, "cache_creation_input_tokens": 100_000, "output_tokens": 1_000});
    ask_claude(&gateway, &provider, "one", write).await;
    assert_eq!(money().await, json!(["USD", 0.39, 0.0, -0.075]));

    let read =
        json!({"input_tokens": 0, "cache_read_input_tokens": 100_000, "output_tokens": 1_000});
    for _ in 0..2 {
        ask_claude(&gateway, &provider, "two", read.clone()).await;
    }
    assert_eq!(money().await, json!(["USD", 0.48, 0.045, 0.195]));
    for (kind, expected) in [("discount", 0.27), ("premium", 0.075)] {
        let labels = [r#"currency="USD""#, &format!("type=\"{kind}\"")];
        let counted = gateway
            .metric("cachecar_cost_prompt_cache_total", &labels)
            .await;
        assert!((counted - expected).abs() < 1e-9, "{kind}: {counted}");
    }
}

#[tokio::test]
async fn dollars_and_a_currency_that_is_not_named_are_never_added_up() {
    let postgres = Postgres::start().await;
    let shared = format!("usage: {{postgres: {{url: '{}'}}}}", postgres.url());
    for store in ["", &shared] {
        let (provider, gateway) = start(store).await;
        let usage = json!({"input_tokens": 100_000, "output_tokens": 0});
        ask_claude(&gateway, &provider, "in dollars", usage.clone()).await;
        let own = format!("{store}\nprices: [{{model: {CLAUDE}, input: 450}}]");
        gateway.reload(&config(&provider, &own)).await;
        ask_claude(&gateway, &provider, "in yen", usage).await;

        for (spec, expected, entries) in [
            (own.clone(), json!([null, 45.0, 1]), json!([[45.0], [null]])),
            (
                format!("{own}\ncurrency: JPY"),
                json!(["JPY", 45.0, 1]),
                json!([[45.0], [null]]),
            ),
            (store.into(), json!(["USD", 0.3, 1]), json!([[null], [0.3]])),
            (
                format!("{own}\ncurrency: USD"),
                json!(["USD", 45.3, 0]),
                json!([[45.0], [0.3]]),
            ),
        ] {
            gateway
                .reload(&config(&provider, &format!("{spec}\nsalt: '{expected}'")))
                .await;
            let summary = report(&gateway, "usage/summary").await;
            assert_eq!(
                pick(&summary, "currency total_cost unpriced_requests"),
                expected
            );
            let log = report(&gateway, "usage/log").await;
            assert_eq!(pick(&log["entries"], "total_cost"), entries);
        }
        let unstated = gateway.metric("cachecar_cost_spent_total", &[r#"currency="unstated""#]);
        assert_eq!(unstated.await, 45.0);
    }
    let view = "SELECT cost, listed_cost FROM cachecar_usage_by_namespace";
    assert_eq!(postgres.sql(view).await, "45|0.3");
}

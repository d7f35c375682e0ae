use serde_json::{Value, json};

use super::*;

/// 100,000 tokens of plain input, so that ten times the cost is the price of a million.
const PLAIN: Tokens = Tokens {
    input: 100_000,
    cache_read: 0,
    cache_write: 0,
    cache_write_1h: 0,
    output: 0,
    reasoning: 0,
};

fn prices(mut spec: Value) -> Prices {
    let at = |name, url| json!({"name": name, "type": "openai", "baseUrl": url});
    spec["providers"] = json!([
        at("main", "http://proxy.internal/v1"),
        at("groq", "https://api.groq.com/openai/v1"),
        at("router", "https://openrouter.ai/api/v1"),
        {"name": "bedrock", "type": "bedrock", "region": "us-east-1", "baseUrl": "https://vpce.internal"},
        {"name": "azure", "type": "openai", "baseUrl": "https://llm.internal", "azure": {"apiVersion": "1"}},
    ]);
    Prices::new(&serde_json::from_value(spec).unwrap())
}

fn per_million(cost: f64) -> f64 {
    (cost * 1e7).round() / 1e6
}

fn rate(prices: &Prices, provider: &str, model: &str, tokens: Tokens) -> Option<f64> {
    Some(per_million(prices.cost(provider, model, &tokens)?.input))
}

/// The prices of a read, a write, and a write for an hour.
fn cache_rates(prices: &Prices, model: &str) -> [f64; 3] {
    [[1, 0, 0], [0, 1, 0], [0, 1, 1]].map(|shares| {
        let [cache_read, cache_write, cache_write_1h] = shares.map(|it| it * PLAIN.input);
        let tokens = Tokens {
            cache_read,
            cache_write,
            cache_write_1h,
            ..PLAIN
        };
        rate(prices, "main", model, tokens).unwrap()
    })
}

#[test]
fn a_name_wins_then_the_longest_prefix_then_the_provider() {
    let prices = prices(json!({"prices": [
        {"model": "gpt*", "provider": "azure", "input": 1},
        {"model": "gpt-5*", "input": 2},
        {"model": "gpt-5", "input": 3},
        {"model": "gpt-5", "provider": "azure", "input": 4},
    ]}));
    for (provider, model, expected) in [
        ("azure", "gpt-4", Some(1.0)),
        ("azure", "gpt-5-mini", Some(2.0)),
        ("main", &"gpt-5".repeat(100), Some(2.0)),
        ("main", "gpt-5", Some(3.0)),
        ("azure", "gpt-5", Some(4.0)),
        ("main", "gpt-4", None),
    ] {
        assert_eq!(
            rate(&prices, provider, model, PLAIN),
            expected,
            "{provider}/{model}"
        );
    }
}

#[test]
fn a_makers_own_model_is_priced_anywhere_and_an_open_one_only_at_a_known_host() {
    let prices = prices(json!({}));
    for (provider, model, expected) in [
        ("main", "gpt-4o-2024-08-06", Some(2.5)),
        ("main", "openai/GPT-4o", Some(2.5)),
        ("main", "o3-mini", Some(1.1)),
        ("main", "text-embedding-3-small", Some(0.02)),
        ("main", "claude-sonnet-4-5-20250929", Some(3.0)),
        ("main", "models/gemini-embedding-001", Some(0.15)),
        ("main", "gpt-oss-120b", None),
        ("main", "openai/gpt-oss-120b", None),
        ("main", "gemma-3", None),
        ("main", "llama-3.3-70b-versatile", None),
        ("main", "someone/claude-sonnet-4-5-distilled", None),
        ("groq", "llama-3.3-70b-versatile", Some(0.59)),
        ("groq", "whisper-large-v3", None),
        ("router", "openai/gpt-4o-mini", Some(0.15)),
        ("bedrock", "us.amazon.nova-pro-v1:0", Some(0.8)),
        ("azure", "gpt-4o", Some(2.5)),
        ("azure", "my-deployment", None),
    ] {
        assert_eq!(
            rate(&prices, provider, model, PLAIN),
            expected,
            "{provider}/{model}"
        );
    }
}

#[test]
fn the_catalogue_has_cache_prices_and_long_context_tiers() {
    let prices = prices(json!({}));
    assert_eq!(cache_rates(&prices, "claude-sonnet-4-5"), [0.3, 3.75, 6.0]);
    let long = Tokens {
        input: 1_000_000,
        ..PLAIN
    };
    assert_eq!(
        prices
            .cost("main", "claude-sonnet-4-5", &long)
            .unwrap()
            .input,
        6.0
    );
}

#[test]
fn the_catalogue_fills_gaps_only_among_prices_that_are_said_to_be_in_dollars() {
    for (currency, expected) in [(None, None), (Some("EUR"), None), (Some("USD"), Some(0.15))] {
        let own = json!([{"model": "gpt-4o", "input": 9}]);
        let prices = prices(json!({"prices": own, "currency": currency}));
        assert_eq!(rate(&prices, "main", "gpt-4o", PLAIN), Some(9.0));
        assert_eq!(rate(&prices, "main", "gpt-4o-mini", PLAIN), expected);
    }
}

#[test]
fn a_cache_price_that_is_left_out_is_what_the_provider_would_charge() {
    let prices = prices(json!({"prices": [
        {"model": "full", "input": 4, "cacheRead": 1, "cacheWrite": 6, "cacheWrite1h": 7},
        {"model": "*", "input": 4},
    ]}));
    assert_eq!(cache_rates(&prices, "full"), [1.0, 6.0, 7.0]);
    assert_eq!(cache_rates(&prices, "unknown"), [4.0, 5.0, 8.0]);
    assert_eq!(cache_rates(&prices, "claude-sonnet-4-5"), [0.4, 5.0, 8.0]);
    assert_eq!(cache_rates(&prices, "gpt-4o"), [2.0, 4.0, 8.0]);
}

#[test]
fn a_flood_of_names_is_bounded_and_changes_no_price() {
    let prices = prices(json!({}));
    for number in 0..2 * MOST_REMEMBERED {
        assert_eq!(rate(&prices, "main", &number.to_string(), PLAIN), None);
        assert_eq!(rate(&prices, "main", "gpt-4o", PLAIN), Some(2.5));
        assert!(prices.providers["main"].1.read().len() <= MOST_REMEMBERED);
    }
}

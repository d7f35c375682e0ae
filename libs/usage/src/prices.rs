//! What tokens cost, by `spec.prices`.

use std::cmp::Reverse;
use std::collections::HashMap;

use cachecar_core::{Cost, Tokens};
use cachecar_crds::spec::CacheConfigSpec;
use cachecar_crds::spec::usage::Price;
use foldhash::fast::RandomState;

const PER: f64 = 1e6;

/// Each list is in order of precedence.
pub struct Prices {
    by_name: HashMap<String, Vec<Price>, RandomState>,
    by_prefix: Vec<(String, Price)>,
}

impl Prices {
    pub fn new(spec: &CacheConfigSpec) -> Self {
        let mut prices = spec.prices.clone();
        prices.sort_by_key(|price| (Reverse(price.model.len()), price.provider.is_none()));
        let mut by_name = HashMap::<_, Vec<_>, _>::default();
        let mut by_prefix = Vec::new();
        for price in prices {
            match price.model.strip_suffix('*') {
                Some(prefix) => by_prefix.push((prefix.to_owned(), price)),
                None => by_name.entry(price.model.clone()).or_default().push(price),
            }
        }
        Self { by_name, by_prefix }
    }

    /// `None` if the model has no price.
    pub fn cost(&self, provider: &str, model: &str, tokens: &Tokens) -> Option<Cost> {
        let named = self.by_name.get(model).into_iter().flatten();
        let matched = self.by_prefix.iter();
        let price = named
            .chain(matched.filter_map(|(prefix, price)| model.starts_with(prefix).then_some(price)))
            .find(|price| price.provider.as_deref().is_none_or(|it| it == provider))?;
        let input = tokens.uncached_input() as f64 * price.input
            + tokens.cache_read as f64 * price.cache_read.unwrap_or(price.input)
            + tokens.cache_write as f64 * price.cache_write.unwrap_or(price.input);
        Some(Cost {
            input: input / PER,
            output: tokens.output as f64 * price.output.unwrap_or(0.0) / PER,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn prices(list: Value) -> Prices {
        Prices::new(&serde_json::from_value(json!({"providers": [], "prices": list})).unwrap())
    }

    #[test]
    fn a_name_wins_then_the_longest_prefix_then_the_provider() {
        let prices = prices(json!([
            {"model": "gpt*", "provider": "azure", "input": 1},
            {"model": "gpt-5*", "input": 2},
            {"model": "gpt-5", "input": 3},
            {"model": "gpt-5", "provider": "azure", "input": 4},
        ]));
        let million = Tokens {
            input: 1_000_000,
            ..Tokens::default()
        };
        for (provider, model, expected) in [
            ("azure", "gpt-4", Some(1.0)),
            ("azure", "gpt-5-mini", Some(2.0)),
            ("main", "gpt-5", Some(3.0)),
            ("azure", "gpt-5", Some(4.0)),
            ("main", "gpt-4", None),
        ] {
            let cost = prices.cost(provider, model, &million);
            assert_eq!(cost.map(|cost| cost.input), expected, "{provider}/{model}");
        }
    }

    #[test]
    fn the_providers_prompt_cache_has_its_own_prices() {
        let price = json!({"model": "m", "input": 4, "cacheRead": 1, "cacheWrite": 5, "output": 8});
        let tokens = Tokens {
            input: 6_000_000,
            cache_read: 2_000_000,
            cache_write: 1_000_000,
            cache_write_1h: 0,
            output: 500_000,
            reasoning: 100_000,
        };
        let cost = prices(json!([price])).cost("main", "m", &tokens).unwrap();
        assert_eq!((cost.input, cost.output), (19.0, 4.0));
    }
}

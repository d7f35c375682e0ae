//! What one model costs at one provider.

use cachecar_core::{Cost, Tokens};
use cachecar_crds::spec::usage::Price;
use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::Offset;
use serde::Deserialize;

const PER: f64 = 1e6;
/// What the providers that report cache writes charge for them, in multiples of plain input.
const WRITE: f64 = 1.25;
const WRITE_1H: f64 = 2.0;

pub struct Tariff {
    /// The last one that applies wins.
    rules: Vec<Rule>,
    is_listed: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    from: Option<Date>,
    /// In UTC. It may span midnight.
    between: Option<(Time, Time)>,
    /// A longer input than this is billed at these rates from its first token.
    above: Option<u64>,
    rates: Rates,
}

/// For a million tokens. The catalogue lists them in this order.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Rates {
    input: f64,
    output: Option<f64>,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    cache_write_1h: Option<f64>,
}

impl Tariff {
    pub fn listed(rules: &str) -> Self {
        Self {
            rules: serde_json::from_str(rules).expect("a test parses the whole catalogue"),
            is_listed: true,
        }
    }

    /// A cache price that is left out stands to `input` as it does in `listed`, since a ratio has
    /// no currency.
    pub fn own(price: &Price, listed: Option<Self>) -> Self {
        let listed = listed.and_then(|it| Some(it.rules.first()?.rates));
        let listed = listed.filter(|it| it.input > 0.0);
        let like_listed = |rate: fn(&Rates) -> f64, otherwise: f64| {
            Some(price.input * listed.map_or(otherwise, |it| rate(&it) / it.input))
        };
        let rates = Rates {
            input: price.input,
            output: price.output,
            cache_read: price.cache_read.or(like_listed(Rates::read, 1.0)),
            cache_write: price.cache_write.or(like_listed(Rates::write, WRITE)),
            cache_write_1h: price.cache_write_1h,
        };
        let always = Rule {
            from: None,
            between: None,
            above: None,
            rates,
        };
        Self {
            rules: vec![always],
            is_listed: false,
        }
    }

    /// `None` for a model that is not billed by the token. Few prices need the clock.
    pub fn cost(&self, tokens: &Tokens, now: impl Fn() -> Timestamp) -> Option<Cost> {
        let rates = self
            .rules
            .iter()
            .rfind(|it| it.applies(tokens, &now))?
            .rates;
        let long_writes = tokens.cache_write_1h.min(tokens.cache_write);
        let [plain, reads, writes, long_writes] = [
            tokens.uncached_input(),
            tokens.cache_read,
            tokens.cache_write - long_writes,
            long_writes,
        ]
        .map(|count| count as f64);
        let reading = reads * rates.read();
        let writing = writes * rates.write() + long_writes * rates.write_1h();
        let [on_reads, on_writes] = [
            reads * rates.input - reading,
            (writes + long_writes) * rates.input - writing,
        ];
        Some(Cost {
            input: (plain * rates.input + reading + writing) / PER,
            output: tokens.output as f64 * rates.output.unwrap_or(0.0) / PER,
            cache_discount: (on_reads.max(0.0) + on_writes.max(0.0)) / PER,
            cache_premium: ((-on_reads).max(0.0) + (-on_writes).max(0.0)) / PER,
            is_listed: self.is_listed,
        })
    }
}

impl Rule {
    fn applies(&self, tokens: &Tokens, now: impl Fn() -> Timestamp) -> bool {
        let now = || Offset::UTC.to_datetime(now());
        let is_between = |(start, end): (Time, Time)| match now().time() {
            time if start <= end => start <= time && time < end,
            time => start <= time || time < end,
        };
        self.above.is_none_or(|above| tokens.input > above)
            && self.from.is_none_or(|from| now().date() >= from)
            && self.between.is_none_or(is_between)
    }
}

impl Rates {
    fn read(&self) -> f64 {
        self.cache_read.unwrap_or(self.input)
    }

    fn write(&self) -> f64 {
        self.cache_write.unwrap_or(self.input)
    }

    fn write_1h(&self) -> f64 {
        self.cache_write_1h.unwrap_or(self.input * WRITE_1H)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_rule_that_applies_wins() {
        let tariff = Tariff::listed(
            r#"[{"rates": [1]}, {"above": 1000000, "rates": [2]},
            {"from": "2030-01-01", "rates": [3]}, {"between": ["23:00", "01:00"], "rates": [4]}]"#,
        );
        for (input, now, expected) in [
            (1_000_000, "2029-12-31T01:00Z", 1.0),
            (2_000_000, "2029-12-31T12:00Z", 4.0),
            (2_000_000, "2030-01-01T12:00Z", 6.0),
            (1_000_000, "2029-12-31T23:00Z", 4.0),
            (1_000_000, "2029-12-31T00:59Z", 4.0),
        ] {
            let tokens = Tokens {
                input,
                ..Tokens::default()
            };
            let cost = tariff.cost(&tokens, || now.parse().unwrap());
            assert_eq!(cost.unwrap().input, expected, "{input} at {now}");
        }
    }
}

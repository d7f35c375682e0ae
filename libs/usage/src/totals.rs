//! The amounts that are added up.

use std::ops::AddAssign;

use cachecar_core::{Cost, Purpose, Record, Tokens};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    /// Apps' requests.
    pub requests: i64,
    pub own_calls: i64,
    pub input_tokens: i64,
    pub output_tokens: i64,
    pub cache_read_tokens: i64,
    pub cache_write_tokens: i64,
    pub cache_write_1h_tokens: i64,
    /// By `spec.prices`, and by the catalogue. They may be in different currencies.
    pub own: Money,
    pub listed: Money,
    /// Calls that used tokens of a model with no price.
    pub unpriced: i64,
    /// Calls whose tokens the provider did not report in full.
    pub estimated: i64,
    /// Calls that are not in the log.
    pub shed: i64,
    /// Calls that belong to a finer series, for which there was no room.
    pub folded: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Money {
    /// How many calls it is the price of.
    pub priced: i64,
    pub input_cost: f64,
    pub output_cost: f64,
    /// Negative where writes cost more than reads saved.
    pub prompt_cache_saving: f64,
}

impl Totals {
    pub fn of(record: &Record) -> Self {
        let Record { tokens, cost, .. } = record;
        let is_apps = record.purpose == Purpose::App;
        Self {
            requests: is_apps.into(),
            own_calls: (!is_apps).into(),
            unpriced: (cost.is_none() && (tokens.input > 0 || tokens.output > 0)).into(),
            estimated: record.is_estimate.into(),
            ..Self::amounts(tokens, *cost, record.prompt_cache_effect())
        }
    }

    /// Tokens and their cost, with no call to count. Absurd figures are capped: a sum that
    /// overflowed in the database would fail every batch.
    pub fn amounts(tokens: &Tokens, cost: Option<Cost>, (discount, premium): (f64, f64)) -> Self {
        let count = |tokens: u64| tokens.min(u32::MAX.into()) as i64;
        let capped = |amount: f64| amount.min(1e15);
        let money = |is_listed| match cost {
            Some(cost) if cost.is_listed == is_listed => Money {
                priced: 1,
                input_cost: capped(cost.input),
                output_cost: capped(cost.output),
                prompt_cache_saving: capped(discount) - capped(premium),
            },
            _ => Money::default(),
        };
        Self {
            input_tokens: count(tokens.input),
            output_tokens: count(tokens.output),
            cache_read_tokens: count(tokens.cache_read),
            cache_write_tokens: count(tokens.cache_write),
            cache_write_1h_tokens: count(tokens.cache_write_1h),
            own: money(false),
            listed: money(true),
            ..Self::default()
        }
    }
}

impl AddAssign<&Self> for Totals {
    fn add_assign(&mut self, more: &Self) {
        self.requests += more.requests;
        self.own_calls += more.own_calls;
        self.input_tokens += more.input_tokens;
        self.output_tokens += more.output_tokens;
        self.cache_read_tokens += more.cache_read_tokens;
        self.cache_write_tokens += more.cache_write_tokens;
        self.cache_write_1h_tokens += more.cache_write_1h_tokens;
        self.own += more.own;
        self.listed += more.listed;
        self.unpriced += more.unpriced;
        self.estimated += more.estimated;
        self.shed += more.shed;
        self.folded += more.folded;
    }
}

impl AddAssign for Money {
    fn add_assign(&mut self, more: Self) {
        self.priced += more.priced;
        self.input_cost += more.input_cost;
        self.output_cost += more.output_cost;
        self.prompt_cache_saving += more.prompt_cache_saving;
    }
}

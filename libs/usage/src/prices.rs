//! What tokens cost, by `spec.prices` or else by the catalogue.

mod catalogue;
mod storage;
mod tariff;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::HashMap;

use cachecar_core::{Cost, Record, Tokens};
use cachecar_crds::spec::CacheConfigSpec;
use cachecar_crds::spec::providers::Provider;
use cachecar_crds::spec::usage::{Price, Pricing};
use foldhash::fast::RandomState;
use jiff::Timestamp;
use parking_lot::RwLock;

use self::tariff::Tariff;

/// Callers choose model names, so there are bounds on those that are looked up and remembered.
const LONGEST_NAME: usize = 256;
const MOST_REMEMBERED: usize = 256;

pub struct Prices {
    /// In order of precedence.
    own: Vec<Price>,
    uses_catalogue: bool,
    providers: HashMap<String, (Provider, RwLock<Tariffs>), RandomState>,
}

/// By model, so that a request pays for one lookup and no search.
type Tariffs = HashMap<Box<str>, Option<Tariff>, RandomState>;

impl Prices {
    pub fn new(spec: &CacheConfigSpec) -> Self {
        let mut own = spec.prices.clone();
        own.sort_by_key(
            |Price {
                 model, provider, ..
             }| {
                (
                    model.ends_with('*'),
                    Reverse(model.len()),
                    provider.is_none(),
                )
            },
        );
        let providers = spec.providers.iter();
        Self {
            own,
            uses_catalogue: spec.pricing() != Pricing::Own,
            providers: providers
                .map(|it| (it.name.clone(), (it.clone(), RwLock::default())))
                .collect(),
        }
    }

    /// Its tokens, and their storage.
    pub fn of_record(&self, record: &Record) -> Option<Cost> {
        let mut cost = self.cost(&record.provider, &record.model, &record.tokens)?;
        cost.input += storage::cost(record, &cost);
        Some(cost)
    }

    /// `None` if the model has no price.
    pub fn cost(&self, provider: &str, model: &str, tokens: &Tokens) -> Option<Cost> {
        let (provider, tariffs) = self.providers.get(provider)?;
        let cost = |tariff: &Option<Tariff>| tariff.as_ref()?.cost(tokens, Timestamp::now);
        if let Some(tariff) = tariffs.read().get(model) {
            return cost(tariff);
        }
        if model.len() > LONGEST_NAME {
            return cost(&self.own(provider, model).map(|it| Tariff::own(it, None)));
        }
        let listed = catalogue::tariff(&catalogue::sellers(provider), model);
        let tariff = match self.own(provider, model) {
            Some(price) => Some(Tariff::own(price, listed)),
            None => listed.filter(|_| self.uses_catalogue),
        };
        let mut tariffs = tariffs.write();
        if tariffs.len() == MOST_REMEMBERED {
            tariffs.clear();
        }
        cost(tariffs.entry(model.into()).or_insert(tariff))
    }

    fn own(&self, provider: &Provider, model: &str) -> Option<&Price> {
        self.own.iter().find(|price| {
            let is_named = match price.model.strip_suffix('*') {
                Some(prefix) => model.starts_with(prefix),
                None => model == price.model,
            };
            is_named
                && price
                    .provider
                    .as_ref()
                    .is_none_or(|it| *it == provider.name)
        })
    }
}

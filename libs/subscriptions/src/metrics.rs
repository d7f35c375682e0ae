//! The instruments. Labels are bounded by the config's accounts.

use std::sync::Arc;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::Counter;

use crate::account::Feed;
use crate::settings::Settings;

pub struct Metrics {
    refreshes: Counter<u64>,
    downloads: Counter<u64>,
}

impl Metrics {
    /// `current` gives the settings whose accounts the gauges describe.
    pub fn new(
        current: impl Fn() -> Option<Arc<Settings>> + Clone + Send + Sync + 'static,
    ) -> Self {
        let meter = opentelemetry::global::meter("cachecar");
        let gauge = |name: &'static str, description: &'static str, read: fn(&Feed) -> Duration| {
            let current = current.clone();
            meter
                .f64_observable_gauge(name)
                .with_description(description)
                .with_unit("s")
                .with_callback(move |gauge| {
                    for feed in current().iter().flat_map(|settings| settings.feeds()) {
                        let account = KeyValue::new("account", feed.id.clone());
                        gauge.observe(read(feed).as_secs_f64(), &[account]);
                    }
                })
                .build();
        };
        let age = "The time since the fleet last refreshed an account.";
        gauge("cachecar.subscription.age", age, Feed::age);
        let interval = "How often an account should be refreshed.";
        gauge("cachecar.subscription.interval", interval, |feed| {
            *feed.interval.borrow()
        });
        let counter = |name: &'static str, description: &'static str| {
            meter
                .u64_counter(name)
                .with_description(description)
                .build()
        };
        Self {
            refreshes: counter(
                "cachecar.subscription.refreshes",
                "Refreshes that this pod ran.",
            ),
            downloads: counter(
                "cachecar.subscription.downloads",
                "Requests for a subscription file.",
            ),
        }
    }

    pub fn count_refresh(&self, result: &'static str) {
        self.refreshes.add(1, &[KeyValue::new("result", result)]);
    }

    pub fn count_download(&self, status: u16) {
        self.downloads
            .add(1, &[KeyValue::new("status", i64::from(status))]);
    }
}

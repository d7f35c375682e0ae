//! `spec.subscriptions`: accounts whose two files are kept on a shared volume.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::CacheConfigSpec;
use crate::Problems;
use crate::value::{self, ByteSize, SecretRef};

const LARGEST_BODY: usize = 16 << 20;
const MOST_KEPT: u8 = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.claimName) || has(self.path)",
    "message": "set claimName, or path outside Kubernetes",
}]))]
pub struct Subscriptions {
    /// The ReadWriteMany claim that is mounted into the sidecar. A change reaches a pod when it
    /// restarts.
    #[schemars(length(min = 1, max = 253))]
    pub claim_name: Option<String>,
    /// The store's folder, outside Kubernetes.
    #[schemars(length(min = 1))]
    pub path: Option<String>,
    /// The group that the sidecar runs as, which must be able to write the volume. A change reaches
    /// a pod when it restarts. Default: 65532.
    #[schemars(range(max = 2_147_483_647))]
    pub group: Option<u32>,
    /// A port that serves the download routes, and only those, beyond the pod. Omitted: none.
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
    /// How often the fleet refreshes each account. Default: 1h.
    pub interval: Option<value::Duration>,
    /// How long a fetch may take. Default: 30s.
    pub timeout: Option<value::Duration>,
    /// How long a read of the volume may take. A write gets three times as long. Default: 5s.
    pub volume_timeout: Option<value::Duration>,
    /// The largest body that is fetched, at most 16Mi. Default: 4Mi.
    pub max_size: Option<ByteSize>,
    /// How many generations of each account are kept. Default: 2.
    #[schemars(range(min = 1, max = 20))]
    pub keep: Option<u8>,
    /// The accounts that are refreshed and served.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 5000))]
    pub accounts: Vec<Account>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.clash) == has(self.v2ray) && \
             (has(self.clash) ? !has(self.url) && !has(self.urlFrom) : has(self.url) != has(self.urlFrom))",
    "message": "set url, or urlFrom, or both clash and v2ray",
}]))]
pub struct Account {
    /// The account's name in routes, and its folder on the volume.
    #[schemars(length(max = 64), pattern(r"^[A-Za-z0-9][A-Za-z0-9._-]*$"))]
    pub id: String,
    /// The provider's URL, which is asked once as a Clash client and once as a v2ray client. Use
    /// `urlFrom` for a URL with a token.
    pub url: Option<String>,
    /// The URL, from a Secret.
    pub url_from: Option<SecretRef>,
    /// Where `clash.yaml` comes from, if each format has its own URL.
    pub clash: Option<Location>,
    /// Where `v2ray.txt` comes from, if each format has its own URL.
    pub v2ray: Option<Location>,
    /// What a client presents to download the files.
    pub token: SecretRef,
    /// Removes the nodes whose name marks a higher traffic multiplier. Omitted: no filter.
    #[schemars(range(min = 0))]
    pub max_multiplier: Option<f64>,
    /// The multipliers of nodes whose name is ambiguous. The first match wins over any mark.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub multipliers: Vec<Multiplier>,
    /// How often this account is refreshed. Default: `spec.subscriptions.interval`.
    pub interval: Option<value::Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.url) != has(self.urlFrom)",
    "message": "set exactly one of url and urlFrom",
}]))]
pub struct Location {
    /// The provider's URL for this format.
    pub url: Option<String>,
    /// The URL, from a Secret.
    pub url_from: Option<SecretRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Multiplier {
    /// A regular expression that matches anywhere in a node's name.
    #[schemars(length(min = 1, max = 256))]
    pub pattern: String,
    /// The multiplier of the nodes that match.
    #[schemars(range(min = 0))]
    pub multiplier: f64,
}

impl Subscriptions {
    pub fn group(&self) -> u32 {
        self.group.unwrap_or(65532)
    }

    pub fn interval(&self, account: &Account) -> Duration {
        let interval = account.interval.or(self.interval);
        interval.map_or(Duration::from_hours(1), |time| time.0)
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(30), |time| time.0)
    }

    pub fn volume_timeout(&self) -> Duration {
        self.volume_timeout
            .map_or(Duration::from_secs(5), |time| time.0)
    }

    pub fn max_size(&self) -> usize {
        self.max_size.map_or(4 << 20, |size| size.0)
    }

    pub fn keep(&self) -> usize {
        self.keep.unwrap_or(2).into()
    }
}

/// Whether `name` is one plain path component, so that joining it to a folder stays inside.
pub fn is_plain_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(is_allowed)
}

pub(super) fn validate(spec: &CacheConfigSpec, problems: &mut Problems<'_>) {
    let Some(spec) = &spec.subscriptions else {
        return;
    };
    let at = |field| format!("spec.subscriptions.{field}");
    if spec.claim_name.is_none() && spec.path.is_none() {
        let cause = "set claimName, or path outside Kubernetes";
        problems.invalid("spec.subscriptions", cause);
    }
    for (field, text) in [("claimName", &spec.claim_name), ("path", &spec.path)] {
        if text.as_deref() == Some("") {
            problems.invalid(at(field), "must not be empty");
        }
    }
    if matches!(spec.port, Some(0 | 7811 | 7812)) {
        let cause = "must not be 0, nor the sidecar's own 7811 or 7812";
        problems.invalid(at("port"), cause);
    }
    for (field, time) in [
        ("interval", spec.interval),
        ("timeout", spec.timeout),
        ("volumeTimeout", spec.volume_timeout),
    ] {
        validate_time(at(field), time, problems);
    }
    if !(1..=LARGEST_BODY).contains(&spec.max_size()) {
        problems.invalid(at("maxSize"), "must be more than 0 and at most 16Mi");
    }
    if !(1..=MOST_KEPT.into()).contains(&spec.keep()) {
        problems.invalid(at("keep"), format!("must be from 1 to {MOST_KEPT}"));
    }
    let ids = spec.accounts.iter().map(|account| account.id.as_str());
    problems.unique(&at("accounts"), "id", ids);
    for (index, account) in spec.accounts.iter().enumerate() {
        validate_account(&format!("{}[{index}]", at("accounts")), account, problems);
    }
}

fn validate_account(at: &str, account: &Account, problems: &mut Problems<'_>) {
    if !is_plain_name(&account.id) {
        let cause =
            "must be up to 64 letters, digits, `.`, `_` and `-`, with a letter or digit first";
        problems.invalid(format!("{at}.id"), cause);
    }
    match (
        &account.url,
        &account.url_from,
        &account.clash,
        &account.v2ray,
    ) {
        (Some(url), None, None, None) => problems.url(format!("{at}.url"), url, &["https", "http"]),
        (None, Some(_), None, None) => {}
        (None, None, Some(clash), Some(v2ray)) => {
            validate_location(&format!("{at}.clash"), clash, problems);
            validate_location(&format!("{at}.v2ray"), v2ray, problems);
        }
        _ => problems.invalid(at, "set url, or urlFrom, or both clash and v2ray"),
    }
    validate_time(format!("{at}.interval"), account.interval, problems);
    if let Some(max) = account.max_multiplier {
        validate_multiplier(format!("{at}.maxMultiplier"), max, problems);
    }
    for (index, rule) in account.multipliers.iter().enumerate() {
        let at = format!("{at}.multipliers[{index}]");
        if let Err(error) = regex::Regex::new(&rule.pattern) {
            problems.invalid(format!("{at}.pattern"), error);
        }
        validate_multiplier(format!("{at}.multiplier"), rule.multiplier, problems);
    }
}

fn validate_location(at: &str, location: &Location, problems: &mut Problems<'_>) {
    match (&location.url, &location.url_from) {
        (Some(url), None) => problems.url(format!("{at}.url"), url, &["https", "http"]),
        (None, Some(_)) => {}
        _ => problems.invalid(at, "set exactly one of url and urlFrom"),
    }
}

fn validate_time(at: String, time: Option<value::Duration>, problems: &mut Problems<'_>) {
    if time.is_some_and(|time| time.0.is_zero()) {
        problems.invalid(at, "must be more than 0");
    }
}

fn validate_multiplier(at: String, multiplier: f64, problems: &mut Problems<'_>) {
    if !(0.0..f64::INFINITY).contains(&multiplier) {
        problems.invalid(at, "must be a number that is not negative");
    }
}

//! What the operator reports on each resource. Field comments become the text of
//! `kubectl explain`.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ConfigStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// `Ready`: the resource compiled. `Enforced`: every running pod has loaded this generation.
    /// `Injected`: every pod has an up-to-date container and uses it. `ClaimReady`: pods can share
    /// the subscriptions claim. `Stalled`: the spec needs an edit.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Identifies the compiled config. Each sidecar shows the one that it has loaded.
    pub revision: Option<String>,
    /// The effective fingerprints, which are part of the key of both tiers.
    pub fingerprints: Vec<Fingerprint>,
    /// The running pods that name this config.
    pub sidecars: Sidecars,
}

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ChainStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// `Ready`: the chain compiled. `Enforced`: every running pod that it applies to has loaded
    /// this generation. `Stalled`: the spec needs an edit.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// A hash of what the chain does. Absent while the chain is broken.
    pub fingerprint: Option<String>,
    /// The number of CacheConfigs that the chain applies to.
    pub config_count: u32,
    /// Up to 100 of those CacheConfigs. The ones that do not enforce the chain yet come first.
    pub configs: Vec<ConfigUse>,
    /// The running pods of all those CacheConfigs.
    pub sidecars: Sidecars,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub kind: String,
    /// `True` or `False`.
    pub status: String,
    /// The cause in one word, for programs.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
    /// The generation that the condition describes.
    pub observed_generation: i64,
    /// When `status` last changed.
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fingerprint {
    /// Absent for requests that match no workflow.
    pub workflow: Option<String>,
    /// A hash of the chains in force, with what only the config knows, such as a judge's model.
    pub fingerprint: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct ConfigUse {
    /// Whether every running pod of the CacheConfig has loaded this generation of the chain.
    pub enforced: bool,
    /// The CacheConfig's namespace.
    pub namespace: String,
    /// The CacheConfig's name.
    pub name: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Sidecars {
    /// The sum of `current`, `behind`, `unreachable` and `uninjected`.
    pub total: u32,
    /// Sidecars that have loaded the latest revision.
    pub current: u32,
    /// Sidecars that have an earlier revision or none, or that refused the latest.
    pub behind: u32,
    /// Sidecars that do not answer the operator.
    pub unreachable: u32,
    /// Labelled pods that have no sidecar.
    pub uninjected: u32,
    /// Pods whose sidecar would get another image, volume, port or resources if they restarted.
    pub needs_restart: u32,
    /// Pods with a container that sets its own base URL.
    pub bypassing: u32,
}

impl AddAssign for Sidecars {
    fn add_assign(&mut self, other: Self) {
        self.total += other.total;
        self.current += other.current;
        self.behind += other.behind;
        self.unreachable += other.unreachable;
        self.uninjected += other.uninjected;
        self.needs_restart += other.needs_restart;
        self.bypassing += other.bypassing;
    }
}

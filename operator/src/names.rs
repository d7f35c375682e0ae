//! The labels, annotations and object names that users see.

/// On a pod or a namespace: the CacheConfig to inject. On a compiled Secret: whose it is.
pub const CONFIG_LABEL: &str = "cachecar.dev/config";
/// `"false"` on a pod keeps it out of its namespace's injection.
pub const INJECT_LABEL: &str = "cachecar.dev/inject";
/// Marks the Secrets that the operator writes.
pub const COMPILED_LABEL: &str = "cachecar.dev/compiled";

/// Overrides of `spec.sidecar` for one pod, in YAML or JSON.
pub const SIDECAR_ANNOTATION: &str = "cachecar.dev/sidecar";
/// The subtree of user paths that a pod may use.
pub const USER_PATH_ANNOTATION: &str = "cachecar.dev/user-path";
/// `"false"` leaves the subscriptions claim out of a pod.
pub const SUBSCRIPTIONS_ANNOTATION: &str = "cachecar.dev/subscriptions";
/// Written by the injector: what it made of the pod.
pub const INJECTED_ANNOTATION: &str = "cachecar.dev/injected";
/// Written by the operator. A change makes the kubelet refresh the pod's volumes at once.
pub const REVISION_ANNOTATION: &str = "cachecar.dev/revision";

pub const CONTAINER: &str = "cachecar";
pub const OPS_PORT: &str = "cachecar-ops";
/// The field manager and the source of Events.
pub const MANAGER: &str = "cachecar-operator";

const SECRET_PREFIX: &str = "cachecar-config-";

pub fn secret_of(config: &str) -> String {
    format!("{SECRET_PREFIX}{config}")
}

pub fn config_of(secret: &str) -> Option<&str> {
    secret.strip_prefix(SECRET_PREFIX)
}

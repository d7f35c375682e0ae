//! The sidecar container and its volumes.

use cachecar_crds::spec::sidecar::Amounts;
use cachecar_crds::to_sparse_value;
use serde_json::{Value, json};

use super::{Policy, Shape, items};
use crate::compiled::{ADMIN_KEY_FILE, CONFIG_FILE};
use crate::names::{self, CONTAINER, OPS_PORT};

/// The image's user. It is named again, so that an image that was rebuilt without one still starts.
const USER: u32 = 65532;

/// A volume's name and where the sidecar mounts it.
type Mount = (&'static str, &'static str);

const CONFIG: Mount = ("cachecar-config", "/etc/cachecar");
const STATE: Mount = ("cachecar-state", "/var/lib/cachecar");
const SUBSCRIPTIONS: Mount = ("cachecar-subscriptions", "/var/lib/subscriptions");

/// The source of the pod's OpenTelemetry resource attributes.
pub const DOWNWARD: [(&str, &str); 4] = [
    ("POD_NAME", "metadata.name"),
    ("POD_NAMESPACE", "metadata.namespace"),
    ("POD_UID", "metadata.uid"),
    ("NODE_NAME", "spec.nodeName"),
];

pub fn volumes(shape: &Shape) -> Vec<Value> {
    // Optional, because a pod that waits for a required Secret backs off for a minute. The startup
    // probe holds the app back in its place.
    let secret = json!({"secretName": names::secret_of(&shape.config), "optional": true});
    let mut volumes = vec![
        json!({"name": CONFIG.0, "secret": secret}),
        json!({"name": STATE.0, "emptyDir": {}}),
    ];
    if let Some(claim) = &shape.claim {
        let source = json!({"claimName": claim.name});
        volumes.push(json!({"name": SUBSCRIPTIONS.0, "persistentVolumeClaim": source}));
    }
    volumes
}

pub fn has_config_volume(pod: &Value, shape: &Shape) -> bool {
    let secret = names::secret_of(&shape.config);
    items(&pod["spec"]["volumes"])
        .any(|it| it["name"] == CONFIG.0 && it["secret"]["secretName"] == secret)
}

pub fn sidecar(pod: &Value, shape: &Shape, policy: &Policy) -> Value {
    let settings = &shape.sidecar;
    let mut args = vec![
        "serve".to_owned(),
        format!("--compiled={}/{CONFIG_FILE}", CONFIG.1),
        format!("--state-dir={}", STATE.1),
        format!("--listen=127.0.0.1:{}", settings.port()),
        format!("--ops-listen=:{}", settings.ops_port()),
    ];
    // No `subPath`: the kubelet never refreshes such a mount.
    let mut mounts = vec![
        json!({"name": CONFIG.0, "mountPath": CONFIG.1, "readOnly": true}),
        json!({"name": STATE.0, "mountPath": STATE.1}),
    ];
    let mut ports = vec![json!({"name": OPS_PORT, "containerPort": settings.ops_port()})];
    if let Some(path) = &shape.user_path {
        // The kubelet expands `$(NAME)` in arguments.
        args.push(format!("--user-path={}", path.replace('$', "$$")));
    }
    if let Some(claim) = &shape.claim {
        args.push(format!("--subscriptions-path={}", SUBSCRIPTIONS.1));
        mounts.push(json!({"name": SUBSCRIPTIONS.0, "mountPath": SUBSCRIPTIONS.1}));
        let port = |port| json!({"name": "subscriptions", "containerPort": port});
        ports.extend(claim.port.map(port));
    }
    let downward = DOWNWARD
        .map(|(name, path)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}));
    // With these, `kubectl exec POD -c cachecar -- cachecar purge` needs no flags.
    let admin = [
        (
            "CACHECAR_ADMIN_KEY_FILE",
            format!("{}/{ADMIN_KEY_FILE}", CONFIG.1),
        ),
        (
            "CACHECAR_OPS_URL",
            format!("http://127.0.0.1:{}", settings.ops_port()),
        ),
    ];
    let admin = admin.map(|(name, value)| json!({"name": name, "value": value}));
    let own = settings.env.iter().map(to_sparse_value);
    let (requests, limits) = settings.resources.unwrap_or_default().both();

    to_sparse_value(&json!({
        "name": CONTAINER,
        "image": shape.image(),
        "imagePullPolicy": policy.pull_policy,
        // A native sidecar starts before the app, stops after it, and lets a Job complete.
        "restartPolicy": "Always",
        "args": args,
        "env": downward.into_iter().chain(admin).chain(own).collect::<Vec<_>>(),
        "ports": ports,
        "volumeMounts": mounts,
        "resources": {"requests": quantities(requests), "limits": quantities(limits)},
        // The app waits for the config, however long that takes.
        "startupProbe": probe("/readyz", 1, i32::MAX),
        "livenessProbe": probe("/healthz", 10, 6),
        "securityContext": security_context(pod, shape),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }))
}

fn quantities(amounts: Amounts) -> Value {
    let memory = amounts.memory.map(|size| match size.0 {
        bytes if bytes.is_multiple_of(1 << 20) => format!("{}Mi", bytes >> 20),
        bytes => bytes.to_string(),
    });
    json!({"cpu": amounts.cpu, "memory": memory})
}

fn probe(path: &str, period: i32, failures: i32) -> Value {
    json!({
        "httpGet": {"path": path, "port": OPS_PORT},
        "periodSeconds": period,
        "timeoutSeconds": 5,
        "failureThreshold": failures,
    })
}

/// Meets Pod Security `restricted`. The pod's own user is kept, since a platform may demand one
/// from a range, unless it is root.
fn security_context(pod: &Value, shape: &Shape) -> Value {
    // OpenShift marks the pods that it admits, and gives each container that names no user its own.
    let is_assigned = pod["metadata"]["annotations"]["openshift.io/scc"].is_string();
    let pod = &pod["spec"]["securityContext"];
    let has_user = pod["runAsUser"].as_u64().map_or(is_assigned, |it| it != 0);
    let seccomp = json!({"type": "RuntimeDefault"});
    json!({
        "runAsNonRoot": true,
        "runAsUser": (!has_user).then_some(USER),
        "runAsGroup": shape.claim.as_ref().map(|claim| claim.group),
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": (pod["seccompProfile"]["type"] != "Localhost").then_some(seccomp),
    })
}

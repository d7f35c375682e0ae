//! Manifests of the apps that the tests run. The only mention of cachecar in them is the label.

use serde_json::{Value, json};

pub const IMAGE: &str = "localhost/app:dev";

/// A shell command that asks `$1` through the injected URL, and prints the head and the body.
pub const CALL: &str =
    r#"curl -sSi "$OPENAI_BASE_URL/chat/completions" -H 'content-type: application/json' -d "$1""#;

/// A pod that waits. `changes` is merged into it, and lists in it replace the pod's.
pub fn pod(name: &str, changes: Value) -> Value {
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"cachecar.dev/config": "default", "app": name}},
        "spec": {"containers": [{"name": "app", "image": IMAGE}]},
    });
    json_patch::merge(&mut pod, &changes);
    pod
}

pub fn unlabelled(name: &str) -> Value {
    pod(
        name,
        json!({"metadata": {"labels": {"cachecar.dev/config": null}}}),
    )
}

pub fn annotated(name: &str, annotation: &str, value: &str) -> Value {
    pod(
        name,
        json!({"metadata": {"annotations": {annotation: value}}}),
    )
}

/// A container that runs `script`, with `request` as its `$1`.
pub fn running(name: &str, script: &str, request: &Value) -> Value {
    let command = ["sh", "-c", script, "sh", &request.to_string()];
    json!({"name": name, "image": IMAGE, "command": command})
}

/// A Deployment of the pod.
pub fn deployment(pod: Value, replicas: u32) -> Value {
    let name = &pod["metadata"]["name"];
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}});
    workload("apps/v1", "Deployment", &pod, spec)
}

pub fn job(mut pod: Value) -> Value {
    pod["spec"]["restartPolicy"] = "Never".into();
    workload("batch/v1", "Job", &pod, json!({"backoffLimit": 0}))
}

fn workload(api_version: &str, kind: &str, pod: &Value, mut spec: Value) -> Value {
    let mut metadata = pod["metadata"].clone();
    let name = metadata.as_object_mut().unwrap().remove("name");
    spec["template"] = json!({"metadata": metadata, "spec": pod["spec"]});
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

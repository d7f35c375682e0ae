//! The base-URL variables that point an app's SDKs at the sidecar.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Patch, Shape, init_containers, items, name_of};
use crate::names::CONTAINER;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    OpenAi,
    Anthropic,
}

/// The official SDKs read the first of each pair, and LangChain the second.
const VARIABLES: [(Api, &str, &str); 4] = [
    (Api::OpenAi, "OPENAI_BASE_URL", "/openai/v1"),
    (Api::OpenAi, "OPENAI_API_BASE", "/openai/v1"),
    (Api::Anthropic, "ANTHROPIC_BASE_URL", "/anthropic"),
    (Api::Anthropic, "ANTHROPIC_API_URL", "/anthropic"),
];

/// Gives the variables to each container that starts after the sidecar. Returns the warnings.
pub fn add(patch: &mut Patch, shape: &Shape, sidecar_position: usize) -> Vec<String> {
    let port = shape.sidecar.port();
    let wanted = || VARIABLES.iter().filter(|it| shape.apis.contains(&it.0));
    let mut warnings = Vec::new();
    for (list, first) in [("initContainers", sidecar_position + 1), ("containers", 0)] {
        let containers = patch.pod()["spec"][list].clone();
        for (index, container) in items(&containers).enumerate().skip(first) {
            let name = name_of(container);
            if shape.sidecar.exclude_containers.iter().any(|it| it == name) {
                continue;
            }
            if let Some((_, own, _)) = wanted().find(|it| points_elsewhere(container, it.1, port)) {
                warnings.push(format!(
                    "container `{name}` sets {own}, so it is left alone and bypasses cachecar"
                ));
                continue;
            }
            let missing = wanted().filter(|it| variable(container, it.1).is_none());
            // They go first, so that the container's own variables can refer to them.
            for (position, (_, variable, path)) in missing.enumerate() {
                let item =
                    json!({"name": variable, "value": format!("http://127.0.0.1:{port}{path}")});
                patch.insert(&format!("/spec/{list}/{index}/env"), position, item);
                if position == 0 && items(&container["envFrom"]).len() > 0 {
                    warnings.push(format!(
                        "container `{name}` has envFrom; cachecar's base URLs override any that it sets"
                    ));
                }
            }
        }
    }
    warnings
}

/// The containers of an injected pod that send their calls somewhere other than `port`.
pub fn bypassing(pod: &Value, port: u16) -> Vec<String> {
    init_containers(pod)
        .chain(items(&pod["spec"]["containers"]))
        .filter(|it| it["name"] != CONTAINER)
        .filter(|it| {
            VARIABLES
                .iter()
                .any(|(_, name, _)| points_elsewhere(it, name, port))
        })
        .map(|it| name_of(it).into())
        .collect()
}

/// When a name repeats, the last one wins.
fn variable<'a>(container: &'a Value, name: &str) -> Option<&'a Value> {
    items(&container["env"]).rfind(|it| it["name"] == name)
}

fn points_elsewhere(container: &Value, name: &str, port: u16) -> bool {
    variable(container, name).is_some_and(|variable| {
        let url = format!("{}/", variable["value"].as_str().unwrap_or_default());
        let is_at = |host| url.starts_with(&format!("http://{host}:{port}/"));
        !is_at("127.0.0.1") && !is_at("localhost")
    })
}

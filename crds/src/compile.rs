//! Turns a CacheConfig and what it refers to into a sidecar's config.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::config::{secret_id, to_sparse_value};
use crate::spec::CacheConfigSpec;
use crate::value::Secret;
use crate::{
    Config, KeyRef, Problem, Problems, Reason, Resource, Resources, Scope, chain, parse_spec,
    references,
};

pub struct Compiled {
    /// `None` only when the spec is invalid and there has never been a valid one.
    pub config: Option<Config>,
    pub problems: Vec<Problem>,
}

/// A fault stays in its own part. An invalid spec falls back to the one in `previous`, and a
/// missing Secret disables what refers to it, so that neither holds back a guardrail edit.
pub fn compile(
    installation: &str,
    resource: &Resource,
    resources: &Resources,
    previous: Option<&Config>,
) -> Compiled {
    let (spec, mut problems) = match (valid_spec(resource), previous) {
        (Ok(spec), _) => (spec, Vec::new()),
        (Err(problems), Some(previous)) => (previous.spec.clone(), problems),
        (Err(problems), None) => {
            return Compiled {
                config: None,
                problems,
            };
        }
    };
    // The pod's shape is the injector's business, and no reason for a sidecar to reload.
    let mut spec = CacheConfigSpec {
        sidecar: None,
        ..spec
    };

    let secrets = resolve_secrets(&spec, resource, resources, &mut problems);
    let last_good = previous.map(|previous| &previous.guardrails);
    let guardrails = chain::compile_all(&mut spec, resource, resources, last_good, &mut problems);
    let scope = Scope {
        installation: installation.to_owned(),
        namespace: resource.name.namespace.clone(),
        name: resource.name.name.clone(),
    };
    Compiled {
        config: Some(Config {
            scope,
            spec,
            guardrails,
            secrets,
        }),
        problems,
    }
}

/// Reads a CacheConfig's spec and checks what can be checked without other objects.
pub fn valid_spec(resource: &Resource) -> Result<CacheConfigSpec, Vec<Problem>> {
    let spec: CacheConfigSpec = parse_spec(resource)?;
    let mut problems = Problems::of(resource);
    spec.validate(&mut problems);
    if problems.is_empty() {
        Ok(spec)
    } else {
        Err(problems.into_vec())
    }
}

fn resolve_secrets(
    spec: &CacheConfigSpec,
    resource: &Resource,
    resources: &Resources,
    found: &mut Vec<Problem>,
) -> BTreeMap<String, Secret> {
    let mut problems = Problems::of(resource);
    let mut secrets = BTreeMap::new();
    for (path, reference) in references(&to_sparse_value(spec), "secretKeyRef") {
        let Ok(reference) = KeyRef::deserialize(reference) else {
            continue;
        };
        match resources.secret(&resource.name.namespace, &reference) {
            Ok(secret) => drop(secrets.insert(secret_id(&reference), secret)),
            Err(cause) => problems.add(Reason::SecretUnavailable, path, cause),
        }
    }
    found.extend(problems.into_vec());
    secrets
}

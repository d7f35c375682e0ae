//! The cachecar kinds in the Kubernetes API. They are read untyped, so that one faulty object is
//! reported on its own and does not stop a watch.

use anyhow::Context;
use cachecar_crds::definitions::{GROUP, SCHEMA, VERSION, definition, fields};
use cachecar_crds::{Kind, Name};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use crate::names::MANAGER;

/// An empty `namespace` means all of them, or none for a cluster-scoped kind.
pub fn of_kind(client: &Client, kind: Kind, namespace: &str) -> Api<DynamicObject> {
    let id = GroupVersionKind::gvk(GROUP, VERSION, &kind.to_string());
    let resource = ApiResource::from_gvk_with_plural(&id, &kind.plural());
    untyped(client, &resource, namespace)
}

pub fn untyped(client: &Client, resource: &ApiResource, namespace: &str) -> Api<DynamicObject> {
    match namespace {
        "" => Api::all_with(client.clone(), resource),
        _ => Api::namespaced_with(client.clone(), namespace, resource),
    }
}

pub fn name_of(object: &impl ResourceExt) -> Name {
    Name::new(object.namespace().unwrap_or_default(), object.name_any())
}

/// Server-side apply, taking back any field that someone else has changed.
pub fn apply() -> PatchParams {
    PatchParams::apply(MANAGER).force()
}

/// For a few fields of an object that is someone else's.
pub fn patch() -> PatchParams {
    PatchParams {
        field_manager: Some(MANAGER.into()),
        ..PatchParams::default()
    }
}

/// Under definitions older than itself the operator's writes would fail one by one, so it says so
/// once and does not start.
pub async fn check_definitions(client: &Client) -> anyhow::Result<()> {
    let advice = "set the chart's crds.install, or apply crds/definitions.yaml of this release";
    let definitions = Api::<CustomResourceDefinition>::all(client.clone());
    for kind in Kind::ALL {
        let name = format!("{}.{GROUP}", kind.plural());
        let installed = definitions.get_opt(&name).await?;
        let installed =
            installed.with_context(|| format!("the CRD {name} is missing: {advice}"))?;
        if let Some(field) = first_missing(&definition(kind), &serde_json::to_value(installed)?) {
            anyhow::bail!("the CRD {name} is out of date, for it lacks {field}: {advice}");
        }
    }
    Ok(())
}

fn first_missing(wanted: &Value, installed: &Value) -> Option<String> {
    let paths = |definition: &Value| -> Vec<String> {
        let fields = definition.pointer(SCHEMA).into_iter().flat_map(fields);
        fields.map(|field| field.path).collect()
    };
    let installed = paths(installed);
    paths(wanted).into_iter().find(|it| !installed.contains(it))
}

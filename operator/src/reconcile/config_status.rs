//! The status of a CacheConfig.

use std::sync::Arc;
use std::time::Duration;

use cachecar_crds::Name;
use cachecar_crds::status::{ConfigStatus, Fingerprint, Sidecars};
use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::report::{self, Conditions};
use super::tally::Tally;
use super::{Error, Leader, Next};
use crate::Operator;
use crate::inject::Policy;
use crate::names::{CONFIG_LABEL, INJECT_LABEL};
use crate::world::{Claim, Object, State};

/// No watch tells when a pod without the label goes.
const RECOUNT: Duration = Duration::from_secs(10);

pub async fn reconcile(leader: &Leader, name: &Name) -> Result<Next, Error> {
    let operator = &leader.operator;
    let policy = &operator.settings.policy;
    let unlabelled = unlabelled_pods(operator, name).await?;
    let next = if unlabelled.is_empty() {
        Next::Done
    } else {
        Next::After(RECOUNT)
    };
    let outcome = leader.outcomes.lock().get(name).cloned();
    let (object, status) = {
        let state = operator.world.read();
        let Some(outcome) = outcome else {
            keep(leader, &state, name, None);
            return Ok(Next::Done);
        };
        let mut tally = Tally::count(&state, name, outcome, &leader.probes.lock(), policy);
        for pod in &unlabelled {
            tally.add_uninjected(pod);
        }
        let tally = Arc::new(tally);
        let object = state.configs.get(name).cloned();
        // A new leader has yet to ask the sidecars. That is no reason to call them behind.
        let is_known = |it: &Object| {
            it.status["observedGeneration"] == it.resource.generation
                && it.status["revision"].as_str() == tally.outcome.revision()
        };
        if tally.is_partial && object.as_deref().is_none_or(is_known) {
            return Ok(Next::Done);
        }
        keep(leader, &state, name, Some(tally.clone()));
        let source = tally.outcome.source.as_ref();
        // If the spec has moved on, its own outcome will wake this again.
        let Some(object) = object.filter(|it| source.is_some_and(|old| old.is_same_generation(it)))
        else {
            return Ok(next);
        };
        let status = status(&state, &object, &tally, policy);
        (object, status)
    };
    report::write(
        operator,
        &object,
        &status,
        &status.conditions,
        status.sidecars,
    )
    .await?;
    Ok(next)
}

/// The running pods that were there before their namespace named this config. Injection labels a
/// pod, and only labelled pods are watched.
async fn unlabelled_pods(operator: &Operator, config: &Name) -> Result<Vec<String>, kube::Error> {
    let is_namespace_wide = {
        let state = operator.world.read();
        let labels = state.labels_of(&config.namespace);
        labels.and_then(|it| it.get(CONFIG_LABEL)) == Some(&config.name)
    };
    if !is_namespace_wide {
        return Ok(Vec::new());
    }
    // `match_any` lets the API server answer from its cache.
    let wanted = ListParams::default()
        .labels(&format!("!{CONFIG_LABEL},{INJECT_LABEL}!=false"))
        .fields("status.phase=Running")
        .match_any();
    let pods = Api::<Pod>::namespaced(operator.client.clone(), &config.namespace);
    let pods = pods.list_metadata(&wanted).await?;
    let mut names: Vec<_> = pods.iter().map(ResourceExt::name_any).collect();
    names.sort();
    Ok(names)
}

fn keep(leader: &Leader, state: &State, name: &Name, tally: Option<Arc<Tally>>) {
    let counts = tally
        .as_ref()
        .map_or_else(Sidecars::default, |it| it.counts);
    leader.operator.metrics.set_sidecars(name, counts);
    match tally {
        Some(tally) => leader.tallies.lock().insert(name.clone(), tally),
        None => leader.tallies.lock().remove(name),
    };
    leader.wake_chains(state, &name.namespace);
}

fn status(state: &State, object: &Object, tally: &Tally, policy: &Policy) -> ConfigStatus {
    let outcome = &tally.outcome;
    let mut conditions = Conditions::of(object);
    let mut problems = outcome.problems.clone();
    problems.extend(object.ignored(policy));
    match &outcome.failure {
        Some(cause) => {
            let message = format!("the compiled Secret cannot be written: {cause}");
            conditions.set("Ready", false, "WriteFailed", message);
        }
        None => conditions.set_ready(&problems),
    }
    if object.template.is_none() || outcome.failure.is_some() {
        conditions.set_not_compiled();
    } else {
        conditions.set_enforced(tally.counts, tally.lagging.clone());
    }
    match &tally.misfit {
        Some((reason, message)) => conditions.set("Injected", false, reason, message),
        None => conditions.set("Injected", true, "Injected", "every pod uses its sidecar"),
    }
    let published = outcome.published.as_ref();
    if let Some(claim) = published.and_then(|it| it.template.claim.as_ref()) {
        let found = state
            .claims
            .get(&Name::new(&object.resource.name.namespace, &claim.name));
        let (is_ready, reason, finding) = judge_claim(found.map(Arc::as_ref));
        let message = format!("the claim {} {finding}", claim.name);
        conditions.set("ClaimReady", is_ready, reason, message);
    }
    let fingerprints = published
        .iter()
        .flat_map(|it| it.config.guardrails.fingerprints());
    ConfigStatus {
        observed_generation: object.resource.generation,
        conditions: conditions.into_vec(),
        revision: outcome.revision().map(Into::into),
        fingerprints: fingerprints
            .map(|(workflow, fingerprint)| Fingerprint {
                workflow,
                fingerprint,
            })
            .collect(),
        sidecars: tally.counts,
    }
}

fn judge_claim(claim: Option<&Claim>) -> (bool, &'static str, &'static str) {
    match claim {
        None => (
            false,
            "ClaimMissing",
            "does not exist, so new pods stay Pending",
        ),
        Some(claim) if !claim.is_read_write_many => (
            false,
            "NotReadWriteMany",
            "is not ReadWriteMany, so pods on a second node cannot start",
        ),
        Some(claim) if !claim.is_bound => (false, "ClaimUnbound", "is not bound to a volume yet"),
        Some(_) => (true, "Bound", "is bound and ReadWriteMany"),
    }
}

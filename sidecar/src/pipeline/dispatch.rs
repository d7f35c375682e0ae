//! Failover: tries a route's targets in order until one answers.

use cachecar_core::{Answer, Request};
use cachecar_guardrails::{Chain, Guard, Prompted};
use cachecar_providers::{Attempt, Target};

use super::Call;
use super::meter::Meter;
use crate::gateway::Loaded;

pub struct Sent<'a> {
    pub answer: Answer,
    /// The target that answered or, if none did, whose failure this is.
    pub target: &'a Target,
    pub is_backup: bool,
    /// The last purge that was known before any target was asked.
    pub purge_epoch: u64,
    pub meter: Meter,
    /// Those of a backup's own chains, in the order in which their prompt steps ran.
    pub guards: Vec<Guard>,
}

pub async fn send<'a>(loaded: &Loaded, call: &'a Call) -> Sent<'a> {
    let purge_epoch = loaded.exact.epoch();
    let mut target = call.route.first();
    let mut attempt = loaded.providers.send(target, &call.request, true).await;
    let (mut is_backup, mut guards) = (false, Vec::new());
    for backup in &call.route.targets()[1..] {
        if matches!(attempt, Attempt::Answered { .. }) {
            break;
        }
        match Box::pin(try_backup(loaded, call, backup)).await {
            // That a backup was not tried tells the app less than the failure before it.
            (Attempt::Skipped(_), _) => {}
            tried => (target, is_backup, (attempt, guards)) = (backup, true, tried),
        }
    }

    let endpoint = call.request.endpoint;
    let (answer, usage_added) = match attempt {
        Attempt::Answered {
            answer,
            usage_added,
        } => (answer, usage_added),
        Attempt::Failed(answer) => (answer, false),
        Attempt::Skipped(error) => (error.to_answer(endpoint.api()), false),
    };
    let (answer, meter) = Meter::attach(answer, endpoint, usage_added);
    Sent {
        answer,
        target,
        is_backup,
        purge_epoch,
        meter,
        guards,
    }
}

/// Failover is no way round a guardrail, so a backup's own chains run on top of the request's.
async fn try_backup(loaded: &Loaded, call: &Call, backup: &Target) -> (Attempt, Vec<Guard>) {
    let mut request: Request = call.request.clone();
    let mut guards = Vec::new();
    for chain in further_chains(loaded, call, backup) {
        let sent = call.sent.as_ref().unwrap_or(&call.request.body);
        match chain.prompt_after(request, Some(sent)).await {
            Ok(Prompted::Continue(checked, guard)) => {
                request = checked;
                guards.push(guard);
            }
            Ok(Prompted::Respond(answer)) => {
                let usage_added = false;
                return (
                    Attempt::Answered {
                        answer,
                        usage_added,
                    },
                    guards,
                );
            }
            Err(error) => {
                let answer = error.to_answer(call.request.endpoint.api());
                return (Attempt::Failed(answer), guards);
            }
        }
    }
    (loaded.providers.send(backup, &request, false).await, guards)
}

/// The chains that the backup gets when it is named directly, and by this virtual name, apart from
/// the one that has already run.
fn further_chains<'a>(loaded: &'a Loaded, call: &Call, backup: &Target) -> Vec<&'a Chain> {
    let applied = call.policy(loaded).chain.as_ref().map(Chain::fingerprint);
    let chain_for = |name: &str| {
        let models = [name, backup.model()];
        let policy = (loaded.policies).resolve(&call.request.user_path, backup.provider(), models);
        policy.chain.as_ref()
    };
    let chains = [chain_for(&call.request.model()), chain_for(backup.model())];
    let mut chains: Vec<_> = chains.into_iter().flatten().collect();
    chains.retain(|chain| Some(chain.fingerprint()) != applied);
    chains.dedup_by_key(|chain| *chain.fingerprint());
    chains
}

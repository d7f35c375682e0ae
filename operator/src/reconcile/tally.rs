//! Counts the pods of one config by the state of their sidecar.

use std::collections::BTreeMap;
use std::sync::Arc;

use cachecar_crds::Name;
use cachecar_crds::status::Sidecars;

use super::config::Outcome;
use super::sidecar::{Answer, Probe};
use crate::inject::{Policy, Shape};
use crate::world::{Labels, State};

pub struct Tally {
    /// What the pods were compared with.
    pub outcome: Arc<Outcome>,
    pub counts: Sidecars,
    /// The reason and the message for the first pod that lacks the revision.
    pub lagging: Option<(&'static str, String)>,
    /// The same for the first pod that lacks an up-to-date container, or goes round it.
    pub misfit: Option<(&'static str, String)>,
    /// Some sidecar has not been asked yet. It counts as behind.
    pub is_partial: bool,
}

impl Tally {
    pub fn count(
        state: &State,
        config: &Name,
        outcome: Arc<Outcome>,
        probes: &BTreeMap<Name, Probe>,
        policy: &Policy,
    ) -> Self {
        let template = outcome.published.as_ref().map(|it| &it.template);
        let mut tally = Self {
            outcome: outcome.clone(),
            counts: Sidecars::default(),
            lagging: None,
            misfit: None,
            is_partial: false,
        };
        // The pods of a workload have the same annotations.
        let mut stamps = BTreeMap::<&Labels, _>::new();
        for (key, pod) in state.pods_of(config).filter(|(_, pod)| pod.is_running) {
            let name = &key.name;
            let Some(sidecar) = &pod.sidecar else {
                tally.add_uninjected(name);
                continue;
            };
            let answer = match (sidecar.address, outcome.revision()) {
                (None, _) => Some(&Answer::Closed),
                (_, None) => Some(&Answer::Behind),
                (_, Some(wanted)) => probes
                    .get(key)
                    .and_then(|it| it.answer(pod, sidecar, wanted)),
            };
            // The sidecar stops last, so a pod can have ended before the kubelet says so.
            let has_ended = match answer {
                Some(Answer::Closed) => pod.is_terminating || pod.has_exited,
                Some(Answer::Unreachable) => pod.has_exited,
                _ => false,
            };
            if has_ended {
                continue;
            }
            tally.is_partial |= answer.is_none();
            tally.add_answer(name, answer.unwrap_or(&Answer::Behind));

            let wanted = stamps.entry(&sidecar.overrides).or_insert_with(|| {
                let annotation = |name: &str| sidecar.overrides.get(name).map(String::as_str);
                Shape::new(&config.name, template, annotation, policy).map(|it| it.stamp())
            });
            let both = sidecar.stamp.as_ref().zip(wanted.as_ref().ok());
            if !both.is_some_and(|(stamp, wanted)| stamp.covers(wanted)) {
                tally.counts.needs_restart += 1;
                let message = || format!("pod {name} needs a restart to get its new sidecar");
                tally
                    .misfit
                    .get_or_insert_with(|| ("RestartNeeded", message()));
            }
            if let Some(container) = sidecar.bypassing.first() {
                tally.counts.bypassing += 1;
                let message =
                    || format!("container {container} of pod {name} sets its own base URL");
                tally.misfit.get_or_insert_with(|| ("Bypassed", message()));
            }
        }
        tally
    }

    pub fn add_uninjected(&mut self, pod: &str) {
        self.counts.total += 1;
        self.counts.uninjected += 1;
        let finding = ("NoSidecar", format!("pod {pod} has no sidecar; restart it"));
        self.lagging.get_or_insert_with(|| finding.clone());
        self.misfit.get_or_insert(finding);
    }

    fn add_answer(&mut self, pod: &str, answer: &Answer) {
        let counts = &mut self.counts;
        counts.total += 1;
        let (count, reason, message) = match answer {
            Answer::Current => {
                counts.current += 1;
                return;
            }
            Answer::Behind => (&mut counts.behind, "RollingOut", "is behind".into()),
            Answer::Refused(cause) => (
                &mut counts.behind,
                "Refused",
                format!("refuses the config: {cause}"),
            ),
            Answer::Closed | Answer::Unreachable => (
                &mut counts.unreachable,
                "Unreachable",
                "does not answer on its ops port".into(),
            ),
        };
        *count += 1;
        // A pod that is merely behind will catch up, so any other finding matters more.
        let is_worse = |(first, _): &(&str, _)| *first == "RollingOut" && reason != "RollingOut";
        if self.lagging.as_ref().is_none_or(is_worse) {
            self.lagging = Some((reason, format!("pod {pod} {message}")));
        }
    }
}

//! Runs the reconcilers on one replica at a time.

use std::sync::Arc;
use std::time::Duration;

use kube_lease_manager::LeaseManagerBuilder;
use tokio::sync::watch;

use crate::{Operator, reconcile};

const LEASE_SECONDS: u64 = 10;
const RENEW_SECONDS_EARLY: u64 = 5;
const RELEASE_DEADLINE: Duration = Duration::from_secs(3);

pub async fn reconcile_while_leading(
    operator: Arc<Operator>,
    mut stopped: watch::Receiver<()>,
) -> anyhow::Result<()> {
    let settings = &operator.settings;
    let election = LeaseManagerBuilder::new(operator.client.clone(), &settings.name)
        .with_namespace(&settings.namespace)
        .with_identity(&settings.replica)
        .with_duration(LEASE_SECONDS)
        .with_grace(RENEW_SECONDS_EARLY)
        .build();
    let (mut is_leader, election) = election.await?.watch().await;
    loop {
        let is_leading = *is_leader.borrow_and_update();
        tracing::info!(is_leading, "leader election");
        operator.metrics.set_leader(is_leading);
        tokio::select! {
            () = reconcile::run(operator.clone()), if is_leading => {}
            changed = is_leader.changed() => changed?,
            _ = stopped.changed() => break,
        }
    }
    // Closing the channel gives the lease up. If that fails, it runs out by itself.
    drop(is_leader);
    drop(tokio::time::timeout(RELEASE_DEADLINE, election).await);
    Ok(())
}

//! `spec.subscriptions.port`, which strangers may reach, so every connection is bounded.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use cachecar_net::server::{self, Limits};
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

const LIMITS: Limits = Limits {
    // The descriptors are the ones that LLM calls need too.
    connections: 256,
    buffer: 16 << 10,
    head_timeout: Duration::from_secs(10),
    lifetime: Some(Duration::from_mins(2)),
};
const RETRY: Duration = Duration::from_secs(1);

/// Dropping it closes the port and lets downloads in progress finish.
pub struct Listener {
    pub port: u16,
    is_up: Arc<AtomicBool>,
    _open: DropGuard,
}

impl Listener {
    pub fn open(address: SocketAddr, routes: Router, tasks: &TaskTracker) -> Self {
        let (closed, is_up) = (CancellationToken::new(), Arc::new(AtomicBool::new(true)));
        tasks.spawn({
            let (closed, is_up) = (closed.clone(), is_up.clone());
            async move {
                if let Some(bound) = closed.run_until_cancelled(bind(address, &is_up)).await {
                    let server = bound.with_limits(LIMITS).serve(routes);
                    closed.cancelled().await;
                    server.drain().await;
                }
            }
        });
        Self {
            port: address.port(),
            is_up,
            _open: closed.drop_guard(),
        }
    }

    pub fn is_up(&self) -> bool {
        self.is_up.load(Ordering::Relaxed)
    }
}

/// Keeps trying: a port that is taken must not stop the gateway.
async fn bind(address: SocketAddr, is_up: &AtomicBool) -> server::Listener {
    loop {
        let bound = server::Listener::bind(&address.to_string());
        let was_up = is_up.swap(bound.is_ok(), Ordering::Relaxed);
        match bound {
            Ok(listener) => return listener,
            Err(error) if was_up => {
                tracing::error!(%error, "cannot open spec.subscriptions.port");
            }
            Err(_) => {}
        }
        sleep(RETRY).await;
    }
}

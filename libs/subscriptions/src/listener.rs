//! `spec.subscriptions.port`, which strangers may reach, so every connection is bounded.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

/// The descriptors are the ones that LLM calls need too.
const MOST_CONNECTIONS: usize = 256;
const LARGEST_HEAD: usize = 16 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// After this long a connection takes no more requests, and has as long again to finish.
const LIFETIME: Duration = Duration::from_secs(120);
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
        let accepting = {
            let (closed, is_up, tasks) = (closed.clone(), is_up.clone(), tasks.clone());
            async move {
                let mut listener = bind(address, &is_up).await;
                let slots = Arc::new(Semaphore::new(MOST_CONNECTIONS));
                loop {
                    let slot = slots.clone().acquire_owned().await;
                    // axum's `accept` waits out errors such as a lack of descriptors.
                    let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
                    let connection = serve(stream, routes.clone(), closed.clone());
                    tasks.spawn(async move {
                        connection.await;
                        drop(slot);
                    });
                }
            }
        };
        tasks.spawn(closed.clone().run_until_cancelled_owned(accepting));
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
async fn bind(address: SocketAddr, is_up: &AtomicBool) -> TcpListener {
    loop {
        let bound = TcpListener::bind(address).await;
        let was_up = is_up.swap(bound.is_ok(), Ordering::Relaxed);
        match bound {
            Ok(listener) => return listener,
            Err(error) if was_up => {
                tracing::error!(%address, %error, "cannot open spec.subscriptions.port");
            }
            Err(_) => {}
        }
        sleep(RETRY).await;
    }
}

async fn serve(stream: TcpStream, routes: Router, closed: CancellationToken) {
    // It only speeds up the last segment of a file.
    drop(stream.set_nodelay(true));
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(LARGEST_HEAD)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
    );
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = timeout(LIFETIME, closed.cancelled()) => {}
    }
    connection.as_mut().graceful_shutdown();
    // However it ends, only the client is affected.
    drop(timeout(LIFETIME, connection).await);
}

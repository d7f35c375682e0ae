//! Accepts HTTP connections, and drains them at the end.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::Response;

/// How long a client may go without sending a request's head or taking an answer's bytes. It is
/// above the time for which SDKs keep an idle connection, so they never race the close.
const PATIENCE: Duration = Duration::from_mins(2);
/// Bounds each connection's buffers, and so the size of a request's head.
const BUFFER: usize = 64 << 10;
const BACKLOG: i32 = 4096;

pub trait Handler: Clone + Send + Sync + 'static {
    fn handle(
        self,
        request: http::Request<Incoming>,
        peer: SocketAddr,
    ) -> impl Future<Output = Response> + Send;
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on `{address}`: {cause}")]
pub struct BindError {
    address: String,
    cause: io::Error,
}

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
}

pub struct Server {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Listener {
    /// `:PORT` means every interface, in both IP families if the machine has them.
    pub fn bind(address: &str) -> Result<Self, BindError> {
        let bound = match address.strip_prefix(':').map(str::parse::<u16>) {
            Some(Ok(port)) => Self::bind_to((Ipv6Addr::UNSPECIFIED, port))
                .or_else(|_| Self::bind_to((Ipv4Addr::UNSPECIFIED, port))),
            _ => Self::bind_to(address),
        };
        bound.map_err(|cause| BindError {
            address: address.to_owned(),
            cause,
        })
    }

    fn bind_to(address: impl ToSocketAddrs) -> io::Result<Self> {
        let address = address.to_socket_addrs()?.min();
        let address = address.ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        // Accepted connections inherit these.
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(PATIENCE))?;
        #[cfg(target_os = "linux")]
        socket.set_tcp_user_timeout(Some(PATIENCE))?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let socket = TcpListener::from_std(socket.into())?;
        let address = socket.local_addr()?;
        Ok(Self { socket, address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn serve(self, handler: impl Handler) -> Server {
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            let connections = GracefulShutdown::new();
            tokio::select! {
                () = self.accept(handler, &connections) => {}
                _ = stopped => {}
            }
            connections.shutdown().await;
        });
        Server { stop, task }
    }

    async fn accept(self, handler: impl Handler, connections: &GracefulShutdown) {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(PATIENCE)
            .max_buf_size(BUFFER);
        loop {
            let (stream, peer) = match self.socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    // Out of descriptors, most likely. Some will close.
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    continue;
                }
            };
            let handler = handler.clone();
            let service = service_fn(move |request| {
                let response = handler.clone().handle(request, peer);
                futures_util::FutureExt::map(response, Ok::<_, Infallible>)
            });
            tokio::spawn(connections.watch(http.serve_connection(TokioIo::new(stream), service)));
        }
    }
}

impl Server {
    /// Stops accepting, and waits for open requests to end.
    pub async fn drain(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

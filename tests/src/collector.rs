//! A stand-in for an OpenTelemetry collector. It takes OTLP over gRPC and HTTP on one port, and
//! decodes it with the protocol's own message types.

mod decoded;

use std::io::Read;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use bytes::Bytes;
use flate2::read::GzDecoder;
use opentelemetry_proto::tonic::collector::logs::v1 as logs;
use opentelemetry_proto::tonic::collector::metrics::v1 as metrics;
use opentelemetry_proto::tonic::collector::trace::v1 as trace;
use tokio::task::JoinHandle;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

pub use decoded::{Attributes, Log, Point, Received, Span};

use self::decoded::Export;
use crate::eventually;

pub struct Collector {
    pub url: String,
    shared: Shared,
    server: JoinHandle<()>,
}

#[derive(Clone, Copy, Debug, Default)]
pub enum Mood {
    #[default]
    Accepting,
    Refusing,
    Hung,
}

#[derive(Clone, Default)]
struct Shared {
    mood: Arc<Mutex<Mood>>,
    received: Arc<Mutex<Received>>,
}

impl Collector {
    pub fn start() -> Self {
        Self::start_on(Ipv4Addr::LOCALHOST)
    }

    pub fn start_on(ip: Ipv4Addr) -> Self {
        Self::serve("http", ip, Server::builder())
    }

    /// With `mutual`, a client must show the same certificate. Both are PEM.
    pub fn start_tls(certificate: &str, key: &str, mutual: bool) -> Self {
        let mut tls = ServerTlsConfig::new().identity(Identity::from_pem(certificate, key));
        if mutual {
            tls = tls.client_ca_root(Certificate::from_pem(certificate));
        }
        let server = Server::builder().tls_config(tls).unwrap();
        Self::serve("https", Ipv4Addr::LOCALHOST, server)
    }

    fn serve(scheme: &str, ip: Ipv4Addr, server: Server) -> Self {
        use logs::logs_service_server::LogsServiceServer;
        use metrics::metrics_service_server::MetricsServiceServer;
        use trace::trace_service_server::TraceServiceServer;

        let shared = Shared::default();
        let incoming = TcpIncoming::bind((ip, 0).into()).unwrap();
        let url = format!("{scheme}://{}", incoming.local_addr().unwrap());
        let app = Routes::new(TraceServiceServer::new(shared.clone()).accept_compressed(Gzip))
            .add_service(MetricsServiceServer::new(shared.clone()).accept_compressed(Gzip))
            .add_service(LogsServiceServer::new(shared.clone()).accept_compressed(Gzip))
            .into_axum_router()
            .route(
                "/v1/traces",
                shared.http::<trace::ExportTraceServiceRequest>(),
            )
            .route(
                "/v1/metrics",
                shared.http::<metrics::ExportMetricsServiceRequest>(),
            )
            .route("/v1/logs", shared.http::<logs::ExportLogsServiceRequest>())
            .layer(from_fn_with_state(shared.clone(), admit));
        let router = server.accept_http1(true).add_routes(app.into());
        let server = tokio::spawn(async { router.serve_with_incoming(incoming).await.unwrap() });
        Self {
            url,
            shared,
            server,
        }
    }

    /// Applies to the calls that arrive from now on.
    pub fn set(&self, mood: Mood) {
        *self.shared.mood.lock().unwrap() = mood;
    }

    pub fn received(&self) -> Received {
        self.shared.received.lock().unwrap().clone()
    }

    pub async fn wait_until(&self, what: &str, check: impl Fn(&Received) -> bool) -> Received {
        eventually(what, async || check(&self.received())).await;
        self.received()
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.server.abort();
        if std::thread::panicking() {
            eprintln!("collected spans: {:#?}", self.received().spans);
        }
    }
}

async fn admit(State(shared): State<Shared>, request: Request, next: Next) -> Response {
    let call = (request.uri().path().to_owned(), request.headers().clone());
    shared.received.lock().unwrap().calls.push(call);
    let mood = *shared.mood.lock().unwrap();
    match mood {
        Mood::Accepting => next.run(request).await,
        Mood::Refusing => StatusCode::FORBIDDEN.into_response(),
        Mood::Hung => std::future::pending().await,
    }
}

impl Shared {
    fn keep(&self, export: impl Export) {
        let mut received = self.received.lock().unwrap();
        received.text += &format!("{export:?}");
        export.add_to(&mut received);
    }

    fn http<E: Export + Default>(&self) -> MethodRouter {
        let shared = self.clone();
        post(async move |headers: HeaderMap, mut body: Bytes| {
            assert_eq!(headers["content-type"], "application/x-protobuf");
            if headers.contains_key("content-encoding") {
                let mut plain = Vec::new();
                GzDecoder::new(&*body).read_to_end(&mut plain).unwrap();
                body = plain.into();
            }
            shared.keep(E::decode(body).unwrap());
        })
    }
}

macro_rules! grpc_service {
    ($service:path, $request:ty, $response:ty) => {
        #[tonic::async_trait]
        impl $service for Shared {
            async fn export(
                &self,
                request: tonic::Request<$request>,
            ) -> tonic::Result<tonic::Response<$response>> {
                self.keep(request.into_inner());
                Ok(tonic::Response::new(Default::default()))
            }
        }
    };
}

grpc_service!(
    trace::trace_service_server::TraceService,
    trace::ExportTraceServiceRequest,
    trace::ExportTraceServiceResponse
);
grpc_service!(
    metrics::metrics_service_server::MetricsService,
    metrics::ExportMetricsServiceRequest,
    metrics::ExportMetricsServiceResponse
);
grpc_service!(
    logs::logs_service_server::LogsService,
    logs::ExportLogsServiceRequest,
    logs::ExportLogsServiceResponse
);

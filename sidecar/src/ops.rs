//! The ops listener: probes, metrics, the loaded revision, and the way in to the admin routes.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, State};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use hyper::body::Incoming;
use tower::ServiceExt;

use crate::gateway::{Gateway, Revision};
use crate::server::Handler;
use crate::{Response, admin};

#[derive(Clone)]
pub struct Routes(Router);

impl Routes {
    pub fn new(gateway: Arc<Gateway>) -> Self {
        let open = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .route("/revision", get(revision));
        Self(
            open.with_state(gateway.clone())
                .merge(admin::routes(gateway)),
        )
    }
}

impl Handler for Routes {
    async fn handle(self, mut request: http::Request<Incoming>, peer: SocketAddr) -> Response {
        request.extensions_mut().insert(ConnectInfo(peer));
        let Ok(response) = self.0.oneshot(request).await;
        response
    }
}

async fn readiness(State(gateway): State<Arc<Gateway>>) -> (StatusCode, &'static str) {
    if gateway.is_ready() {
        (StatusCode::OK, "ok\n")
    } else {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "no config yet, or draining\n",
        )
    }
}

async fn metrics(State(gateway): State<Arc<Gateway>>) -> impl IntoResponse {
    let format = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    (format, gateway.telemetry.prometheus())
}

async fn revision(State(gateway): State<Arc<Gateway>>) -> Json<Revision> {
    Json(gateway.revision())
}

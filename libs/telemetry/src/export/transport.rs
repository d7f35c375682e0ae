//! Sets up the library's exporters for gRPC or HTTP.

use std::sync::Arc;

use cachecar_crds::spec::telemetry::Protocol;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, Request, Response};
use opentelemetry_http::{Bytes, HttpClient, HttpError};
use opentelemetry_otlp::{Compression, WithExportConfig, WithHttpConfig, WithTonicConfig};
use tonic::metadata::MetadataMap;

use super::Error;
use super::collector::Collector;
use super::destination::Destination;
use super::tls::Tls;

/// A macro, because the builders of the three signals share no trait.
macro_rules! build_exporter {
    ($builder:expr, $destination:expr, $collector:expr) => {
        if transport::is_grpc($destination) {
            transport::grpc($builder.with_tonic(), $destination)?.build()?
        } else {
            transport::http($builder.with_http(), $destination, $collector)?.build()?
        }
    };
}
pub(super) use build_exporter;

pub fn is_grpc(destination: &Destination) -> bool {
    destination.protocol == Protocol::Grpc
}

pub fn grpc<B>(builder: B, destination: &Destination) -> Result<B, Error>
where
    B: WithExportConfig + WithTonicConfig,
{
    let mut builder = (builder.with_endpoint(&destination.url))
        .with_tls_config(Tls::load(destination)?.for_grpc());
    if let Some(headers) = destination.headers.clone() {
        builder = builder.with_interceptor(move |mut request: tonic::Request<()>| {
            let sent = std::mem::take(request.metadata_mut()).into_headers();
            *request.metadata_mut() = MetadataMap::from_headers(instead_of(&sent, &headers));
            Ok(request)
        });
    }
    if destination.gzip {
        builder = builder.with_compression(Compression::Gzip);
    }
    Ok(builder)
}

pub fn http<B>(
    builder: B,
    destination: &Destination,
    collector: &Arc<Collector>,
) -> Result<B, Error>
where
    B: WithExportConfig + WithHttpConfig,
{
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(Tls::load(destination)?.for_http()?)
        .redirect(reqwest::redirect::Policy::none())
        .build()?;
    let mut builder = (builder.with_endpoint(&destination.url))
        .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
        .with_http_client(Client {
            client,
            headers: destination.headers.clone(),
            collector: collector.clone(),
        });
    if destination.gzip {
        builder = builder.with_compression(Compression::Gzip);
    }
    Ok(builder)
}

#[derive(Debug)]
struct Client {
    client: reqwest::Client,
    headers: Option<HeaderMap>,
    collector: Arc<Collector>,
}

#[async_trait::async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        if let Some(headers) = &self.headers {
            *request.headers_mut() = instead_of(request.headers(), headers);
        }
        let result = self.client.send_bytes(request).await;
        // The innermost error, because the outermost quotes the URL.
        let causes = result.as_ref().err().and_then(|error| error.source());
        let cause = std::iter::successors(causes, |&cause| cause.source()).last();
        *self.collector.cause.lock() = cause.map(ToString::to_string);
        result
    }
}

/// The spec's headers in place of the environment's, which the library always adds.
fn instead_of(sent: &HeaderMap, from_spec: &HeaderMap) -> HeaderMap {
    let mut headers = from_spec.clone();
    for name in [CONTENT_TYPE, CONTENT_ENCODING, USER_AGENT] {
        if let Some(value) = sent.get(&name) {
            headers.insert(name, value.clone());
        }
    }
    headers
}

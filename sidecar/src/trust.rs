//! The authorities that outgoing TLS trusts: the system's, and those of `spec.caBundle`.

use std::future::ready;

use cachecar_crds::value::Secret;
use cachecar_net::tls::Roots;
use rustls::ClientConfig;
use tower::layer::layer_fn;
use tower::{BoxError, service_fn};

#[derive(Clone)]
pub struct Trust {
    pub bundle: Option<Secret>,
    pub tls: ClientConfig,
    pub http: reqwest::Client,
}

impl Trust {
    /// A bad bundle is no error: it fails the hosts that need it, and holds back nothing else.
    pub fn new(bundle: Option<&Secret>) -> reqwest::Result<Self> {
        let own = bundle.map(|bundle| Roots::from_pem(bundle.expose()));
        if own.as_ref().is_some_and(Roots::is_empty) {
            tracing::error!("spec.caBundle holds no PEM certificate");
        }
        let roots = Roots::system().and(own.unwrap_or_default());
        let tls = roots.client().with_no_client_auth();
        Ok(Self {
            bundle: bundle.cloned(),
            http: client(tls.clone()).build()?,
            tls,
        })
    }

    /// With an HTTP client that opens no connection, for webhooks and subscriptions.
    pub fn offline(self) -> reqwest::Result<Self> {
        let refuse = service_fn(|_| ready(Err(BoxError::from("the gateway is offline"))));
        let http = client(self.tls.clone()).connector_layer(layer_fn(move |_| refuse));
        Ok(Self {
            http: http.build()?,
            ..self
        })
    }

    pub fn client(self) -> reqwest::ClientBuilder {
        client(self.tls)
    }
}

/// A redirect would take a prompt to a host that nobody named.
fn client(tls: ClientConfig) -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .redirect(reqwest::redirect::Policy::none())
}

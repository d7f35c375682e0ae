//! The authorities that outgoing TLS trusts: the system's, and those of `spec.caBundle`.

use cachecar_crds::value::Secret;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

#[derive(Clone)]
pub struct Trust {
    pub bundle: Option<Secret>,
    pub tls: ClientConfig,
    pub http: reqwest::Client,
}

impl Trust {
    /// A bad bundle is no error: it fails the hosts that need it, and holds back nothing else.
    pub fn new(bundle: Option<&Secret>) -> reqwest::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if let Some(bundle) = bundle {
            let certificates = CertificateDer::pem_slice_iter(bundle.expose().as_bytes());
            let (added, _) = roots.add_parsable_certificates(certificates.flatten());
            if added == 0 {
                tracing::error!("spec.caBundle holds no PEM certificate");
            }
        }
        let tls = ClientConfig::builder_with_provider(crypto().into())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self {
            bundle: bundle.cloned(),
            http: client(tls.clone()).build()?,
            tls,
        })
    }

    pub fn client(self) -> reqwest::ClientBuilder {
        client(self.tls)
    }
}

/// Libraries that set up their own TLS take the process's default, so that is set too.
fn crypto() -> CryptoProvider {
    #[expect(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let ring = rustls::crypto::ring::default_provider();
    let _ = ring.clone().install_default();
    ring
}

/// A redirect would take a prompt to a host that nobody named.
fn client(tls: ClientConfig) -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .redirect(reqwest::redirect::Policy::none())
}

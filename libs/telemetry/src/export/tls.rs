//! Whom an exporter trusts, and who it says it is. The two transports take this in different forms.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tonic::transport::{ClientTlsConfig, Identity};

use super::Error;
use super::destination::Destination;

pub struct Tls {
    roots: RootCertStore,
    /// A certificate chain and its key, as PEM.
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl Tls {
    /// Reads no file for a collector that is spoken to in plain text.
    pub fn load(destination: &Destination) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        let mut identity = None;
        if destination.may_use_tls() {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            if let Some(bundle) = &destination.ca_bundle {
                roots.add_parsable_certificates(certificates(bundle.expose().as_bytes())?);
            }
            if let Some(path) = &destination.ca_file {
                roots.add_parsable_certificates(certificates(&read(path, "CERTIFICATE")?)?);
            }
            if let Some((chain, key)) = &destination.certificate_and_key_files {
                identity = Some((read(chain, "CLIENT_CERTIFICATE")?, read(key, "CLIENT_KEY")?));
            }
        }
        Ok(Self { roots, identity })
    }

    pub fn for_http(self) -> Result<ClientConfig, Error> {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange")]
        let builder =
            ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
                .with_safe_default_protocol_versions()?
                .with_root_certificates(self.roots);
        let Some((chain, key)) = self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let key = PrivateKeyDer::from_pem_slice(&key)?;
        Ok(builder.with_client_auth_cert(certificates(&chain)?, key)?)
    }

    pub fn for_grpc(self) -> ClientTlsConfig {
        let config = ClientTlsConfig::new().trust_anchors(self.roots.roots);
        match self.identity {
            Some((chain, key)) => config.identity(Identity::from_pem(chain, key)),
            None => config,
        }
    }
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Error> {
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    Ok(CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?)
}

fn read(path: &str, setting: &str) -> Result<Vec<u8>, Error> {
    std::fs::read(path).map_err(|error| Error::Variable {
        variable: format!("OTEL_EXPORTER_OTLP_{setting}"),
        cause: format!("cannot read {path}: {error}"),
    })
}

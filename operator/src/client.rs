//! The connection to the API server.
//!
//! Some clusters serve the very certificate that they hand out as their CA. kubectl accepts that
//! and rustls does not, and kube takes no verifier of ours, so its stack is put together here.

use std::path::PathBuf;
use std::sync::Arc;

use hyper_rustls::HttpsConnectorBuilder;
use hyper_timeout::TimeoutConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::client::retry::RetryPolicy;
use kube::{Client, Config};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tower::{BoxError, ServiceBuilder};

pub async fn connect() -> anyhow::Result<Client> {
    let config = Config::infer().await?;
    let mut tls = config.rustls_client_config()?;
    if let Some(roots) = &config.root_cert {
        let verifier = Verifier {
            file: config.root_cert_file.clone(),
            roots: roots.iter().cloned().map(Into::into).collect(),
            algorithms: tls.crypto_provider().signature_verification_algorithms,
        };
        tls.dangerous().set_certificate_verifier(Arc::new(verifier));
    }
    let https = HttpsConnectorBuilder::new().with_tls_config(tls);
    let mut connector = TimeoutConnector::new(https.https_or_http().enable_http1().build());
    connector.set_connect_timeout(config.connect_timeout);
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .retry(RetryPolicy::server_retry())
        .option_layer(config.auth_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, config.default_namespace))
}

#[derive(Debug)]
struct Verifier {
    /// In a pod. It is read at each handshake, because the cluster's CA can be rotated.
    file: Option<PathBuf>,
    roots: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn trusted(&self) -> Vec<CertificateDer<'static>> {
        let read = |file| {
            CertificateDer::pem_file_iter(file)
                .and_then(Iterator::collect)
                .ok()
        };
        let latest = self.file.as_ref().and_then(read);
        latest.unwrap_or_else(|| self.roots.clone())
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        served: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (trusted, parsed) = (self.trusted(), ParsedCertificate::try_from(served)?);
        let is_pinned = trusted.iter().any(|it| it == served);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted);
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &roots, chain, now, algorithms) {
            // This is how rustls objects to a CA as a server. It has checked the dates by then.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if is_pinned => {}
            result => result?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }

    fn verify_tls13_signature(
        &self,
        signed: &[u8],
        served: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(signed, served, proof, &self.algorithms)
    }

    fn verify_tls12_signature(
        &self,
        signed: &[u8],
        served: &CertificateDer<'_>,
        proof: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(signed, served, proof, &self.algorithms)
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

    use super::*;

    type Authority = CertifiedIssuer<'static, KeyPair>;

    fn authority(expires_in_year: i32) -> Authority {
        let mut params = CertificateParams::new(["api".into()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(expires_in_year, 1, 1);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    fn accepts(trusted: &Authority, served: &CertificateDer<'_>, name: &str) -> bool {
        let verifier = Verifier {
            file: None,
            roots: vec![trusted.der().clone()],
            algorithms: crate::certificates::crypto().signature_verification_algorithms,
        };
        let name = ServerName::try_from(name).unwrap();
        let verdict = verifier.verify_server_cert(served, &[], &name, &[], UnixTime::now());
        verdict.is_ok()
    }

    #[test]
    fn a_certificate_that_the_authority_signed_is_accepted_under_its_name() {
        let own = authority(4000);
        let params = CertificateParams::new(["api".into()]).unwrap();
        let served = params
            .signed_by(&KeyPair::generate().unwrap(), &own)
            .unwrap();
        assert!(accepts(&own, served.der(), "api"));
        assert!(!accepts(&own, served.der(), "other"));
        assert!(!accepts(&authority(4000), served.der(), "api"));
    }

    #[test]
    fn the_authoritys_own_certificate_is_accepted_under_its_name_until_it_expires() {
        let (own, expired) = (authority(4000), authority(2000));
        assert!(accepts(&own, own.der(), "api"));
        assert!(!accepts(&own, own.der(), "other"));
        assert!(!accepts(&own, authority(4000).der(), "api"));
        assert!(!accepts(&expired, expired.der(), "api"));
    }
}

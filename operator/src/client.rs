//! The connection to the API server.
//!
//! Some clusters serve the very certificate that they hand out as their CA. kubectl accepts that
//! and rustls does not, and kube takes no verifier of ours, so its stack is put together here.

use std::fs;

use cachecar_net::tls::{Presented, Roots, verify_with};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_timeout::TimeoutConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::client::retry::RetryPolicy;
use kube::{Client, Config};
use rustls::{CertificateError, Error};
use tower::{BoxError, ServiceBuilder};

pub async fn connect() -> anyhow::Result<Client> {
    let config = Config::infer().await?;
    let mut tls = config.rustls_client_config()?;
    if let Some(roots) = &config.root_cert {
        let first = Roots::from_iter(roots.iter().cloned().map(Into::into));
        let file = config.root_cert_file.clone();
        verify_with(&mut tls, move |server| {
            // In a pod. It is read at each handshake, because the cluster's CA can be rotated.
            let latest = file.as_ref().and_then(|file| fs::read(file).ok());
            check(
                server,
                latest.map(Roots::from_pem).as_ref().unwrap_or(&first),
            )
        });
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

fn check(server: &Presented<'_>, roots: &Roots) -> Result<(), Error> {
    match server.check_chain(&roots.to_store()) {
        // This is how rustls objects to a CA as a server. It has checked the dates by then.
        Err(Error::InvalidCertificate(CertificateError::Other(_)))
            if roots.contains(server.certificate) => {}
        result => result?,
    }
    server.check_name()
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
    use rustls::pki_types::{CertificateDer, ServerName, UnixTime};

    use super::*;

    type Authority = CertifiedIssuer<'static, KeyPair>;

    fn authority(expires_in_year: i32) -> Authority {
        let mut params = CertificateParams::new(["api".into()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(expires_in_year, 1, 1);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    fn accepts(trusted: &Authority, served: &CertificateDer<'_>, name: &str) -> bool {
        let server = Presented {
            certificate: served,
            intermediates: &[],
            name: &ServerName::try_from(name).unwrap(),
            now: UnixTime::now(),
        };
        check(&server, &Roots::from_pem(trusted.pem())).is_ok()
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

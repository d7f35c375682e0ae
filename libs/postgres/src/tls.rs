//! How much of a server's certificate is checked.

use cachecar_net::tls::{Roots, verify_with};
use rustls::ClientConfig;

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verify {
    Nothing,
    Chain,
    ChainAndName,
}

pub fn client_config(verify: Verify, ca_pem: Option<&str>) -> Result<ClientConfig, Error> {
    let mut config = Roots::default().client().with_no_client_auth();
    match verify {
        Verify::Nothing => verify_with(&mut config, |_| Ok(())),
        // Anyone can get a certificate from a public authority, so it proves nothing without the name.
        Verify::Chain => {
            let own = Roots::from_pem(ca_pem.unwrap_or_default()).to_store();
            if own.is_empty() {
                return Err(Error::NoAuthority);
            }
            verify_with(&mut config, move |server| server.check_chain(&own));
        }
        Verify::ChainAndName => config = Roots::system_and(ca_pem).client().with_no_client_auth(),
    }
    Ok(config)
}

//! TLS with a private authority, and `HTTPS_PROXY`.

use std::sync::{Arc, Mutex};

use cachecar_tests::gateway::Gateway;
use cachecar_tests::manifests::{cache_config, secret};
use cachecar_tests::provider::Provider;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

/// Serves each connection to a new loopback port. Returns its address.
async fn listen<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> String
where
    F: Future<Output = std::io::Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(serve(socket));
        }
    });
    address
}

/// Puts TLS in front of a provider. Returns its address and its certificate.
async fn behind_tls(provider: &Provider) -> (String, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    // Making a client installs the process's crypto provider.
    cachecar_tests::client();
    let crypto = CryptoProvider::get_default().unwrap().clone();
    let config = ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], made.signing_key.into());
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let plain = provider.url().replace("http://", "");
    let address = listen(move |socket| {
        let (accepting, connecting) = (acceptor.accept(socket), TcpStream::connect(plain.clone()));
        async move {
            copy_bidirectional(&mut accepting.await?, &mut connecting.await?)
                .await
                .map(drop)
        }
    });
    (address.await, made.cert.pem())
}

/// A proxy that tunnels to `to`. Returns its address and the lines of the requests that it got.
async fn proxy(to: &str) -> (String, Arc<Mutex<String>>) {
    let (to, lines) = (to.to_owned(), Arc::<Mutex<String>>::default());
    let log = lines.clone();
    let address = listen(move |socket| {
        let (to, log) = (to.clone(), log.clone());
        async move {
            let (mut socket, mut head) = (BufReader::new(socket), String::new());
            while socket.read_line(&mut head).await? > 2 {}
            log.lock().unwrap().push_str(&head);
            socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
            copy_bidirectional(&mut socket, &mut TcpStream::connect(to).await?)
                .await
                .map(drop)
        }
    });
    (address.await, lines)
}

fn manifest(address: &str, more: &str) -> String {
    cache_config(&format!(
        "providers: [{{name: p, type: openai, baseUrl: 'https://{address}/v1'}}]\n{more}"
    ))
}

fn trusting(address: &str, certificate: &str) -> String {
    manifest(address, "caBundle: {secretKeyRef: {name: ca, key: pem}}")
        + &secret("ca", "pem", certificate)
}

#[tokio::test]
async fn a_private_authority_is_trusted_only_while_the_bundle_has_it() {
    let provider = Provider::start().await;
    let (address, certificate) = behind_tls(&provider).await;
    let gateway = Gateway::start(&trusting(&address, &certificate)).await;
    assert_eq!(gateway.chat("one").await.text(), "answer 1");

    gateway.reload(&manifest(&address, "failover: {}")).await;
    let seen = gateway.chat("two").await;
    assert_eq!((seen.status, provider.count()), (502, 1));
    assert!(seen.body_text().contains("certificate"), "{seen:?}");
}

#[tokio::test]
async fn https_proxy_is_used_unless_no_proxy_names_the_host() {
    let provider = Provider::start().await;
    let (address, certificate) = behind_tls(&provider).await;
    let (proxy, lines) = proxy(&address).await;
    for exempt in ["127.0.0.1", ""] {
        let manifest = trusting(&address, &certificate);
        let gateway = Gateway::start_with(&manifest, |command| {
            command
                .env("HTTPS_PROXY", format!("http://me:pass@{proxy}"))
                .env("NO_PROXY", exempt)
        });
        assert_eq!(gateway.await.chat("hi").await.status, 200);
        assert_eq!(lines.lock().unwrap().is_empty(), !exempt.is_empty());
    }
    let lines = lines.lock().unwrap();
    assert!(
        lines.starts_with(&format!("CONNECT {address} ")) && lines.contains("Basic bWU6cGFzcw==")
    );
    assert_eq!(provider.last_call().header("proxy-authorization"), None);
}

#[tokio::test]
async fn the_connect_timeout_covers_the_handshake() {
    let mute = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = mute.local_addr().unwrap().to_string();
    let gateway = Gateway::start(&manifest(&address, "failover: {connectTimeout: 100ms}")).await;
    let seen = gateway.chat("hi").await;
    assert!(seen.status == 504 && seen.body_text().contains("did not accept a connection"));
}

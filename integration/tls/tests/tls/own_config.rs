//! Configurations that a user has made with rustls itself.

use std::sync::Arc;

use rondo::{CloseReason, SessionRefusal, TlsFailure};
use rondo_tls::Tls;
use rondo_tls::rustls::crypto::ring::{self, cipher_suite, kx_group};
use rondo_tls::rustls::crypto::{CryptoProvider, SupportedKxGroup};
use rondo_tls::rustls::pki_types::pem::PemObject;
use rondo_tls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rondo_tls::rustls::{ClientConfig, RootCertStore, ServerConfig, SupportedCipherSuite};
use rondo_tls::throwaway::Authority;

use crate::pair::{Pair, first_call};

#[allow(deprecated, reason = "it is the provider that the crate has")]
fn provider(
    suite: SupportedCipherSuite,
    group: &'static dyn SupportedKxGroup,
) -> Arc<CryptoProvider> {
    // rustls wants this one of every QUIC configuration.
    let cipher_suites = vec![suite, cipher_suite::TLS13_AES_128_GCM_SHA256];
    Arc::new(CryptoProvider { cipher_suites, kx_groups: vec![group], ..ring::default_provider() })
}

fn server(ca: &Authority, provider: Arc<CryptoProvider>) -> ServerConfig {
    let issued = ca.issue(&["10.0.0.2"]).unwrap();
    let chain = vec![CertificateDer::from_pem_slice(issued.certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(issued.key.as_bytes()).unwrap();
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let mut config = config.unwrap().with_no_client_auth().with_single_cert(chain, key).unwrap();
    config.ignore_client_order = true;
    (config.alpn_protocols, config.max_early_data_size) = (vec![b"h2".into()], 1000);
    config
}

fn client(ca: &Authority, provider: Arc<CryptoProvider>) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca.certificate().as_bytes()).unwrap()).unwrap();
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let mut config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
    config.enable_early_data = true;
    config
}

#[test]
fn each_cipher_works_with_key_updates_and_a_second_hello() {
    let ca = Authority::new().unwrap();
    for suite in [
        cipher_suite::TLS13_AES_128_GCM_SHA256,
        cipher_suite::TLS13_AES_256_GCM_SHA384,
        cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
    ] {
        // The builder's first hello has no share for this group, so the server asks again.
        let provider = provider(suite, kx_group::SECP256R1);
        let server = Tls::builder().rustls_server(server(&ca, provider.clone())).build().unwrap();
        for client in [ca.member(&[]).unwrap(), Tls::builder().rustls_client(client(&ca, provider))]
        {
            let mut pair = Pair::new(&client.update_keys_after(5).build().unwrap(), &server);
            for session in [pair.connect(), pair.connect()] {
                pair.echo(session, 200_000).unwrap();
            }
        }
    }
}

#[test]
fn sides_with_no_key_exchange_in_common_say_so() {
    let ca = Authority::new().unwrap();
    let client = client(&ca, provider(cipher_suite::TLS13_AES_128_GCM_SHA256, kx_group::X25519));
    let server = server(&ca, provider(cipher_suite::TLS13_AES_256_GCM_SHA384, kx_group::SECP256R1));
    let outcome =
        first_call(Tls::builder().rustls_client(client), Tls::builder().rustls_server(server));
    assert_eq!(outcome, Err(CloseReason::Refused(SessionRefusal::Tls(TlsFailure::Incompatible))));
}

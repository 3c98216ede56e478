//! From certificates, keys and names to rustls's configurations.

use std::net::SocketAddr;
use std::sync::Arc;

use ring::hmac;
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{cipher_suite, kx_group};
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig, quic};

use crate::names::Expected;
use crate::pem::Source;
use crate::{Builder, Error};

/// The protocol that both sides name with ALPN, so that no handshake of QUIC's passes for one.
const PROTOCOL: &[u8] = b"rondo/1";

/// A builder, and what has been read for it.
pub(crate) struct Loaded {
    pub(crate) builder: Builder,
    pub(crate) client: Option<Arc<ClientConfig>>,
    pub(crate) server: Option<Arc<ServerConfig>>,
    pub(crate) roots: Option<Arc<RootCertStore>>,
    pub(crate) reset_key: hmac::Key,
}

impl Loaded {
    /// `last` is what this replaces.
    pub(crate) fn new(builder: Builder, last: Option<&Self>) -> Result<Self, Error> {
        builder.server_name.as_deref().map(Expected::parse).transpose()?;
        let provider = provider();
        let identity =
            builder.identity.as_ref().map(|(chain, key)| load_identity(chain, key, &provider));
        let (identity, derived) = identity.transpose()?.unzip();
        let roots = (!builder.trust.is_empty()).then(|| load_roots(&builder.trust)).transpose()?;

        let client = match (&builder.client, &roots) {
            (Some(own), _) => Some(ClientConfig::clone(own)),
            (None, Some(roots)) => Some(client_config(&provider, roots, identity.clone())?),
            (None, None) => None,
        };
        let server = match (&builder.server, identity) {
            (Some(own), _) => Some(ServerConfig::clone(own)),
            (None, Some(identity)) => Some(server_config(&provider, roots.as_ref(), identity)?),
            (None, None) => None,
        };
        if client.is_none() && server.is_none() {
            return Err(Error::Empty);
        }
        let lasting =
            builder.reset_key.clone().or(derived).or(last.map(|last| last.reset_key.clone()));
        let random = || hmac::Key::generate(hmac::HMAC_SHA256, &ring::rand::SystemRandom::new());
        Ok(Self {
            client: client.map(fit_client).transpose()?,
            server: server.map(fit_server).transpose()?,
            roots,
            reset_key: lasting
                .map_or_else(random, Ok)
                .map_err(|_| Error::unusable("the system has no randomness"))?,
            builder,
        })
    }

    pub(crate) fn expected_name(&self, peer: SocketAddr) -> Result<Expected, Error> {
        let Builder { namer, server_name, .. } = &self.builder;
        match namer.as_ref().and_then(|name| name(peer)).as_ref().or(server_name.as_ref()) {
            Some(name) => Expected::parse(name),
            None => Ok(Expected::address(peer.ip())),
        }
    }

    pub(crate) fn update_after(&self) -> u64 {
        self.builder.update_after.unwrap_or(u64::MAX)
    }
}

/// AES-128 comes first, as it is the fastest wherever the processor has AES. P-384 is left out of the key
/// exchanges: a server that has it insists on it, and it makes a handshake several times as dear.
#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is quicker for small datagrams"
)]
fn provider() -> Arc<CryptoProvider> {
    let cipher_suites = vec![
        cipher_suite::TLS13_AES_128_GCM_SHA256,
        cipher_suite::TLS13_AES_256_GCM_SHA384,
        cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
    ];
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1];
    Arc::new(CryptoProvider {
        cipher_suites,
        kx_groups,
        ..rustls::crypto::ring::default_provider()
    })
}

/// HKDF (RFC 5869), so that the proofs show nothing of `secret`.
pub(crate) fn reset_key(secret: &[u8]) -> hmac::Key {
    let extracted = ring::hkdf::Salt::new(ring::hkdf::HKDF_SHA256, PROTOCOL).extract(secret);
    extracted.expand(&[b"reset"], hmac::HMAC_SHA256).expect("one block is not too long").into()
}

/// Gives the identity, and the reset key that follows from its private key.
fn load_identity(
    chain: &Source,
    key: &Source,
    provider: &CryptoProvider,
) -> Result<(Arc<SingleCertAndKey>, hmac::Key), Error> {
    let (mut certificates, der) = (chain.certificates()?, key.key()?);
    let signer = provider.key_provider.load_private_key(der.clone_key());
    let signer = signer.map_err(|_| Error::UnsupportedKey { from: key.name() })?;
    // Exports from PKCS#12 do not always put the key's own certificate first.
    let (mut own, mut unreadable) = (None, None);
    for (place, certificate) in certificates.iter().enumerate().rev() {
        match ParsedCertificate::try_from(certificate) {
            Ok(parsed) if signer.public_key() == Some(parsed.subject_public_key_info()) => {
                own = Some(place)
            }
            Ok(_) => {}
            Err(why) => {
                unreadable =
                    Some(Error::BadCertificate { from: chain.name(), why: why.to_string() })
            }
        }
    }
    let mismatch =
        || unreadable.unwrap_or(Error::KeyMismatch { key: key.name(), certificate: chain.name() });
    certificates[..=own.ok_or_else(mismatch)?].rotate_right(1);
    Ok((Arc::new(CertifiedKey::new(certificates, signer).into()), reset_key(der.secret_der())))
}

fn load_roots(sources: &[Source]) -> Result<Arc<RootCertStore>, Error> {
    let mut roots = RootCertStore::empty();
    for source in sources {
        for certificate in source.certificates()? {
            roots.add(certificate).map_err(|why| Error::BadCertificate {
                from: source.name(),
                why: why.to_string(),
            })?;
        }
    }
    Ok(Arc::new(roots))
}

fn client_config(
    provider: &Arc<CryptoProvider>,
    roots: &Arc<RootCertStore>,
    identity: Option<Arc<SingleCertAndKey>>,
) -> Result<ClientConfig, Error> {
    let config = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(Error::unusable)?
        .with_root_certificates(roots.clone());
    Ok(match identity {
        Some(identity) => config.with_client_cert_resolver(identity),
        None => config.with_no_client_auth(),
    })
}

fn server_config(
    provider: &Arc<CryptoProvider>,
    roots: Option<&Arc<RootCertStore>>,
    identity: Arc<SingleCertAndKey>,
) -> Result<ServerConfig, Error> {
    let verifier = match roots {
        // A client has one certificate and needs no hints, and those of a large bundle fill a flight.
        Some(roots) => WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
            .clear_root_hint_subjects()
            .build()
            .map_err(Error::unusable)?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    Ok(ServerConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(Error::unusable)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(identity))
}

/// Every session has a full handshake, and so fresh keys and a certificate that is checked anew.
fn fit_client(mut config: ClientConfig) -> Result<Arc<ClientConfig>, Error> {
    // A compressed chain would get past the check of its length.
    (config.alpn_protocols, config.cert_decompressors) = (vec![PROTOCOL.into()], Vec::new());
    (config.resumption, config.enable_early_data) = (Resumption::disabled(), false);
    let (config, name) = (Arc::new(config), std::net::Ipv4Addr::LOCALHOST.into());
    // Only a connection shows whether a configuration has TLS 1.3, and keys for QUIC.
    quic::ClientConnection::new(config.clone(), quic::Version::V1, name, Vec::new())
        .map_err(Error::unusable)?;
    Ok(config)
}

fn fit_server(mut config: ServerConfig) -> Result<Arc<ServerConfig>, Error> {
    // A compressed chain would get past the check of its length.
    (config.alpn_protocols, config.cert_decompressors) = (vec![PROTOCOL.into()], Vec::new());
    (config.session_storage, config.ticketer) =
        (Arc::new(NoServerSessionStorage {}), Arc::new(NoTickets));
    (config.send_tls13_tickets, config.max_early_data_size, config.send_half_rtt_data) =
        (0, 0, false);
    let config = Arc::new(config);
    quic::ServerConnection::new(config.clone(), quic::Version::V1, Vec::new())
        .map_err(Error::unusable)?;
    Ok(config)
}

/// Takes no ticket either, which a listener with the same configuration may have given out.
#[derive(Debug)]
struct NoTickets;

impl rustls::server::ProducesTickets for NoTickets {
    fn enabled(&self) -> bool {
        false
    }

    fn lifetime(&self) -> u32 {
        0
    }

    fn encrypt(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn decrypt(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }
}

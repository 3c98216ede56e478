//! Putting a caller's certificates where tonic's `Request::peer_certs` finds them.
//!
//! That is a `TlsConnectInfo`, which tonic lets nobody make but from a finished TLS connection. So once
//! for each session, two rustls connections shake hands in memory, and one shows the other the caller's
//! chain. **Nothing is proved by this, and nothing needs to be:** Rondo's own handshake has verified the
//! chain, and no byte of this one leaves the function. It has no keys, and so checks no signature.

use std::io;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};
use std::task::{Context, Poll, Waker};

use hashbrown::HashMap;
use rondo::tokio::BoxError;
use rondo::{CallInfo, Event, Identity, Router, SessionId};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::{CertifiedKey, Signer, SigningKey, SingleCertAndKey};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, DistinguishedName, ServerConfig,
    SignatureAlgorithm, SignatureScheme,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::transport::server::{Connected, TcpConnectInfo};

/// `TlsConnectInfo<TcpConnectInfo>`. To have that name, this crate would have to choose tonic's cryptography.
type Info = <tokio_rustls::server::TlsStream<InMemory> as Connected>::ConnectInfo;

/// A place for each open session whose peer has certificates. Its first call fills it.
#[derive(Default)]
pub(super) struct Cache(RwLock<HashMap<SessionId, Arc<OnceLock<Option<Info>>>>>);

impl Cache {
    pub(super) fn follow_sessions(self: Arc<Self>, router: Router) -> Router {
        router.watch(move |cx, event| {
            let sessions = || self.0.write().unwrap_or_else(PoisonError::into_inner);
            match event {
                Event::Accepted(session) | Event::Connected(session)
                    if cx.identity(session).is_some() =>
                {
                    sessions().insert(session, Arc::default());
                }
                Event::Closed(session, _) => drop(sessions().remove(&session)),
                _ => {}
            }
        })
    }

    #[inline]
    pub(super) fn of(&self, call: &CallInfo) -> Option<Info> {
        let identity = call.identity().filter(|identity| !identity.certificates.is_empty())?;
        let sessions = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let place = match sessions.get(&call.session()) {
            Some(place) if let Some(info) = place.get() => return info.clone(),
            // There is none if the session has just ended.
            place => place.cloned().unwrap_or_default(),
        };
        drop(sessions);
        let convert = || {
            convert(identity)
                .inspect_err(|error| tracing::error!(%error, "`peer_certs` will give nothing"))
                .ok()
        };
        place.get_or_init(convert).clone()
    }
}

#[cold]
fn convert(identity: &Identity) -> Result<Info, BoxError> {
    let chain = identity.certificates.iter().cloned().map(CertificateDer::from).collect();
    let shown = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, Arc::new(Keyless))));
    #[allow(deprecated, reason = "this handshake protects nothing")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let client = ClientConfig::builder_with_provider(Arc::clone(&provider))
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Keyless))
        .with_client_cert_resolver(Arc::clone(&shown) as _);
    let mut server = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_client_cert_verifier(Arc::new(Keyless))
        .with_cert_resolver(shown);
    server.send_tls13_tickets = 0;

    let mut client = ClientConnection::new(client.into(), std::net::Ipv4Addr::LOCALHOST.into())?;
    client.set_buffer_limit(None);
    let accepting = tokio_rustls::TlsAcceptor::from(Arc::new(server)).accept(InMemory(client));
    match pin!(accepting).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(accepted) => Ok(accepted?.connect_info()),
        Poll::Pending => Err("a handshake in memory has had to wait".into()),
    }
}

/// The client, as the socket that the server reads and writes. It answers at once.
pub(super) struct InMemory(ClientConnection);

impl Connected for InMemory {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        TcpConnectInfo { local_addr: None, remote_addr: None }
    }
}

impl AsyncRead for InMemory {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let len = self.0.write_tls(&mut buffer.initialize_unfilled())?;
        buffer.advance(len);
        // Nothing read would mean the end of the connection.
        if len == 0 { Poll::Pending } else { Poll::Ready(Ok(())) }
    }
}

impl AsyncWrite for InMemory {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        mut bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let len = self.0.read_tls(&mut bytes)?;
        self.0.process_new_packets().map_err(io::Error::other)?;
        Poll::Ready(Ok(len))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// Signs with nothing, and takes any signature.
#[derive(Debug)]
struct Keyless;

const SCHEME: SignatureScheme = SignatureScheme::ED25519;

impl SigningKey for Keyless {
    fn choose_scheme(&self, _: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        Some(Box::new(Self))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ED25519
    }
}

impl Signer for Keyless {
    fn sign(&self, _: &[u8]) -> Result<Vec<u8>, rustls::Error> {
        Ok(vec![0])
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}

/// The methods that rustls's two kinds of verifier have in common.
macro_rules! take_any_signature {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            Ok(HandshakeSignatureValid::assertion())
        }

        fn verify_tls13_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            Ok(HandshakeSignatureValid::assertion())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SCHEME]
        }
    };
}

impl ServerCertVerifier for Keyless {
    take_any_signature!();

    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for Keyless {
    take_any_signature!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }
}

#[test]
fn a_chain_as_long_as_a_handshake_can_carry_comes_through_whole() {
    let mut identity = Identity::default();
    identity.certificates = vec![vec![1; 500], vec![2; 20_000], vec![3; 6000]];
    let chain = convert(&identity).unwrap().peer_certs().unwrap();
    assert!(chain.iter().map(|certificate| &certificate[..]).eq(&identity.certificates));
}

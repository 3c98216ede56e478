//! The handle that endpoints share, and that can be given new certificates.

use std::net::SocketAddr;
use std::sync::{Arc, PoisonError, RwLock};

use rondo_session::protection::{self, Protection, TlsFailure};
use rustls::{ClientConfig, quic};

use crate::error::failure_of;
use crate::handshake::Handshake;
use crate::loaded::Loaded;
use crate::names::{Expected, UriVerifier};
use crate::offload::Offloaded;
use crate::{Builder, Error};

/// One side's certificates and trust. `into()` makes it the `tls` of an endpoint's `Config`.
///
/// Clones are the same one, so keep a clone to [`reload`](Self::reload) with.
#[derive(Clone)]
pub struct Tls(Arc<RwLock<Arc<Loaded>>>);

impl Tls {
    /// Starts with no certificate and no trust.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn new(loaded: Loaded) -> Self {
        Self(Arc::new(RwLock::new(Arc::new(loaded))))
    }

    /// Reads its files again. New handshakes use them, and open sessions go on as they are.
    ///
    /// # Errors
    /// As for [`Builder::build`]. Nothing has then changed.
    pub fn reload(&self) -> Result<(), Error> {
        self.replace(self.loaded().builder.clone())
    }

    /// The same with other settings.
    ///
    /// # Errors
    /// As for [`Builder::build`]. Nothing has then changed.
    pub fn replace(&self, settings: Builder) -> Result<(), Error> {
        let loaded = Arc::new(Loaded::new(settings, Some(&self.loaded()))?);
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = loaded;
        Ok(())
    }

    fn loaded(&self) -> Arc<Loaded> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Protection for Tls {
    fn connect(
        &self,
        peer: SocketAddr,
        parameters: &[u8],
    ) -> Result<Box<dyn protection::Handshake>, TlsFailure> {
        let loaded = self.loaded();
        let config = loaded.client.clone().ok_or(TlsFailure::NoTrust)?;
        let expected = loaded.expected_name(peer).map_err(|error| {
            tracing::warn!(%peer, %error, "cannot start a TLS handshake");
            TlsFailure::WrongName
        })?;
        let (config, name) = match expected {
            Expected::Host(name) => (config, name),
            Expected::Uri(uri) => {
                let (mut config, roots) = (ClientConfig::clone(&config), loaded.roots.clone());
                let algorithms = config.crypto_provider().signature_verification_algorithms;
                let verifier =
                    UriVerifier { uri, roots: roots.ok_or(TlsFailure::NoTrust)?, algorithms };
                config.dangerous().set_certificate_verifier(Arc::new(verifier));
                (Arc::new(config), peer.ip().into())
            }
        };
        let connection =
            quic::ClientConnection::new(config, quic::Version::V1, name, parameters.into());
        let connection = connection.map_err(|error| failure_of(&error))?;
        Ok(start(connection.into(), peer, &loaded))
    }

    fn accept(
        &self,
        peer: SocketAddr,
        parameters: &[u8],
    ) -> Result<Box<dyn protection::Handshake>, TlsFailure> {
        let loaded = self.loaded();
        let config = loaded.server.clone().ok_or(TlsFailure::NoIdentity)?;
        let connection = quic::ServerConnection::new(config, quic::Version::V1, parameters.into());
        let connection = connection.map_err(|error| failure_of(&error))?;
        Ok(start(connection.into(), peer, &loaded))
    }

    fn reset_proof(&self, subject: &[u8]) -> [u8; 16] {
        let tag = ring::hmac::sign(&self.loaded().reset_key, subject);
        std::array::from_fn(|at| tag.as_ref()[at])
    }
}

fn start(
    connection: quic::Connection,
    peer: SocketAddr,
    loaded: &Loaded,
) -> Box<dyn protection::Handshake> {
    let handshake = Box::new(Handshake::new(connection, peer, loaded.update_after()));
    match &loaded.builder.executor {
        Some(executor) => Box::new(Offloaded::new(handshake, executor.clone())),
        None => handshake,
    }
}

impl std::fmt::Debug for Tls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let loaded = self.loaded();
        f.debug_struct("Tls")
            .field("connects", &loaded.client.is_some())
            .field("accepts", &loaded.server.is_some())
            .finish_non_exhaustive()
    }
}

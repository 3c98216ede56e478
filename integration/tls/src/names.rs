//! The names in certificates: the one that a server must prove, and those that a peer has proved.

use std::net::IpAddr;
use std::sync::Arc;

use rondo_session::protection::Identity;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, DigitallySignedStruct, PeerIncompatible, RootCertStore, SignatureScheme,
};
use webpki::EndEntityCert;

use crate::Error;

/// What a server's certificate must have among its subject alternative names.
pub(crate) enum Expected {
    Host(ServerName<'static>),
    Uri(String),
}

impl Expected {
    pub(crate) fn parse(name: &str) -> Result<Self, Error> {
        if name.contains("://") {
            return Ok(Self::Uri(name.into()));
        }
        let host = ServerName::try_from(name.to_owned());
        host.map(Self::Host).map_err(|_| Error::BadName(name.into()))
    }

    pub(crate) fn address(ip: IpAddr) -> Self {
        Self::Host(ip.into())
    }
}

/// The names of the first of some certificates, which have been verified.
pub(crate) fn identity_of(certificates: &[CertificateDer<'_>]) -> Identity {
    let mut identity = Identity::default();
    if let Some(Ok(own)) = certificates.first().map(EndEntityCert::try_from) {
        identity.dns_names = own.valid_dns_names().map(Into::into).collect();
        identity.uris = own.valid_uri_names().map(Into::into).collect();
    }
    identity.certificates = certificates.iter().map(|der| der.to_vec()).collect();
    identity
}

/// Checks a server's chain as rustls's own verifier does, and then its URI in place of a host name.
#[derive(Debug)]
pub(crate) struct UriVerifier {
    pub(crate) uri: String,
    pub(crate) roots: Arc<RootCertStore>,
    pub(crate) algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for UriVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(own)?;
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        )?;
        let has_uri = EndEntityCert::try_from(own)
            .is_ok_and(|own| own.valid_uri_names().any(|uri| uri == self.uri));
        has_uri.then(ServerCertVerified::assertion).ok_or(CertificateError::NotValidForName.into())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(PeerIncompatible::Tls13RequiredForQuic.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

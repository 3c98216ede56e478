//! What can go wrong in setting TLS up, and what rustls's errors mean to a peer.

use std::io;

use rondo_session::protection::TlsFailure;
use rustls::{CertificateError, Error as RustlsError};

/// Why a [`Tls`](crate::Tls) was not made or changed. `from` names the file or the argument. No
/// error holds any part of a key.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say it all")]
pub enum Error {
    #[error("cannot read {from}")]
    #[non_exhaustive]
    Read { from: String, source: io::Error },
    #[error("{from} is not valid PEM: a block is cut short, or is not Base64")]
    #[non_exhaustive]
    Pem { from: String },
    #[error(
        "{from} holds no certificate in PEM; convert DER or PKCS#12 with `openssl x509 -inform der` or `openssl pkcs12`"
    )]
    #[non_exhaustive]
    NoCertificate { from: String },
    #[error(
        "{from} holds a certificate that cannot be parsed, or is not of X.509 version 3: {why}"
    )]
    #[non_exhaustive]
    BadCertificate { from: String, why: String },
    #[error("{from} holds no private key in PEM")]
    #[non_exhaustive]
    NoKey { from: String },
    #[error("the key in {from} is encrypted: remove its passphrase with `openssl pkey`")]
    #[non_exhaustive]
    EncryptedKey { from: String },
    #[error(
        "the key in {from} is damaged or unsupported: use RSA of 2048 to 4096 bits, ECDSA on P-256 or P-384, or Ed25519"
    )]
    #[non_exhaustive]
    UnsupportedKey { from: String },
    #[error("the key in {key} does not match the certificate in {certificate}")]
    #[non_exhaustive]
    KeyMismatch { key: String, certificate: String },
    #[error("the server's name must be a DNS name, an IP address or a URI, and {0:?} is none")]
    BadName(String),
    #[error("TLS needs a certificate to accept sessions with, or a CA to check servers against")]
    Empty,
    #[error("the TLS settings cannot be used: {0}")]
    Unusable(String),
}

impl Error {
    pub(crate) fn unusable(why: impl ToString) -> Self {
        Self::Unusable(why.to_string())
    }
}

pub(crate) fn failure_of(error: &RustlsError) -> TlsFailure {
    use CertificateError::*;
    match error {
        RustlsError::InvalidCertificate(error) => match error {
            Expired | ExpiredContext { .. } => TlsFailure::Expired,
            NotValidYet | NotValidYetContext { .. } => TlsFailure::NotYetValid,
            NotValidForName | NotValidForNameContext { .. } => TlsFailure::WrongName,
            // A trusted CA that merely has the issuer's name fails on the signature.
            UnknownIssuer | BadSignature => TlsFailure::UnknownIssuer,
            Revoked => TlsFailure::Revoked,
            InvalidPurpose | InvalidPurposeContext { .. } => TlsFailure::WrongPurpose,
            _ => TlsFailure::BadCertificate,
        },
        RustlsError::NoCertificatesPresented => TlsFailure::NoCertificate,
        RustlsError::PeerIncompatible(_) | RustlsError::NoApplicationProtocol => {
            TlsFailure::Incompatible
        }
        _ => TlsFailure::Invalid,
    }
}

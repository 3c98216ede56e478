//! Certificates for tests and benchmarks. Their CA's key lives only in memory.

use std::sync::atomic::{AtomicU64, Ordering};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ED25519,
    SanType,
};

use crate::{Builder, Error, Tls};

/// A new CA. Its keys are Ed25519, and its certificates do not expire.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    serial: AtomicU64,
}

/// A certificate and its private key, in PEM.
#[non_exhaustive]
pub struct Issued {
    /// The certificate.
    pub certificate: String,
    /// The key.
    pub key: String,
}

impl Authority {
    /// Makes one.
    ///
    /// # Errors
    /// If the system has no randomness to give.
    pub fn new() -> Result<Self, Error> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "throw-away CA");
        (params.is_ca, params.serial_number) =
            (IsCa::Ca(BasicConstraints::Unconstrained), Some(1.into()));
        let issuer = CertifiedIssuer::self_signed(params, new_key()?).map_err(Error::unusable)?;
        Ok(Self { issuer, serial: 2.into() })
    }

    /// Its own certificate, to [trust](Builder::trust).
    pub fn certificate(&self) -> String {
        self.issuer.pem()
    }

    /// A certificate for a client or a server with these DNS names, IP addresses and URIs.
    ///
    /// # Errors
    /// If a name is not ASCII.
    pub fn issue(&self, names: &[&str]) -> Result<Issued, Error> {
        let alternative = |&name: &&str| {
            let text = || name.try_into().map_err(|_| Error::BadName(name.into()));
            match name.parse() {
                Ok(address) => Ok(SanType::IpAddress(address)),
                Err(_) if name.contains("://") => text().map(SanType::URI),
                Err(_) => text().map(SanType::DnsName),
            }
        };
        let (mut params, key) = (CertificateParams::default(), new_key()?);
        params.distinguished_name.push(DnType::CommonName, "throw-away peer");
        params.subject_alt_names = names.iter().map(alternative).collect::<Result<_, _>>()?;
        params.serial_number = Some(self.serial.fetch_add(1, Ordering::Relaxed).into());
        let certificate = params.signed_by(&key, &self.issuer).map_err(Error::unusable)?;
        Ok(Issued { certificate: certificate.pem(), key: key.serialize_pem() })
    }

    /// The settings of a side that has such a certificate, and trusts this CA.
    ///
    /// # Errors
    /// As for [`issue`](Self::issue).
    pub fn member(&self, names: &[&str]) -> Result<Builder, Error> {
        let Issued { certificate, key } = self.issue(names)?;
        Ok(Tls::builder().identity(certificate, key).trust(self.certificate()))
    }
}

fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate_for(&PKCS_ED25519).map_err(Error::unusable)
}

impl std::fmt::Debug for Authority {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Issued {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Issued").field("certificate", &self.certificate).finish_non_exhaustive()
    }
}

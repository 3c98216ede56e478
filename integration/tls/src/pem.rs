//! Certificates and keys, from PEM as the usual tools write it.

use std::io::Read;
use std::path::PathBuf;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use zeroize::Zeroizing;

use crate::Error;

/// Far more than a bundle of every public CA, and an end to reading the wrong file.
const LONGEST_FILE: u64 = 16 << 20;

/// Where some PEM is.
#[derive(Clone)]
pub(crate) enum Source {
    File(PathBuf),
    /// The text, and what to call it in an error.
    Given(&'static str, Zeroizing<Vec<u8>>),
}

impl Source {
    pub(crate) fn given(what: &'static str, text: impl AsRef<[u8]>) -> Self {
        Self::Given(what, text.as_ref().to_vec().into())
    }

    pub(crate) fn name(&self) -> String {
        match self {
            Self::File(path) => {
                let name = path.display().to_string();
                // Somebody has passed the key itself where its path belongs.
                if name.contains("-----BEGIN") { "a path that is PEM text".into() } else { name }
            }
            Self::Given(what, _) => format!("the {what} that was given"),
        }
    }

    /// At least one.
    pub(crate) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, Error> {
        let text = self.text()?;
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        match all.map_err(|_| Error::Pem { from: self.name() })? {
            all if all.is_empty() => Err(Error::NoCertificate { from: self.name() }),
            all => Ok(all),
        }
    }

    /// The first, in PKCS#1, SEC1 or PKCS#8. The parser's errors can quote it, and so are dropped.
    pub(crate) fn key(&self) -> Result<Zeroizing<PrivateKeyDer<'static>>, Error> {
        let (text, from) = (self.text()?, self.name());
        if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
            return Err(Error::EncryptedKey { from });
        }
        PrivateKeyDer::from_pem_slice(text.as_bytes()).map(Zeroizing::new).map_err(|error| {
            match error {
                pem::Error::NoItemsFound => Error::NoKey { from },
                _ => Error::Pem { from },
            }
        })
    }

    fn text(&self) -> Result<Zeroizing<String>, Error> {
        match self {
            Self::Given(_, bytes) => Ok(tidy(bytes)),
            Self::File(path) => {
                let mut bytes = Zeroizing::new(Vec::with_capacity(16 << 10));
                std::fs::File::open(path)
                    .and_then(|file| file.take(LONGEST_FILE).read_to_end(&mut bytes))
                    .map_err(|source| Error::Read { from: self.name(), source })?;
                Ok(tidy(&bytes))
            }
        }
    }
}

/// Undoes what editors and shells do to PEM, so that each block's markers start their lines: UTF-16
/// and byte order marks, indentation, and files that were joined without a newline.
fn tidy(bytes: &[u8]) -> Zeroizing<String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units = char::decode_utf16(bytes.as_chunks().0.iter().copied().map(unit));
        units.map(|unit| unit.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
    };
    let text = Zeroizing::new(match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    });
    let text = Zeroizing::new(text.replace("-----BEGIN ", "\n-----BEGIN "));
    let mut tidied = Zeroizing::new(String::with_capacity(text.len() + 1));
    for line in text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()) {
        tidied.extend([line, "\n"]);
    }
    tidied
}

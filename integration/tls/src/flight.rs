//! A first look at a peer's handshake messages, for what rustls leaves to its caller.

use rondo_session::protection::TlsFailure;
use rustls::pki_types::CertificateDer;
use webpki::EndEntityCert;

/// The type of the message that has a side's chain (RFC 8446, 4.4.2).
const CERTIFICATE: u8 = 11;
const LONGEST_CHAIN: usize = 10;
/// A CA that is cross-signed, or is changing its key, has its subject in a chain more than once.
const MOST_REPEATS: usize = 2;

/// The first of these messages.
pub(crate) fn first_message(bytes: &[u8]) -> Option<&[u8]> {
    split_message(bytes).map(|(_, _, rest)| &bytes[..bytes.len() - rest.len()])
}

/// Refuses a chain that could take long to verify.
///
/// The verifier tries every path through the certificates, and paths multiply where subjects repeat.
/// A few dozen unsigned ones would hold the endpoint's thread for seconds.
pub(crate) fn check_chain(mut messages: &[u8]) -> Result<(), TlsFailure> {
    while !messages.is_empty() {
        let (kind, body, rest) = split_message(messages).ok_or(TlsFailure::Invalid)?;
        if kind == CERTIFICATE && !is_simple(&chain_of(body).ok_or(TlsFailure::Invalid)?) {
            return Err(TlsFailure::TooLong);
        }
        messages = rest;
    }
    Ok(())
}

fn is_simple(chain: &[CertificateDer<'_>]) -> bool {
    // One that cannot be parsed is in no path.
    let parsed =
        chain.iter().take(LONGEST_CHAIN).filter_map(|der| EndEntityCert::try_from(der).ok());
    let mut subjects: Vec<_> = parsed.map(|certificate| certificate.subject().to_vec()).collect();
    let count = subjects.len();
    subjects.sort_unstable();
    subjects.dedup();
    chain.len() <= LONGEST_CHAIN && count - subjects.len() <= MOST_REPEATS
}

fn chain_of(body: &[u8]) -> Option<Vec<CertificateDer<'_>>> {
    let (_context, rest) = split_vector(body, 1)?;
    let (mut entries, _) = split_vector(rest, 3)?;
    let mut chain = Vec::new();
    while !entries.is_empty() {
        let (certificate, rest) = split_vector(entries, 3)?;
        (_, entries) = split_vector(rest, 2)?;
        chain.push(certificate.into());
    }
    Some(chain)
}

/// Gives the first message's type and body, and what follows it.
fn split_message(bytes: &[u8]) -> Option<(u8, &[u8], &[u8])> {
    let (&kind, rest) = bytes.split_first()?;
    split_vector(rest, 3).map(|(body, rest)| (kind, body, rest))
}

/// Splits off a field that starts with its length, in `width` bytes.
fn split_vector(bytes: &[u8], width: usize) -> Option<(&[u8], &[u8])> {
    let (len, rest) = bytes.split_at_checked(width)?;
    rest.split_at_checked(len.iter().fold(0, |len, &byte| len << 8 | usize::from(byte)))
}

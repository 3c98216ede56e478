//! The frame that carries a TLS handshake, and the reasons for which one fails.

use super::fields::{Get, Put};

/// A chunk of one flight of a handshake, and what its sender has of the next.
///
/// The two sides take turns. The initiator's flights are 1, 3 and so on, and the acceptor's 2, 4
/// and so on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlightPart<'a> {
    /// The flight that the sender awaits. `bytes` are of the one before.
    pub awaited: u8,
    /// One bit for each chunk of the awaited flight that has arrived.
    pub received: u64,
    /// Whether the sender now waits for an answer.
    pub is_last: bool,
    /// The length of the whole flight.
    pub total: u16,
    /// `bytes` start so many [chunks](Self::CHUNK) into the flight.
    pub index: u8,
    /// A whole chunk, or the flight's last bytes. With none, the frame only reports.
    pub bytes: &'a [u8],
}

impl<'a> FlightPart<'a> {
    /// The length of a chunk, with which a datagram fits any path.
    pub const CHUNK: usize = 416;
    /// The longest flight, which has a bit of `received` for each chunk.
    pub const LONGEST_FLIGHT: usize = 64 * Self::CHUNK;

    pub(super) fn read(argument: u8, body: &'a [u8]) -> Option<Self> {
        let (block, bytes) = body.split_first_chunk::<12>()?;
        let mut get = Get::new(block);
        let ([awaited, index], total, received) = (get.bytes(), get.u16(), get.u64());
        Some(Self { awaited, received, is_last: argument & 1 == 1, total, index, bytes })
    }

    pub(super) fn write(&self, kind: u8, output: &mut [u8]) -> Option<usize> {
        let (block, rest) = output.split_first_chunk_mut::<16>()?;
        let len = u16::try_from(12 + self.bytes.len()).ok()?;
        rest.get_mut(..self.bytes.len())?.copy_from_slice(self.bytes);
        Put::new(block)
            .bytes([kind, self.is_last.into()])
            .u16(len)
            .bytes([self.awaited, self.index])
            .u16(self.total)
            .u64(self.received);
        Some(16 + self.bytes.len())
    }
}

/// Why one side gave a TLS handshake up. "The certificate" is the one that it was shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TlsFailure {
    /// A message broke the protocol, or was changed on the way. Unknown codes read as this.
    #[error("a message of the handshake is invalid, or was changed on the way")]
    Invalid = 0,
    /// The certificate, or one of its chain, has expired.
    #[error("the certificate has expired")]
    Expired = 1,
    /// It is not valid yet.
    #[error("the certificate is not valid yet: check the clocks")]
    NotYetValid = 2,
    /// It does not have the name that was expected.
    #[error("the certificate is not valid for the name that was expected")]
    WrongName = 3,
    /// No trusted authority has signed its chain.
    #[error("the certificate has an unknown issuer: check the trusted CAs, and the chain")]
    UnknownIssuer = 4,
    /// It has been revoked.
    #[error("the certificate has been revoked")]
    Revoked = 5,
    /// Its extended key usage does not allow this role.
    #[error("the certificate's extended key usage lacks serverAuth or clientAuth")]
    WrongPurpose = 6,
    /// It is unusable in another way.
    #[error("the certificate is malformed, is a CA's, or has a bad or unsupported signature")]
    BadCertificate = 7,
    /// The initiator showed none.
    #[error("a client certificate is required, and none was shown")]
    NoCertificate = 8,
    /// The two sides' settings have nothing in common.
    #[error("the two sides share no cipher suite, key exchange, signature scheme or protocol")]
    Incompatible = 9,
    /// A flight is over [`FlightPart::LONGEST_FLIGHT`], or its chain would take long to verify.
    #[error("a chain is over 26 KiB or 10 certificates, or repeats subjects: shorten it")]
    TooLong = 10,
    /// The handshake did not end in time.
    #[error("the handshake took too long")]
    TooSlow = 11,
    /// The acceptor offers no TLS.
    #[error("the peer does not speak TLS: turn that on there, with a version that has it")]
    PeerIsPlain = 12,
    /// The initiator has nothing to check a certificate against.
    #[error("no CA is trusted, so this endpoint can only accept sessions")]
    NoTrust = 13,
    /// The acceptor has no certificate to show.
    #[error("the endpoint has no certificate, so it can only connect")]
    NoIdentity = 14,
}

impl TlsFailure {
    pub(super) fn from_wire(code: u32) -> Self {
        use TlsFailure::*;
        let known = [
            Expired,
            NotYetValid,
            WrongName,
            UnknownIssuer,
            Revoked,
            WrongPurpose,
            BadCertificate,
            NoCertificate,
            Incompatible,
            TooLong,
            TooSlow,
            PeerIsPlain,
            NoTrust,
            NoIdentity,
        ];
        known.into_iter().find(|&failure| failure as u32 == code).unwrap_or(Invalid)
    }
}

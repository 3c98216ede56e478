//! rustls's QUIC packet keys, as a session's.

use rondo_session::protection::{KeyLimits, KeyPhase, PacketKeys};
use rustls::quic::{self, HeaderProtectionKey, PacketKey, PacketKeySet, Secrets};

pub(crate) struct Keys {
    /// These two never change (RFC 9001, 6.1).
    sealing_header: Box<dyn HeaderProtectionKey>,
    opening_header: Box<dyn HeaderProtectionKey>,
    previous: Option<Box<dyn PacketKey>>,
    current: PacketKeySet,
    /// Made ahead, so that a forged key phase takes no longer to reject (RFC 9001, 6.3).
    next: PacketKeySet,
    secrets: Secrets,
    limits: KeyLimits,
}

impl Keys {
    pub(crate) fn new(
        quic::Keys { local, remote }: quic::Keys,
        mut secrets: Secrets,
        update_after: u64,
    ) -> Self {
        let mut limits =
            KeyLimits::new(local.packet.confidentiality_limit(), remote.packet.integrity_limit());
        limits.update_after = limits.update_after.min(update_after);
        Self {
            sealing_header: local.header,
            opening_header: remote.header,
            previous: None,
            current: PacketKeySet { local: local.packet, remote: remote.packet },
            next: secrets.next_packet_keys(),
            secrets,
            limits,
        }
    }
}

impl PacketKeys for Keys {
    fn seal(&mut self, number: u64, header: &[u8], payload: &mut [u8]) -> Option<[u8; 16]> {
        self.current.local.encrypt_in_place(number, header, payload).ok()?.as_ref().try_into().ok()
    }

    fn open(&self, phase: KeyPhase, number: u64, header: &[u8], sealed: &mut [u8]) -> bool {
        let key = match phase {
            KeyPhase::Previous => self.previous.as_ref(),
            KeyPhase::Current => Some(&self.current.remote),
            KeyPhase::Next => Some(&self.next.remote),
        };
        let is_opened =
            key.unwrap_or(&self.next.remote).decrypt_in_place(number, header, sealed).is_ok();
        is_opened && key.is_some()
    }

    fn sealing_mask(&self, sample: &[u8; 16]) -> Option<[u8; 5]> {
        mask(&*self.sealing_header, sample)
    }

    fn opening_mask(&self, sample: &[u8; 16]) -> Option<[u8; 5]> {
        mask(&*self.opening_header, sample)
    }

    fn update(&mut self) {
        let next = std::mem::replace(&mut self.next, self.secrets.next_packet_keys());
        self.previous = Some(std::mem::replace(&mut self.current, next).remote);
    }

    fn discard_previous(&mut self) {
        self.previous = None;
    }

    fn limits(&self) -> KeyLimits {
        self.limits
    }
}

/// rustls only applies a mask, so this has it applied to a blank header of QUIC's short kind.
#[inline]
fn mask(key: &dyn HeaderProtectionKey, sample: &[u8; 16]) -> Option<[u8; 5]> {
    const FOUR_BYTE_NUMBER: u8 = 0x03;
    let (mut first, mut number) = (FOUR_BYTE_NUMBER, [0; 4]);
    key.encrypt_in_place(sample, &mut first, &mut number).ok()?;
    let [a, b, c, d] = number;
    Some([first ^ FOUR_BYTE_NUMBER, a, b, c, d])
}

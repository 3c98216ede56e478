//! Sealing and opening one session's datagrams, and changing its keys.
//!
//! A sealed datagram keeps its first 12 bytes in the clear, as they steer it. Then come the rest of
//! it and its flags, encrypted; the tag; and the masked trailer: a byte about the keys, and the low
//! 32 bits of its number.
//!
//! That number makes the nonce. It counts every datagram, which the packet number does not: an
//! untracked one repeats that.

use alloc::boxed::Box;
use core::panic::{RefUnwindSafe, UnwindSafe};

use packet_codec::wire::{Flags, Header};
use rtt_clock::{Instant, Nanos};

use super::replay::ReplayWindow;
use super::{KeyLimits, KeyPhase, PacketKeys};
use crate::settings::{MIN_DATAGRAM, PROTECTION_OVERHEAD};

const CLEAR_LEN: usize = 12;
const FLAGS_AT: usize = 1;
const TAG_LEN: usize = 16;
const TRAILER_LEN: usize = 5;
const _: () = assert!(1 + TAG_LEN + TRAILER_LEN == PROTECTION_OVERHEAD);

/// AES's block. A cipher takes longer over a part of one than over several whole ones.
const BLOCK: usize = 16;
/// ChaCha20's block, and four of AES's, which a processor encrypts side by side.
const WIDE_BLOCK: usize = 64;

const LEVEL: u8 = Flags::at_level(u8::MAX).bits();
const SECRET_FLAGS: u8 = Flags::TRACKED.bits() | Flags::ACK_NOW.bits();

/// In the trailer: flips with each update of the keys.
const KEY_PHASE: u8 = 0x04;
/// In the trailer: the sender has opened a datagram of this phase. It stands in for the
/// acknowledgement that RFC 9001, 6.1, wants before the next update.
const HAS_PHASE: u8 = 0x08;
/// The bits of that byte which header protection covers.
const MASKED: u8 = 0x1f;

/// The last keys are kept for so long, for the datagrams that the first of the new ones overtook.
const PREVIOUS_KEPT: Nanos = Nanos::from_secs(1);

/// The length of the note that ends each flight: a reset's proof, sealed under number zero.
pub(crate) const NOTE_LEN: usize = 16 + TAG_LEN;

/// A datagram that is authentic, and has not been read before.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Opened {
    /// How long it is without its protection.
    pub(crate) len: usize,
    /// Whether none of its level that was sent later has been read.
    pub(crate) is_newest: bool,
    number: u64,
    level: u8,
}

/// `next_number` only grows, and starts from one, so no nonce is used twice.
pub(crate) struct Channel {
    keys: Box<dyn PacketKeys>,
    limits: KeyLimits,
    next_number: u64,
    /// `KEY_PHASE` or zero.
    phase: u8,
    sealed_in_phase: u64,
    /// The lowest number that has been opened with the current keys, or `u64::MAX`.
    first_of_phase: u64,
    peer_has_phase: bool,
    discard_at: Instant,
    highest_opened: u64,
    forgeries: u64,
    normal: ReplayWindow,
    /// One for each level of fill, which any number of more urgent datagrams may overtake.
    fill: Option<Box<[ReplayWindow; 4]>>,
    /// What a reset must bear: this side's, and the peer's once its note has come.
    own_proof: [u8; 16],
    peer_proof: Option<[u8; 16]>,
}

// A panic in the keys leaves at worst a number unused.
impl UnwindSafe for Channel {}
impl RefUnwindSafe for Channel {}

impl Channel {
    /// Gives the channel, and the note that tells the peer of `own_proof`.
    pub(crate) fn new(
        mut keys: Box<dyn PacketKeys>,
        own_proof: [u8; 16],
    ) -> Option<(Self, [u8; NOTE_LEN])> {
        let mut sealed = own_proof;
        let tag = keys.seal(0, &[], &mut sealed)?;
        let channel = Self {
            limits: keys.limits(),
            keys,
            next_number: 1,
            phase: 0,
            sealed_in_phase: 1,
            first_of_phase: u64::MAX,
            peer_has_phase: false,
            discard_at: Instant::MAX,
            highest_opened: 0,
            forgeries: 0,
            normal: ReplayWindow::default(),
            fill: None,
            own_proof,
            peer_proof: None,
        };
        Some((channel, *[sealed, tag].as_flattened().first_chunk()?))
    }

    /// Reads the peer's note, and says whether it is authentic.
    pub(crate) fn open_note(&mut self, mut note: [u8; NOTE_LEN]) -> bool {
        let is_authentic = self.keys.open(KeyPhase::Current, 0, &[], &mut note);
        self.peer_proof = note.first_chunk().copied().filter(|_| is_authentic);
        is_authentic
    }

    pub(crate) fn own_proof(&self) -> [u8; 16] {
        self.own_proof
    }

    /// Whether a reset with this proof is the peer's.
    pub(crate) fn is_peer_proof(&self, proof: &[u8; 16]) -> bool {
        use subtle::ConstantTimeEq;
        self.peer_proof.is_some_and(|expected| expected.ct_eq(proof).into())
    }

    /// Whether any datagram of the peer has been opened.
    pub(crate) fn has_heard(&self) -> bool {
        self.highest_opened > 0
    }

    /// Whether the key is well past the point at which it is usually updated.
    pub(crate) fn is_wearing_out(&self) -> bool {
        self.sealed_in_phase > self.limits.confidentiality / 4 * 3
    }

    /// Seals the datagram of `len` bytes that `buffer` starts with, and gives its new length. `None`
    /// means that it must not be sent. That happens once a peer has ignored a key update for so long
    /// that the key is worn out, and the session then times out.
    #[inline]
    pub(crate) fn seal(&mut self, buffer: &mut [u8], len: usize) -> Option<usize> {
        if self.sealed_in_phase >= self.limits.update_after && self.peer_has_phase {
            self.update();
        }
        (len >= Header::LEN && self.sealed_in_phase < self.limits.confidentiality).then_some(())?;
        let len = pad(buffer, len)?;
        let (clear, rest) =
            buffer.get_mut(..len + PROTECTION_OVERHEAD)?.split_first_chunk_mut::<CLEAR_LEN>()?;
        let (rest, trailer) = rest.split_last_chunk_mut()?;
        let (payload, tag) = rest.split_last_chunk_mut()?;

        let number = self.next_number;
        (self.next_number, self.sealed_in_phase) = (number + 1, self.sealed_in_phase + 1);
        let [a, b, c, d] = (number as u32).to_le_bytes();
        let has_phase = if self.first_of_phase == u64::MAX { 0 } else { HAS_PHASE };
        let unmasked = [self.phase | has_phase, a, b, c, d];
        let mut header = *clear;
        let flags = &mut header[FLAGS_AT];
        *payload.last_mut()? = *flags & SECRET_FLAGS;
        *flags = *flags & LEVEL | Flags::PROTECTED.bits();
        clear[FLAGS_AT] = *flags;
        *tag = self.keys.seal(number, &associated(&header, unmasked[0]), payload)?;
        *trailer = apply(self.keys.sealing_mask(tag)?, unmasked);
        Some(len + PROTECTION_OVERHEAD)
    }

    /// Opens a datagram in place, which leaves it as its sender wrote it. It counts as read only
    /// once it is [noted](Self::note_read).
    ///
    /// Every datagram is decrypted before its number is looked at, so that the time taken shows
    /// nothing of the number (RFC 9001, 9.5).
    #[inline]
    pub(crate) fn open(&mut self, datagram: &mut [u8], now: Instant) -> Result<Opened, Unopened> {
        let len = datagram.len().checked_sub(PROTECTION_OVERHEAD).filter(|&len| len >= Header::LEN);
        let len = len.filter(|_| self.forgeries < self.limits.integrity).ok_or(Unopened::Forged)?;
        let Some((number, keys, phase)) = self.decrypt(datagram) else {
            self.forgeries += 1;
            return Err(Unopened::Forged);
        };
        self.highest_opened = self.highest_opened.max(number);
        self.follow_keys(phase, (number, keys), now);

        let level = datagram[FLAGS_AT] & LEVEL;
        datagram[FLAGS_AT] = level | datagram[len] & SECRET_FLAGS;
        let window = self.window(level);
        let opened = Opened { len, is_newest: window.is_newest(number), number, level };
        window.is_new(number).then_some(opened).ok_or(Unopened::Replayed)
    }

    /// Gives the datagram's number, its byte about the keys, and which of them opened it.
    #[inline]
    fn decrypt(&self, datagram: &mut [u8]) -> Option<(u64, u8, KeyPhase)> {
        let (clear, rest) = datagram.split_first_chunk_mut()?;
        let (sealed, trailer) = rest.split_last_chunk_mut()?;
        let [keys, low @ ..] = apply(self.keys.opening_mask(sealed.last_chunk()?)?, *trailer);
        let lead = u32::from_le_bytes(low).wrapping_sub(self.highest_opened as u32) as i32;
        let number = self.highest_opened.wrapping_add_signed(lead.into());
        let other = if number > self.first_of_phase { KeyPhase::Next } else { KeyPhase::Previous };
        let phase = if keys & KEY_PHASE == self.phase { KeyPhase::Current } else { other };
        let is_authentic = self.keys.open(phase, number, &associated(clear, keys), sealed);
        is_authentic.then_some((number, keys, phase))
    }

    #[inline]
    fn follow_keys(&mut self, phase: KeyPhase, (number, keys): (u64, u8), now: Instant) {
        match phase {
            KeyPhase::Previous => return,
            KeyPhase::Next => self.update(),
            KeyPhase::Current => {}
        }
        if self.first_of_phase == u64::MAX {
            self.discard_at = now + PREVIOUS_KEPT;
        } else if now >= self.discard_at {
            self.discard_at = Instant::MAX;
            self.keys.discard_previous();
        }
        self.first_of_phase = self.first_of_phase.min(number);
        self.peer_has_phase |= keys & HAS_PHASE != 0;
    }

    #[cold]
    fn update(&mut self) {
        self.keys.update();
        (self.phase, self.sealed_in_phase) = (self.phase ^ KEY_PHASE, 0);
        (self.first_of_phase, self.peer_has_phase) = (u64::MAX, false);
    }

    #[inline]
    pub(crate) fn note_read(&mut self, opened: Opened) {
        self.window(opened.level).insert(opened.number);
    }

    #[inline]
    fn window(&mut self, level: u8) -> &mut ReplayWindow {
        match level.min(4).checked_sub(1) {
            None => &mut self.normal,
            Some(index) => &mut self.fill.get_or_insert_default()[usize::from(index)],
        }
    }

    /// Goes on as if so many more datagrams had gone each way.
    #[cfg(test)]
    pub(crate) fn skip(&mut self, count: u64) {
        (self.next_number, self.highest_opened) =
            (self.next_number + count, self.highest_opened + count);
    }
}

/// Why a datagram is not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unopened {
    Forged,
    Replayed,
}

/// The longest datagram to write where one of `max_datagram` bytes can be sent. Its encrypted part
/// is a whole number of wide blocks, if the path is wide enough to spare the rest.
pub(crate) fn longest_unsealed(max_datagram: usize) -> usize {
    let most = max_datagram - PROTECTION_OVERHEAD;
    let aligned = most - encrypted_len(most) % WIDE_BLOCK;
    if aligned >= MIN_DATAGRAM { aligned } else { most }
}

/// How much is encrypted of a datagram that was written with `len` bytes.
#[inline]
fn encrypted_len(len: usize) -> usize {
    len - CLEAR_LEN + 1
}

/// Pads a datagram so that its encrypted part is whole blocks, and gives its new length. One that
/// some path might then not carry stays as it is.
#[inline]
fn pad(buffer: &mut [u8], len: usize) -> Option<usize> {
    let padded = len + encrypted_len(len).wrapping_neg() % BLOCK;
    if padded > MIN_DATAGRAM {
        return Some(len);
    }
    *buffer.get_mut(len..)?.first_chunk_mut()? = [0; BLOCK];
    Some(padded)
}

/// What is authenticated but not encrypted, as one block. The number is so already, as the nonce.
#[inline]
fn associated(clear: &[u8; CLEAR_LEN], keys: u8) -> [u8; BLOCK] {
    let mut block = [0; BLOCK];
    block[..CLEAR_LEN].copy_from_slice(clear);
    block[CLEAR_LEN..].copy_from_slice(&u32::from(keys).to_le_bytes());
    block
}

#[inline]
fn apply(mask: [u8; TRAILER_LEN], trailer: [u8; TRAILER_LEN]) -> [u8; TRAILER_LEN] {
    let ([keys_mask, number_mask @ ..], [keys, number @ ..]) = (mask, trailer);
    let [a, b, c, d] = (u32::from_le_bytes(number) ^ u32::from_le_bytes(number_mask)).to_le_bytes();
    [keys ^ (keys_mask & MASKED), a, b, c, d]
}

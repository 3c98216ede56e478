//! The header that starts every datagram.

use core::ops::BitOr;

use super::VERSION;
use super::fields::{Get, Put};

/// The secret that names a session. Its lowest bit tells the two directions apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Token(pub u64);

impl Token {
    /// The token of the opposite direction.
    #[inline]
    #[must_use]
    pub const fn reversed(self) -> Self {
        Self(self.0 ^ 1)
    }
}

/// A datagram's flags, and its priority level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags(u8);

impl Flags {
    /// No flag, at normal priority.
    pub const NONE: Self = Self(0);
    /// The datagram takes up its packet number, and is to be acknowledged.
    pub const TRACKED: Self = Self(0x08);
    /// The acknowledgement must not wait for data to ride on.
    pub const ACK_NOW: Self = Self(0x10);
    /// The datagram ends with a CRC32C of all that precedes it.
    pub const CRC: Self = Self(0x20);
    /// All of the datagram after its token is encrypted, and it ends with a tag and a number.
    pub const PROTECTED: Self = Self(0x40);
    /// The datagram belongs to no open session: it is a connect, challenge, refusal or reset.
    pub const CONTROL: Self = Self(0x80);

    const LEVEL: u8 = 0x07;

    /// No flag, at RC3 level `level` (0 is normal).
    #[inline]
    pub const fn at_level(level: u8) -> Self {
        Self(level & Self::LEVEL)
    }

    /// The RC3 level; 0 is normal.
    #[inline]
    pub const fn level(self) -> u8 {
        self.0 & Self::LEVEL
    }

    /// The byte on the wire.
    #[inline]
    pub const fn bits(self) -> u8 {
        self.0
    }

    /// Whether every flag of `other` is set.
    #[inline]
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Flags {
    type Output = Self;
    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The header of a datagram. Its layout is the same in every version of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The version of the format that follows.
    pub version: u8,
    /// The flags and the priority level.
    pub flags: Flags,
    /// Which of the endpoints behind the destination address this is for.
    pub to_shard: u8,
    /// Which of the endpoints behind the source address sent it.
    pub from_shard: u8,
    /// The session's token for this direction.
    pub token: Token,
    /// The packet number.
    pub number: u64,
}

impl Header {
    /// The size on the wire.
    pub const LEN: usize = 20;
    /// In place of a shard: whichever the receiving host picks.
    pub const ANY_SHARD: u8 = 0xff;

    /// The header of a control datagram that answers this one.
    #[must_use]
    pub fn answer(&self, from_shard: u8) -> Self {
        Self {
            version: VERSION,
            flags: Flags::CONTROL | Flags::CRC,
            to_shard: self.from_shard,
            from_shard,
            token: self.token.reversed(),
            number: self.number,
        }
    }

    /// The header of a datagram that may be cut short, as ICMP quotes one. No CRC is checked.
    #[inline]
    pub fn peek(datagram: &[u8]) -> Option<Self> {
        datagram.first_chunk().map(Self::read)
    }

    #[inline]
    pub(super) fn read(block: &[u8; Self::LEN]) -> Self {
        let mut get = Get::new(block);
        Self {
            version: get.u8(),
            flags: Flags(get.u8()),
            to_shard: get.u8(),
            from_shard: get.u8(),
            token: Token(get.u64()),
            number: get.u64(),
        }
    }

    #[inline]
    pub(super) fn write(&self, block: &mut [u8; Self::LEN]) {
        Put::new(block)
            .bytes([self.version, self.flags.0, self.to_shard, self.from_shard])
            .u64(self.token.0)
            .u64(self.number);
    }
}

//! What both sides know of the format, which the README lays out.

use rondo::Method;

use crate::Error;

pub(crate) const GET: Method = Method(0x4b00);
pub(crate) const PUT: Method = Method(0x4b01);
pub(crate) const DELETE: Method = Method(0x4b02);
pub(crate) const INCR: Method = Method(0x4b03);
pub(crate) const MULTI_GET: Method = Method(0x4b04);

/// The application error that answers a get of a missing key.
pub(crate) const NOT_FOUND: u16 = 0;
/// In a multi-get's reply, the length of a missing value.
pub(crate) const MISSING: u32 = u32::MAX;

/// The length that goes in front of a key.
#[inline]
pub(crate) fn key_prefix(key: &[u8]) -> Result<[u8; 2], Error> {
    u16::try_from(key.len()).map(u16::to_le_bytes).map_err(|_| Error::KeyTooLong)
}

/// The prefixed key at the front of `bytes`, and the rest.
#[inline]
pub(crate) fn split_key(bytes: &[u8]) -> Result<(&[u8], &[u8]), Error> {
    let (len, rest) = bytes.split_first_chunk().ok_or(Error::Malformed)?;
    rest.split_at_checked(u16::from_le_bytes(*len).into()).ok_or(Error::Malformed)
}

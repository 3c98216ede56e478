//! The bytes of a datagram that a transport may read, to choose a receive queue.
//!
//! Their places are the same in every version of the wire format.

use crate::Priority;

/// The offset of the byte whose [`LEVEL_MASK`] bits hold the datagram's priority level.
pub const LEVEL_OFFSET: usize = 1;
/// The bits that hold the level. They are zero in normal traffic.
pub const LEVEL_MASK: u8 = 0x07;
/// The offset of the byte that names the shard, among the endpoints behind one address, that the
/// datagram is for.
pub const SHARD_OFFSET: usize = 2;
/// The offset of the byte that names the shard which sent the datagram. An error that quotes the
/// datagram is for that shard.
pub const SOURCE_SHARD_OFFSET: usize = 3;
/// In place of a shard: any will do. Spread these by the source's address and port.
pub const ANY_SHARD: u8 = 0xff;

/// The priority that a datagram says it has. One too short to say is normal.
#[inline]
pub fn priority(payload: &[u8]) -> Priority {
    Priority::from_level(payload.get(LEVEL_OFFSET).map_or(0, |byte| byte & LEVEL_MASK))
}

//! The types that a hub's owner chooses, and the services that it may lend.

use core::net::SocketAddr;

use packet_codec::wire::Refusal;

use super::message::{Buffer, InlineBuffer};
use super::storage::{Bounded, Storage, Tables};
use crate::handshake::CloseReason;

/// The program that a hub runs in. [`Bounded`] and `Heap` are ready-made hosts, whose tags are
/// `u64`s. A type of your own can bring other buffers and tags, and state that callbacks reach
/// through [`Sessions::host`](super::Sessions::host).
#[expect(unused_variables, reason = "the names are the documentation")]
pub trait Host {
    /// Where the hub keeps its tables.
    type Storage: Storage;
    /// What holds a message of over 90 bytes. Shorter ones lie in their call's record.
    type Buffer: Buffer;
    /// The host's own data in each call's record, which comes back with the call's completion.
    type Tag: Copy + Default;

    /// Asks for the first `bytes` of `value` to be fetched into the cache. The hub does so for a
    /// session that it is about to use, once it has too many for them all to stay there.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn prefetch<T>(value: &T, bytes: usize) {}

    /// Tells of something that is worth a line in a log.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn log(&self, peer: SocketAddr, notice: Notice) {}
}

/// What a hub has to [say](Host::log) about a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// It opened the session that this side asked for.
    Connected,
    /// This side opened the session that it asked for.
    Accepted,
    /// This side declined to.
    Refused(Refusal),
    /// It gave up the TLS handshake that it had begun.
    Withdrawn(Refusal),
    /// This host stood still for so long that the session is being opened again.
    Reconnecting,
    /// A request of its that had stopped arriving was refused, to make room.
    Evicted,
    /// Its session has followed it here, from this address.
    Moved(SocketAddr),
    /// Its session ended.
    Ended(CloseReason),
}

impl<const SESSIONS: usize, const ENTRIES: usize, const KIB: usize> Host
    for Bounded<SESSIONS, ENTRIES, KIB>
{
    type Storage = Self;
    type Buffer = InlineBuffer<KIB>;
    type Tag = u64;
}

#[cfg(feature = "alloc")]
impl Host for crate::storage::Heap {
    type Storage = Self;
    type Buffer = alloc::vec::Vec<u8>;
    type Tag = u64;
}

pub(super) type StoreOf<H> = <<H as Host>::Storage as Tables>::Store;
pub(super) type ListOf<H, T> = <<H as Host>::Storage as Tables>::List<T>;
pub(super) type QueueOf<H, T> = <<H as Host>::Storage as Tables>::Queue<T>;
pub(super) type MapOf<H, K, V> = <<H as Host>::Storage as Tables>::Map<K, V>;
pub(super) type Owned<H, T> = <<H as Host>::Storage as Tables>::Owned<T>;

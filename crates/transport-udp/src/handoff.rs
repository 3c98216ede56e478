//! What reaches one shard of a group, and belongs to another.
//!
//! The kernel steers a GRO batch by its first datagram, so the replies of one peer to two shards
//! can arrive together. It steers an ICMP error by a hash.

use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Wake;

use rondo_transport::{Datagram, Report};

use crate::bell::Bell;

/// One datagram, held apart from the socket that it came on.
pub(crate) struct Parcel {
    payload: Vec<u8>,
    from: SocketAddr,
    to: Option<IpAddr>,
    is_marked: bool,
}

impl Parcel {
    pub(crate) fn of(datagram: &Datagram<'_>) -> Self {
        let Datagram { payload, from, to, is_marked, .. } = *datagram;
        Self { payload: payload.to_vec(), from, to, is_marked }
    }

    /// It has no timestamp, as each shard has a clock of its own.
    pub(crate) fn open(&self) -> Datagram<'_> {
        let mut datagram = Datagram::new(&self.payload, self.from);
        (datagram.to, datagram.is_marked) = (self.to, self.is_marked);
        datagram
    }
}

pub(crate) enum Item {
    Datagram(Parcel),
    Report(Report),
}

/// One shard's inbox, and the bell that wakes it.
pub(crate) struct Handoff {
    items: Mutex<VecDeque<Item>>,
    /// As many as the shard's own socket holds.
    limit: usize,
    /// Spares a spinning shard the lock.
    has_items: AtomicBool,
    pub(crate) bell: Arc<Bell>,
}

impl Handoff {
    pub(crate) fn new(limit: usize) -> io::Result<Self> {
        Ok(Self { items: Mutex::default(), limit, has_items: false.into(), bell: Bell::new()? })
    }

    /// Says whether there was room.
    pub(crate) fn push(&self, item: Item) -> bool {
        let mut items = self.items.lock().unwrap_or_else(PoisonError::into_inner);
        let has_room = items.len() < self.limit;
        if has_room {
            items.push_back(item);
            self.has_items.store(true, Ordering::Release);
            drop(items);
            self.bell.wake_by_ref();
        }
        has_room
    }

    #[inline]
    pub(crate) fn has_items(&self) -> bool {
        self.has_items.load(Ordering::Acquire)
    }

    pub(crate) fn take(&self) -> VecDeque<Item> {
        let mut items = self.items.lock().unwrap_or_else(PoisonError::into_inner);
        self.has_items.store(false, Ordering::Release);
        std::mem::take(&mut items)
    }
}

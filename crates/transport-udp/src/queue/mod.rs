//! Datagrams waiting to be sent, laid end to end and gathered into GSO batches.

#[cfg(test)]
mod tests;

use std::io;
use std::net::SocketAddr;

use arrayvec::ArrayVec;
use rondo_transport::steering::{LEVEL_MASK, LEVEL_OFFSET, SHARD_OFFSET};

use crate::direct::Ends;
use crate::ports::Way;
use crate::sys::{MAX_MESSAGES, Outgoing};

/// The limit of every kernel that has GSO. Before Linux 5.16 the IP and UDP headers had to fit into
/// so many segments too.
const MAX_SEGMENTS: usize = 64;
const MAX_HEADERS_LEN: usize = 40 + 8;
/// After the kernel has refused a batch for a peer, so many of that peer's datagrams go singly.
const SINGLES_AFTER_REFUSAL: u32 = 4096;
/// With its headers a batch stays within the 64 KiB that a device takes whole.
const MAX_BATCH_LEN: usize = 65_400;

/// How a datagram is to be sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Envelope {
    pub(crate) ends: Ends,
    pub(crate) tos: Option<u8>,
    pub(crate) way: Way,
    pub(crate) may_batch: bool,
}

/// What the datagrams of a batch share.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    envelope: Envelope,
    /// A receiver on this host steers a whole batch by its first datagram.
    steering: [u8; 2],
}

/// Datagrams of `segment` bytes, of which the last may be shorter.
struct Batch {
    key: Key,
    start: usize,
    end: usize,
    segment: usize,
    count: usize,
    /// Whether the kernel refused it whole, so that it goes a datagram at a time.
    is_split: bool,
}

impl Batch {
    /// Whether no datagram of `len` bytes can be added, by the kernel's rules.
    #[inline]
    fn is_closed_to(&self, len: usize) -> bool {
        let batch_len = self.end - self.start;
        len > self.segment
            || batch_len != self.count * self.segment
            || MAX_HEADERS_LEN + batch_len + len > MAX_SEGMENTS * self.segment
            || batch_len + len > MAX_BATCH_LEN
    }
}

pub(crate) struct Queue {
    bytes: Box<[u8]>,
    end: usize,
    batches: ArrayVec<Batch, MAX_MESSAGES>,
    gso: bool,
    /// The last peer whose route refused a batch, and how many more of its datagrams go singly.
    /// Another route may take batches, and this one may come to.
    refused: Option<(SocketAddr, u32)>,
    has_warned: bool,
    /// Datagrams that the kernel refused.
    pub(crate) failed: u64,
}

impl Queue {
    pub(crate) fn new(mtu: usize, gso: bool) -> Self {
        let bytes = vec![0; MAX_BATCH_LEN + 2 * mtu].into();
        Self {
            bytes,
            end: 0,
            batches: ArrayVec::new(),
            gso,
            refused: None,
            has_warned: false,
            failed: 0,
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub(crate) fn len(&self) -> u64 {
        self.batches.iter().map(|batch| batch.count as u64).sum()
    }

    /// Whether it is time to flush before writing up to `room` bytes. One batch's worth is enough to
    /// spread the cost of the call, stays in the cache, and sets the receiver to work early.
    #[inline]
    pub(crate) fn wants_flush(&self, room: usize) -> bool {
        let last_len = self.batches.last().map_or(0, |last| last.end - last.start);
        !self.has_room(room) || last_len + room > MAX_BATCH_LEN
    }

    #[inline]
    pub(crate) fn has_room(&self, room: usize) -> bool {
        !self.batches.is_full() && self.end + room <= self.bytes.len()
    }

    /// Lets `write` fill up to `room` bytes, which [`has_room`](Self::has_room) has vouched for.
    #[inline]
    pub(crate) fn push(
        &mut self,
        mut envelope: Envelope,
        room: usize,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) {
        let start = self.end;
        let len = write(&mut self.bytes[start..start + room]).min(room);
        if len == 0 {
            return;
        }
        self.end += len;
        if let Some((peer, singles_left @ 1..)) = &mut self.refused
            && *peer == envelope.ends.peer
        {
            (*singles_left, envelope.may_batch) = (*singles_left - 1, false);
        }
        let byte = |at| self.bytes[start..self.end].get(at).copied().unwrap_or(0);
        let key = Key { envelope, steering: [byte(LEVEL_OFFSET) & LEVEL_MASK, byte(SHARD_OFFSET)] };
        match self.batches.last_mut() {
            Some(last)
                if self.gso && envelope.may_batch && last.key == key && !last.is_closed_to(len) =>
            {
                last.end = self.end;
                last.count += 1;
            }
            _ => {
                let end = self.end;
                self.batches.push(Batch {
                    key,
                    start,
                    end,
                    segment: len,
                    count: 1,
                    is_split: false,
                });
            }
        }
    }

    /// Adds a copy of the last datagram for another of the transport's ports, if there is room.
    pub(crate) fn repeat_last_on(&mut self, port: u8) {
        let Some(last) = self.batches.last() else { return };
        let (mut envelope, start) =
            (last.key.envelope, last.start + (last.count - 1) * last.segment);
        let datagram = self.bytes[start..last.end].to_vec();
        envelope.way.port = port;
        if self.has_room(datagram.len()) {
            self.push(envelope, datagram.len(), |buffer| {
                buffer.copy_from_slice(&datagram);
                datagram.len()
            });
        }
    }

    /// Offers everything to `send`, which acts as `sendmmsg` does, until that would block. Every
    /// other outcome uses up or splits a batch, so the loop cannot spin.
    pub(crate) fn flush(&mut self, mut send: impl FnMut(&[Outgoing<'_>]) -> io::Result<usize>) {
        while let Some(first) = self.batches.first() {
            let was_split = first.is_split;
            let mut messages = ArrayVec::<_, MAX_MESSAGES>::new();
            if was_split {
                let datagrams = self.bytes[first.start..first.end].chunks(first.segment);
                messages.extend(datagrams.take(MAX_MESSAGES).map(|bytes| message(first, bytes)));
            } else {
                let whole = self.batches.iter().map(|b| message(b, &self.bytes[b.start..b.end]));
                messages.extend(whole);
            }
            let outcome = send(&messages);
            drop(messages);
            match outcome {
                Ok(0) => return,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Ok(sent) if was_split => {
                    self.note_refused_batch();
                    self.remove_datagrams(sent);
                }
                Ok(sent) => drop(self.batches.drain(..sent)),
                Err(error) => self.handle_refusal(&error),
            }
        }
        self.end = 0;
    }

    #[cold]
    fn handle_refusal(&mut self, error: &io::Error) {
        let first = &mut self.batches[0];
        let blames_gso = matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL));
        // `EMSGSIZE` is about the full datagrams: a short one at the end may still pass.
        let too_long = error.raw_os_error() == Some(libc::EMSGSIZE);
        if (blames_gso || too_long) && first.count > 1 && !first.is_split {
            first.is_split = true;
            return;
        }
        let lost = if first.is_split && first.count > 1 { first.count - 1 } else { first.count };
        // What is left is no evidence against GSO.
        first.is_split = false;
        // A full device queue is congestion, and a datagram that is too long is how a session finds
        // its path's MTU. Neither is a fault.
        let is_routine = too_long || error.raw_os_error() == Some(libc::ENOBUFS);
        if !is_routine && !std::mem::replace(&mut self.has_warned, true) {
            let peer = first.key.envelope.ends.peer;
            tracing::warn!(%error, %peer, bytes = first.segment, "the kernel refused a datagram; later ones are only counted");
        }
        self.failed += lost as u64;
        self.remove_datagrams(lost);
    }

    /// The kernel took singly what it had refused as a batch.
    #[cold]
    fn note_refused_batch(&mut self) {
        let peer = self.batches[0].key.envelope.ends.peer;
        if self.refused.replace((peer, SINGLES_AFTER_REFUSAL)).is_none() {
            tracing::warn!(%peer, "the kernel refused a GSO batch: sending such datagrams singly");
        }
    }

    fn remove_datagrams(&mut self, count: usize) {
        let first = &mut self.batches[0];
        first.count -= count;
        first.start += count * first.segment;
        if first.count == 0 {
            self.batches.remove(0);
        }
    }
}

#[inline]
fn message<'a>(batch: &Batch, bytes: &'a [u8]) -> Outgoing<'a> {
    let Envelope { ends, tos, way, .. } = batch.key.envelope;
    let segment = (bytes.len() > batch.segment).then_some(batch.segment as u16);
    Outgoing { bytes, segment, peer: ends.peer, source: ends.local, tos, way }
}

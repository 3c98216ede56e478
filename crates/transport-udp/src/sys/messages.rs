//! Sending and receiving, each by the cheapest call that can do the job.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use arrayvec::ArrayVec;
use socket2::Socket;

use super::encoding::{Control, Icmp, Name, Notes};
use crate::ports::Way;

/// The most messages in one system call.
pub(crate) const MAX_MESSAGES: usize = 32;

/// One datagram, or a run of them for the kernel to cut apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Outgoing<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) segment: Option<u16>,
    pub(crate) peer: SocketAddr,
    pub(crate) source: Option<IpAddr>,
    /// In place of the socket's own.
    pub(crate) tos: Option<u8>,
    /// Decides which socket is given it.
    pub(crate) way: Way,
}

/// What a `msghdr` points to.
struct Parts {
    vector: libc::iovec,
    name: Name,
    control: Control,
}

#[inline]
fn header(vector: &mut libc::iovec, name: &mut Name, control: &mut Control) -> libc::mmsghdr {
    // SAFETY: all zeros is a valid `mmsghdr`. Some C libraries give it private padding.
    let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
    let message = &mut header.msg_hdr;
    (message.msg_iov, message.msg_iovlen) = (vector, 1);
    if name.len > 0 {
        (message.msg_name, message.msg_namelen) = (name.bytes.as_mut_ptr().cast(), name.len);
    }
    message.msg_control = control.bytes.as_mut_ptr().cast();
    message.msg_controllen = control.len as _;
    header
}

/// It takes only the addresses of `name` and `control`, so a slot that gets no message is not
/// brought into the cache.
#[inline]
fn receiving_header(
    vector: &mut libc::iovec,
    name: &mut [u8],
    control: &mut [u8],
) -> libc::mmsghdr {
    // SAFETY: all zeros is a valid `mmsghdr`. Some C libraries give it private padding.
    let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
    let message = &mut header.msg_hdr;
    (message.msg_iov, message.msg_iovlen) = (vector, 1);
    (message.msg_name, message.msg_namelen) = (name.as_mut_ptr().cast(), name.len() as _);
    (message.msg_control, message.msg_controllen) =
        (control.as_mut_ptr().cast(), control.len() as _);
    header
}

/// Sends the first few of `messages`, and says how many. A `connected` socket needs no addresses.
pub(crate) fn send(
    socket: &Socket,
    connected: bool,
    messages: &[Outgoing<'_>],
) -> io::Result<usize> {
    let mut parts = ArrayVec::<Parts, MAX_MESSAGES>::new();
    for message in messages.iter().take(MAX_MESSAGES) {
        let mut control = Control::EMPTY;
        if let Some(size) = message.segment {
            control.push_segment(size);
        }
        if let Some(tos) = message.tos {
            control.push_tos(message.peer, tos);
        }
        if let Some(source) = message.source.filter(|_| !connected) {
            control.push_source(source);
        }
        let name = if connected { Name::default() } else { Name::new(message.peer) };
        let (iov_base, iov_len) = (message.bytes.as_ptr().cast_mut().cast(), message.bytes.len());
        parts.push(Parts { vector: libc::iovec { iov_base, iov_len }, name, control });
    }
    let mut headers = ArrayVec::<_, MAX_MESSAGES>::new();
    headers.extend(parts.iter_mut().map(|p| header(&mut p.vector, &mut p.name, &mut p.control)));
    let fd = socket.as_raw_fd();
    // SAFETY: each header points into `parts` and `messages`, with their true lengths, and both
    // outlive the call. The kernel writes only to the headers.
    let sent = unsafe {
        match &mut headers[..] {
            [libc::mmsghdr { msg_hdr: one, .. }] if one.msg_controllen == 0 => {
                let (bytes, name) = (*one.msg_iov, one.msg_name.cast());
                libc::sendto(fd, bytes.iov_base, bytes.iov_len, 0, name, one.msg_namelen).min(1)
            }
            all => libc::sendmmsg(fd, all.as_mut_ptr(), all.len() as _, 0) as isize,
        }
    };
    usize::try_from(sent).map_err(|_| io::Error::last_os_error())
}

/// Takes the next entry of a socket's error queue, unless that is empty. If it is ICMP's, this gives
/// it with the destination of the datagram that it quotes, and the start of that datagram.
pub(crate) fn read_error<'a>(
    socket: &Socket,
    quote: &'a mut [u8],
) -> Option<Option<(Icmp, SocketAddr, &'a [u8])>> {
    // The error comes last, after all that a received datagram would bring.
    #[repr(align(8))]
    struct Room([u8; 512]);
    let (mut room, mut name) = (Room([0; 512]), Name::default());
    let mut vector = libc::iovec { iov_base: quote.as_mut_ptr().cast(), iov_len: quote.len() };
    let mut message = receiving_header(&mut vector, &mut name.bytes, &mut room.0).msg_hdr;
    // SAFETY: the header points to `quote`, `name` and `room`, with their true lengths. They are
    // plain bytes, which nothing else uses during the call.
    let len = unsafe { libc::recvmsg(socket.as_raw_fd(), &mut message, libc::MSG_ERRQUEUE) };
    let quote = quote.get(..usize::try_from(len).ok()?)?;
    let icmp = room.0.get(..message.msg_controllen as _).and_then(Icmp::find);
    Some(icmp.zip(name.address()).map(|(icmp, peer)| (icmp, peer, quote)))
}

/// One received datagram, or a run of them that GRO joined.
pub(crate) struct Incoming<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) from: SocketAddr,
    pub(crate) notes: Notes,
    pub(crate) truncated: bool,
}

#[derive(Clone, Copy)]
struct Slot {
    name: Name,
    control: Control,
    len: usize,
    flags: libc::c_int,
}

/// The buffers that messages are received into. Pages that no message reaches stay uncommitted.
pub(crate) struct Inbox {
    bytes: Box<[u8]>,
    slot_len: usize,
    slots: Box<[Slot]>,
}

impl Inbox {
    pub(crate) fn new(count: usize, slot_len: usize) -> Self {
        assert!(count <= MAX_MESSAGES);
        let slot = Slot { name: Name::default(), control: Control::EMPTY, len: 0, flags: 0 };
        Self { bytes: vec![0; count * slot_len].into(), slot_len, slots: vec![slot; count].into() }
    }

    /// Reads one datagram and nothing about it. The socket must be connected and have GRO off.
    #[inline]
    pub(crate) fn read_bare(&mut self, socket: &Socket) -> io::Result<&[u8]> {
        let buffer = &mut self.bytes[..self.slot_len];
        // SAFETY: the kernel writes at most `buffer.len()` bytes.
        let len =
            unsafe { libc::recv(socket.as_raw_fd(), buffer.as_mut_ptr().cast(), buffer.len(), 0) };
        Ok(&buffer[..usize::try_from(len).map_err(|_| io::Error::last_os_error())?])
    }

    /// Reads up to `count` messages, and says how many.
    pub(crate) fn read(&mut self, socket: &Socket, count: usize) -> io::Result<usize> {
        let mut vectors = ArrayVec::<_, MAX_MESSAGES>::new();
        for buffer in self.bytes.chunks_exact_mut(self.slot_len).take(count) {
            vectors
                .push(libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() });
        }
        let mut headers = ArrayVec::<_, MAX_MESSAGES>::new();
        for (vector, Slot { name, control, .. }) in vectors.iter_mut().zip(&mut self.slots) {
            headers.push(receiving_header(vector, &mut name.bytes, &mut control.bytes));
        }
        let fd = socket.as_raw_fd();
        // SAFETY: each header points to a buffer and a slot of its own, with their true lengths.
        // They are plain bytes, which nothing else uses during the call.
        let read = unsafe {
            match &mut headers[..] {
                [one] => {
                    let len = libc::recvmsg(fd, &mut one.msg_hdr, 0);
                    one.msg_len = len as _;
                    if len < 0 { -1 } else { 1 }
                }
                all => {
                    libc::recvmmsg(fd, all.as_mut_ptr(), all.len() as _, 0, std::ptr::null_mut())
                }
            }
        };
        let read = usize::try_from(read).map_err(|_| io::Error::last_os_error())?;
        for (slot, header) in self.slots.iter_mut().zip(&headers[..read]) {
            (slot.len, slot.flags) = (header.msg_len as usize, header.msg_hdr.msg_flags);
            slot.control.len = header.msg_hdr.msg_controllen as _;
        }
        Ok(read)
    }

    /// A message of the last [`read`](Self::read), unless what came with it is incomplete.
    #[inline]
    pub(crate) fn message(&self, index: usize) -> Option<Incoming<'_>> {
        let slot = self.slots.get(index).filter(|slot| slot.flags & libc::MSG_CTRUNC == 0)?;
        Some(Incoming {
            bytes: &self.bytes[index * self.slot_len..][..slot.len],
            from: slot.name.address()?,
            notes: slot.control.notes()?,
            truncated: slot.flags & libc::MSG_TRUNC != 0,
        })
    }
}

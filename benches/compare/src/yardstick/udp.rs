//! The kernel's floor: datagrams on loopback with no protocol at all, both sides busy-polling.

use std::io;
use std::net::UdpSocket;
use std::os::fd::AsRawFd;

use rondo_compare::load::{Load, Mode, Tally};
use rondo_compare::pair::{self, LOOPBACK, Server};

/// A 32 B message and a modest header.
const SMALL_DATAGRAM: usize = 48;
const BURST: usize = 32;
const ADDRESS: usize = size_of::<libc::sockaddr_in>();
const SMALL_IN_FLIGHT: usize = 128;
/// The UDP payload of a 1500 B packet.
const SEGMENT: usize = 1472;
/// As many segments as one send can take.
const TRAIN: usize = 44 * SEGMENT;
const TRAINS_IN_FLIGHT: usize = 8;

pub fn run(load: Load) -> anyhow::Result<()> {
    anyhow::ensure!(!load.mode.is_long_echo(), "the bare UDP echo has no messages of this size");
    let socket = UdpSocket::bind(LOOPBACK)?;
    set_option(&socket, libc::SOL_SOCKET, libc::SO_RCVBUF, 4 << 20)?;
    if pair::is_server() {
        println!("{}", socket.local_addr()?);
        if load.mode == Mode::Sockets {
            socket.set_nonblocking(true)?;
            serve(&socket, load.mode);
        }
        socket.connect(socket.peek_from(&mut [0])?.1)?;
        socket.recv(&mut [0])?;
        set_option(&socket, libc::SOL_UDP, libc::UDP_GRO, (load.mode == Mode::Bulk).into())?;
        socket.send(&[0])?;
        socket.set_nonblocking(true)?;
        serve(&socket, load.mode);
    }
    let (_server, address) = Server::start_twin()?;
    if load.mode == Mode::Sockets {
        return take_turns(&address, load);
    }
    socket.connect(address)?;
    socket.send(&[0])?;
    socket.recv(&mut [0])?;
    socket.set_nonblocking(true)?;
    let mut tally = Tally::start(load);
    match load.mode {
        Mode::Latency => ping(&socket, &mut tally)?,
        Mode::Bulk => stream(&socket, &mut tally)?,
        _ => flood(&socket, &mut tally),
    }
    tally.print(if load.mode == Mode::Bulk { SEGMENT } else { SMALL_DATAGRAM })
}

fn serve(socket: &UdpSocket, mode: Mode) -> ! {
    let mut buffer = vec![0; 1 << 16];
    let mut burst = if mode == Mode::Sockets { Burst::with_addresses() } else { Burst::new() };
    loop {
        if matches!(mode, Mode::Rate | Mode::Sockets) {
            let received = burst.receive(socket);
            burst.send(socket, received);
        } else if let Ok(length) = socket.recv(&mut buffer) {
            let segments = [(length / SEGMENT) as u8];
            let _ = socket.send(if mode == Mode::Bulk { &segments } else { &buffer[..length] });
        }
    }
}

fn ping(socket: &UdpSocket, tally: &mut Tally) -> io::Result<()> {
    let mut datagram = [0; SMALL_DATAGRAM];
    while tally.running() {
        socket.send(&datagram)?;
        while socket.recv(&mut datagram).is_err() {}
        tally.add(1);
    }
    Ok(())
}

fn flood(socket: &UdpSocket, tally: &mut Tally) {
    let (mut burst, mut room) = (Burst::new(), SMALL_IN_FLIGHT);
    while tally.running() {
        if room >= BURST {
            room -= burst.send(socket, BURST);
        }
        let echoed = burst.receive(socket);
        room += echoed;
        tally.add(echoed);
    }
}

/// Keeps one datagram in flight on each of many connected sockets, and reads them in turn.
fn take_turns(server: &str, load: Load) -> anyhow::Result<()> {
    let mut datagram = [0; SMALL_DATAGRAM];
    let open = |_| {
        let socket = UdpSocket::bind(LOOPBACK)?;
        socket.connect(server)?;
        socket.set_nonblocking(true)?;
        socket.send(&datagram).map(|_| socket)
    };
    let sockets = (0..load.mode.sockets()).map(open).collect::<io::Result<Vec<_>>>()?;
    let mut tally = Tally::start(load);
    while tally.running() {
        let mut echoed = 0;
        for socket in &sockets {
            if socket.recv(&mut datagram).is_ok() {
                echoed += 1;
                socket.send(&datagram)?;
            }
        }
        tally.add(echoed);
    }
    tally.print(SMALL_DATAGRAM)
}

/// Sends trains of segments one way; the server answers each with the count that it got.
fn stream(socket: &UdpSocket, tally: &mut Tally) -> io::Result<()> {
    set_option(socket, libc::SOL_UDP, libc::UDP_SEGMENT, SEGMENT as libc::c_int)?;
    let (train, mut unanswered) = (vec![1; TRAIN], 0);
    while tally.running() {
        if unanswered < TRAINS_IN_FLIGHT * TRAIN {
            unanswered += socket.send(&train).unwrap_or(0);
        }
        let mut count = [0];
        let segments = socket.recv(&mut count).map_or(0, |_| usize::from(count[0]));
        unanswered -= segments * SEGMENT;
        tally.add(segments);
    }
    Ok(())
}

fn set_option(socket: &UdpSocket, level: i32, name: i32, value: libc::c_int) -> io::Result<()> {
    let (pointer, length) = ((&raw const value).cast(), size_of_val(&value) as libc::socklen_t);
    // SAFETY: the pointer and the length describe `value`.
    let status = unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, pointer, length) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Small datagrams for `sendmmsg` and `recvmmsg`. The headers point into the other vectors,
/// which are never touched again.
struct Burst {
    headers: Vec<libc::mmsghdr>,
    _parts: Vec<libc::iovec>,
    _datagrams: Vec<[u8; SMALL_DATAGRAM]>,
    _addresses: Vec<[u8; ADDRESS]>,
}

impl Burst {
    fn new() -> Self {
        let mut datagrams = vec![[0; SMALL_DATAGRAM]; BURST];
        let mut parts: Vec<_> = (datagrams.iter_mut())
            .map(|bytes| libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() })
            .collect();
        let header = |part: &mut libc::iovec| {
            // SAFETY: all zeros is a header with no address, data or control messages.
            let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
            (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (part, 1);
            header
        };
        Self {
            headers: parts.iter_mut().map(header).collect(),
            _parts: parts,
            _datagrams: datagrams,
            _addresses: Vec::new(),
        }
    }

    /// For a socket that is not connected: each datagram is sent to where it was received from.
    fn with_addresses() -> Self {
        let (mut burst, mut addresses) = (Self::new(), vec![[0; ADDRESS]; BURST]);
        for (header, address) in burst.headers.iter_mut().zip(&mut addresses) {
            header.msg_hdr.msg_name = address.as_mut_ptr().cast();
            header.msg_hdr.msg_namelen = ADDRESS as libc::socklen_t;
        }
        Self { _addresses: addresses, ..burst }
    }

    fn send(&mut self, socket: &UdpSocket, count: usize) -> usize {
        if count == 0 {
            return 0;
        }
        let headers = self.headers[..count].as_mut_ptr();
        // SAFETY: there are `count` headers, and `self` owns what they point to.
        unsafe { libc::sendmmsg(socket.as_raw_fd(), headers, count as u32, 0) }.max(0) as usize
    }

    fn receive(&mut self, socket: &UdpSocket) -> usize {
        let (headers, no_timeout) = (self.headers.as_mut_ptr(), std::ptr::null_mut());
        // SAFETY: there are `BURST` headers, and `self` owns what they point to.
        unsafe { libc::recvmmsg(socket.as_raw_fd(), headers, BURST as u32, 0, no_timeout) }.max(0)
            as usize
    }
}

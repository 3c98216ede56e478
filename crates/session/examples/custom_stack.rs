//! A client and a server on `std`'s UDP sockets, composed from the algorithm crates alone.
//!
//! The client sends 200 KiB, and the server answers with those bytes reversed. Each side drops
//! every seventh datagram that it should send. The sessions use `Fixed` storage and the messages
//! lie in arrays, so the stack itself allocates nothing, and the threads need large stacks.

use std::error::Error;
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind::{TimedOut, WouldBlock};
use std::net::{SocketAddr, UdpSocket};
use std::sync::LazyLock;

use packet_codec::wire::{self, Frame, Frames, Header, Label};
use rondo_session::congestion::Timely;
use rondo_session::{
    Allow, Arrival, CloseReason, Counters, Fixed, Gate, Grant, Payloads, Session, Settings, SlotId,
    Verdict, write_reset,
};
use rtt_clock::{Instant, Nanos};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const KIB: usize = 256;
const DATAGRAM: usize = 1472;
const REVERSE: u16 = 1;
/// What a default socket buffer surely holds.
const GRANT: Grant = Grant { credit: 32, fill_credit: 0 };

fn settings() -> Settings {
    let mut settings = Settings::default();
    // One call at a time, so that one buffer each way is enough.
    (settings.slots, settings.max_message) = (1, (KIB << 10) as u32);
    settings.peer_timeout = Nanos::from_secs(10);
    settings
}

fn now() -> Instant {
    static START: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
    Instant::ZERO + START.elapsed().into()
}

/// A gate with a random key. The standard library's hasher is seeded by the operating system.
fn gate() -> Gate {
    let [high, low] = [0, 1].map(|half| u128::from(RandomState::new().hash_one(half)));
    Gate::new((high << 64 | low).to_le_bytes())
}

/// A socket that loses every seventh datagram.
struct Lossy {
    socket: UdpSocket,
    sent: u64,
}

impl Lossy {
    fn bind() -> Result<Self> {
        Ok(Self { socket: UdpSocket::bind("127.0.0.1:0")?, sent: 0 })
    }

    fn send(&mut self, to: SocketAddr, write: impl FnOnce(&mut [u8]) -> usize) -> Result<()> {
        let mut datagram = [0; DATAGRAM];
        let len = write(&mut datagram);
        self.sent += u64::from(len > 0);
        if len > 0 && !self.sent.is_multiple_of(7) {
            self.socket.send_to(&datagram[..len], to)?;
        }
        Ok(())
    }

    fn receive(&self, buffer: &mut [u8], until: Instant) -> Result<Option<(usize, SocketAddr)>> {
        self.socket.set_read_timeout(Some((until - now()).max(Nanos::from_micros(1)).into()))?;
        match self.socket.recv_from(buffer) {
            Err(error) if matches!(error.kind(), WouldBlock | TimedOut) => Ok(None),
            received => Ok(Some(received?)),
        }
    }
}

/// A session holds no payload: it names ranges of the host's buffers.
struct Buffer {
    bytes: [u8; KIB << 10],
    len: usize,
}

impl Buffer {
    const EMPTY: Self = Self { bytes: [0; KIB << 10], len: 0 };

    fn set(&mut self, bytes: &[u8]) {
        self.len = bytes.len();
        self.bytes[..bytes.len()].copy_from_slice(bytes);
    }

    fn get(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}

impl Payloads for Buffer {
    fn message(&self, _: SlotId) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// One end of one session.
struct Stack {
    socket: Lossy,
    peer: SocketAddr,
    session: Session<Fixed<64, KIB>>,
    timely: Timely,
    incoming: Buffer,
    outgoing: Buffer,
    /// The slot of a message that is whole in `incoming`.
    arrived: Option<u16>,
}

impl Stack {
    fn new(
        socket: Lossy,
        peer: SocketAddr,
        session: Session<Fixed<64, KIB>>,
        timely: Timely,
    ) -> Self {
        let (incoming, outgoing) = (Buffer::EMPTY, Buffer::EMPTY);
        Self { socket, peer, session, timely, incoming, outgoing, arrived: None }
    }

    /// Runs the session until a message has arrived, and gives its slot; or until the session ends.
    fn next_message(&mut self) -> Result<std::result::Result<u16, CloseReason>> {
        let mut datagram = [0; DATAGRAM];
        loop {
            self.session.handle_timeout(now(), &mut self.timely);
            while let Some(next) = self.session.poll_transmit(now(), Allow::Data, &mut self.timely)
            {
                self.socket.send(self.peer, |buffer| {
                    self.session.write(next, buffer, now(), GRANT, &self.timely, &self.outgoing)
                })?;
            }
            if let Some(end) = self.arrived.take().map(Ok).or(self.session.closed().map(Err)) {
                return Ok(end);
            }
            let deadline = self.session.poll_deadline(now());
            if let Some((len, from)) = self.socket.receive(&mut datagram, deadline)?
                && let Ok((header, frames)) = wire::parse(&datagram[..len])
                && (from, header.token) == (self.peer, self.session.receive_token())
            {
                self.read(&header, frames)?;
            }
        }
    }

    fn read(&mut self, header: &Header, frames: Frames<'_>) -> Result<()> {
        let time = now();
        let arrival = Arrival::stamped(time, time);
        if self.session.handle_header(header, &arrival).is_err() {
            return Ok(());
        }
        for frame in frames {
            let Ok(frame) = frame else { return Ok(()) };
            let mut judge = |session: &mut Session<_>| {
                session.handle_frame(header, &frame, &arrival, &mut self.timely, |_| {})
            };
            let mut verdict = judge(&mut self.session);
            if let Verdict::Announced { id, len } = verdict {
                if !self.session.admit(id) {
                    return Err("the peer sent a message over the limit that it agreed to".into());
                }
                self.incoming.len = len as usize;
                verdict = judge(&mut self.session);
            }
            match verdict {
                Verdict::Request { slot, bytes, .. } | Verdict::Reply { slot, bytes, .. } => {
                    self.incoming.set(bytes);
                    self.arrived = Some(slot);
                }
                Verdict::Store { id, offset, bytes, completes } => {
                    self.incoming.bytes[offset as usize..][..bytes.len()].copy_from_slice(bytes);
                    self.arrived = completes.map(|_| id.index).or(self.arrived);
                }
                Verdict::Goodbye => {
                    // Past the lossy wrapper: this side will not be here to say it again.
                    let mut reset = [0; DATAGRAM];
                    let len = write_reset(&mut reset, header, 0);
                    self.socket.socket.send_to(&reset[..len], self.peer)?;
                }
                Verdict::Invalid => return Ok(()),
                _ => {}
            }
        }
        self.session.handle_end(header, &arrival);
        Ok(())
    }
}

/// Serves one session. Its gate goes with it, so its cookie cannot be used again.
fn server(mut socket: Lossy) -> Result<Counters> {
    let (gate, settings, mut datagram) = (gate(), settings(), [0; DATAGRAM]);
    let mut stack = loop {
        let patience = now() + settings.peer_timeout;
        let (len, from) = socket.receive(&mut datagram, patience)?.ok_or("no client came")?;
        let Ok((header, frames)) = wire::parse(&datagram[..len]) else { continue };
        match frames.clone().next() {
            Some(Ok(Frame::Connect(hello))) => socket.send(from, |buffer| {
                gate.write_challenge(buffer, from, &header, &hello, &settings, GRANT, now())
            })?,
            Some(Ok(Frame::Confirm(hello))) => {
                let Some(admitted) = gate.admit(from, &header, &hello, now()) else { continue };
                let mut timely = Timely::default();
                let session = Session::accept(&settings, &admitted, DATAGRAM, now(), &mut timely);
                let mut stack = Stack::new(socket, from, session, timely);
                stack.read(&header, frames)?;
                break stack;
            }
            _ => {}
        }
    };
    loop {
        match stack.next_message()? {
            Ok(slot) => {
                stack.outgoing.set(stack.incoming.get());
                stack.outgoing.get().reverse();
                stack.session.reply(slot, Label::default(), stack.outgoing.len);
            }
            Err(CloseReason::PeerClosed) => return Ok(stack.session.counters()),
            Err(reason) => return Err(reason.into()),
        }
    }
}

fn client(server: SocketAddr) -> Result<Counters> {
    let session = Session::connect(&settings(), gate().nonce(), now());
    let mut stack = Stack::new(Lossy::bind()?, server, session, Timely::default());
    for len in [5, 200 << 10] {
        let request: Vec<u8> = (0..len).map(|index| (index % 251) as u8).collect();
        stack.outgoing.set(&request);
        stack.session.call(REVERSE, len)?;
        stack.next_message()??;
        assert!(stack.incoming.get().iter().eq(request.iter().rev()), "the reply is wrong");
        println!("{len} bytes came back reversed");
    }
    stack.session.close();
    assert_eq!(stack.next_message()?, Err(CloseReason::Closed));
    Ok(stack.session.counters())
}

fn main() -> Result<()> {
    let socket = Lossy::bind()?;
    let address = socket.socket.local_addr()?;
    let serving = std::thread::Builder::new().stack_size(16 << 20).spawn(|| server(socket))?;
    let calling =
        std::thread::Builder::new().stack_size(16 << 20).spawn(move || client(address))?;
    for (side, thread) in [("client", calling), ("server", serving)] {
        let counters = thread.join().map_err(|_| format!("the {side} panicked"))??;
        let Counters { datagrams_sent, retransmits, .. } = counters;
        println!("the {side} wrote {datagrams_sent} datagrams and repaired {retransmits} losses");
        assert!(retransmits > 0, "the loss never struck");
    }
    Ok(())
}

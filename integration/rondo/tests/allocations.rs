//! What the endpoint asks of the allocator. Counting replaces the global allocator, so these tests
//! have a binary of their own. The transport is a pair of queues in memory, on a manual clock.

use std::sync::atomic::{AtomicBool, Ordering};

use allocation_counter::{AllocationInfo, measure};
use packet_codec::wire::{self, Flags, Frame, Header, Hello, Parameters, Token, Writer};
use rondo::transport::memory::{ManualClock, MemoryTransport};
use rondo::transport::{Priority, Receive, Transmit};
use rondo::{
    App, CallError, Config, Context, Endpoint, Message, Method, Nanos, Request, SessionId,
    Transport,
};

const ECHO: Method = Method(1);
/// Answers with new bytes, as many as the request has, while it still holds the request.
const MIRROR: Method = Method(2);

#[derive(Default)]
struct Counter {
    completed: usize,
    reply_bytes: usize,
}

impl App for Counter {
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, body: Message<'_>) {
        match request.method() {
            MIRROR => cx.reply(request, vec![1; body.len()]),
            _ => cx.reply(request, body),
        }
    }

    fn on_completion(&mut self, _: &mut Context, _: u64, result: Result<Message<'_>, CallError>) {
        self.completed += 1;
        self.reply_bytes += result.unwrap().len();
    }
}

/// An endpoint, and what has been allocated and freed on its behalf.
struct Side {
    endpoint: Endpoint<MemoryTransport>,
    app: Counter,
    total: AllocationInfo,
    peak_bytes: i64,
}

impl Side {
    fn new(transport: MemoryTransport) -> Self {
        let endpoint = Endpoint::new(transport, Config::default()).unwrap();
        Self { endpoint, app: Counter::default(), total: AllocationInfo::default(), peak_bytes: 0 }
    }

    fn count(&mut self, work: impl FnOnce(&mut Endpoint<MemoryTransport>, &mut Counter)) {
        let step = measure(|| work(&mut self.endpoint, &mut self.app));
        self.peak_bytes = self.peak_bytes.max(self.total.bytes_current + step.bytes_max as i64);
        self.total += step;
    }

    fn poll(&mut self) -> bool {
        let mut moved = false;
        self.count(|endpoint, app| moved = endpoint.poll(app));
        moved
    }
}

struct Pair {
    clock: ManualClock,
    client: Side,
    server: Side,
}

impl Pair {
    fn new() -> Self {
        let clock = ManualClock::default();
        let (mut near, mut far) = MemoryTransport::pair_on(&clock);
        fill_and_drain(&mut near, &mut far);
        fill_and_drain(&mut far, &mut near);
        Self { clock, client: Side::new(near), server: Side::new(far) }
    }

    fn connect(&mut self) -> SessionId {
        let (peer, mut session) = (self.server.endpoint.local_addr(), None);
        self.client.count(|endpoint, _| session = endpoint.connect(peer).ok());
        session.unwrap()
    }

    fn step(&mut self) -> bool {
        self.clock.advance(Nanos::from_micros(1));
        self.client.poll() | self.server.poll()
    }

    fn rest(&mut self, seconds: u64) {
        for _ in 0..seconds * 20 {
            self.clock.advance(Nanos::from_millis(50));
            while self.step() {}
        }
    }

    /// Makes one call of each length on each session, all at once, and runs until they complete.
    fn exchange(&mut self, sessions: &[SessionId], method: Method, requests: &[&[u8]]) {
        let expected = self.client.app.completed + sessions.len() * requests.len();
        self.client.count(|endpoint, _| {
            for &session in sessions {
                for &request in requests {
                    endpoint.call(session, method, request, 0).unwrap();
                }
            }
        });
        while self.client.app.completed < expected {
            self.step();
        }
    }

    fn allocations(&self) -> [u64; 2] {
        [&self.client, &self.server].map(|side| side.total.count_total)
    }
}

/// Has the transport allocate all its packet buffers, so that they count as nobody's.
fn fill_and_drain(from: &mut MemoryTransport, to: &mut MemoryTransport) {
    let (room, tx) = (to.limits().receive_datagrams, from.split().1);
    let mut route = tx.route(to.local_addr(), None).unwrap();
    for _ in 0..2 * room {
        tx.send(&mut route, Priority::NORMAL, |buffer| buffer.len()).unwrap();
        tx.flush();
    }
    while !to.split().0.receive(|_| {}) {}
    // A flush is when the sender takes its buffers back.
    tx.send(&mut route, Priority::NORMAL, |_| 1).unwrap();
    tx.flush();
    to.split().0.receive(|_| {});
}

#[test]
fn warm_small_calls_allocate_nothing() {
    for (len, depth) in [(0, 1), (32, 1), (32, 1024), (200, 128), (1396, 16)] {
        let (mut pair, request) = (Pair::new(), vec![7; len]);
        let (sessions, requests) = ([pair.connect(), pair.connect()], vec![&request[..]; depth]);
        let run = |pair: &mut Pair| {
            // Long enough for every timer of a busy session to fire.
            for _ in 0..120 {
                pair.exchange(&sessions, ECHO, &requests);
                pair.clock.advance(Nanos::from_millis(10));
            }
            pair.allocations()
        };
        let warm = run(&mut pair);
        assert!(!warm.contains(&0));
        assert_eq!(run(&mut pair), warm, "{depth} calls of {len} bytes at once");
    }
}

#[test]
fn connects_from_unproven_addresses_allocate_nothing() {
    let Pair { mut client, mut server, .. } = Pair::new();
    let (rx, tx) = client.endpoint.transport_mut().split();
    let mut route = tx.route(server.endpoint.local_addr(), None).unwrap();
    let parameters =
        Parameters { slots: 1, max_datagram: 1472, idle_timeout_millis: 1, ..Default::default() };
    let hello = Hello { parameters, ..Hello::default() };
    let mut answers = 0;
    for nonce in 0..10_000 {
        // A connect, and a confirmation with a cookie that is only a guess.
        for (flags, to_shard, frame) in [
            (Flags::CONTROL | Flags::CRC, Header::ANY_SHARD, Frame::Connect(hello)),
            (Flags::TRACKED, 0, Frame::Confirm(hello)),
        ] {
            let (version, token) = (wire::VERSION, Token(nonce));
            let header = Header { version, flags, to_shard, from_shard: 0, token, number: 1 };
            tx.send(&mut route, Priority::NORMAL, |buffer| Writer::single(buffer, &header, &frame))
                .unwrap();
        }
        tx.flush();
        server.poll();
        rx.receive(|_| answers += 1);
        if nonce == 2 {
            // The transport's own lists have their size by now.
            server.total = AllocationInfo::default();
        }
    }
    assert_eq!((answers, server.total.count_total), (20_000, 0));
}

#[test]
fn an_idle_session_takes_at_most_2_kib_also_after_it_has_been_busy() {
    const SESSIONS: usize = 20_000;
    let check = |pair: &mut Pair, when: &str| {
        // Past a keepalive, and the freeing of tables and spare buffers.
        pair.rest(20);
        for (name, side) in [("client", &pair.client), ("server", &pair.server)] {
            let each = side.total.bytes_current as usize / side.endpoint.session_count();
            println!("{when}: {each} bytes for each session of the {name}");
            assert!(each <= 2048 && side.endpoint.session_count() == SESSIONS);
        }
    };
    let (mut pair, mut sessions) = (Pair::new(), Vec::new());
    while sessions.len() < SESSIONS {
        sessions.extend([(); 100].map(|()| pair.connect()));
        while pair.step() {}
    }
    check(&mut pair, "new");

    let mut requests = vec![&[7; 32][..]; 6];
    requests.extend([&[7; 300][..], &[7; 3000]]);
    for batch in sessions.chunks(20) {
        pair.exchange(batch, ECHO, &requests);
    }
    check(&mut pair, "after calls");

    std::mem::swap(&mut pair.client, &mut pair.server);
    for batch in pair.client.endpoint.sessions().collect::<Vec<_>>().chunks(20) {
        pair.exchange(batch, ECHO, &requests);
    }
    std::mem::swap(&mut pair.client, &mut pair.server);
    check(&mut pair, "after calls the other way");
}

#[test]
fn the_largest_call_holds_one_copy_of_each_message_on_each_side() {
    const LEN: usize = 64 << 20;
    // The server's echo is the request's own buffer. The client's one copy of the request is made
    // from these borrowed bytes, and its buffer then takes the reply.
    let request = vec![7; LEN];
    for (method, copies) in [(ECHO, [1, 1]), (MIRROR, [1, 2])] {
        // Each thread has a cache of buffers, which here both sides would share.
        let peaks = std::thread::scope(|scope| {
            let call = scope.spawn(|| {
                let mut pair = Pair::new();
                let session = pair.connect();
                pair.exchange(&[session], method, &[&request]);
                assert_eq!(pair.client.app.reply_bytes, LEN);
                [pair.client.peak_bytes, pair.server.peak_bytes]
            });
            call.join().unwrap()
        });
        println!("{method:?}: client and server held at most {peaks:?} bytes");
        for (peak, copies) in peaks.into_iter().zip(copies) {
            assert!((LEN..copies * LEN + LEN / 10).contains(&(peak as usize)));
        }
    }
}

/// Answers every request with nothing.
struct Sink;

impl App for Sink {
    fn on_request(&mut self, cx: &mut Context, request: Request<'_>, _: Message<'_>) {
        cx.reply(request, "");
    }
}

#[test]
fn a_thread_that_only_sends_large_messages_keeps_none_of_their_buffers() {
    const LEN: usize = 1 << 20;
    let (near, far) = MemoryTransport::pair();
    let mut config = Config::default();
    config.peer_timeout = config.idle_timeout;
    let [mut client, mut server] =
        [near, far].map(|end| Endpoint::new(end, config.clone()).unwrap());
    let session = client.connect(server.local_addr()).unwrap();
    let is_done = AtomicBool::new(false);
    let kept = std::thread::scope(|scope| {
        // On a thread of its own, as its need for buffers would otherwise use up the client's.
        scope.spawn(|| server.run_until(&mut Sink, |_| is_done.load(Ordering::Relaxed)));
        let makers: [fn() -> Message<'static>; 3] = [
            || vec![7; LEN].into(),
            || "7".repeat(LEN).into(),
            || Message::from(vec![7; LEN]).into_shared().into(),
        ];
        let kept = makers.map(|make| {
            let mut calls =
                || (0..40).all(|_| client.call_blocking(&mut (), session, ECHO, make()).is_ok());
            let mut succeeded = false;
            let kept = measure(|| succeeded = calls()).bytes_current;
            succeeded.then_some(kept)
        });
        is_done.store(true, Ordering::Relaxed);
        kept
    });
    // The transport's packet buffers are most of what remains.
    assert!(kept.iter().all(|kept| kept.is_some_and(|kept| kept < 4 * LEN as i64)), "{kept:?}");
}

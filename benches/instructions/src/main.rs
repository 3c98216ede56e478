//! Fixed workloads whose instructions callgrind counts. README.md gives the method.
//!
//! `rondo-instructions CASE SIDE` runs a case, with that side's warm work inside [`counted`], and
//! prints the number of calls or packets to divide by. Without arguments it lists the cases.

mod apps;

use std::hint::black_box;

use rondo::transport::memory::{ManualClock, MemoryTransport};
use rondo::{Config, Endpoint, Nanos, SessionId};

use crate::apps::{Client, Payloads, Server};

/// The time that passes after each poll, so a round trip takes twice this.
const STEP: Nanos = Nanos::from_micros(5);
const SMALL: usize = 32;
const BULK: usize = 4 << 20;
/// The packets that a bulk message fills, at 1424 bytes each. It is a constant, so that sending
/// the same bytes in more packets counts as a rise.
const BULK_PACKETS: u64 = 2946;

struct Case {
    name: &'static str,
    pack: bool,
    sessions: u64,
    /// Over all sessions.
    in_flight: u64,
    request_len: usize,
    reply_len: usize,
    /// How many calls warm the session up, and how many more are then counted.
    calls: u64,
    units_per_call: u64,
}

const CALL: Case = Case {
    name: "packed-call",
    pack: true,
    sessions: 1,
    in_flight: 128,
    request_len: SMALL,
    reply_len: SMALL,
    calls: 128 * 200,
    units_per_call: 1,
};
const TRANSFER: Case = Case { in_flight: 1, calls: 4, units_per_call: BULK_PACKETS, ..CALL };
const CASES: [Case; 6] = [
    CALL,
    Case { name: "unpacked-call", pack: false, ..CALL },
    Case { name: "crowd-call", sessions: 200, in_flight: 200, ..CALL },
    Case { name: "lone-call", in_flight: 1, calls: 10_000, ..CALL },
    Case { name: "request-packet", request_len: BULK, ..TRANSFER },
    Case { name: "reply-packet", reply_len: BULK, ..TRANSFER },
];

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Client,
    Server,
}

/// Callgrind collects only while this function is on the stack.
#[inline(never)]
fn counted(work: &mut dyn FnMut()) {
    work();
    // A tail call would take the function off the stack.
    black_box(());
}

fn take_turn(is_counted: bool, work: &mut dyn FnMut()) {
    // Hiding the callee keeps one copy of each side's code, whether or not it is counted.
    let work = black_box(work);
    if is_counted { counted(work) } else { work() }
}

struct Pair {
    clock: ManualClock,
    client: Endpoint<MemoryTransport>,
    server: Endpoint<MemoryTransport>,
    sessions: Vec<SessionId>,
}

impl Pair {
    fn new(case: &Case) -> Self {
        let mut config = Config::default();
        config.pack = case.pack;
        let clock = ManualClock::default();
        let (near, far) = MemoryTransport::pair_on(&clock);
        let mut client = Endpoint::new(near, config.clone()).expect("valid settings");
        let server = Endpoint::new(far, config).expect("valid settings");
        let connect = |_| client.connect(server.local_addr()).expect("room for a session");
        let sessions = (0..case.sessions).map(connect).collect();
        Self { clock, client, server, sessions }
    }

    /// Completes the case's calls, in a closed loop.
    fn run(&mut self, case: &Case, payloads: &Payloads, counted_side: Option<Side>) {
        let mut caller = Client::new(payloads, &self.sessions, case.calls);
        let mut callee = Server::new(payloads);
        let deadline = self.clock.now() + Nanos::from_secs(10);
        take_turn(counted_side == Some(Side::Client), &mut || {
            (0..case.in_flight)
                .for_each(|call| caller.start_call(&mut self.client, call % case.sessions));
        });
        while caller.completed < case.calls {
            assert!(self.clock.now() < deadline, "the calls have stalled");
            take_turn(counted_side == Some(Side::Client), &mut || {
                self.client.poll(&mut caller);
            });
            self.clock.advance(STEP);
            take_turn(counted_side == Some(Side::Server), &mut || {
                self.server.poll(&mut callee);
            });
            self.clock.advance(STEP);
            caller.replies.check_kept();
            callee.requests.check_kept();
        }
        assert_eq!(callee.served, case.calls);
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [name, side] = arguments.as_slice() else {
        return CASES.iter().for_each(|case| println!("{}", case.name));
    };
    let case = CASES.iter().find(|case| case.name == name).expect("the name of a case");
    let side = match side.as_str() {
        "client" => Side::Client,
        "server" => Side::Server,
        _ => panic!("the side is `client` or `server`"),
    };
    let payloads = Payloads::new(case.request_len, case.reply_len);
    let mut pair = Pair::new(case);
    pair.run(case, &payloads, None);
    pair.run(case, &payloads, Some(side));
    println!("{}", case.calls * case.units_per_call);
}

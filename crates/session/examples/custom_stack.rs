//! A client and a server for many peers on a plain `UdpSocket`, made of a hub and little else.
//!
//! - `custom_stack serve ADDRESS` echoes requests, from `rondo call ADDRESS echo` too.
//! - `custom_stack call ADDRESS` has standard input echoed, by `rondo serve` too.
//! - With no arguments, it runs one server and four clients on loopback, and checks them.

use std::hash::{BuildHasher, RandomState};
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, UdpSocket};

use packet_codec::wire::{Label, Status};
use rondo_session::Heap;
use rondo_session::hub::{
    Datagram, Failure, Handler, Hub, HubSettings, Message, Request, SendTo, Sessions,
};
use rtt_clock::{Instant, Nanos};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Body<'a> = Message<'a, Vec<u8>>;

const ECHO: u16 = 0;

/// Serves `ECHO`, and keeps the outcome of its own call.
#[derive(Default)]
struct Echo(Option<Result<Vec<u8>>>);

impl Handler<Heap> for Echo {
    fn on_request(&mut self, sessions: &mut Sessions<Heap>, request: Request<'_>, body: Body<'_>) {
        let status = if request.method() == ECHO { Status::OK } else { Status::NO_SUCH_METHOD };
        sessions.reply(request, Label { status, code: 0 }, body);
    }

    fn on_completion(
        &mut self,
        sessions: &mut Sessions<Heap>,
        _tag: u64,
        result: std::result::Result<Body<'_>, Failure<'_, Vec<u8>>>,
    ) {
        self.0 = Some(result.map(|reply| reply.to_vec()).map_err(|failure| failure.cause.into()));
        sessions.shut_down();
    }
}

/// Runs a hub on a socket until it has shut down. `start` may make the first calls.
fn run(socket: &UdpSocket, start: impl FnOnce(&mut Sessions<Heap>) -> Result<()>) -> Result<Echo> {
    let origin = std::time::Instant::now();
    let now = || Instant::ZERO + origin.elapsed().into();
    // `RandomState` is seeded by the operating system.
    let key = [0, 1].map(|half| RandomState::new().hash_one(half).to_le_bytes());
    let settings = HubSettings::for_host::<Heap>();
    let mut hub = Hub::new(Heap, &settings, key.as_flattened().try_into()?, now())?;
    let (mut echo, mut incoming, mut outgoing) = (Echo::default(), [0; 1472], [0; 1452]);
    let mut device = SendTo::new(&mut outgoing, |bytes, peer| _ = socket.send_to(bytes, peer));
    start(&mut hub)?;
    loop {
        hub.handle_timeout(now(), &mut echo);
        hub.poll_transmit(&mut device, &mut echo);
        if hub.is_shutting_down() && hub.is_empty() {
            return Ok(echo);
        }
        // A socket's timeout is rounded up to the kernel's tick, which is too coarse to pace by.
        let wait = hub.poll_deadline() - now();
        socket.set_nonblocking(wait < Nanos::from_millis(1))?;
        socket.set_read_timeout(Some(wait.max(Nanos::from_micros(1)).into()))?;
        match socket.recv_from(&mut incoming) {
            Ok((len, from)) => {
                let datagram = Datagram::new(&incoming[..len], &from, now());
                // A dropped datagram needs no action: the peer sends again what matters.
                let _ = hub.handle_datagram(&datagram, &mut device, &mut echo);
            }
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {}
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error.into()),
        }
    }
}

fn call(server: SocketAddr, request: Vec<u8>) -> Result<Vec<u8>> {
    let socket = UdpSocket::bind(if server.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    let echo = run(&socket, |sessions| {
        let session = sessions.connect(server)?;
        sessions
            .call(session, ECHO, Message::Owned(request), 0)
            .map_err(|refused| refused.reason)?;
        Ok(())
    })?;
    echo.0.ok_or("the call never completed")?
}

fn check() -> Result<()> {
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    let server = socket.local_addr()?;
    std::thread::spawn(move || run(&socket, |_| Ok(())));
    let clients = [0, 32, 5_000, 1_000_000].map(|len| {
        let request: Vec<u8> = (0..len).map(|offset| (offset % 251) as u8).collect();
        (request.clone(), std::thread::spawn(move || call(server, request)))
    });
    for (request, client) in clients {
        assert!(client.join().expect("no panic")? == request, "the reply differs");
        println!("{} bytes came back", request.len());
    }
    Ok(())
}

fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => check(),
        [mode, address] if mode == "serve" => {
            let socket = UdpSocket::bind(address)?;
            println!("listening on {}", socket.local_addr()?);
            run(&socket, |_| Ok(())).map(drop)
        }
        [mode, address] if mode == "call" => {
            let mut request = Vec::new();
            std::io::stdin().read_to_end(&mut request)?;
            Ok(std::io::stdout().write_all(&call(address.parse()?, request)?)?)
        }
        _ => Err("usage: custom_stack [serve ADDRESS | call ADDRESS]".into()),
    }
}

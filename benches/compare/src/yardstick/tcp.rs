//! Plain pipelined TCP: length-prefixed messages on one connection, answered in order.

use std::net::{TcpListener, TcpStream};

use anyhow::ensure;
use rondo_compare::load::{Load, SMALL, Tally, reply_to};
use rondo_compare::pair::{self, LOOPBACK, Server};

use super::stream::Stream;

const PREFIX: usize = 4;
/// Requests per write. A window sent all at once would leave one side idle while the other works.
const BATCH: usize = 512;

pub fn run(load: Load) -> anyhow::Result<()> {
    let request = load.mode.request();
    // A buffer of exactly one large message never has to move a part of the next.
    let capacity = (PREFIX + request.len()).max(1 << 16);
    if pair::is_server() {
        let listener = TcpListener::bind(LOOPBACK)?;
        println!("{}", listener.local_addr()?);
        let mut stream = Stream::new(listener.accept()?.0, capacity)?;
        loop {
            stream.receive(|input, output| {
                Ok(message(input).map(|request| {
                    frame(reply_to(request), output);
                    PREFIX + request.len()
                }))
            })?;
            stream.flush()?;
        }
    }
    let (server, address) = Server::start_twin()?;
    let mut stream = Stream::new(TcpStream::connect(address)?, 1 << 16)?;
    let mut window = Vec::new();
    (0..load.mode.in_flight()).for_each(|_| frame(&request, &mut window));
    let framed = PREFIX + request.len();
    let (mut tally, mut written, mut allowed) = (Tally::start(load), 0, window.len());
    while tally.running() {
        let from = written % window.len();
        let length = (allowed - written).min(window.len() - from).min(BATCH * framed);
        written += stream.write(&window[from..from + length])?;
        let replies = stream.receive(|input, _| {
            let Some(reply) = message(input) else { return Ok(None) };
            ensure!(reply == reply_to(&request), "a wrong reply");
            Ok(Some(PREFIX + SMALL))
        })?;
        if replies > 0 {
            allowed += replies * framed;
            tally.add(replies);
        }
    }
    drop(server);
    tally.print(request.len())
}

fn frame(message: &[u8], output: &mut Vec<u8>) {
    output.extend((message.len() as u32).to_le_bytes());
    output.extend_from_slice(message);
}

fn message(input: &[u8]) -> Option<&[u8]> {
    let (length, rest) = input.split_first_chunk::<PREFIX>()?;
    rest.get(..u32::from_le_bytes(*length) as usize)
}

//! Plain TCP: length-prefixed messages, answered in order.

use std::net::{TcpListener, TcpStream};

use anyhow::ensure;
use rondo_compare::load::{Load, Mode, Tally, reply_to};
use rondo_compare::pair::{self, LOOPBACK, Server};

use super::stream::Stream;

const PREFIX: usize = 4;
/// Requests per write. A window sent all at once would leave one side idle while the other works.
const BATCH: usize = 512;
/// Bytes per read and per write, for echoes of a kilobyte or more.
const ECHO_BUFFER: usize = 512 << 10;

pub fn run(load: Load) -> anyhow::Result<()> {
    if pair::is_server() {
        return serve(load.mode);
    }
    let (server, address) = Server::start_twin()?;
    let request = load.mode.request();
    let connect = |_| {
        Stream::new(TcpStream::connect(&address)?, capacity(load.mode, reply_to(&request).len()))
    };
    let mut streams = (0..load.mode.sockets()).map(connect).collect::<Result<Vec<_>, _>>()?;
    let mut tally = Tally::start(load);
    match &mut streams[..] {
        [only] => pipeline(only, load.mode, &request, &mut tally)?,
        many => take_turns(many, &request, &mut tally)?,
    }
    drop(server);
    tally.print(request.len())
}

/// The size of a buffer for reading messages of `length` bytes.
fn capacity(mode: Mode, length: usize) -> usize {
    let least = match mode {
        Mode::Sockets => 1 << 10,
        _ if mode.is_long_echo() => ECHO_BUFFER / (PREFIX + length) * (PREFIX + length),
        _ => 1 << 16,
    };
    // A buffer of exactly one large message never has to move a part of the next.
    (PREFIX + length).max(least)
}

fn serve(mode: Mode) -> anyhow::Result<()> {
    let listener = TcpListener::bind(LOOPBACK)?;
    println!("{}", listener.local_addr()?);
    let accept = |_| Stream::new(listener.accept()?.0, capacity(mode, mode.request_bytes()));
    let mut streams = (0..mode.sockets()).map(accept).collect::<Result<Vec<_>, _>>()?;
    loop {
        for stream in &mut streams {
            stream.receive(|input, output| {
                Ok(message(input).map(|request| {
                    frame(reply_to(request), output);
                    PREFIX + request.len()
                }))
            })?;
            stream.flush()?;
        }
    }
}

/// Keeps the whole load in flight on one connection.
fn pipeline(
    stream: &mut Stream,
    mode: Mode,
    request: &[u8],
    tally: &mut Tally,
) -> anyhow::Result<()> {
    let mut window = Vec::new();
    (0..mode.in_flight()).for_each(|_| frame(request, &mut window));
    let framed = PREFIX + request.len();
    let longest_write =
        if mode.is_long_echo() { capacity(mode, request.len()) } else { BATCH * framed };
    let (mut written, mut allowed) = (0, window.len());
    while tally.running() {
        let from = written % window.len();
        let length = (allowed - written).min(window.len() - from).min(longest_write);
        written += stream.write(&window[from..from + length])?;
        let replies = check_replies(stream, request)?;
        if replies > 0 {
            allowed += replies * framed;
            tally.add(replies);
        }
    }
    Ok(())
}

/// Keeps one call in flight on each connection. Both sides read their connections in turn: on the
/// slower side nearly every read finds a message, so `epoll` would add nothing but its own cost.
fn take_turns(streams: &mut [Stream], request: &[u8], tally: &mut Tally) -> anyhow::Result<()> {
    let mut framed = Vec::new();
    frame(request, &mut framed);
    let call = |stream: &Stream| {
        ensure!(stream.write(&framed)? == framed.len(), "an empty socket refused a request");
        Ok(())
    };
    streams.iter().try_for_each(call)?;
    while tally.running() {
        let mut replies = 0;
        for stream in &mut *streams {
            if check_replies(stream, request)? > 0 {
                replies += 1;
                call(stream)?;
            }
        }
        tally.add(replies);
    }
    Ok(())
}

/// Reads once, and says how many replies that completed.
fn check_replies(stream: &mut Stream, request: &[u8]) -> anyhow::Result<usize> {
    stream.receive(|input, _| {
        let Some(reply) = message(input) else { return Ok(None) };
        ensure!(reply == reply_to(request), "a wrong reply");
        Ok(Some(PREFIX + reply.len()))
    })
}

fn frame(message: &[u8], output: &mut Vec<u8>) {
    output.extend((message.len() as u32).to_le_bytes());
    output.extend_from_slice(message);
}

fn message(input: &[u8]) -> Option<&[u8]> {
    let (length, rest) = input.split_first_chunk::<PREFIX>()?;
    rest.get(..u32::from_le_bytes(*length) as usize)
}

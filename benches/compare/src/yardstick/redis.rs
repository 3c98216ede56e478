//! Redis under YCSB-B: the keys, values, operations and checks of `rondo bench --workload ycsb-b`.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use rondo_compare::load::{Load, Tally};
use rondo_compare::pair::{LOOPBACK, Server};

use super::stream::Stream;
use super::ycsb::{self, Mix, Operation};

const UPDATE_SHARE: f64 = 0.05;
const STORED: &[u8] = b"+OK\r\n";
const VALUE_HEAD: &[u8] = b"$64\r\n";

pub fn run(load: Load) -> anyhow::Result<()> {
    let address = TcpListener::bind(LOOPBACK)?.local_addr()?;
    let mut command = Command::new("redis-server");
    command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string()]);
    // No persistence, and huge pages where the host offers them, as Rondo's store has.
    command.args(["--save", "", "--appendonly", "no", "--disable-thp", "no"]);
    command.args(["--latency-tracking", "no", "--slowlog-log-slower-than", "-1"]);
    command.env("MALLOC_CONF", "thp:always").stdout(Stdio::null());
    let _server = Server::start(&mut command).context("install Debian's redis-server")?;
    let mut client =
        Pipeline { stream: Stream::new(connect(address)?, 1 << 18)?, sent: 0, done: 0 };

    let records = u64::from(ycsb::RECORDS);
    while client.done < records {
        let limit = records.min(client.done + 1024);
        client.step(limit, |record| Operation { record: record as u32, is_update: true })?;
    }
    let mix = Mix::new(ycsb::RECORDS, UPDATE_SHARE);
    let mut tally = Tally::start(load);
    while tally.running() {
        let limit = client.done + load.mode.in_flight() as u64;
        match client.step(limit, |sequence| mix.operation(sequence))? {
            0 => {}
            replies => tally.add(replies),
        }
    }
    tally.print(ycsb::VALUE_BYTES)
}

fn connect(address: SocketAddr) -> anyhow::Result<TcpStream> {
    for _ in 0..500 {
        if let Ok(socket) = TcpStream::connect(address) {
            return Ok(socket);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    TcpStream::connect(address).context("redis-server did not start")
}

/// A sliding window of commands, so that the server never waits for the client.
struct Pipeline {
    stream: Stream,
    sent: u64,
    done: u64,
}

impl Pipeline {
    /// Sends the operations numbered below `limit`, and checks the replies that have come.
    fn step(&mut self, limit: u64, draw: impl Fn(u64) -> Operation) -> anyhow::Result<usize> {
        while self.sent < limit {
            encode(draw(self.sent), self.sent, &mut self.stream.output);
            self.sent += 1;
        }
        self.stream.flush()?;
        self.stream.receive(|input, _| {
            let length = check(draw(self.done), input)?;
            self.done += u64::from(length.is_some());
            Ok(length)
        })
    }
}

fn encode(Operation { record, is_update }: Operation, version: u64, output: &mut Vec<u8>) {
    output.extend(if is_update { b"*3\r\n$3\r\nSET\r\n" } else { b"*2\r\n$3\r\nGET\r\n" });
    output.extend(b"$16\r\n");
    output.extend(ycsb::key(record));
    output.extend(b"\r\n");
    if is_update {
        output.extend(VALUE_HEAD);
        output.extend(ycsb::value(record, version));
        output.extend(b"\r\n");
    }
}

fn check(operation: Operation, input: &[u8]) -> anyhow::Result<Option<usize>> {
    let expected = if operation.is_update { STORED } else { VALUE_HEAD };
    let Some((head, rest)) = input.split_at_checked(expected.len()) else { return Ok(None) };
    ensure!(head == expected, "Redis answered {}", input[..input.len().min(80)].escape_ascii());
    if operation.is_update {
        return Ok(Some(head.len()));
    }
    let Some(line) = rest.get(..ycsb::VALUE_BYTES + 2) else { return Ok(None) };
    ensure!(ycsb::is_value_of(operation.record, &line[..ycsb::VALUE_BYTES]), "a wrong value");
    Ok(Some(head.len() + line.len()))
}

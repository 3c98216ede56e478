//! A busy-polled TCP connection that reads and writes as much as it can with each system call.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

pub struct Stream {
    socket: TcpStream,
    input: Vec<u8>,
    consumed: usize,
    filled: usize,
    /// What waits for [`flush`](Self::flush).
    pub output: Vec<u8>,
}

impl Stream {
    /// `capacity` must hold the largest message.
    pub fn new(socket: TcpStream, capacity: usize) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, input: vec![0; capacity], consumed: 0, filled: 0, output: Vec::new() })
    }

    /// Writes what the socket takes of `bytes`, with no copy, and says how much that was.
    pub fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() { Ok(0) } else { or_zero((&self.socket).write(bytes)) }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let written = self.write(&self.output)?;
        self.output.drain(..written);
        Ok(())
    }

    /// Reads once, then hands the input to `parse` until that takes no more. `parse` also gets the
    /// output, and returns the length of the message at the front, if all of it is there.
    pub fn receive(
        &mut self,
        mut parse: impl FnMut(&[u8], &mut Vec<u8>) -> anyhow::Result<Option<usize>>,
    ) -> anyhow::Result<usize> {
        if self.consumed > 0 {
            self.input.copy_within(self.consumed..self.filled, 0);
            (self.consumed, self.filled) = (0, self.filled - self.consumed);
        }
        self.filled += match self.socket.read(&mut self.input[self.filled..]) {
            Ok(0) => anyhow::bail!("the peer closed the connection"),
            result => or_zero(result)?,
        };
        let mut messages = 0;
        while let Some(length) = parse(&self.input[self.consumed..self.filled], &mut self.output)? {
            self.consumed += length;
            messages += 1;
        }
        Ok(messages)
    }
}

fn or_zero(result: io::Result<usize>) -> io::Result<usize> {
    result.or_else(|error| if error.kind() == ErrorKind::WouldBlock { Ok(0) } else { Err(error) })
}

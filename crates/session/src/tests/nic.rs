//! The device that the hubs of a [`Net`](super::net::Net) send through.

use std::cell::Cell;
use std::net::{IpAddr, SocketAddr};
use std::vec::Vec;

use rtt_clock::{Instant, Nanos};

use crate::hub::{Advice, Blocked, Device};

pub(super) const MAX_DATAGRAM: usize = 1472;

pub(super) struct Sent {
    pub(super) to: SocketAddr,
    pub(super) bytes: Vec<u8>,
    /// How long after the start of its node's turn it left.
    pub(super) after: Nanos,
    /// The bytes of the GSO batch that it went in, or zero if it went alone.
    pub(super) batch_len: usize,
}

/// It lives for one turn of its node, and batches by the kernel's rules.
pub(super) struct Nic<'a> {
    pub(super) sent: Vec<Sent>,
    /// The advice that is not given with every turn.
    pub(super) advice: Vec<Advice>,
    started: Instant,
    /// How long the node's handlers have taken in this turn.
    busy: &'a Cell<Nanos>,
    route_limit: usize,
    may_batch: bool,
    /// Where in `sent` the batch that may still grow begins.
    batch_from: usize,
}

impl<'a> Nic<'a> {
    pub(super) fn new(started: Instant, busy: &'a Cell<Nanos>, route_limit: usize) -> Self {
        let (sent, advice) = Default::default();
        Self { sent, advice, started, busy, route_limit, may_batch: true, batch_from: 0 }
    }
}

impl Device for Nic<'_> {
    type Route = SocketAddr;

    fn route(&mut self, peer: SocketAddr, _: Option<IpAddr>) -> Result<SocketAddr, &'static str> {
        Ok(peer)
    }

    fn max_datagram(&self, _: &SocketAddr) -> usize {
        MAX_DATAGRAM
    }

    fn look_up(&mut self, _: &mut SocketAddr) -> Result<usize, &'static str> {
        Ok(self.route_limit)
    }

    fn advise(&mut self, _: &mut SocketAddr, advice: Advice) {
        match advice {
            Advice::Batching(may_batch) => self.may_batch = may_batch,
            Advice::PeerIsSilent(_) => {}
            other => self.advice.push(other),
        }
    }

    fn send(
        &mut self,
        &mut to: &mut SocketAddr,
        _: u8,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), Blocked> {
        let mut buffer = [0; MAX_DATAGRAM];
        let len @ 1.. = write(&mut buffer) else { return Ok(()) };
        let batch = &self.sent[self.batch_from..];
        let joins = batch.first().zip(batch.last()).is_some_and(|(first, last)| {
            first.to == to && len <= last.bytes.len() && last.bytes.len() == first.bytes.len()
        });
        if !(joins && self.may_batch) {
            self.flush();
        }
        self.sent.push(Sent {
            to,
            bytes: buffer[..len].into(),
            after: self.busy.get(),
            batch_len: 0,
        });
        if !self.may_batch {
            self.flush();
        }
        Ok(())
    }

    fn flush(&mut self) {
        if let batch @ [_, _, ..] = &mut self.sent[self.batch_from..] {
            let len = batch.iter().map(|sent| sent.bytes.len()).sum();
            batch.iter_mut().for_each(|sent| sent.batch_len = len);
        }
        self.batch_from = self.sent.len();
    }

    fn now(&mut self) -> Option<Instant> {
        Some(self.started + self.busy.get())
    }
}

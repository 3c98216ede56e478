//! A transport whose queue is full until the next flush, which always succeeds.

use std::net::{IpAddr, SocketAddr};
use std::task::Waker;
use std::time::Duration;

use rondo::transport::{
    Counters, Datagram, Limits, Priority, Receive, RouteError, SendError, Transmit,
};
use rondo::{Endpoint, Instant, Nanos, Transport, Wait};

use crate::sim::config;

#[derive(Default)]
struct Narrow {
    rx: Silence,
    tx: Queue,
    /// How many datagrams had gone when it was first told to sleep.
    sent_before_sleep: Option<usize>,
}

#[derive(Default)]
struct Silence;

#[derive(Default)]
struct Queue {
    queued: usize,
    sent: usize,
}

impl Transport for Narrow {
    type Rx = Silence;
    type Tx = Queue;

    fn split(&mut self) -> (&mut Silence, &mut Queue) {
        (&mut self.rx, &mut self.tx)
    }

    fn local_addr(&self) -> SocketAddr {
        ([10, 0, 0, 1], 1).into()
    }

    fn limits(&self) -> Limits {
        Limits::new(64)
    }

    fn counters(&self) -> Counters {
        Counters::default()
    }

    fn wait(&mut self, timeout: Nanos) {
        if timeout > Nanos::ZERO {
            self.sent_before_sleep.get_or_insert(self.tx.sent);
        }
    }

    fn waker(&self) -> Waker {
        Waker::noop().clone()
    }
}

impl Receive for Silence {
    fn receive(&mut self, _: impl FnMut(&Datagram<'_>)) -> bool {
        true
    }
}

impl Transmit for Queue {
    type Route = ();

    fn now(&mut self) -> Instant {
        Instant::ZERO
    }

    fn route(&mut self, _: SocketAddr, _: Option<IpAddr>) -> Result<(), RouteError> {
        Ok(())
    }

    fn max_datagram(&self, (): &()) -> usize {
        1472
    }

    fn send(
        &mut self,
        (): &mut (),
        _: Priority,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), SendError> {
        if self.queued == 3 {
            return Err(SendError::Full);
        }
        self.queued += usize::from(write(&mut [0; 1472]) > 0);
        Ok(())
    }

    fn flush(&mut self) {
        self.sent += std::mem::take(&mut self.queued);
    }
}

#[test]
fn an_endpoint_does_not_sleep_on_data_that_a_flush_has_made_room_for() {
    for peers in [4, 10, 500] {
        let sleepy = config(|config| config.wait = Wait::Sleep);
        let mut endpoint = Endpoint::new(Narrow::default(), sleepy).unwrap();
        for port in 1..=peers {
            endpoint.connect(([10, 0, 0, 2], port).into()).unwrap();
        }
        for _ in 0..peers {
            endpoint.poll(&mut ());
            endpoint.wait(Duration::MAX);
        }
        assert_eq!(endpoint.transport().sent_before_sleep, Some(peers.into()));
    }
}

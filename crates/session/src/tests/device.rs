//! A device that is full, slow to resolve, or cannot reach a peer.

use core::net::{IpAddr, SocketAddr};

use rtt_clock::{Instant, Nanos};

use super::app::App;
use super::net::address;
use crate::hub::{Blocked, Device, Event, Hub, HubSettings};
use crate::{CloseReason, Heap};

/// A queue of two datagrams, in front of a network that takes only so many more.
#[derive(Default)]
struct Queue {
    queued: usize,
    network_room: usize,
    sent: usize,
    is_resolving: bool,
}

impl Device for Queue {
    type Route = ();

    fn route(&mut self, peer: SocketAddr, _: Option<IpAddr>) -> Result<(), &'static str> {
        if peer.is_ipv4() { Ok(()) } else { Err("IPv4 only") }
    }

    fn max_datagram(&self, (): &()) -> usize {
        1472
    }

    fn send(
        &mut self,
        (): &mut (),
        _: u8,
        write: impl FnOnce(&mut [u8]) -> usize,
    ) -> Result<(), Blocked> {
        if self.is_resolving {
            return Err(Blocked::Resolving);
        } else if self.queued == 2 {
            return Err(Blocked::Full);
        }
        self.queued += usize::from(write(&mut [0; 1472]) > 0);
        Ok(())
    }

    fn flush(&mut self) {
        let taken = self.queued.min(self.network_room);
        (self.queued, self.network_room) = (self.queued - taken, self.network_room - taken);
        self.sent += taken;
    }
}

/// A hub with a `CONNECT` to send to each of so many peers.
fn connecting(peers: usize) -> Hub<Heap, crate::congestion::Builtin, ()> {
    let mut hub = Hub::new(Heap, &HubSettings::for_host::<Heap>(), [0; 16], Instant::ZERO).unwrap();
    (0..peers).for_each(|peer| _ = hub.connect(address(peer)).unwrap());
    hub
}

#[test]
fn the_room_that_a_flush_makes_is_used_at_once() {
    let (mut hub, mut device) = (connecting(9), Queue { network_room: 100, ..Queue::default() });
    hub.poll_transmit(&mut device, &mut ());
    assert_eq!((device.sent, device.queued), (9, 0));
}

#[test]
fn a_device_that_stays_full_is_waited_for_and_not_spun_on() {
    let (mut hub, mut device) = (connecting(9), Queue { network_room: 3, ..Queue::default() });
    hub.poll_transmit(&mut device, &mut ());
    assert_eq!((device.sent, device.queued), (3, 2));
    assert!(hub.poll_deadline() > hub.now());
    device.network_room = 100;
    hub.poll_transmit(&mut device, &mut ());
    assert_eq!((device.sent, device.queued), (9, 0));
}

#[test]
fn a_round_that_is_cut_short_asks_for_the_next_at_once() {
    let (mut hub, mut device) = (connecting(200), Queue { network_room: 1000, ..Queue::default() });
    hub.poll_transmit(&mut device, &mut ());
    assert_eq!((device.sent, hub.poll_deadline()), (176, hub.now()));
    hub.poll_transmit(&mut device, &mut ());
    assert!(device.sent == 200 && hub.poll_deadline() > hub.now());
}

#[test]
fn a_next_hop_that_is_being_resolved_is_tried_again_soon() {
    let mut device = Queue { network_room: 1, is_resolving: true, ..Queue::default() };
    let mut hub = connecting(1);
    assert!(!hub.poll_transmit(&mut device, &mut ()));
    let deadline = hub.poll_deadline();
    assert!((Nanos::from_micros(200)..Nanos::from_micros(201)).contains(&(deadline - hub.now())));
    device.is_resolving = false;
    hub.handle_timeout(deadline, &mut ());
    assert!(hub.poll_transmit(&mut device, &mut ()));
}

#[test]
fn a_session_with_no_route_ends_with_the_devices_reason() {
    let (mut hub, mut app) = (connecting(0), App::default());
    let session = hub.connect("[::1]:7400".parse().unwrap()).unwrap();
    hub.poll_transmit(&mut Queue::default(), &mut app);
    assert_eq!(app.events, [Event::Closed(session, CloseReason::NoRoute("IPv4 only"))]);
    assert!(hub.is_empty() && hub.poll_deadline() == Instant::MAX);
}

//! What sessions may hold, and how shared memory is counted.

use std::boxed::Box;
use std::rc::Rc;
use std::vec::Vec;

use packet_codec::wire::{Label, Status};
use proptest::prelude::*;

use super::app::{ECHO, HOLD, Outcome};
use super::net::{CLIENT, Net, SERVER, TestHost, address};
use super::{ms, properties::seeded};
use crate::hub::{Buffer, Cause, Host, HubSettings, Message, SessionId};
use crate::{CallRefusal, Heap};

const KIB: usize = 1 << 10;
const OVERLOADED: Outcome = Outcome::Failed {
    cause: Cause::Answered(Label { status: Status::OVERLOADED, code: 0 }),
    may_have_run: false,
};

/// Messages of up to 64 KiB, and 512 KiB for each budget.
fn tight(_: usize, settings: &mut HubSettings) {
    settings.session.max_message = 64 << 10;
    (settings.request_budget, settings.reply_budget) = (512 * KIB, 512 * KIB);
}

/// A part of a vector that has other owners.
#[derive(Clone, Default)]
struct Slice(Rc<Vec<u8>>, std::ops::Range<usize>);

impl AsRef<[u8]> for Slice {
    fn as_ref(&self) -> &[u8] {
        &self.0[self.1.clone()]
    }
}

impl Buffer for Slice {
    fn with_len(len: usize) -> Option<Self> {
        Some(Self(Rc::new(std::vec![0; len]), 0..len))
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        Rc::get_mut(&mut self.0).unwrap().write(offset, bytes);
    }

    fn is_shared(&self) -> bool {
        true
    }
}

struct Sharing;

impl Host for Sharing {
    type Storage = Heap;
    type Buffer = Slice;
    type Tag = u64;
}

impl TestHost for Sharing {
    const HOST: Self = Self;
}

/// A hub, and sessions with peers that are not there.
fn with_silent_peers<const N: usize>() -> (Net<Sharing>, [SessionId; N]) {
    let mut net = Net::new(1, 1, tight);
    let sessions = std::array::from_fn(|peer| net[CLIENT].hub.connect(address(1 + peer)).unwrap());
    (net, sessions)
}

#[test]
fn a_session_gets_half_of_what_the_others_leave() {
    let mut net: Net = Net::new(1, 1, tight);
    let taken = [1, 2, 3].map(|peer| {
        let session = net[CLIENT].hub.connect(address(peer)).unwrap();
        (0..).take_while(|_| net.try_start((CLIENT, session), ECHO, 64 * KIB).is_ok()).count()
    });
    assert_eq!(taken, [4, 2, 1]);
    net.assert_nothing_held();
}

#[test]
fn a_shared_buffer_is_charged_once_and_to_each_session_that_holds_it() {
    let (mut net, sessions) = with_silent_peers::<3>();
    let mut tags = 0..;
    let mut call_all = |net: &mut Net<Sharing>, buffer: &Slice| {
        sessions.map(|session| {
            let request = Message::Owned(buffer.clone());
            let started = net[CLIENT].hub.call(session, ECHO, request, tags.next().unwrap());
            started.map(drop).map_err(|refused| refused.reason)
        })
    };
    let buffers: Vec<_> = (0..5).map(|_| Slice::with_len(64 * KIB).unwrap()).collect();
    for (buffer, count) in buffers[..4].iter().zip(1..) {
        assert_eq!(call_all(&mut net, buffer), [Ok(()); 3]);
        assert_eq!(net[CLIENT].hub.usage().request_bytes, count * 64 * KIB);
    }
    assert_eq!(call_all(&mut net, &buffers[4]), [Err(CallRefusal::NoRoom); 3]);
    // What is held already costs nothing more.
    assert_eq!(call_all(&mut net, &buffers[0]), [Ok(()); 3]);
    net.assert_nothing_held();
    assert!(buffers.iter().all(|buffer| Rc::strong_count(&buffer.0) == 1));
}

#[test]
fn buffers_that_may_be_shared_are_refunded_after_they_were_received_into() {
    let (mut net, session) = Net::<Sharing>::pair_with(tight);
    net.echo(session, 10 * KIB);
    net.assert_nothing_held();
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn slices_of_one_buffer_cost_no_less_than_their_union_and_no_more_than_the_buffer(
        steps in prop::collection::vec((0usize..2, 0usize..18_000, 2049usize..4000, any::<Option<usize>>()), 1..40),
    ) {
        let (mut net, sessions) = with_silent_peers::<2>();
        let (whole, mut open, mut ever) = (Rc::new(std::vec![0; 22_000]), Vec::new(), [false; 22_000]);
        for ((peer, start, len, cancelled), tag) in steps.into_iter().zip(0..) {
            let client = &mut net[CLIENT];
            let request = Message::Owned(Slice(Rc::clone(&whole), start..start + len));
            open.push((client.hub.call(sessions[peer], ECHO, request, tag).unwrap(), start..start + len));
            ever[start..start + len].fill(true);
            if let Some(index) = cancelled {
                client.hub.cancel(open.swap_remove(index % open.len()).0);
                client.hub.handle_timeout(client.hub.now(), &mut client.app);
            }
            let union = (0..22_000).filter(|at| open.iter().any(|(_, range)| range.contains(at))).count();
            let most = if open.is_empty() { 0 } else { ever.iter().filter(|&&byte| byte).count() };
            prop_assert!((union..=most).contains(&client.hub.usage().request_bytes));
        }
        net.assert_nothing_held();
    }
}

#[test]
fn a_deferred_request_counts_until_it_is_answered_even_if_its_session_has_ended() {
    let (mut net, session): (Net, _) = Net::pair_with(|node, settings| {
        if node == SERVER {
            tight(node, settings);
        }
    });
    let tags = [(); 5].map(|()| net.start(session, HOLD, 64 * KIB).0);
    assert_eq!(net.finish(tags[4]), OVERLOADED);
    net[CLIENT].hub.abort(session);
    net.run_until(|net| net[SERVER].hub.is_empty());
    let usage = net[SERVER].hub.usage();
    assert_eq!(
        (usage.deferred, usage.request_bytes, net[SERVER].app.abandoned()),
        (4, 256 * KIB, 4)
    );
    net.release(SERVER);
    net.assert_nothing_held();
}

#[test]
fn a_call_that_found_no_slot_never_runs_though_its_request_comes_again() {
    let mut net: Net = Net::new(3, 1, |_, settings| {
        (settings.session.slots, settings.max_served_slots) = (8, 16);
    });
    let (greedy, session) = (net.open(2, SERVER), net.open(CLIENT, SERVER));
    (0..8).for_each(|_| _ = net.try_start((2, greedy), HOLD, 32).unwrap());
    net.run_for(ms(1));
    let tags = [(); 5].map(|()| net.start(session, HOLD, 32).0);
    assert_eq!(net.finish(tags[4]), OVERLOADED);
    net[2].hub.abort(greedy);
    net.run_for(ms(1));
    net.replay_all();
    assert!(!net[SERVER].app.runs.contains(&tags[4]) && net[SERVER].app.runs.contains(&tags[3]));
}

#[test]
fn a_request_that_stops_arriving_gives_way_to_another_peers() {
    let mut net: Net = Net::new(3, 1, |node, settings| {
        settings.session.max_message = 64 << 10;
        if node == SERVER {
            settings.request_budget = 128 * KIB;
        }
    });
    let (stalled, session) = (net.open(2, SERVER), net.open(CLIENT, SERVER));
    let mut passed = 0;
    net.filter = Box::new(move |packet| {
        passed += usize::from(packet.from == 2);
        packet.from == 2 && passed > 1
    });
    net.try_start((2, stalled), ECHO, 64 * KIB).unwrap();
    net.run_for(ms(50));
    let (early, _) = net.start(session, ECHO, 64 * KIB);
    assert_eq!(net.finish(early), OVERLOADED);
    net.run_for(ms(60));
    net.echo(session, 64 * KIB);
}

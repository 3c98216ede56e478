//! Numbers that outgrow their fields on the wire.

use packet_codec::wire::Frame;

use super::app::{ECHO, HOLD, Outcome};
use super::ms;
use super::net::{CLIENT, Faults, Net, Packet, SERVER};
use crate::hub::SessionId;

const ROUGH: Faults = Faults { loss: 0.2, duplication: 0.2, reordering: 0.2 };

/// Uses up `count` call numbers, with a real call after each quarter of their range at most, as
/// the callee would see some of so many.
fn pass_calls(net: &mut Net, session: SessionId, mut count: u64) {
    while count > 0 {
        let step = count.min(1 << 30);
        net[CLIENT].hub.skip_calls(session, step - 1);
        net.echo(session, 32);
        count -= step;
    }
}

fn last_with(net: &Net, wanted: fn(&Frame<'_>) -> bool) -> Packet {
    net.log.iter().rev().find(|packet| packet.from == CLIENT && packet.has(wanted)).unwrap().clone()
}

/// Distances at which a number's low 32 bits read as the past, the present or the future.
const DISTANCES: [u64; 9] = [
    (1 << 31) - 2,
    (1 << 31) - 1,
    1 << 31,
    (1 << 31) + 1,
    3 << 30,
    (1 << 32) - 2,
    (1 << 32) - 1,
    1 << 32,
    (5 << 31) + 7,
];

#[test]
fn packet_numbers_pass_the_width_of_an_acknowledgement_through_faults() {
    for boundary in [1 << 31, 1 << 32, 1 << 33, 1 << 48] {
        for seed in 0..10 {
            let mut net: Net = Net::new(2, seed, |_, _| {});
            let session = net.open(CLIENT, SERVER);
            // By then both logs are empty.
            net.assert_nothing_held();
            let accepted = net[SERVER].hub.ids().next().unwrap();
            net[CLIENT].hub.skip_packets(session, boundary - 20 - seed);
            net[SERVER].hub.skip_packets(accepted, boundary - 20 - seed);
            net.faults = ROUGH;
            let lens = [32, 30_000, 1000, 30_000, 32, 9000];
            for (tag, len) in lens.map(|len| (net.start(session, ECHO, len).0, len)) {
                assert_eq!(net.finish(tag), Outcome::Echoed(len));
            }
            for node in [CLIENT, SERVER] {
                let last = net.log.iter().rev().find(|packet| packet.from == node).unwrap();
                assert!(packet_codec::wire::parse(&last.bytes).unwrap().0.number > boundary);
            }
            net.replay_all();
            assert_eq!(net[SERVER].app.runs.len(), lens.len());
        }
    }
}

#[test]
fn a_call_held_open_across_the_wrap_runs_once_and_gets_its_own_reply() {
    for distance in DISTANCES {
        let (mut net, session) = Net::pair();
        let (held, _) = net.start(session, HOLD, 32);
        pass_calls(&mut net, session, distance);
        net.replay_all();
        net.release(SERVER);
        assert_eq!(net.finish(held), Outcome::Echoed(32));
        // Both slots go on working.
        let tags = [32, 5000].map(|len| (net.start(session, ECHO, len).0, len));
        tags.iter().for_each(|&(tag, len)| assert_eq!(net.finish(tag), Outcome::Echoed(len)));
        assert_eq!(net[SERVER].app.runs.iter().filter(|&&tag| tag == held).count(), 1);
        net.assert_nothing_held();
    }
}

#[test]
fn a_repeated_cancellation_of_such_a_call_leaves_its_slot_usable() {
    let is_cancel = |frame: &Frame<'_>| matches!(frame, Frame::Cancel(_));
    for distance in DISTANCES {
        for is_late in [false, true] {
            let (mut net, session) = Net::pair();
            let (_, call) = net.start(session, HOLD, 32);
            pass_calls(&mut net, session, distance);
            // The first `CANCEL` is taken for lost and sent again. It arrives all the same: just
            // after the second, or after the slot's next request.
            net.lose_one(is_cancel);
            net[CLIENT].hub.cancel(call);
            net.run_for(ms(0));
            let first = last_with(&net, is_cancel);
            net.run_until(|net| net[SERVER].app.abandoned() == 1);
            if is_late {
                net.echo(session, 32);
            }
            net.inject(first, ms(0));
            net.run_for(ms(1));
            let tags = [(); 2].map(|()| net.start(session, ECHO, 32).0);
            let started = net.now;
            assert_eq!(tags.map(|tag| net.finish(tag)), [Outcome::Echoed(32); 2]);
            assert!(net.now - started < ms(1), "after {distance} calls");
        }
    }
}

#[test]
fn a_slot_that_was_free_for_a_whole_wrap_takes_a_new_call() {
    for distance in DISTANCES {
        let (mut net, session) = Net::pair();
        let (first, _) = net.start(session, ECHO, 32);
        let (second, _) = net.start(session, ECHO, 32);
        net.finish(first);
        net.finish(second);
        // The most recently freed slot takes all of these, and the other none.
        pass_calls(&mut net, session, distance - 2);
        let tags = [(); 2].map(|()| net.start(session, ECHO, 32).0);
        assert_eq!(tags.map(|tag| net.finish(tag)), [Outcome::Echoed(32); 2]);
    }
}

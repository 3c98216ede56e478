//! Who sends when: grants, the order of messages, replies that wait for room, and ECN.

use std::boxed::Box;
use std::vec::Vec;

use packet_codec::wire::{self, Demand, Flags, Frame, Header, Writer};
use rtt_clock::Nanos;

use super::app::{ECHO, HOLD, Outcome, Tag};
use super::ms;
use super::net::{CLIENT, LINK_RATE, Net, Packet, SERVER};
use crate::hub::{HubSettings, SessionId};

const KIB: usize = 1 << 10;

/// A node, and its session with [`SERVER`].
type Sender = (usize, SessionId);

/// So many senders around [`SERVER`], all on links of [`LINK_RATE`].
fn incast(senders: usize, change: impl Fn(usize, &mut HubSettings)) -> (Net, Vec<Sender>) {
    let mut net = Net::new(senders + 1, 1, |node, settings| {
        (settings.session.link_rate, settings.receive_datagrams) = (Some(LINK_RATE), 4096);
        change(node, settings);
    });
    net.byte_time = Nanos::from_nanos(1);
    let nodes = (0..=senders).filter(|&node| node != SERVER);
    let senders = nodes.map(|node| (node, net.open(node, SERVER))).collect();
    (net, senders)
}

/// Starts a call that is not answered, so that only its request takes the link.
fn send(net: &mut Net, sender: Sender, len: usize) -> Tag {
    net.try_start(sender, HOLD, len).unwrap().0
}

/// Runs until a request has arrived, and gives the time that took.
fn time_to_arrive(net: &mut Net, tag: Tag) -> Nanos {
    let start = net.now;
    net.run_until(|net| net[SERVER].app.runs.contains(&tag));
    net.now - start
}

fn count(net: &Net, wanted: fn(&Frame<'_>) -> bool) -> usize {
    net.log.iter().filter(|packet| packet.has(wanted)).count()
}

#[test]
fn the_shortest_message_arrives_first_from_many_senders_or_from_one() {
    for senders in [4, 1] {
        let (mut net, senders) = incast(senders, |_, _| {});
        let mut senders = senders.into_iter().cycle();
        let mut tags =
            [2048, 800, 300, 100].map(|kib| send(&mut net, senders.next().unwrap(), kib * KIB));
        let all = time_to_arrive(&mut net, tags[0]);
        tags.reverse();
        assert_eq!(net[SERVER].app.runs, tags);
        // The messages alone are 3.3 ms of the link, and their headers 0.2 ms.
        assert!(all < Nanos::from_micros(3750), "{all:?}");
    }
}

#[test]
fn a_short_message_hardly_waits_for_a_full_link() {
    let wait = |grants| {
        let (mut net, senders) = incast(21, |_, settings| settings.grants = grants);
        senders[1..].iter().for_each(|&sender| _ = send(&mut net, sender, 1024 * KIB));
        net.run_for(ms(5));
        let tag = send(&mut net, senders[0], 30 * KIB);
        time_to_arrive(&mut net, tag)
    };
    // It takes 33 µs of the link.
    assert!(wait(true) < Nanos::from_micros(100), "{:?}", wait(true));
    assert!(wait(false) > Nanos::from_micros(200), "{:?}", wait(false));
}

#[test]
fn the_oldest_message_has_a_tenth_among_shorter_ones() {
    for senders in [5, 1] {
        let (mut net, senders) = incast(senders, |_, _| {});
        let oldest = send(&mut net, senders[0], 500 * KIB);
        net.run_for(Nanos::from_micros(20));
        for turn in 0..400 {
            send(&mut net, senders[senders.len() - 1 - turn % senders.len().min(4)], 20 * KIB);
        }
        // Alone it would take 0.55 ms, and after all the others 9.3 ms.
        let time = time_to_arrive(&mut net, oldest);
        assert!((ms(4)..ms(7)).contains(&time), "{time:?}");
    }
}

#[test]
fn what_the_oldest_has_had_in_a_lull_counts_towards_its_tenth_up_to_a_limit() {
    let (mut net, senders) = incast(5, |_, _| {});
    send(&mut net, senders[0], 16 << 20);
    net.run_for(ms(3));
    (0..1600).for_each(|turn| _ = send(&mut net, senders[1 + turn % 4], 20 * KIB));
    let mut share_over = |span| {
        net.log.clear();
        net.run_for(span);
        let bytes = |wanted: fn(&Packet) -> bool| {
            net.log
                .iter()
                .filter(|packet| wanted(packet))
                .map(|packet| packet.bytes.len() as f64)
                .sum::<f64>()
        };
        bytes(|packet| packet.from == CLIENT) / bytes(|packet| packet.to == SERVER)
    };
    // A lead of 1 MiB is a tenth of 10.5 ms.
    let [early, _, late] = [9, 3, 10].map(|millis| share_over(ms(millis)));
    assert!(early < 0.02 && late > 0.085, "{early}, {late}");
}

#[test]
fn grants_keep_the_queue_short_however_many_send() {
    let (mut net, senders) = incast(60, |_, _| {});
    senders.iter().for_each(|&sender| _ = send(&mut net, sender, 300 * KIB));
    // They start together, each on the credit of an idle link.
    net.run_for(ms(4));
    net[SERVER].longest_queue = Nanos::ZERO;
    net.run_until(|net| net[SERVER].app.runs.len() == 60);
    assert!(net[SERVER].longest_queue < Nanos::from_micros(30), "{:?}", net[SERVER].longest_queue);
}

#[test]
fn a_peer_that_takes_no_grants_keeps_its_share_and_sees_no_new_frame() {
    let (mut net, senders) = incast(2, |node, settings| {
        (settings.grants, settings.ecn) = (node != CLIENT, node != CLIENT);
    });
    net.marks = |packet| packet.from == CLIENT;
    senders.iter().for_each(|&sender| _ = send(&mut net, sender, 16 << 20));
    net.run_for(ms(15));
    let sent = |node| net.log.iter().filter(|packet| packet.from == node).count() as f64;
    let share = sent(CLIENT) / (sent(CLIENT) + sent(senders[1].0));
    assert!((0.3..0.7).contains(&share), "{share}");
    let is_new =
        |frame: &Frame<'_>| matches!(frame, Frame::Demand(_) | Frame::Marks(_) | Frame::Favour(_));
    let mut its_own = net.log.iter().filter(|packet| packet.from == CLIENT || packet.to == CLIENT);
    assert!(!its_own.any(|packet| packet.has(is_new)));
}

#[test]
fn losing_any_one_packet_stalls_no_sender() {
    let run = |lost: usize| {
        let (mut net, senders) = incast(3, |_, _| {});
        let (mut place, first) = (0, net.log.len());
        net.filter = Box::new(move |_| {
            place += 1;
            place == lost
        });
        let (start, tags) =
            (net.now, [0, 1, 2].map(|index| send(&mut net, senders[index], 40 * KIB)));
        tags.into_iter().for_each(|tag| _ = time_to_arrive(&mut net, tag));
        assert!(net.now - start < ms(10), "packet {lost}: {:?}", net.now - start);
        net.log.len() - first
    };
    (1..=run(0)).for_each(|lost| _ = run(lost));
}

#[test]
fn a_demand_that_its_withdrawal_has_overtaken_is_granted_nothing() {
    let most_credit = |demand_lead: u64| {
        let (mut net, senders) = incast(1, |_, _| {});
        net.echo(senders[0].1, 32);
        let last = net.log.iter().rfind(|packet| packet.from == CLIENT).unwrap().clone();
        let header = Header::peek(&last.bytes).unwrap();
        // The client must not hear of packets that it has not sent.
        net.filter = Box::new(|_| true);
        net.log.clear();
        let (withdrawal, mut demand) = (Demand::default(), Demand::default());
        (demand.window, demand.runs[0].messages, demand.runs[0].packets) = (1000, 1, 5000);
        for (lead, demand) in [(2, withdrawal), (demand_lead, demand)] {
            let header = Header { flags: Flags::TRACKED, number: header.number + lead, ..header };
            let mut bytes = std::vec![0; 100];
            let len = Writer::single(&mut bytes, &header, &Frame::Demand(demand));
            bytes.truncate(len);
            net.inject(Packet { bytes, ..last.clone() }, Nanos::ZERO);
            net.run_for(ms(2));
        }
        let answers = net.log.iter().filter(|packet| packet.from == SERVER);
        let frames = answers.flat_map(|packet| wire::parse(&packet.bytes).unwrap().1.flatten());
        frames.map(|frame| if let Frame::Ack(ack) = frame { ack.credit } else { 0 }).max().unwrap()
    };
    let (overtaken, in_order) = (most_credit(1), most_credit(3));
    assert!(overtaken < 100 && in_order > 900, "{overtaken} and {in_order}");
}

#[test]
fn a_sender_that_dies_in_mid_message_does_not_hold_the_link() {
    let (mut net, senders) = incast(2, |_, _| {});
    send(&mut net, senders[0], 300 * KIB);
    let survivor = send(&mut net, senders[1], 1024 * KIB);
    net.run_for(Nanos::from_micros(100));
    net.filter = Box::new(|packet| packet.from == CLIENT);
    assert!(time_to_arrive(&mut net, survivor) < Nanos::from_micros(1300));
}

#[test]
fn a_sender_that_awaits_a_grant_notices_a_restart() {
    let (mut net, senders) = incast(3, |_, _| {});
    // Neither the oldest nor the shortest, so it has nothing in flight.
    send(&mut net, senders[1], 8 << 20);
    net.run_for(ms(1));
    send(&mut net, senders[2], 4 << 20);
    let tag = send(&mut net, senders[0], 16 << 20);
    net.run_for(ms(2));
    net.restart(SERVER);
    net.run_for(ms(130));
    assert!(matches!(net[CLIENT].app.outcomes.get(&tag), Some(Outcome::Failed { .. })));
}

#[test]
fn a_full_link_takes_hardly_any_fill_until_it_has_room_again() {
    let (mut net, senders) = incast(2, |node, settings| {
        settings.session.rc3 = (node == CLIENT).then_some(rc3_fill::Levels::PUBLISHED);
        settings.fill_datagrams = 64;
    });
    let fill_of = |net: &mut Net, len| {
        net.log.clear();
        let tag = send(net, senders[0], len);
        time_to_arrive(net, tag);
        let is_fill = |packet: &Packet| wire::parse(&packet.bytes).unwrap().0.flags.level() > 0;
        net.log.iter().filter(|packet| packet.from == CLIENT && is_fill(packet)).count()
    };
    let bulk = send(&mut net, senders[1], 16 << 20);
    net.run_for(ms(5));
    // The credit that the hello gave is spent once.
    assert!(fill_of(&mut net, 10 * KIB) > 0);
    assert_eq!(fill_of(&mut net, 100 * KIB), 0);
    assert_eq!(net[CLIENT].hub.usage().counters.fill_back_offs, 0);
    time_to_arrive(&mut net, bulk);
    net.run_for(ms(20));
    assert!(fill_of(&mut net, 100 * KIB) > 10);
}

/// [`CLIENT`] has room for two replies at a time, and calls twelve servers.
fn scatter() -> (Net, Vec<Tag>) {
    let mut net = Net::new(13, 1, |node, settings| {
        settings.session.max_message = 100 * KIB as u32;
        if node == CLIENT {
            settings.reply_budget = 400 * KIB;
        }
    });
    let sessions: Vec<_> = (1..13).map(|server| net.open(CLIENT, server)).collect();
    let tags = sessions.into_iter().map(|session| net.start(session, HOLD, 100 * KIB).0).collect();
    net.run_until(|net| net.nodes[1..].iter().all(|node| node.app.held.len() == 1));
    (1..13).for_each(|server| net.release(server));
    (net, tags)
}

#[test]
fn replies_that_find_no_room_come_in_turn() {
    for loss in [0.0, 0.2] {
        let (mut net, tags) = scatter();
        net.faults.loss = loss;
        net.run_until(|net| {
            assert!(net[CLIENT].hub.usage().reply_bytes <= 400 * KIB);
            net[CLIENT].app.outcomes.len() == tags.len()
        });
        assert!(tags.iter().all(|&tag| net.finish(tag) == Outcome::Echoed(100 * KIB)));
        assert!(count(&net, |frame| matches!(frame, Frame::Resume(_))) >= 8);
        net.faults.loss = 0.0;
        net.assert_nothing_held();
    }
}

#[test]
fn a_hold_that_comes_after_its_resume_changes_nothing() {
    let (mut net, tags) = scatter();
    net.run_until(|net| net[CLIENT].app.outcomes.len() == 5);
    let is_hold = |frame: &Frame<'_>| matches!(frame, Frame::Hold(_));
    let holds: Vec<_> = net.log.iter().filter(|packet| packet.has(is_hold)).cloned().collect();
    assert!(!holds.is_empty());
    for micros in (0..1000).step_by(20) {
        holds.iter().for_each(|hold| net.inject(hold.clone(), Nanos::from_micros(micros)));
    }
    assert!(tags.iter().all(|&tag| net.finish(tag) == Outcome::Echoed(100 * KIB)));
}

#[test]
fn marks_are_reported_and_slow_the_sender() {
    let time = |is_marked: bool, ecn| {
        let (mut net, senders) = incast(1, |_, settings| settings.ecn = ecn);
        net.marks = if is_marked { |packet| packet.to == SERVER } else { |_| false };
        let (tag, _) = net.start(senders[0].1, ECHO, 300 * KIB);
        let time = time_to_arrive(&mut net, tag);
        assert_eq!(count(&net, |frame| matches!(frame, Frame::Marks(_))) > 0, is_marked && ecn);
        time
    };
    assert!(time(true, true) > time(false, true) * 3);
    assert_eq!(time(true, false), time(false, false));
}

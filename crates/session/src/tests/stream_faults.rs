//! Streams on a bad network, at a peer that is short of room, and from a peer that breaks their rules.

use std::vec::Vec;

use packet_codec::wire::{self, Frame, Label, RequestKind, Segment, SegmentKind, Status};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::headers::block;
use super::ms;
use super::net::{CLIENT, Faults, Net, Packet, SERVER, address};
use super::talk::Script;
use crate::hub::{Cause, Message, SessionId};

fn script(rng: &mut Pcg64Mcg) -> Script {
    let lens: Vec<_> = (0..3).map(|_| (1 << rng.random_range(0..16)) - 1).collect();
    Script::of(rng.random_range(0..40), &lens)
}

/// The handler checks that each message is the next in order, and unchanged.
#[test]
fn each_message_comes_once_and_in_order_whatever_the_network_does() {
    for seed in 0..60 {
        let rng = &mut Pcg64Mcg::seed_from_u64(seed);
        let (slots, window) = (rng.random_range(4..9), (64 << 10) << rng.random_range(0..3));
        let mut net = Net::new(2, seed, |_, settings| {
            (settings.session.slots, settings.stream_window) = (slots, window);
            (settings.session.max_message, settings.request_budget) =
                (40_000, 80_000 << (seed % 4));
        });
        let session = net.open(CLIENT, SERVER);
        let [loss, duplication, reordering] = [(); 3].map(|()| rng.random_range(0.0..0.15));
        net.faults = Faults { loss, duplication, reordering };
        let mut pairs = Vec::new();
        while pairs.len() < 4 {
            pairs.extend(net.try_talk(session, [script(rng), script(rng)], (&[], None)));
            net.run_for(ms(rng.random_range(0..2)));
        }
        net.run_for(ms(rng.random_range(0..3)));
        let cancelled = pairs.remove(0);
        match net.accepted(cancelled).filter(|_| rng.random()) {
            Some(accepted) => net[SERVER].hub.cancel_stream(accepted),
            None => net[CLIENT].hub.cancel_stream(cancelled.0),
        }
        pairs.into_iter().for_each(|pair| net.assert_completes(pair));
        net.replay_all();
        net.faults = Faults::default();
        net.assert_nothing_held();
    }
}

/// Changes the first segment of a stream that sends one batch and stays open.
fn forged(change: fn(&mut Segment, &mut [u8])) {
    let (mut net, session) = Net::pair();
    let quiet = || Script { stays_open: true, ..Script::default() };
    let pair = net.talk(session, quiet(), quiet());
    net.run_for(ms(1));
    net.filter = std::boxed::Box::new(|_| true);
    net[CLIENT].hub.send(pair.0, Message::Borrowed(&[0; 4])).unwrap();
    net.log.clear();
    net.run_until(|net| !net.log.is_empty());
    net.filter = std::boxed::Box::new(|_| false);

    let Packet { from, to, bytes } = net.log[0].clone();
    let (header, frames) = wire::parse(&bytes).unwrap();
    let Some(Ok(Frame::Whole(whole))) = frames.last() else { panic!("no segment was sent") };
    let (mut segment, payload) = Segment::split(whole.label.code, whole.bytes).unwrap();
    let mut message = payload.to_vec();
    change(&mut segment, &mut message);
    message.extend(segment.trailer());
    let label = RequestKind::SEGMENT.label(segment.code());
    let (frame, mut bytes) =
        (Frame::Whole(wire::Whole { label, bytes: &message, ..whole }), [0; 512]);
    let len = wire::Writer::single(&mut bytes, &header, &frame);
    net.inject(Packet { from, to, bytes: bytes[..len].to_vec() }, ms(0));

    net.run_to_end(pair);
    assert_eq!(net.acceptor(pair).end, Some(Err((Cause::BrokenStream, true))));
    assert!(matches!(net.opener(pair).end, Some(Err(_))));
    net.echo(session, 8);
    net.assert_nothing_held();
}

#[test]
fn a_segment_that_breaks_the_rules_ends_only_its_stream() {
    forged(|segment, _| segment.offset = Segment::FIRST_CREDIT);
    forged(|segment, _| (segment.kind, segment.offset) = (SegmentKind::Single, u64::MAX));
    forged(|_, batch| batch[0] = 5);
}

/// The server's budget gives one session eight slots, and a message has up to 82 bytes.
fn with_few_served_slots() -> (Net, SessionId) {
    Net::pair_with(|_, settings| {
        (settings.session.slots, settings.max_served_slots) = (8, 16);
        settings.session.max_message = 100;
    })
}

#[test]
fn segments_that_the_peer_has_no_slots_for_go_again_in_lower_ones() {
    let (mut net, session) = with_few_served_slots();
    let pair = net.talk(session, Script::of(60, &[82]), Script::default());
    net.assert_completes(pair);
    assert!(net[SERVER].hub.usage().overloaded > 0);
    net.assert_nothing_held();
}

#[test]
fn a_stream_is_refused_that_would_leave_no_served_slot_for_segments() {
    let (mut net, session) = with_few_served_slots();
    let [pairs @ .., last] =
        [(); 8].map(|()| net.talk(session, Script::of(3, &[10]), Script::default()));
    net.run_to_end(last);
    let overloaded = Cause::Answered(Label { status: Status::OVERLOADED, code: 0 });
    assert_eq!(
        (&net.opener(last).end, net.accepted(last)),
        (&Some(Err((overloaded, false))), None)
    );
    pairs.into_iter().for_each(|pair| net.assert_completes(pair));
    net.assert_nothing_held();
}

#[test]
fn a_streams_headers_leave_the_budget_to_its_longest_message() {
    const MAX: usize = 20_000;
    let (mut net, session) = Net::pair_with(|node, settings| {
        settings.session.max_message = MAX as u32;
        settings.request_budget = if node == SERVER { 2 * MAX } else { 8 * MAX };
    });
    let scripts = [Script::of(2, &[MAX - 18]), Script::default()];
    let pair = net.try_talk(session, scripts, (&block(3, 2000), None)).unwrap();
    net.assert_completes(pair);
    net.assert_nothing_held();
}

#[test]
fn a_message_over_the_peers_limit_fails_its_stream_before_that_can_run() {
    let mut net = Net::new(2, 1, |node, settings| {
        settings.session.max_message = if node == SERVER { 100 } else { 1 << 20 };
    });
    let session = net[CLIENT].hub.connect(address(SERVER)).unwrap();
    // More segments come before it than may be in flight at once.
    let lens = [&[82; 100][..], &[500]].concat();
    let pair = net.talk(session, Script::of(101, &lens), Script::default());
    net.run_to_end(pair);
    let too_large = Cause::RequestTooLarge { len: 500, limit: 82 };
    assert_eq!((&net.opener(pair).end, net.accepted(pair)), (&Some(Err((too_large, false))), None));
    net.assert_nothing_held();
}

#[test]
fn a_final_reply_over_the_peers_limit_names_that_limit_even_past_the_session() {
    let mut net = Net::new(2, 1, |node, settings| {
        settings.session.max_message = if node == SERVER { 100 } else { 1 << 20 };
    });
    let session = net.open(CLIENT, SERVER);
    let paused = Script { starts_paused: true, ..Script::default() };
    let pair = net.talk(session, paused, Script { stays_open: true, ..Script::of(1, &[8]) });
    net.run_for(ms(1));
    let (accepted, reply) = (net.accepted(pair).unwrap(), Message::Borrowed(&[0; 200][..]));
    net[SERVER].hub.finish(accepted, Label::default(), reply, wire::Headers::default());
    net[SERVER].hub.shut_down();
    net.run_until(|net| net[CLIENT].hub.is_empty());
    net[CLIENT].hub.set_paused(pair.0, false);
    net.run_to_end(pair);
    assert_eq!(net.opener(pair).end, Some(Err((Cause::ReplyTooLarge(100), true))));
}

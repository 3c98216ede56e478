//! Open sessions under TLS, beside somebody who sees every datagram and can forge any.

use std::boxed::Box;
use std::sync::atomic::Ordering::Relaxed;
use std::vec::Vec;

use packet_codec::wire::{
    self, CallRef, CloseCode, Direction, Flags, Frame, Header, Label, Token, Whole, Writer,
};
use rc3_fill::Levels;
use rtt_clock::Nanos;

use super::app::{ECHO, HOLD, Outcome, request};
use super::net::{CLIENT, ELSEWHERE, Faults, Net, Packet, SERVER, address};
use super::toy_tls::{Toy, protected_net, protected_pair, toys};
use super::{ms, secs};
use crate::CloseReason;
use crate::hub::{Cause, Dropped, Event, Trouble};
use crate::protection::KeyLimits;

fn last_to(net: &Net, node: usize) -> Packet {
    net.log.iter().rfind(|packet| packet.to == node).unwrap().clone()
}

fn header_of(packet: &Packet) -> Header {
    Header::peek(&packet.bytes).unwrap()
}

/// A datagram like `seen`, with another header and one frame.
fn forge(seen: &Packet, header: Header, frame: &Frame<'_>) -> Packet {
    let mut bytes = std::vec![0; 200];
    let len = Writer::single(&mut bytes, &header, frame);
    Packet { bytes: bytes[..len].into(), ..*seen }
}

fn ending_of(net: &Net, node: usize) -> Option<CloseReason> {
    net[node].app.events.iter().find_map(|event| match event {
        Event::Closed(_, reason) => Some(*reason),
        _ => None,
    })
}

fn with_limits(limits: KeyLimits) -> [Toy; 2] {
    toys().map(|toy| Toy { limits, ..toy })
}

#[test]
fn calls_of_every_size_survive_faults_fill_and_key_updates() {
    for seed in 0..12 {
        let toys = with_limits(KeyLimits { update_after: 1 << (seed % 6), ..toys()[0].limits });
        let mut net = protected_net(&toys, seed, |settings| {
            (settings.session.rc3, settings.fill_datagrams) =
                ((seed % 2 == 0).then(Levels::default), 256);
        });
        let session = net.open(CLIENT, SERVER);
        (net.faults, net.reads_bursts) =
            (Faults { loss: 0.05, duplication: 0.1, reordering: 0.05 }, seed % 3 == 0);
        for _ in 0..4 {
            let lens = [8, 32, 1300, 1400, 5000, 150_000];
            let tags = lens.map(|len| net.start(session, ECHO, len).0);
            assert_eq!(tags.map(|tag| net.finish(tag)), lens.map(Outcome::Echoed), "seed {seed}");
        }
        net.replay_all();
        assert_eq!(net[SERVER].app.runs.len(), 24);
        assert!(toys[CLIENT].updates.load(Relaxed) > 8);
        assert_eq!(net[CLIENT].hub.usage().counters.fill_sent > 0, seed % 2 == 0);
        net.assert_nothing_held();
    }
}

#[test]
fn key_updates_lose_nothing_that_is_merely_overtaken() {
    let toys = with_limits(KeyLimits { update_after: 20, ..toys()[0].limits });
    let mut net = protected_net(&toys, 1, |_| {});
    let session = net.open(CLIENT, SERVER);
    net.echo(session, 32);
    net.filter = Box::new(|packet| packet.bytes.len() > 500);
    let (tag, _) = net.start(session, ECHO, 600);
    net.run_for(Nanos::from_micros(1));
    let late = last_to(&net, SERVER);
    while toys[SERVER].updates.load(Relaxed) == 0 {
        net.echo(session, 32);
    }
    net.filter = Box::new(|_| false);
    net[SERVER].drops.clear();
    net.inject(late, Nanos::ZERO);
    assert_eq!((net.finish(tag), &net[SERVER].drops[..]), (Outcome::Echoed(600), &[][..]));
}

#[test]
fn only_what_steers_a_datagram_shows() {
    let (mut net, session) = protected_pair();
    net.log.clear();
    let (tag, call) = net.start(session, HOLD, 64);
    net.echo(session, 20_000);
    net[CLIENT].hub.cancel(call);
    net.finish(tag);
    net[CLIENT].hub.close(session);
    net.run_until(|net| net[CLIENT].hub.is_empty());
    assert_eq!(
        [CLIENT, SERVER].map(|node| ending_of(&net, node)),
        [CloseReason::Closed, CloseReason::PeerClosed].map(Some)
    );

    let (reset, sealed) = net.log.split_last().unwrap();
    assert!(
        reset.has(|frame| matches!(frame, Frame::ProvenReset(_))) && header_of(reset).number == 0
    );
    for packet in sealed {
        assert!(header_of(packet).flags == Flags::PROTECTED && header_of(packet).number > 1 << 32);
        assert!(!packet.bytes.windows(16).any(|bytes| bytes == &request(tag, 64)[16..32]));
    }
}

#[test]
fn short_and_full_datagrams_are_whole_blocks_and_none_outgrows_its_path() {
    let (mut net, session) = protected_pair();
    net.log.clear();
    (8..450).chain([20_000]).for_each(|len| net.echo(session, len));
    let mut lens = net.log.iter().map(|packet| packet.bytes.len());
    assert!(lens.clone().filter(|&len| len < 520).all(|len| (len - 12 - 21) % 16 == 0));
    assert!(lens.clone().all(|len| len <= 12 + 22 * 64 + 21) && lens.any(|len| len == 1441));

    let mut net = protected_net(&toys(), 1, |_| {});
    net.narrow_to(534);
    let session = net.open(CLIENT, SERVER);
    net.echo(session, 20_000);
    (420..520).for_each(|len| net.echo(session, len));
    assert_eq!(net.max_datagram(CLIENT), 534);
}

#[test]
fn a_burst_of_sealed_datagrams_is_read_once_among_copies_and_forgeries() {
    let (mut net, session) = protected_pair();
    net.echo(session, 200_000);
    net.filter = Box::new(|_| true);
    net.log.clear();
    let lens = [900, 900, 900, 900, 12_000];
    let tags = lens.map(|len| net.start(session, ECHO, len).0);
    net.run_for(Nanos::from_micros(1));
    let burst = std::mem::take(&mut net.log);
    net.filter = Box::new(|_| false);
    net.reads_bursts = true;
    net[SERVER].drops.clear();
    for real in &burst {
        let mut forged = real.clone();
        forged.bytes[40] ^= 1;
        [forged, real.clone(), real.clone()].into_iter().for_each(|it| net.inject(it, Nanos::ZERO));
    }
    assert_eq!(tags.map(|tag| net.finish(tag)), lens.map(Outcome::Echoed));
    assert!(burst.len() > 8 && net[SERVER].app.runs.len() == 6);
    assert_eq!(net[SERVER].drops, [Dropped::Forged, Dropped::Replayed].repeat(burst.len()));
}

#[test]
fn a_change_to_any_bit_or_to_the_length_is_caught() {
    let (mut net, session) = protected_pair();
    net.filter = Box::new(|_| true);
    let (tag, _) = net.start(session, ECHO, 8);
    net.run_for(Nanos::from_micros(1));
    let real = last_to(&net, SERVER);
    let flipped = (0..real.bytes.len() * 8).map(|bit| {
        let mut bytes = real.bytes.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes
    });
    let resized = (0..real.bytes.len() + 9).filter(|&len| len != real.bytes.len());
    let resized = resized.map(|len| real.bytes.iter().copied().chain([0; 9]).take(len).collect());
    let changed: Vec<Vec<u8>> = flipped.chain(resized).collect();
    let (count, before) = (changed.len(), net[SERVER].drops.len());
    changed.into_iter().for_each(|bytes| net.inject(Packet { bytes, ..real }, Nanos::ZERO));
    net.run_for(Nanos::from_micros(1));
    assert_eq!((net[SERVER].drops.len() - before, net[SERVER].app.runs.len()), (count, 0));

    net.filter = Box::new(|_| false);
    net.inject(real, Nanos::ZERO);
    assert_eq!(net.finish(tag), Outcome::Echoed(8));
}

#[test]
fn no_forgery_makes_a_call_or_ends_a_session_whose_peer_stands_still() {
    for (victim, other) in [(CLIENT, SERVER), (SERVER, CLIENT)] {
        let mut net = protected_net(&toys(), 1, |_| {});
        let session = net[CLIENT].hub.connect(address(SERVER)).unwrap();
        // Before the session exists, its acceptor gives a proof for any token, the cookie too.
        net.run_until(|net| net.log.len() == 2);
        let Some(Ok(Frame::Challenge(hello))) = wire::parse(&net.log[1].bytes).unwrap().1.next()
        else {
            panic!()
        };
        let early = Header {
            flags: Flags::PROTECTED,
            to_shard: 0,
            token: Token(hello.secret),
            ..header_of(&net.log[0])
        };
        net.inject(
            Packet { from: 9, ..forge(&net.log[0], early, &Frame::Confirm(hello)) },
            Nanos::ZERO,
        );
        let (tag, _) = net.start(session, HOLD, 32);
        net.run_for(ms(1));
        let early_proof =
            wire::parse(&last_to(&net, 9).bytes).unwrap().1.find_map(|frame| match frame {
                Ok(Frame::ProvenReset(proof)) => Some(proof),
                _ => None,
            });

        net.pause(other, ms(1500));
        let (seen, sent, body) = (last_to(&net, victim), last_to(&net, other), request(99, 8));
        let call = CallRef { slot: 1, number: 0xffff_fff8 };
        let frames = [
            Frame::Whole(Whole {
                direction: Direction::Request,
                call,
                label: Label::default(),
                bytes: &body,
            }),
            Frame::Close(CloseCode::Aborted),
            Frame::Reset,
            Frame::ProvenReset([0; 16]),
            Frame::ProvenReset(early_proof.unwrap()),
            Frame::Refuse(wire::Refusal::Version(2)),
        ];
        let kinds = [
            Flags::TRACKED | Flags::ACK_NOW,
            Flags::NONE,
            Flags::CONTROL | Flags::CRC,
            Flags::PROTECTED,
        ];
        for _ in 0..14 {
            for (frame, flags) in frames.iter().flat_map(|frame| kinds.map(|flags| (frame, flags)))
            {
                for (version, number) in [(1, 1), (1, 2), (1, 3), (1, 4), (2, 0)] {
                    net.inject(
                        forge(&seen, Header { version, flags, number, ..header_of(&seen) }, frame),
                        Nanos::ZERO,
                    );
                }
            }
            let quote = forge(
                &sent,
                Header { flags: Flags::TRACKED, number: 3, ..header_of(&sent) },
                &Frame::Reset,
            );
            for trouble in [Trouble::PortClosed, Trouble::NoRoute] {
                assert!(!net.report(&quote, trouble) && !net.report(&sent, trouble));
            }
            net.report(&sent, Trouble::TooBig(100));
            net.replay_all();
            net.log.truncate(40);
            net.run_for(ms(90));
        }
        net.run_for(ms(200));
        net.release(SERVER);
        assert_eq!((net.finish(tag), net[SERVER].app.runs.len()), (Outcome::Echoed(32), 1));
        assert_eq!((ending_of(&net, victim), net[CLIENT].app.runs.len()), (None, 0));
    }
}

#[test]
fn replays_do_not_keep_a_dead_peer_alive() {
    let (mut net, session) = protected_pair();
    net.start(session, HOLD, 32);
    net.run_for(ms(1));
    net.filter = Box::new(|_| true);
    let tape = std::mem::take(&mut net.log);
    for _ in 0..21 {
        tape.iter().for_each(|packet| net.inject(packet.clone(), Nanos::ZERO));
        net.run_for(ms(100));
    }
    assert!(matches!(ending_of(&net, SERVER), Some(CloseReason::TimedOut(_))));
}

#[test]
fn a_restart_of_either_side_is_noticed_promptly() {
    for (caller, restarted) in [(CLIENT, SERVER), (SERVER, CLIENT)] {
        let (mut net, _) = protected_pair();
        let session = net[caller].hub.ids().next().unwrap();
        net.restart(restarted);
        let ((tag, _), started) = (net.try_start((caller, session), ECHO, 32).unwrap(), net.now);
        net.run_until(|net| net[caller].app.outcomes.contains_key(&tag));
        let cause = Cause::SessionEnded(CloseReason::Reset);
        assert_eq!(net[caller].app.outcomes[&tag], Outcome::Failed { cause, may_have_run: true });
        assert!(net.now - started < ms(110), "{:?}", net.now - started);
    }
}

#[test]
fn a_host_with_the_same_key_cannot_be_made_to_end_a_session() {
    let mut net = Net::new(3, 1, |_, _| {});
    (0..3).for_each(|node| net.protect(node, Toy::new("shared").into()));
    let session = net.open(CLIENT, SERVER);
    net.inject(Packet { from: 9, to: 2, ..last_to(&net, SERVER) }, Nanos::ZERO);
    net.run_for(ms(1));
    net.inject(Packet { from: SERVER, to: CLIENT, ..last_to(&net, 9) }, Nanos::ZERO);
    net.run_for(secs(1));
    assert_eq!(net[CLIENT].drops, [Dropped::Forged]);
    net.echo(session, 32);
}

#[test]
fn a_session_follows_its_peer_but_not_a_copy_from_elsewhere() {
    let (mut net, session) = protected_pair();
    // Each copy is raced ahead of the real datagram.
    for _ in 0..5 {
        let (tag, _) = net.start(session, ECHO, 32);
        net.run_for(Nanos::from_micros(1));
        net.inject(Packet { from: ELSEWHERE, ..last_to(&net, SERVER) }, Nanos::ZERO);
        assert_eq!(net.finish(tag), Outcome::Echoed(32));
    }
    assert_eq!(net[CLIENT].hub.usage().counters.retransmits, 0);
    assert!(!net[SERVER].app.events.iter().any(|event| matches!(event, Event::Moved(_))));

    net[CLIENT].place = ELSEWHERE + 1;
    net.echo(session, 20_000);
    assert!(matches!(net[SERVER].app.events[..], [_, Event::Moved(_)]));
    assert!(net.log.iter().all(|packet| packet.bytes.len() <= 1472));
}

#[test]
fn a_relayed_challenge_does_not_draw_a_session_away() {
    for victim in [CLIENT, SERVER] {
        let (mut net, session) = protected_pair();
        net.run_for(ms(10));
        net.log.clear();
        net.start(session, ECHO, 32);
        net.run_until(|net| net.log.iter().any(|packet| packet.to == victim));
        // A copy wins its race, and the challenge that it draws and the response are passed on.
        for (seen_at, to) in [(victim, victim), (ELSEWHERE, 1 - victim), (ELSEWHERE, victim)] {
            net.inject(Packet { from: ELSEWHERE, to, ..last_to(&net, seen_at) }, Nanos::ZERO);
            net.run_for(Nanos::from_nanos(1));
        }
        assert_eq!(net.log.iter().filter(|packet| packet.to == ELSEWHERE).count(), 2);
        net.run_for(secs(1));
        assert!(!net[victim].app.events.iter().any(|event| matches!(event, Event::Moved(_))));
        net.echo(session, 32);
    }
}

#[test]
fn replays_from_elsewhere_do_not_wear_a_key_out() {
    let mut net = protected_net(&with_limits(KeyLimits::new(200, 100)), 1, |_| {});
    let session = net.open(CLIENT, SERVER);
    net.echo(session, 32);
    net.run_for(ms(10));
    net.filter = Box::new(|packet| packet.to == SERVER && packet.from == CLIENT);
    let (tag, _) = net.start(session, ECHO, 32);
    net.run_for(Nanos::from_micros(1));
    let request = last_to(&net, SERVER);
    (0..1000).for_each(|place| {
        net.inject(Packet { from: ELSEWHERE + place % 2, ..request.clone() }, Nanos::ZERO)
    });
    net.run_for(Nanos::from_micros(100));
    assert!(net.log.iter().filter(|packet| packet.to >= ELSEWHERE).count() > 100);
    net.filter = Box::new(|_| false);
    assert_eq!(net.finish(tag), Outcome::Echoed(32));
}

#[test]
fn the_path_is_measured_with_the_protection_on() {
    let (mut net, session) = protected_pair();
    net.narrow_to(1300);
    net.echo(session, 100_000);
    net.narrow_to(900);
    assert!(net.report(&last_to(&net, SERVER), Trouble::TooBig(900)));
    assert_eq!(net.max_datagram(CLIENT), 900);
    net.echo(session, 100_000);
}

#[test]
fn numbers_pass_32_bits() {
    let (mut net, session) = protected_pair();
    for node in [CLIENT, SERVER] {
        let own = net[node].hub.ids().next().unwrap();
        net[node].hub.skip_datagrams(own, (1 << 32) - 40);
    }
    net.faults.reordering = 0.2;
    net.echo(session, 200_000);
    assert!(!net[SERVER].drops.contains(&Dropped::Forged));
}

#[test]
fn a_worn_key_seals_nothing_and_too_many_forgeries_end_the_session() {
    // The toy's keys panic past their limit. With no answer, no update can be made.
    let mut net = protected_net(&with_limits(KeyLimits::new(8, 100)), 1, |_| {});
    let session = net.open(CLIENT, SERVER);
    net.filter = Box::new(|packet| packet.to == CLIENT);
    let (tag, _) = net.start(session, ECHO, 32);
    assert!(matches!(net.finish(tag), Outcome::Failed { .. }));

    let mut net = protected_net(&with_limits(KeyLimits::new(1 << 20, 100)), 1, |_| {});
    let session = net.open(CLIENT, SERVER);
    let mut forged = last_to(&net, SERVER);
    forged.bytes[25] ^= 1;
    (0..99).for_each(|_| net.inject(forged.clone(), Nanos::ZERO));
    net.echo(session, 32);
    net.inject(forged, Nanos::ZERO);
    let (tag, _) = net.start(session, ECHO, 32);
    assert!(matches!(net.finish(tag), Outcome::Failed { .. }));
}

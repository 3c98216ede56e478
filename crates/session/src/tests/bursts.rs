//! Datagrams that are read in a streak or written in a run, which must change nothing on the wire.

use std::boxed::Box;
use std::vec::Vec;

use carousel_wheel::Rate;
use packet_codec::wire::{self, Frame};
use rtt_clock::Nanos;

use super::app::{ECHO, Outcome};
use super::ms;
use super::net::{CLIENT, Faults, Net, Packet, SERVER};
use crate::hub::{Dropped, SessionId};

fn echo_all(net: &mut Net, session: SessionId, lens: &[usize]) {
    let tags: Vec<_> = lens.iter().map(|&len| net.start(session, ECHO, len).0).collect();
    for (tag, &len) in tags.into_iter().zip(lens) {
        assert_eq!(net.finish(tag), Outcome::Echoed(len));
    }
}

#[test]
fn a_run_is_the_packets_that_would_go_one_by_one() {
    let mixes: [&[usize]; 4] = [
        &[900_000],
        &[300_000, 300_000, 8],
        &[500_000, 40_000, 7000, 200_000, 32, 90_000],
        // The shortest is the oldest at first, and later is not.
        &[100_000, 110_000, 120_000, 130_000, 500_000, 200_000],
    ];
    for (lens, pack) in mixes.into_iter().flat_map(|lens| [(lens, true), (lens, false)]) {
        // A session with a rate limit sends no runs, however high that is.
        let [in_runs, one_by_one] =
            [None, Some(Rate::from_bits_per_second(1 << 60))].map(|limit| {
                let (mut net, session) = Net::pair_with(|_, settings| {
                    (settings.session.max_rate, settings.session.pack) = (limit, pack);
                    settings.receive_datagrams = 512;
                });
                net.reads_bursts = true;
                echo_all(&mut net, session, lens);
                net.log.retain(|packet| packet.has(|frame| matches!(frame, Frame::Fragment(_))));
                net.log.into_iter().map(|packet| packet.bytes).collect::<Vec<_>>()
            });
        assert!(in_runs.len() > 800, "{}", in_runs.len());
        let difference = in_runs.iter().zip(&one_by_one).position(|(one, other)| one != other);
        assert_eq!((difference, in_runs.len()), (None, one_by_one.len()), "{lens:?} {pack}");
    }
}

#[test]
fn bursts_with_faults_run_each_call_once() {
    for seed in 0..20 {
        let mut net = Net::new(2, seed, |_, settings| settings.session.pack = seed % 2 == 0);
        let session = net.open(CLIENT, SERVER);
        net.reads_bursts = true;
        net.faults =
            Faults { loss: 0.002 * (seed % 3) as f64, duplication: 0.02, reordering: 0.002 };
        let lens: Vec<_> =
            (0..150).map(|call| if call % 50 == 0 { 200_000 } else { 8 + call }).collect();
        (0..3).for_each(|_| echo_all(&mut net, session, &lens));
        let mut runs = net[SERVER].app.runs.clone();
        runs.sort_unstable();
        assert!(runs.into_iter().eq(1..=450), "seed {seed}");
        net.assert_nothing_held();
    }
}

#[test]
fn a_streak_does_not_go_on_from_another_address() {
    let mut net = Net::new(3, 1, |_, settings| settings.session.pack = false);
    let session = net.open(CLIENT, SERVER);
    net.reads_bursts = true;
    (0..5).for_each(|_| echo_all(&mut net, session, &[32; 20]));
    net.run_for(ms(1));

    net.log.clear();
    net.filter = Box::new(|_| true);
    (0..10).for_each(|_| _ = net.start(session, ECHO, 32));
    net.run_for(Nanos::from_micros(1));
    let (before, burst) = (net[SERVER].app.runs.len(), std::mem::take(&mut net.log));
    assert!(burst.len() == 10 && burst.iter().all(|packet| wire::parse(&packet.bytes).is_ok()));
    for (place, packet) in burst.into_iter().enumerate() {
        net.inject(Packet { from: if place < 9 { CLIENT } else { 2 }, ..packet }, Nanos::ZERO);
    }
    net.run_for(Nanos::from_micros(1));
    assert_eq!(net[SERVER].app.runs.len(), before + 9);
    assert_eq!(net[SERVER].drops, [Dropped::WrongAddress]);
}

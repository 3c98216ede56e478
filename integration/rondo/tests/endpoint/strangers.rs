//! Datagrams that are random, cut short, replayed, forged or wrongly addressed, put straight into
//! the rings of simulated hosts.

use packet_codec::wire::{CloseCode, Flags, Frame, Header, Token};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rondo::{CloseReason, Config, DropReason, SessionRefusal};
use rondo_netsim::HostId;

use crate::puppet::*;
use crate::sim::*;

/// A session with some history, and with a call pending in each direction.
struct Scene {
    sim: Sim,
    line: Line,
    stranger: HostId,
    history: Vec<Seen>,
    pending: [Call; 2],
}

impl Scene {
    fn new() -> Self {
        let mut sim = Sim::pair(Config::default(), Config::default());
        let (stranger, tap, line) = (sim.add_bare(), sim.tap(), sim.connect(CLIENT, SERVER));
        sim.echo_together(line, &[32, 3000]);
        sim.echo(line, 32);
        let pending = [sim.start_held(line, SERVER), sim.start_held(sim.accepted(SERVER), CLIENT)];
        sim.run_for(RTT);
        Self { sim, line, stranger, history: tap.take(), pending }
    }

    /// What the client's datagrams bear.
    fn token(&self) -> Token {
        self.history.iter().rfind(|seen| seen.to == SERVER).unwrap().header().token
    }

    fn dropped(&self, reason: DropReason) -> u64 {
        self.sim[SERVER].endpoint.stats().drops.get(reason)
    }

    /// Sends the server a stranger's datagram, which must draw no more bytes than it has.
    #[track_caller]
    fn intrude(&mut self, bytes: &[u8]) -> Vec<Seen> {
        let answers = exchange(&mut self.sim, self.stranger, bytes);
        assert!(answers.iter().map(|seen| seen.bytes.len()).sum::<usize>() <= bytes.len());
        answers
    }

    #[track_caller]
    fn assert_undisturbed(mut self) {
        let sim = &mut self.sim;
        sim.run_for(ms(1));
        let counts =
            [CLIENT, SERVER].map(|side| (sim[side].app.runs.len(), sim[side].app.events.len()));
        assert_eq!(counts, [(1, 1), (4, 1)], "the runs and events of each side");
        for (call, holder) in self.pending.into_iter().zip([SERVER, CLIENT]) {
            sim[holder].app.held.pop().unwrap().reply("genuine");
            assert_eq!(sim.finish(call), Ok(b"genuine".into()));
        }
        assert!(sim.echo(self.line, 32) < RTT);
        sim.assert_nothing_held();
    }
}

#[test]
fn random_datagrams_are_dropped_and_counted() {
    let (mut scene, mut dice) = (Scene::new(), Pcg64Mcg::seed_from_u64(1));
    for round in 0..10_000 {
        let mut bytes = vec![0; dice.random_range(0..if round % 3 == 0 { 1473 } else { 70 })];
        dice.fill(&mut bytes[..]);
        // Half get past the checks of version and shard.
        if let ([version, _, shard, ..], 0) = (&mut bytes[..], round % 2) {
            (*version, *shard) = (1, 0);
        }
        scene.intrude(&bytes);
        exchange(&mut scene.sim, CLIENT, &bytes);
    }
    let drops = scene.sim[SERVER].endpoint.stats().drops;
    assert_eq!(drops.iter().map(|(_, count)| count).sum::<u64>(), 20_000);
    for reason in
        [DropReason::Malformed, DropReason::Crc, DropReason::Version, DropReason::UnknownSession]
    {
        assert!(drops.get(reason) > 1000, "{drops:?}");
    }
    scene.assert_undisturbed();
}

#[test]
fn replays_whole_or_cut_short_change_nothing_whoever_sends_them() {
    let mut scene = Scene::new();
    for seen in scene.history.clone() {
        for len in (0..seen.bytes.len().min(120)).chain([seen.bytes.len() - 1, seen.bytes.len()]) {
            scene.intrude(&seen.bytes[..len]);
            for (from, to) in [(CLIENT, SERVER), (SERVER, CLIENT), (SERVER, SERVER)] {
                scene.sim.net.inject(scene.sim.addr(from), to, &seen.bytes[..len]);
            }
        }
    }
    assert!(scene.dropped(DropReason::Replayed) > 0 && scene.dropped(DropReason::WrongAddress) > 0);
    scene.assert_undisturbed();
}

#[test]
fn a_request_replayed_after_its_slot_was_freed_does_not_run_again() {
    let (mut sim, line) = Sim::plain();
    let tap = sim.tap();
    sim.echo_together(line, &[32, 32, 3000]);
    let history = tap.take();
    sim.assert_nothing_held();
    sim.replay(&history);
    // Nor in a packet that is new, as a late retransmission would be.
    for (seen, number) in history.iter().filter(|seen| seen.to == SERVER).zip(100..) {
        let frames: Vec<_> = seen.frames().collect();
        exchange(&mut sim, CLIENT, &datagram(&Header { number, ..seen.header() }, &frames));
    }
    assert!(sim[SERVER].endpoint.stats().counters.duplicates >= 3);
    assert_eq!(sim[SERVER].app.runs.len(), 3);
}

fn forgeries(token: Token) -> [Vec<u8>; 4] {
    let control = Header { to_shard: 0, ..header(Flags::CONTROL | Flags::CRC, token, 20) };
    [
        datagram(&header(Flags::TRACKED | Flags::ACK_NOW, token, 20), &[request(9)]),
        datagram(&header(Flags::TRACKED, token, 21), &[Frame::Ping { settled: 1 << 33 }]),
        datagram(&header(Flags::NONE, token, 22), &[Frame::Close(CloseCode::Aborted)]),
        datagram(&control, &[Frame::Reset]),
    ]
}

#[test]
fn injecting_a_call_or_a_close_takes_both_the_token_and_the_address() {
    let mut scene = Scene::new();
    let token = scene.token();
    let guesses = (0..64).map(|bit| token.0 ^ (1 << bit)).chain(0..64);
    for bytes in guesses.flat_map(|guess| forgeries(Token(guess))) {
        exchange(&mut scene.sim, CLIENT, &bytes);
    }
    for bytes in forgeries(token) {
        for answer in scene.intrude(&bytes) {
            assert!(answer.frames().all(|frame| matches!(frame, Frame::PathChallenge(_))));
        }
        let mut other_port = scene.sim.addr(CLIENT);
        other_port.set_port(1);
        scene.sim.net.inject(other_port, SERVER, &bytes);
    }
    scene.sim.run_for(RTT);
    assert_eq!(scene.dropped(DropReason::UnknownSession), 4 * 128);
    assert_eq!(scene.dropped(DropReason::WrongAddress), 8);
    scene.assert_undisturbed();

    // With both, each of these datagrams does take effect: the threat model's limit.
    for index in 0..4 {
        let mut scene = Scene::new();
        let (bytes, effects) = (&forgeries(scene.token())[index], 4 + 1);
        exchange(&mut scene.sim, CLIENT, bytes);
        let server = &scene.sim[SERVER].app;
        assert!(server.runs.len() + server.events.len() > effects);
    }
}

#[test]
fn a_connect_opens_nothing_and_draws_no_more_than_it_sent() {
    let mut scene = Scene::new();
    for nonce in 0..1000 {
        let header = Header { token: Token(nonce), ..connect_header() };
        let answers = scene.intrude(&datagram(&header, &[Frame::Connect(HELLO)]));
        assert!(matches!(answers[0].frames().next(), Some(Frame::Challenge(_))));
    }
    assert_eq!(scene.sim[SERVER].endpoint.session_count(), 1);
    assert_eq!(scene.sim[SERVER].app.asked.len(), 1);
    scene.assert_undisturbed();
}

#[test]
fn two_endpoints_cannot_be_set_answering_each_other() {
    let mut scene = Scene::new();
    let tap = scene.sim.tap();
    let connect = datagram(&connect_header(), &[Frame::Connect(HELLO)]);
    let foreign = datagram(&Header { version: 9, ..connect_header() }, &[Frame::Connect(HELLO)]);
    for bytes in forgeries(Token(5)).into_iter().chain([connect, foreign]) {
        scene.sim.net.inject(scene.sim.addr(CLIENT), SERVER, &bytes);
        scene.sim.run_for(RTT * 10);
        assert!(tap.take().len() <= 2);
    }
    scene.assert_undisturbed();
}

#[test]
fn a_cookie_is_good_only_for_its_own_address_limits_and_time() {
    let tamperings: [fn(&mut Sim, &mut Puppet); 6] = [
        |sim, puppet| puppet.host = sim.add_bare(),
        |_, puppet| puppet.token.0 ^= 4,
        |_, puppet| puppet.confirm.issued += 1,
        |_, puppet| puppet.confirm.parameters.slots = 0,
        |sim, _| sim.run_for(secs(20)),
        |sim, _| sim.restart(SERVER, Config::default()),
    ];
    let mut sim = Sim::pair(Config::default(), Config::default());
    for tamper in tamperings {
        let mut puppet = Puppet::challenged(&mut sim);
        tamper(&mut sim, &mut puppet);
        let before = sim[SERVER].endpoint.stats().drops.get(DropReason::BadCookie);
        let answers = puppet.send(&mut sim, &[request(0)]);
        assert!(matches!(answers[0].frames().next(), Some(Frame::Reset)));
        assert_eq!(sim[SERVER].endpoint.stats().drops.get(DropReason::BadCookie), before + 1);
        assert!(sim[SERVER].app.runs.is_empty() && sim[SERVER].app.events.is_empty());
    }
    Puppet::challenged(&mut sim).send(&mut sim, &[request(0)]);
    assert_eq!(sim[SERVER].app.runs.len(), 1);
}

#[test]
fn a_connect_with_unusable_limits_gets_no_cookie() {
    let mut scene = Scene::new();
    let mut hellos = [HELLO; 3];
    hellos[0].parameters.slots = 0;
    hellos[1].parameters.max_datagram = 511;
    hellos[2].parameters.idle_timeout_millis = 0;
    for hello in hellos {
        assert!(scene.intrude(&datagram(&connect_header(), &[Frame::Connect(hello)])).is_empty());
    }
    assert_eq!(scene.dropped(DropReason::Malformed), 3);
}

#[test]
fn a_confirmation_replayed_after_its_session_has_ended_runs_nothing() {
    let mut sim = Sim::pair(Config::default(), Config::default());
    let (tap, line) = (sim.tap(), sim.connect(CLIENT, SERVER));
    sim.echo(line, 32);
    let history = tap.take();
    sim[CLIENT].endpoint.close(line.id);
    sim.end_of(line);
    // Other sessions come and go, which is when the server forgets the cookies that have expired.
    for (pause, others) in [us(0), secs(10), ms(9990), ms(10), secs(100)].into_iter().zip(1..) {
        sim.run_for(pause);
        let other = sim.open(CLIENT, SERVER);
        sim[CLIENT].endpoint.close(other.id);
        sim.end_of(other);
        sim.replay(&history);
        assert_eq!((sim[SERVER].app.runs.len(), sim[SERVER].app.accepted().len()), (1, 1 + others));
    }
}

#[test]
fn a_confirmation_stays_spent_when_more_sessions_end_than_the_server_remembers() {
    let mut sim = Sim::pair(Config::default(), Config::default());
    let (tap, line) = (sim.tap(), sim.connect(CLIENT, SERVER));
    sim.echo(line, 32);
    let history = tap.take();
    sim.net.set_observer(|_, _| {});
    let mut lines = vec![line];
    for _ in 0..70 {
        lines.drain(..).for_each(|line| sim[CLIENT].endpoint.close(line.id));
        lines.extend((0..1000).map(|_| sim.connect(CLIENT, SERVER)));
        sim.run_for(ms(1));
    }
    assert_eq!(sim[SERVER].app.accepted().len(), 70_001);
    sim.replay(&history);
    assert_eq!(sim[SERVER].app.runs.len(), 1);
}

#[test]
fn another_wire_version_gets_a_clear_refusal() {
    let mut scene = Scene::new();
    let connect = datagram(&Header { version: 2, ..connect_header() }, &[Frame::Connect(HELLO)]);
    let answers = scene.intrude(&connect);
    assert_eq!(answers[0].frames().next(), Some(Frame::Refuse(SessionRefusal::Version(1))));
    let known = header(Flags::TRACKED, scene.token(), 20);
    let request = datagram(&Header { version: 2, ..known }, &[request(9)]);
    assert!(exchange(&mut scene.sim, CLIENT, &request).is_empty());
    assert_eq!(scene.dropped(DropReason::Version), 2);
    scene.assert_undisturbed();
}

#[test]
fn a_refusal_from_another_wire_version_names_both() {
    let mut sim = Sim::pair(Config::default(), Config::default());
    let (future, tap) = (sim.add_bare(), sim.tap());
    let line = sim.connect(CLIENT, future);
    let call = sim.start(line, ECHO, "hello");
    sim.run_for(RTT);
    let header = Header { version: 2, ..tap.borrow()[0].header().answer(0) };
    let refusal = datagram(&header, &[Frame::Refuse(SessionRefusal::Version(2))]);
    sim.net.inject(sim.addr(future), CLIENT, &refusal);
    let (reason, may_have_run) = ending(sim.finish(call));
    assert_eq!((reason, may_have_run), (CloseReason::Refused(SessionRefusal::Version(2)), false));
    assert!(reason.to_string().contains("wire version 2, and this side version 1"));
}

#[test]
fn a_session_with_the_crc_takes_no_datagram_without_one() {
    let mut sim = Sim::pair(Config::default(), config(|config| config.crc = true));
    let mut puppet = Puppet::challenged(&mut sim);
    assert!(puppet.send(&mut sim, &[request(0)]).is_empty());
    let frames = [Frame::Confirm(puppet.confirm), request(1)];
    let checked = datagram(&header(Flags::TRACKED | Flags::CRC, puppet.token, 9), &frames);
    exchange(&mut sim, puppet.host, &checked);
    assert!(puppet.send(&mut sim, &[request(2)]).is_empty());
    assert_eq!(sim[SERVER].endpoint.stats().drops.get(DropReason::Crc), 2);
    assert_eq!(sim[SERVER].app.runs.len(), 1);
}

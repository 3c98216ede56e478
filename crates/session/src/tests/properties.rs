//! The guarantees, for small groups of hubs through loss, duplication, reordering and restarts.

use std::collections::BTreeMap;
use std::vec::Vec;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rtt_clock::Nanos;

use super::app::{App, ECHO, HOLD, Outcome, Reaction, SPIN, Tag};
use super::net::{ELSEWHERE, Faults, LINK_RATE, Net, Small, TestHost, address};
use super::secs;
use crate::Heap;
use crate::hub::{CallId, HubSettings, SessionId, Trouble};

const NODES: usize = 3;

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` override both numbers.
pub(super) fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// Each is taken by one node. A peer is counted on from that node.
#[derive(Clone, Copy, Debug)]
enum Step {
    Call {
        peer: usize,
        method: u16,
        len: usize,
        timeout: Option<Nanos>,
    },
    /// Calls on a session that a peer has opened.
    CallBack {
        len: usize,
    },
    Wait(Nanos),
    Release,
    CancelLast,
    Close {
        peer: usize,
    },
    Abort {
        peer: usize,
    },
    Pause(Nanos),
    Restart,
    /// Has the next callback do one of four things.
    React(u8),
    /// Delivers an old packet again.
    Replay(usize),
    /// The network drops datagrams over this size from now on.
    Narrow(usize),
    /// Each `SPIN` request takes this long from now on.
    Work(Nanos),
    /// Goes to another address, or back to its own.
    Move,
    /// Hears of trouble with an old packet of its own, whatever became of that.
    Report(usize, Trouble),
}

/// From a microsecond up, with each power of two as likely as the next.
fn span(most_bits: u32) -> impl Strategy<Value = Nanos> {
    (10..=most_bits).prop_map(|bits| Nanos::from_nanos(1 << bits))
}

fn len(longest: usize) -> impl Strategy<Value = usize> {
    prop_oneof![8..200usize, 400..1500usize, 8..=longest]
}

/// Steps after which every call must still succeed.
fn harmless_step(longest: usize) -> impl Strategy<Value = Step> {
    let call =
        (1..NODES, prop_oneof![3 => Just(ECHO), 1 => Just(HOLD), 1 => Just(SPIN)], len(longest));
    prop_oneof![
        8 => call.prop_map(|(peer, method, len)| Step::Call { peer, method, len, timeout: None }),
        2 => len(longest).prop_map(|len| Step::CallBack { len }),
        5 => span(31).prop_map(Step::Wait),
        2 => Just(Step::Release),
        2 => any::<usize>().prop_map(Step::Replay),
        1 => (512..2000usize).prop_map(Step::Narrow),
        1 => span(24).prop_map(Step::Work),
    ]
}

fn any_step(longest: usize) -> impl Strategy<Value = Step> {
    let timed = (1..NODES, ECHO..=SPIN, len(longest), span(26).prop_map(Some));
    let troubles =
        [Trouble::PortClosed, Trouble::NoRoute, Trouble::SourceGone, Trouble::TooBig(700)];
    let report = (any::<usize>(), prop::sample::select(Vec::from(troubles)));
    prop_oneof![
        1 => Just(Step::Move),
        2 => report.prop_map(|(age, trouble)| Step::Report(age % 8, trouble)),
        30 => harmless_step(longest),
        3 => timed.prop_map(|(peer, method, len, timeout)| Step::Call { peer, method, len, timeout }),
        3 => Just(Step::CancelLast),
        1 => (1..NODES).prop_map(|peer| Step::Close { peer }),
        1 => (1..NODES).prop_map(|peer| Step::Abort { peer }),
        1 => span(36).prop_map(Step::Pause),
        1 => Just(Step::Restart),
        3 => (0..4u8).prop_map(Step::React),
    ]
}

#[derive(Clone, Debug)]
struct Plan {
    seed: u64,
    faults: Faults,
    pack: bool,
    crc: bool,
    rc3: bool,
    slots: u16,
    /// Which nodes give grants, and which know the speed of their links.
    grants: [bool; NODES],
    knows_link: [bool; NODES],
    steps: Vec<(usize, Step)>,
}

fn plan(step: impl Strategy<Value = Step>, most_loss: f64) -> impl Strategy<Value = Plan> {
    let faults = (0.0..most_loss, 0.0..0.3, 0.0..0.3)
        .prop_map(|(loss, duplication, reordering)| Faults { loss, duplication, reordering });
    let steps = prop::collection::vec((0..NODES, step), 1..120);
    let scheduling = (prop::array::uniform(prop::bool::weighted(0.8)), any::<[bool; NODES]>());
    (any::<u64>(), faults, any::<[bool; 3]>(), 1..=4u16, scheduling, steps).prop_map(
        |(seed, faults, [pack, crc, rc3], slots, (grants, knows_link), steps)| Plan {
            seed,
            faults,
            pack,
            crc,
            rc3,
            slots,
            grants,
            knows_link,
            steps,
        },
    )
}

/// A group at work, and what must be remembered of it to judge it.
struct Run<H: TestHost> {
    net: Net<H>,
    /// By node and then by peer.
    sessions: [[Option<SessionId>; NODES]; NODES],
    last_call: [Option<CallId>; NODES],
    /// The calls that must complete, with their callers and lengths.
    started: BTreeMap<Tag, (usize, usize)>,
    /// The apps of the nodes that have been replaced.
    former: Vec<App>,
}

impl<H: TestHost> Run<H> {
    /// Takes the steps, heals the network, and runs until every call has completed.
    fn of(plan: &Plan, peer_timeout: Nanos) -> Self {
        let net = Net::new(NODES, plan.seed, |node, settings: &mut HubSettings| {
            let session = &mut settings.session;
            (session.pack, session.crc, session.slots) = (plan.pack, plan.crc, plan.slots);
            (session.peer_timeout, session.idle_timeout) = (peer_timeout, peer_timeout * 4);
            session.rc3 = plan.rc3.then_some(rc3_fill::Levels::PUBLISHED);
            session.link_rate = plan.knows_link[node].then_some(LINK_RATE);
            (settings.fill_datagrams, settings.grants) = (64, plan.grants[node]);
        });
        let (sessions, last_call, started, former) = Default::default();
        let mut run = Self { net, sessions, last_call, started, former };
        run.net.faults = plan.faults;
        plan.steps.iter().for_each(|&(node, step)| run.take(node, step));
        run.net.faults = Faults::default();
        // Long enough for every pause to end, and for every peer to be given up.
        for _ in 0..10 {
            run.net.run_for(secs(10));
            (0..NODES).for_each(|node| run.net.release(node));
        }
        run
    }

    fn take(&mut self, node: usize, step: Step) {
        let hub = &mut self.net[node].hub;
        match step {
            Step::Call { peer, method, len, timeout } => {
                let last = &mut self.sessions[node][peer];
                *last = hub.reconnect(address((node + peer) % NODES), *last).ok();
                if let Some(session) = *last {
                    self.call((node, session), method, len, timeout);
                }
            }
            Step::CallBack { len } => {
                let accepted = hub.ids().find(|&id| hub.session_usage(id).unwrap().is_accepted);
                accepted.into_iter().for_each(|id| self.call((node, id), ECHO, len, None));
            }
            Step::Wait(span) => self.net.run_for(span),
            Step::Release => self.net.release(node),
            Step::CancelLast => self.last_call[node].into_iter().for_each(|call| hub.cancel(call)),
            Step::Close { peer } => hub.close(self.sessions[node][peer].unwrap_or_default()),
            Step::Abort { peer } => hub.abort(self.sessions[node][peer].unwrap_or_default()),
            Step::Pause(span) => self.net.pause(node, span),
            Step::Restart => {
                let app = self.net.restart(node);
                self.started
                    .retain(|tag, (caller, _)| *caller != node || app.outcomes.contains_key(tag));
                self.former.push(app);
                (self.sessions[node], self.last_call[node]) = Default::default();
            }
            Step::React(choice) => {
                self.net[node].app.reaction = Some(match choice {
                    0 => Reaction::Cancel(self.last_call[node].into_iter().collect()),
                    1 => Reaction::Release,
                    2 => Reaction::CloseAll,
                    _ => Reaction::AbortAll,
                });
            }
            Step::Narrow(len) => self.net.narrow_to(len),
            Step::Work(span) => self.net[node].app.work = span,
            Step::Move => {
                let place = &mut self.net[node].place;
                *place = if *place == node { ELSEWHERE + node } else { node };
            }
            Step::Report(age, trouble) => {
                let place = self.net[node].place;
                let packet =
                    self.net.log.iter().filter(|packet| packet.from == place).nth_back(age);
                packet
                    .cloned()
                    .into_iter()
                    .for_each(|packet| _ = self.net.report(&packet, trouble));
            }
            Step::Replay(index) => {
                if let Some(packet) = self.net.log.get(index % self.net.log.len().max(1)) {
                    self.net.inject(packet.clone(), Nanos::ZERO);
                }
            }
        }
    }

    fn call(&mut self, on: (usize, SessionId), method: u16, len: usize, timeout: Option<Nanos>) {
        let Ok((tag, call)) = self.net.try_start(on, method, len) else { return };
        self.started.insert(tag, (on.0, len));
        self.last_call[on.0] = Some(call);
        timeout.into_iter().for_each(|timeout| self.net[on.0].hub.set_timeout(call, timeout));
    }

    /// Checks the guarantees, and gives each call's outcome. The apps have checked every byte.
    fn judge(mut self) -> Vec<Outcome> {
        let apps = || self.former.iter().chain(self.net.nodes.iter().map(|node| &node.app));
        let mut runs: Vec<Tag> = apps().flat_map(|app| app.runs.iter().copied()).collect();
        runs.sort_unstable();
        assert!(runs.is_sorted_by(|a, b| a < b), "a handler ran twice: {runs:?}");
        let outcomes = self.started.iter().map(|(tag, &(_, len))| {
            let outcome = apps().find_map(|app| app.outcomes.get(tag));
            match *outcome.unwrap_or_else(|| panic!("call {tag} never completed")) {
                Outcome::Echoed(echoed) => assert!(echoed == len && runs.contains(tag)),
                Outcome::Failed { may_have_run, cause } => {
                    assert!(
                        may_have_run || !runs.contains(tag),
                        "call {tag} ran, despite: {cause}"
                    );
                }
            }
            *outcome.unwrap()
        });
        let outcomes = outcomes.collect();
        self.net.assert_nothing_held();
        outcomes
    }
}

fn every_call_succeeds<H: TestHost>(plan: &Plan) {
    // So long that no run of losses is taken for a dead peer.
    let outcomes = Run::<H>::of(plan, secs(600)).judge();
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Outcome::Echoed(_))), "{outcomes:?}");
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn faults_of_the_network_fail_no_call(plan in plan(harmless_step(100_000), 0.25)) {
        every_call_succeeds::<Heap>(&plan);
    }

    #[test]
    fn nor_on_fixed_storage(plan in plan(harmless_step(4096), 0.25)) {
        every_call_succeeds::<Small>(&plan);
    }

    #[test]
    fn whatever_happens_a_call_runs_at_most_once_and_completes_once(plan in plan(any_step(100_000), 0.6)) {
        Run::<Heap>::of(&plan, secs(2)).judge();
    }

    #[test]
    fn so_too_on_fixed_storage(plan in plan(any_step(4096), 0.6)) {
        Run::<Small>::of(&plan, secs(2)).judge();
    }
}

//! The hostile phase: work and trouble in random order. Only safety is demanded.

use rondo::Nanos;
use rondo_netsim::{HostId, LinkId};

use crate::cluster::{Cluster, Node};
use crate::plan::LEAST_MTU;

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Meddle,
    Replay,
    ChangeFaults,
    ShutDown,
    Block,
    Pause,
    StepClock,
    Restart,
    Move,
}

pub(crate) fn run(cluster: &mut Cluster) {
    use Trouble::{Block, ChangeFaults, Meddle, Move, Pause, Replay, Restart, ShutDown, StepClock};
    let (plan, dice) = (cluster.world.plan, &mut cluster.world.dice);
    let mut troubles = vec![Meddle, Meddle, Replay, ChangeFaults];
    if !plan.mild {
        troubles.extend([ShutDown, Block, Block, Pause, Pause, StepClock, Restart, Move, Move]);
    }
    troubles.retain(|_| dice.chance(0.6));
    let trouble_chance = dice.pick(&[0.05, 0.15, 0.4]);
    cluster.hosts().for_each(|host| cause(cluster, ChangeFaults, host, host));

    for _ in 0..plan.steps {
        let dice = &mut cluster.world.dice;
        let first = dice.below(plan.hosts);
        let second = (first + 1 + dice.below(plan.hosts - 1)) % plan.hosts;
        let (host, other) = (HostId::from_index(first), HostId::from_index(second));
        match dice.maybe(trouble_chance, |dice| dice.one_of(&troubles)).flatten() {
            Some(&trouble) => cause(cluster, trouble, host, other),
            None => work(cluster, host, other),
        }
        let gap = cluster.world.dice.micros(0, plan.longest_gap);
        cluster.run_for(gap);
    }
}

fn work(cluster: &mut Cluster, host: HostId, other: HostId) {
    let node = &cluster.nodes[host];
    if node.memory.is_shutting_down && node.endpoint.session_count() == 0 {
        cluster.restart(host, false);
    }
    // Now and then a host is its own peer, unless that leaves corruption with no CRC to meet.
    let is_checked = cluster.nodes[host].config.crc || !cluster.world.plan.corrupts;
    let peer = if is_checked && cluster.world.dice.chance(0.03) { host } else { other };
    let peer = cluster.net.address(peer);
    cluster.act(host, |app, cx| {
        let wants_more = cx.session_count() == 0 || app.world.dice.chance(0.06);
        let session = wants_more.then(|| app.connect(cx, peer)).flatten();
        let session = session.or_else(|| app.some_session());
        for _ in 0..app.world.dice.scale(1, app.world.plan.longest_burst) {
            app.work_at_random(cx, session);
        }
    });
}

fn cause(cluster: &mut Cluster, trouble: Trouble, host: HostId, other: HostId) {
    let (net, world) = (&mut cluster.net, &mut cluster.world);
    world.tally.add_variant("trouble:", trouble, "");
    let span = if world.dice.chance(0.2) {
        world.dice.micros(100_000, 90_000_000)
    } else {
        world.dice.micros(1, world.plan.longest_gap * 10)
    };
    world.tell(host, format_args!("meets {trouble:?} ({other:?}, {span:?})"));
    match trouble {
        Trouble::Meddle => cluster.act(host, |app, cx| app.meddle(cx)),
        Trouble::Replay => {
            let count = world.dice.scale(1, 60);
            cluster.replay(count);
        }
        Trouble::ChangeFaults => {
            let faults = world.plan.faults(&mut world.dice);
            world.tell(host, format_args!("{faults:?}"));
            world.has_black_holes |=
                faults.mtu.is_some_and(|mtu| mtu < LEAST_MTU + world.plan.overhead());
            net.update_link(LinkId::FromHost(host), |link| link.faults = faults);
        }
        Trouble::ShutDown => cluster.act(host, |app, cx| {
            app.memory.is_shutting_down = true;
            cx.shut_down();
            if app.world.mix_dice.chance(0.5) {
                app.end_streams(cx);
            }
        }),
        Trouble::Block => match world.dice.below(4) {
            0 => net.partition(host, other),
            1 => net.block(host, other),
            _ => {
                net.unblock(host, other);
                net.unblock(other, host);
            }
        },
        Trouble::Pause => {
            net.pause(host, span);
            if world.dice.chance(0.5) {
                cluster.run_for(span - Nanos::from_micros(1));
            }
        }
        Trouble::StepClock => net.step_clock(host, span),
        Trouble::Move => {
            // Few enough addresses that a host comes back to an old one, or takes another's.
            let mut address = net.address(host);
            address.set_port(7000 + world.dice.below(3) as u16);
            if world.dice.chance(0.5) {
                let last = 1 + world.dice.below(8) as u8;
                address.set_ip(match world.plan.uses_ipv6 {
                    true => [0xfd00, 0, 0, 0, 0, 0, 0, last.into()].into(),
                    false => [10, 0, 0, last].into(),
                });
            }
            // By taking the address that it is calling, a host would become its own peer too.
            let Node { endpoint, config, .. } = &cluster.nodes[host];
            let is_called = endpoint.sessions().any(|id| endpoint.peer(id) == Some(address));
            if is_called && world.plan.corrupts && !config.crc {
                return;
            }
            let moved = net.set_address(host, address);
            world.tell(host, format_args!("moves to {address}: {moved:?}"));
        }
        Trouble::Restart => {
            let crashed = world.dice.chance(0.7);
            cluster.restart(host, crashed);
        }
    }
}

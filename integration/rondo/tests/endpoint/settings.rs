//! Each setting out of range is refused by name, and each at the edge of its range works.

use std::time::Duration;

use rondo::{Config, Endpoint, OpenError};
use rondo_netsim::{Network, Topology};

use crate::sim::*;

type Change = fn(&mut Config);

#[test]
fn a_setting_out_of_range_is_named_with_its_range() {
    let cases: [(Change, &str); 17] = [
        (|c| c.max_message = (1 << 30) + 1, "max_message must be at most 1073741824 bytes"),
        (|c| c.max_message = usize::MAX, "max_message must be at most"),
        (|c| c.slots = 0, "slots must be from 1 to 65535"),
        (|c| c.peer_timeout = Duration::from_micros(999), "peer_timeout must be at least 1 ms"),
        (|c| c.peer_timeout = Duration::MAX, "idle_timeout must be at least peer_timeout"),
        (|c| c.idle_timeout = Duration::from_secs(1), "idle_timeout must be at least peer_timeout"),
        (|c| c.idle_timeout = Duration::MAX, "at most 49 days"),
        (|c| c.max_sessions = 0, "max_sessions must be from 1 to 16777216"),
        (|c| c.max_sessions = usize::MAX, "max_sessions must be from 1 to"),
        (|c| c.max_served_slots = 8191, "max_served_slots must be from 8192 to"),
        (|c| c.max_served_slots = usize::MAX, "max_served_slots must be from"),
        (|c| c.max_deferred = 1, "max_deferred must be from 2 to"),
        (|c| c.max_deferred = usize::MAX, "max_deferred must be from"),
        (|c| c.request_budget = Some(64 << 20), "request_budget must be from 134217728 to"),
        (|c| c.request_budget = Some(usize::MAX), "request_budget must be from"),
        (|c| c.reply_budget = Some(0), "reply_budget must be from 134217728 to"),
        (|c| c.reply_budget = Some(usize::MAX), "reply_budget must be from"),
    ];
    let mut net = Network::new(Topology::default(), 1);
    for (change, words) in cases {
        let expected = config(change).validate().unwrap_err();
        assert!(expected.to_string().contains(words), "{expected}");
        let error = Endpoint::new(net.add_host(), config(change)).unwrap_err();
        assert!(matches!(error, OpenError::Config(error) if error == expected));
    }
}

#[test]
fn the_least_and_the_most_of_every_setting_work() {
    let least: Change = |c| {
        (c.max_message, c.slots, c.max_sessions) = (5000, 1, 1);
        (c.max_served_slots, c.max_deferred) = (2, 2);
        (c.request_budget, c.reply_budget) = (Some(10_000), Some(10_000));
        (c.peer_timeout, c.idle_timeout) = (ms(1).into(), ms(1).into());
    };
    let most: Change = |c| {
        (c.max_message, c.slots, c.max_sessions) = (1 << 30, u16::MAX, 1 << 24);
        (c.max_served_slots, c.max_deferred) = (1 << 30, 1 << 30);
        (c.request_budget, c.reply_budget) = (Some(usize::MAX / 4), Some(usize::MAX / 4));
        (c.peer_timeout, c.idle_timeout) = (ms(u32::MAX.into()).into(), ms(u32::MAX.into()).into());
    };
    for (client, server) in [(least, least), (least, most), (most, least), (most, most)] {
        let (mut sim, line) = Sim::linked(config(client), config(server));
        for len in [0, 5000, 5000, 1000, 5000, 32] {
            sim.echo(line, len);
        }
        assert_eq!(sim.call(line, RELAY, pattern(5000, 0)), Ok(pattern(5000, 0)));
        sim.assert_nothing_held();
        sim.echo(line, 32);
    }
    let (mut sim, line) = Sim::linked(config(most), config(most));
    sim.echo_together(line, &vec![8; u16::MAX.into()]);
}

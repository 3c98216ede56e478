//! Several shards behind one address.

use std::thread;

use rondo_transport::{Nanos, Priority, Transport};

use crate::support::*;

#[test]
fn each_datagram_reaches_its_shard_in_order_and_is_answered() {
    let (port, mut client) = linked("shards", 3);
    let (to, back) = (port.local_addr(), client.local_addr());
    let serve = |shard| {
        let mut transport = port.transport(shard).unwrap();
        thread::spawn(move || {
            let mut heard = Vec::new();
            until("the shard has heard all", || {
                transport.wait(Nanos::from_millis(1));
                heard.extend(poll(&mut transport));
                heard.len() >= 80
            });
            assert_eq!(heard, (0..80).map(|tag| note(shard, tag)).collect::<Vec<_>>());
            queue(&mut transport, back, Priority::NORMAL, &[shard]).unwrap();
        })
    };
    let servers = [0, 1, 2].map(serve);
    for bytes in (0..80).flat_map(|tag| [0, 1, 2].map(|shard| note(shard, tag))) {
        until("the server is resolved", || {
            queue(&mut client, to, Priority::NORMAL, &bytes)
                .inspect_err(|_| drop(poll(&mut client)))
                .is_ok()
        });
    }
    let mut answers = Vec::new();
    until("every shard has answered", || {
        answers.extend(poll(&mut client).concat());
        answers.len() == 3
    });
    answers.sort_unstable();
    assert_eq!(answers, [0, 1, 2]);
    for server in servers {
        server.join().unwrap();
    }
}

#[test]
fn a_stalled_shard_overflows_alone_and_a_closed_one_is_covered_for() {
    let (port, mut client) = linked("stall", 2);
    let (mut live, to) = (port.transport(1).unwrap(), port.local_addr());
    reach(&mut client, &mut live, 0);
    let stalled = port.transport(0).unwrap();
    let mut hear = |live: &mut _, sent: &[Vec<u8>], expected: Vec<u8>| {
        sent.iter().for_each(|bytes| queue(&mut client, to, Priority::NORMAL, bytes).unwrap());
        until("the live shard hears", || {
            poll(&mut client).is_empty() && poll(live).contains(&expected)
        });
    };
    for tag in 0..20 {
        hear(&mut live, &[vec![note(0, tag); 100], vec![note(1, tag)]].concat(), note(1, tag));
    }
    assert!((2000 - 1024..1100).contains(&live.counters().rx_overflow));
    drop(stalled);
    hear(&mut live, &[note(0, 99)], note(0, 99));
    assert!(port.mbufs_in_use() < 100);
}

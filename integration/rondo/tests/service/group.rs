use std::collections::BTreeSet;

use rondo::{Endpoint, Router};

use crate::common::{Client, ECHO, Server, WORK, config, echo, pattern};

const SHARDS: u8 = 4;

fn group(router: impl Fn(u8) -> Router) -> Vec<Server> {
    let shards = Endpoint::bind_group("127.0.0.1:0", SHARDS.into(), config()).unwrap();
    shards.into_iter().zip(0..).map(|(shard, index)| Server::on(shard, router(index))).collect()
}

/// The backend's replies all go to one address, and each must find the shard that asked.
#[test]
fn every_shard_serves_clients_and_makes_nested_calls() {
    let back = group(|_| echo());
    let backend = back[0].address;
    let front = group(|shard| {
        Router::new().nested(WORK, move |caller, responder, body| {
            caller.call_then(backend, ECHO, body, move |caller, result| {
                caller.respond(responder, [&[shard], &*result.unwrap()].concat());
            });
        })
    });

    // The odds that 96 clients miss one of four shards are under one in 10¹¹.
    let mut clients: Vec<_> = (0..96).map(|_| Client::new(front[0].address)).collect();
    let mut shards = BTreeSet::new();
    for (number, client) in clients.iter_mut().enumerate() {
        let sizes = [number, 5000 + number, 50_000 + number];
        let served_by =
            sizes.map(|len| (len, client.start(WORK, pattern(len)))).map(|(len, call)| {
                let reply = client.receive(&call).unwrap();
                assert!(reply[1..] == pattern(len));
                reply[0]
            });
        assert_eq!(served_by, [served_by[0]; 3]);
        shards.insert(served_by[0]);
    }
    assert_eq!(shards, (0..SHARDS).collect());
}

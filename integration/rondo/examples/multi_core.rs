//! A server with an endpoint on each of four threads, all behind one address.

use std::error::Error;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use rondo::{Config, Endpoint, Method, Router, Stats};

const NEXT_TICKET: Method = Method(1);
const CLIENTS: u64 = 64;

/// Shards share nothing but what the service chooses to.
static TICKETS: AtomicU64 = AtomicU64::new(0);
static STOP: AtomicBool = AtomicBool::new(false);

fn run_shard(mut endpoint: Endpoint) -> Stats {
    let mut router = Router::new().inline(NEXT_TICKET, |cx, request, _| {
        cx.reply(request, &TICKETS.fetch_add(1, Ordering::Relaxed).to_le_bytes());
    });
    endpoint.run_until(&mut router, |_| STOP.load(Ordering::Relaxed));

    endpoint.shut_down();
    while endpoint.session_count() > 0 {
        endpoint.wait(std::time::Duration::MAX);
        endpoint.poll(&mut router);
    }
    endpoint.stats()
}

fn main() -> Result<(), Box<dyn Error>> {
    let shards = Endpoint::bind_group("127.0.0.1:0", 4, Config::default())?;
    let address = shards[0].local_addr();
    let threads: Vec<_> =
        shards.into_iter().map(|shard| std::thread::spawn(|| run_shard(shard))).collect();

    // A client's address decides its shard, so each of these has a socket of its own.
    for expected in 0..CLIENTS {
        let mut client = Endpoint::bind("127.0.0.1:0")?;
        let session = client.connect(address)?;
        let ticket = client.call_blocking(&mut (), session, NEXT_TICKET, "")?;
        assert_eq!(*ticket, expected.to_le_bytes());
    }

    STOP.store(true, Ordering::Relaxed);
    let mut served = Vec::new();
    for thread in threads {
        served.push(thread.join().map_err(|_| "a shard panicked")?.counters.requests);
    }
    println!("{address}: the shards served {served:?} requests");
    assert_eq!(served.iter().sum::<u64>(), CLIENTS);
    assert!(served.iter().all(|&requests| requests < CLIENTS), "one shard did all the work");
    Ok(())
}

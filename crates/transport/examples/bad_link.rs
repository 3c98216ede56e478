//! Sends 20 numbered datagrams through injected faults, and prints them as they arrive.

use rondo_transport::memory::{ManualClock, MemoryTransport};
use rondo_transport::{Faults, Faulty, Nanos, Priority, Receive, Transmit, Transport};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let clock = ManualClock::default();
    let (client, mut server) = MemoryTransport::pair_on(&clock);
    let mut faults = Faults::default();
    (faults.loss, faults.duplication, faults.reordering) = (0.2, 0.1, 0.2);
    let mut client = Faulty::new(client, faults)?;

    let (_, tx) = client.split();
    let mut route = tx.route(server.local_addr(), None)?;
    for number in 0..20 {
        tx.send(&mut route, Priority::NORMAL, |buffer| {
            buffer[0] = number;
            1
        })?;
    }
    tx.flush();
    clock.advance(Nanos::from_millis(1));
    tx.flush();

    server.split().0.receive(|datagram| print!("{} ", datagram.payload[0]));
    println!("\n{:?}", client.injected());
    Ok(())
}

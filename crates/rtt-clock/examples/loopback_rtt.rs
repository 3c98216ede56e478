//! Times a datagram's trip to a second socket on this host and back, and derives a timeout.

use std::io;
use std::net::UdpSocket;
use std::time::Duration;

use rtt_clock::{Clock, Nanos, RttEstimator, TimeoutBounds, round_trip};

const BOUNDS: TimeoutBounds = TimeoutBounds {
    initial: Nanos::from_millis(1),
    min: Nanos::from_micros(1),
    max: Nanos::from_secs(1),
};

fn main() -> io::Result<()> {
    let (near, far) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
    for (socket, peer) in [(&near, &far), (&far, &near)] {
        socket.connect(peer.local_addr()?)?;
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    }

    let mut clock = Clock::new();
    let mut rtt = RttEstimator::new();
    let mut datagram = [0; 32];
    for _ in 0..1000 {
        let sent = clock.now();
        for (from, to) in [(&near, &far), (&far, &near)] {
            from.send(&datagram)?;
            to.recv(&mut datagram)?;
        }
        // Loopback has no wire, and so no serialisation.
        rtt.update(round_trip(sent, clock.now(), Nanos::ZERO));
    }

    println!("clock     {}", clock.source());
    println!("minimum   {:.2} µs", rtt.min().as_micros_f64());
    println!("smoothed  {:.2} µs", rtt.smoothed().as_micros_f64());
    println!("timeout   {:.2} µs", rtt.timeout(BOUNDS).as_micros_f64());
    Ok(())
}

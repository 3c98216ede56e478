//! Times a call of 150 KB that follows one of 40 MB on the same session, after a rest of 0.3 s.
//! `benches/congestion-sockets.sh` runs it against `rondo serve`.

use std::error::Error;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rondo::{Endpoint, Method};

const ECHO: Method = Method(0);
const REST: Duration = Duration::from_millis(300);

fn main() -> Result<(), Box<dyn Error>> {
    let server: SocketAddr = std::env::args().nth(1).ok_or("usage: after_bulk ADDR")?.parse()?;
    let mut client = Endpoint::bind("0.0.0.0:0")?;
    let session = client.connect(server)?;
    for len in [40_000_000, 150_000] {
        let start = Instant::now();
        client.call_blocking(&mut (), session, ECHO, vec![0; len])?;
        println!("after-bulk: {len} bytes in {:.0?}", start.elapsed());
        std::thread::sleep(REST);
    }
    Ok(())
}

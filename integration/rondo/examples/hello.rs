//! A server and a client, each on a thread of its own.

use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering};

use rondo::{Endpoint, Method, Router};

const GREET: Method = Method(1);

fn main() -> Result<(), Box<dyn Error>> {
    static DONE: AtomicBool = AtomicBool::new(false);

    // Port 0 picks a free one.
    let mut server = Endpoint::bind("127.0.0.1:0")?;
    let address = server.local_addr();
    let serving = std::thread::spawn(move || {
        let mut router = Router::new().inline(GREET, |cx, request, name| {
            cx.reply(request, format!("hello, {}", String::from_utf8_lossy(&name)));
        });
        server.run_until(&mut router, |_| DONE.load(Ordering::Relaxed));
    });

    let mut client = Endpoint::bind("127.0.0.1:0")?;
    let session = client.connect(address)?;
    let reply = client.call_blocking(&mut (), session, GREET, "world")?;
    println!("{}", String::from_utf8_lossy(&reply));
    assert_eq!(*reply, *b"hello, world");

    DONE.store(true, Ordering::Relaxed);
    serving.join().map_err(|_| "the server panicked")?;
    Ok(())
}

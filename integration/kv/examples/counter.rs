//! Two server threads share one store, and four clients count on it together.

use std::error::Error;
use std::sync::Arc;
use std::thread;

use rondo::{Config, Endpoint};
use rondo_kv::{Client, Service, Store};

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let service = Service::new(Arc::new(Store::new(64 << 20)));
    let endpoints = Endpoint::bind_group("127.0.0.1:0", 2, Config::default())?;
    let address = endpoints[0].local_addr();
    for mut endpoint in endpoints {
        let mut service = service.clone();
        thread::spawn(move || endpoint.run_until(&mut service, |_| false));
    }

    let count = move |times| -> Result<i64, Box<dyn Error + Send + Sync>> {
        let mut client = Client::connect(Endpoint::bind("127.0.0.1:0")?, address)?;
        for _ in 0..times {
            client.incr(b"visits", 1)?;
        }
        Ok(client.incr(b"visits", 0)?)
    };
    let clients: Vec<_> = (0..4).map(|_| thread::spawn(move || count(250))).collect();
    for client in clients {
        client.join().expect("a client panicked")?;
    }
    println!("4 clients counted 250 each: {}", count(0)?);
    Ok(())
}

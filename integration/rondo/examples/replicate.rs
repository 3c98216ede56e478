//! A primary that sends each write to three replicas, from one shared buffer, and answers when
//! they have.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rondo::{AppError, Bytes, CallError, Endpoint, Method, Router};

const WRITE: Method = Method(1);
const READ: Method = Method(2);
const NO_MAJORITY: u16 = 1;

/// Serves a router for the rest of the program.
fn serve(mut router: Router) -> Result<SocketAddr, Box<dyn Error>> {
    let mut endpoint = Endpoint::bind("127.0.0.1:0")?;
    let address = endpoint.local_addr();
    std::thread::spawn(move || endpoint.run_until(&mut router, |_| false));
    Ok(address)
}

/// Keeps the last write, if it is of at most `capacity` bytes.
fn replica(capacity: usize) -> Router {
    let last = Arc::new(Mutex::new(Bytes::new()));
    let store = Arc::clone(&last);
    Router::new()
        .inline(WRITE, move |cx, request, value| {
            if value.len() > capacity {
                return cx.reply(request, AppError::new(0, "the disk is full"));
            }
            *store.lock().unwrap() = value.into_shared();
            cx.reply(request, "");
        })
        .inline(READ, move |cx, request, _| cx.reply(request, last.lock().unwrap().clone()))
}

/// Answers a write with the number of replicas that hold it, if that is most of them.
fn primary(replicas: [SocketAddr; 3]) -> Router {
    Router::new().nested(WRITE, move |caller, responder, value| {
        // The buffer that the write arrived in is the one that all three calls send from.
        let mut caller = caller.with_timeout(Duration::from_secs(10));
        caller.call_all(replicas, WRITE, value, |caller, results| {
            match results.iter().filter(|result| result.is_ok()).count() {
                copies @ 2.. => caller.respond(responder, &[copies as u8]),
                _ => caller.respond(responder, AppError::new(NO_MAJORITY, "no majority")),
            }
        });
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let replicas = [serve(replica(1 << 20))?, serve(replica(2 << 20))?, serve(replica(4 << 20))?];
    let mut client = Endpoint::bind("127.0.0.1:0")?;
    let session = client.connect(serve(primary(replicas))?)?;

    let value: Vec<u8> = (0..1 << 20).map(|index| (index % 251) as u8).collect();
    assert_eq!(*client.call_blocking(&mut (), session, WRITE, &value)?, [3]);
    for replica in replicas {
        let session = client.connect(replica)?;
        assert!(*client.call_blocking(&mut (), session, READ, "")? == *value);
    }
    println!("1 MiB: all three replicas hold it");

    assert_eq!(*client.call_blocking(&mut (), session, WRITE, vec![1; 2 << 20])?, [2]);
    println!("2 MiB: two hold it");

    let error = client.call_blocking(&mut (), session, WRITE, vec![1; 4 << 20]).unwrap_err();
    println!("4 MiB: {error}");
    assert!(matches!(error, CallError::Application(error) if error.code() == NO_MAJORITY));
    Ok(())
}

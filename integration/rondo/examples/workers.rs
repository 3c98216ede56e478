//! A slow method on a pool of workers, beside a fast one inline.

use std::error::Error;
use std::sync::{Mutex, mpsc};

use rondo::{CallError, Endpoint, Method, Router, Workers};

const PING: Method = Method(1);
const REPORT: Method = Method(2);

fn main() -> Result<(), Box<dyn Error>> {
    // In place of a slow disk, a report waits until this sender is dropped.
    let (disk, slow_read) = mpsc::channel::<()>();
    let slow_read = Mutex::new(slow_read);

    // One thread, with room for two more requests to wait.
    let workers = Workers::new(1, 2)?;
    let mut router = Router::new()
        .inline(PING, |cx, request, _| cx.reply(request, "pong"))
        .on_workers(REPORT, &workers, move |rows| {
            let _ = slow_read.lock().map(|read| read.recv());
            format!("{} bytes", rows.len())
        });
    let mut server = Endpoint::bind("127.0.0.1:0")?;
    let address = server.local_addr();
    std::thread::spawn(move || server.run_until(&mut router, |_| false));

    let (mut client, mut calls) = (Endpoint::bind("127.0.0.1:0")?, Router::new());
    let session = client.connect(address)?;
    let (report, reports) = mpsc::channel();
    for _ in 0..8 {
        let report = report.clone();
        calls.caller(&mut client).call_then(session, REPORT, &[7; 100], move |_, result| {
            let _ = report.send(result.map(|reply| reply.into_vec()));
        });
    }

    // The pool holds three at most. It turns the rest away, and the inline method still answers.
    client.run_until(&mut calls, |calls| calls.calls_pending() <= 3);
    assert_eq!(*client.call_blocking(&mut calls, session, PING, "")?, *b"pong");
    println!("pong, while {} reports are stuck", calls.calls_pending());

    drop(disk);
    client.run_until(&mut calls, |calls| calls.calls_pending() == 0);
    let (done, refused): (Vec<_>, Vec<_>) = reports.try_iter().partition(Result::is_ok);
    println!("{} reports done, {} refused as overloaded", done.len(), refused.len());
    assert!(matches!((done.len(), refused.len()), (2, 6) | (3, 5)));
    assert!(done.iter().all(|report| *report == Ok(b"100 bytes".to_vec())));
    assert!(refused.iter().all(|report| *report == Err(CallError::Overloaded)));
    Ok(())
}

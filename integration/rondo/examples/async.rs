//! An async handler, and many tasks that share one client.

use std::error::Error;
use std::time::Duration;

use rondo::tokio::{Node, Tasks};
use rondo::{CallError, Method, Router};
use tokio::task::JoinSet;

const SHOUT: Method = Method(1);
const WAIT_FOR_NEWS: Method = Method(2);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let tasks = Tasks::current();
    let router = Router::new()
        .on_tokio(SHOUT, &tasks, |text| async move {
            tokio::time::sleep(Duration::from_millis(10)).await;
            text.to_ascii_uppercase()
        })
        // No news ever comes. The handler is dropped when its caller gives up.
        .on_tokio(WAIT_FOR_NEWS, &tasks.abort_when_abandoned(), |_| {
            std::future::pending::<String>()
        });
    let server = Node::bind("127.0.0.1:0")?;
    server.serve(router);

    let client = Node::bind("127.0.0.1:0")?.client(server.local_addr());
    let mut calls = JoinSet::new();
    for number in 0..1000 {
        let client = client.clone();
        calls.spawn(async move { (number, client.call(SHOUT, format!("call {number}")).await) });
    }
    for (number, reply) in calls.join_all().await {
        assert_eq!(*reply?, *format!("CALL {number}").as_bytes());
    }
    println!("1000 concurrent calls came back");

    let impatient = client.with_timeout(Duration::from_millis(50));
    let error = impatient.call(WAIT_FOR_NEWS, "").await.unwrap_err();
    println!("{error}");
    assert!(matches!(error, CallError::DeadlineExceeded { .. }));

    let last = server.shut_down().await?;
    println!("the server ran {} requests", last.counters.requests);
    assert!(last.counters.requests >= 1000 && last.sessions == 0);
    Ok(())
}

use std::sync::Arc;

use rondo::tokio::{Node, Tasks};
use rondo::{AppError, CallError, CloseReason, Message, Router};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::common::{ECHO, WORK, blow_up, echo, endpoint, pattern};
use crate::nodes::{holding, holds_nothing, node, soon, until, work};

/// A server whose async handler waits for a permit, reports its body, and echoes.
fn gated(tasks: &Tasks) -> (Node, Arc<Semaphore>, UnboundedReceiver<Vec<u8>>) {
    let (gate, (finish, finished)) = (Arc::new(Semaphore::new(0)), unbounded_channel());
    let entry = Arc::clone(&gate);
    let router = echo().on_tokio(WORK, tasks, move |body| {
        let (entry, finish) = (Arc::clone(&entry), finish.clone());
        async move {
            entry.acquire().await.unwrap().forget();
            finish.send(body.to_vec()).unwrap();
            body
        }
    });
    (node(router), gate, finished)
}

#[tokio::test]
async fn a_panic_before_or_after_an_await_fails_its_own_call() {
    let server = node(echo().on_tokio(WORK, &Tasks::current(), |body| {
        if *body == *b"before" {
            blow_up();
        }
        async move {
            tokio::task::yield_now().await;
            if *body == *b"after" {
                blow_up();
            }
            if body.is_empty() { Err(AppError::new(4, "empty")) } else { Ok(body) }
        }
    }));
    let client = node(()).client(server.local_addr());
    let mut outcomes = Vec::new();
    for call in ["before", "fine", "after", ""].map(|request| work(&client, request)) {
        outcomes.push(call.await.unwrap());
    }
    let (panicked, empty) =
        (CallError::Unanswered, CallError::Application(AppError::new(4, "empty")));
    assert_eq!(outcomes, [Err(panicked.clone()), Ok("fine".into()), Err(panicked), Err(empty)]);
    until(&server, holds_nothing).await;
}

#[tokio::test]
async fn an_abandoned_handler_runs_to_its_end_by_default() {
    let (server, gate, mut finished) = gated(&Tasks::current());
    let client = node(()).client(server.local_addr());
    let call = work(&client, "abandoned");
    until(&server, |stats| stats.deferred == 1).await;
    call.abort();
    until(&server, |stats| stats.gauges.requests_open == 0).await;
    gate.add_permits(1);
    assert_eq!(soon(finished.recv()).await.unwrap(), b"abandoned");
    until(&server, holds_nothing).await;
}

#[tokio::test]
async fn on_request_only_the_abandoned_handlers_are_aborted() {
    let (server, gate, mut finished) = gated(&Tasks::current().abort_when_abandoned());
    let (client, doomed) = (node(()).client(server.local_addr()), node(()));
    let (cancelled, kept) = (work(&client, pattern(100_000)), work(&client, "kept"));
    let _orphaned = work(&doomed.client(server.local_addr()), "orphaned");
    until(&server, |stats| stats.deferred == 3).await;
    cancelled.abort();
    doomed.abort().await.unwrap();
    until(&server, |stats| (stats.deferred, stats.request_bytes) == (1, 0)).await;

    gate.add_permits(1);
    assert_eq!(kept.await.unwrap(), Ok("kept".into()));
    assert_eq!(finished.try_recv().unwrap(), b"kept");

    // The channel closes when the last handler is dropped.
    let _call = work(&client, "outlives the server");
    until(&server, |stats| stats.deferred == 1).await;
    server.abort().await.unwrap();
    assert_eq!(soon(finished.recv()).await, None);
}

#[tokio::test]
async fn tasks_beyond_the_limit_are_refused_as_overloaded() {
    let (server, gate, _finished) = gated(&Tasks::current().with_limit(2));
    let client = node(()).client(server.local_addr());
    let calls = [work(&client, "a"), work(&client, "b")];
    until(&server, |stats| stats.deferred == 2).await;
    assert_eq!(client.call(WORK, "c").await, Err(CallError::Overloaded));
    assert_eq!(client.call(ECHO, "inline").await, Ok("inline".into()));
    gate.add_permits(3);
    for call in calls {
        call.await.unwrap().unwrap();
    }
    assert_eq!(soon(client.call(WORK, "d")).await, Ok("d".into()));
}

#[tokio::test]
async fn a_runtime_that_has_shut_down_fails_calls_and_not_the_server() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let (server, ..) = gated(&Tasks::new(runtime.handle().clone()).abort_when_abandoned());
    runtime.shutdown_background();
    let client = node(()).client(server.local_addr());
    assert_eq!(soon(client.call(WORK, "")).await, Err(CallError::Unanswered));
    assert_eq!(client.call(ECHO, "alive").await, Ok("alive".into()));
}

#[tokio::test]
async fn a_running_handler_can_make_nested_calls_while_its_node_shuts_down() {
    let (router, mut held) = holding();
    let backend = node(router);
    let front = Node::spawn_with(endpoint(), |node| {
        let backend = node.client(backend.local_addr());
        echo().on_tokio(WORK, &Tasks::current(), move |body| {
            let backend = backend.clone();
            async move { backend.call(ECHO, backend.call(WORK, body).await.unwrap()).await.unwrap() }
        })
    })
    .unwrap();
    let (client, late) = (node(()).client(front.local_addr()), node(()).client(front.local_addr()));
    let call = work(&client, "first");
    let (responder, _) = soon(held.recv()).await.unwrap();

    let stopped = front.shut_down();
    front.stats().await.unwrap();
    for newcomer in [&client, &late] {
        let error = soon(newcomer.call(ECHO, "")).await.unwrap_err();
        let CallError::SessionEnded { reason, may_have_run, .. } = error else { panic!("{error}") };
        assert_eq!((reason, may_have_run), (CloseReason::PeerClosed, false));
    }
    responder.reply("second");
    assert_eq!(call.await.unwrap(), Ok(Message::from("second")));
    assert_eq!(soon(stopped).await.unwrap().counters.calls, 2);
}

#[tokio::test]
async fn a_panic_on_the_nodes_thread_is_reported_and_leaves_no_call_hanging() {
    let (router, mut held) = holding();
    let other = node(router);
    let fragile = node(Router::new().inline(WORK, |_, _, _| blow_up()));
    let client = fragile.client(other.local_addr());
    let open = work(&client, "");
    let _responder = soon(held.recv()).await;

    let _fatal = work(&other.client(fragile.local_addr()), "");
    assert!(soon(fragile.stopped()).await.unwrap_err().to_string().contains("panicked"));
    assert!(open.await.unwrap().unwrap_err().may_have_run());
    assert!(!soon(client.call(ECHO, "")).await.unwrap_err().may_have_run());
    assert!(fragile.stats().await.is_err());
}

#[tokio::test]
async fn no_task_starts_for_a_caller_that_has_gone_and_a_running_one_can_tell() {
    // Its tasks run only when the test lets them.
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let (tell, mut told) = unbounded_channel();
    let server = node(echo().on_tokio(WORK, &Tasks::new(runtime.handle().clone()), move |body| {
        let tell = tell.clone();
        async move {
            tell.send(("started", body.to_vec())).unwrap();
            while rondo::is_awaited() {
                tokio::task::yield_now().await;
            }
            tell.send(("noticed", body.to_vec())).unwrap();
            body
        }
    }));
    let client = node(()).client(server.local_addr());
    let [early, late] = ["early", "late"].map(|name| work(&client, name));
    until(&server, |stats| stats.deferred == 2).await;
    early.abort();
    until(&server, |stats| stats.gauges.requests_open == 1).await;

    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let thread = std::thread::spawn(move || _ = runtime.block_on(stopped));
    assert_eq!(soon(told.recv()).await, Some(("started", b"late".to_vec())));
    late.abort();
    assert_eq!(soon(told.recv()).await, Some(("noticed", b"late".to_vec())));
    until(&server, holds_nothing).await;
    drop(stop);
    thread.join().unwrap();
    assert!(told.is_empty());
}

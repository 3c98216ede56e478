use std::time::Duration;

use rondo::tokio::{Client, Node};
use rondo::transport::memory::MemoryTransport;
use rondo::transport::{Faults, Faulty};
use rondo::{Bytes, CallError, CloseReason, ConnectError, Endpoint, Refusal};
use tokio::task::JoinSet;

use crate::common::{ECHO, WORK, config, echo, endpoint, pattern};
use crate::nodes::{begin, holding, holds_nothing, node, node_with, soon, until, work};

/// Echoes each length in a task of its own, all at once.
async fn echo_all(client: &Client, lengths: impl Iterator<Item = usize>) {
    let mut calls = JoinSet::new();
    for len in lengths {
        let client = client.clone();
        calls.spawn(async move {
            assert!(*client.call(ECHO, &pattern(len)).await.unwrap() == pattern(len));
        });
    }
    soon(calls.join_all()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tasks_on_several_threads_share_one_session() {
    fn shareable<T: Clone + Send + Sync>(_: &T) {}
    let server = node(echo());
    let client = node(()).client(server.local_addr());
    shareable(&client);
    assert!(client.stats().await.is_none());
    echo_all(&client, (0..2000).chain([1 << 20])).await;
    assert_eq!(client.stats().await.unwrap().counters.calls, 2001);
    assert_eq!(server.stats().await.unwrap().sessions, 1);
}

#[tokio::test]
async fn it_runs_on_any_transport_and_through_loss() {
    let mut faults = Faults::default();
    (faults.loss, faults.duplication) = (0.1, 0.1);
    let (near, far) = MemoryTransport::pair();
    let near = Endpoint::new(Faulty::new(near, faults).unwrap(), config()).unwrap();
    let near = Node::spawn(near, ()).unwrap();
    let far = Node::spawn(Endpoint::new(far, config()).unwrap(), echo()).unwrap();
    echo_all(&near.client(far.local_addr()), (0..100).map(|n| n * 20)).await;
    assert_eq!(far.stats().await.unwrap().counters.requests, 100);
    assert!(near.stats().await.unwrap().counters.retransmits > 0);
}

/// Both ends sleep between two calls, so one lost wake-up would stall this until a keep-alive.
#[tokio::test]
async fn a_sleeping_endpoint_is_woken_for_every_call() {
    let server = node(echo());
    let client = node(()).client(server.local_addr()).with_timeout(Duration::from_secs(10));
    for number in 0..3000_u32 {
        assert_eq!(*client.call(ECHO, &number.to_le_bytes()).await.unwrap(), number.to_le_bytes());
    }
}

#[tokio::test]
async fn calls_wait_for_slots_on_either_side_and_keep_their_order() {
    for (ours, theirs) in [(3, 100), (100, 3)] {
        let (router, mut held) = holding();
        let server = node_with(router, |config| config.slots = theirs);
        let client = node_with((), |config| config.slots = ours).client(server.local_addr());
        let calls: Vec<_> = (0..20).map(|number| work(&client, vec![number])).collect();
        until(&server, |stats| stats.deferred == 3).await;
        for number in 0..20 {
            let (responder, body) = soon(held.recv()).await.unwrap();
            assert!(body == [number] && held.len() < 3);
            responder.reply(body);
            // One at a time, so that tasks get their turns in order.
            until(&server, |stats| stats.counters.requests == u64::from(number + 4).min(20)).await;
        }
        for (call, number) in calls.into_iter().zip(0..) {
            assert_eq!(*call.await.unwrap().unwrap(), [number]);
        }
    }
}

#[tokio::test]
async fn calls_wait_for_the_byte_budget_and_one_over_the_limit_does_not() {
    let server = node(echo());
    let node = node_with((), |config| {
        (config.max_message, config.request_budget) = (50_000, Some(100_000));
    });
    let clients = [node.client(server.local_addr()), node.client(server.local_addr())];
    tokio::join!(echo_all(&clients[0], 49_980..50_001), echo_all(&clients[1], 49_980..50_001));
    let error = clients[0].call(ECHO, pattern(50_001)).await.unwrap_err();
    assert!(matches!(error, CallError::Refused(Refusal::TooLarge { limit: 50_000, .. })));
}

#[tokio::test]
async fn a_stalled_peer_holds_up_no_other_client_of_the_node() {
    let (silent, server, node) = (endpoint(), node(echo()), node_with((), |c| c.slots = 2));
    let stalled = node.client(silent.local_addr());
    let _calls: Vec<_> = (0..10).map(|_| begin(stalled.call(ECHO, ""))).collect();
    echo_all(&node.client(server.local_addr()), 0..10).await;
}

#[tokio::test]
async fn a_timeout_tells_whether_the_call_may_have_run() {
    let (router, mut held) = holding();
    let server = node_with(router, |config| config.slots = 1);
    let client = node_with((), |config| config.slots = 2).client(server.local_addr());
    let hasty = client.with_timeout(Duration::from_millis(20));
    let timed_out = |outcome| match outcome {
        Err(CallError::DeadlineExceeded { may_have_run, .. }) => may_have_run,
        other => panic!("{other:?}"),
    };
    client.call(ECHO, "").await.unwrap();

    let running = begin(client.call(WORK, "runs"));
    let _responder = soon(held.recv()).await;
    assert!(!timed_out(hasty.call(WORK, "waits for the peer's slot").await));
    let filler = begin(client.call(WORK, "takes the last permit"));
    assert!(!timed_out(hasty.call(WORK, "waits for a permit").await));
    drop((filler, running));
    let less_hasty = client.with_timeout(Duration::from_millis(500));
    assert!(timed_out(less_hasty.call(WORK, "runs too").await));
    let _second_responder = soon(held.recv()).await;

    soon(client.with_timeout(Duration::MAX).call(ECHO, "")).await.unwrap();
    assert!(held.is_empty());
}

#[tokio::test]
async fn a_future_dropped_at_any_stage_leaves_nothing_behind() {
    let (router, mut held) = holding();
    let server = node_with(router, |config| config.slots = 1);
    let node = node_with((), |config| config.slots = 2);
    let client = node.client(server.local_addr());
    let request = Bytes::from(pattern(100_000));
    let call = |method| client.call(method, request.clone());

    // Unpolled, and while connecting.
    drop(call(ECHO));
    drop(begin(call(ECHO)));
    // Waiting for a permit, waiting for a slot, and running.
    let running = work(&client, request.clone());
    let (responder, _) = soon(held.recv()).await.unwrap();
    let queued = begin(call(ECHO));
    drop(begin(call(ECHO)));
    drop(queued);
    running.abort();
    until(&server, |stats| stats.gauges.requests_open == 0).await;
    responder.reply("too late");
    // Answered, and not yet looked at.
    let answered = begin(call(WORK));
    soon(held.recv()).await.unwrap().0.reply(pattern(100_000));
    until(&node, holds_nothing).await;
    drop(answered);
    // Ever later, through the sending of the request and the coming of the reply.
    for step in 0..100 {
        let call = begin(client.call(ECHO, pattern(300_000)));
        std::thread::sleep(Duration::from_micros(step * 30));
        drop(call);
    }

    until(&node, holds_nothing).await;
    until(&server, holds_nothing).await;
    assert!(request.is_unique());
    // Both permits are back: while one call waits, another is taken, and refused for its size.
    let _first = begin(call(WORK));
    let _responder = soon(held.recv()).await;
    let second = soon(client.call(ECHO, vec![0; (64 << 20) + 1])).await;
    assert!(matches!(second, Err(CallError::Refused(Refusal::TooLarge { .. }))));
}

#[tokio::test]
async fn the_end_of_a_session_fails_its_calls_and_the_next_call_reconnects() {
    let (router, mut held) = holding();
    let server = node_with(router, |config| config.slots = 1);
    let client = node(()).client(server.local_addr());
    let running = work(&client, "running");
    let _responder = soon(held.recv()).await;
    let queued = begin(client.call(WORK, "queued"));
    client.stats().await.unwrap();
    server.abort().await.unwrap();

    for (outcome, ran) in [(running.await.unwrap(), true), (soon(queued).await, false)] {
        let Err(CallError::SessionEnded { reason, may_have_run, .. }) = outcome else { panic!() };
        assert_eq!((reason, may_have_run), (CloseReason::PeerAborted, ran));
    }
    let reborn = Endpoint::bind_with(server.local_addr(), config()).unwrap();
    let _server = Node::spawn(reborn, echo()).unwrap();
    echo_all(&client, 0..10).await;
}

/// Closes the first session that opens.
struct CloseFirst(bool);

impl rondo::App for CloseFirst {
    fn on_event(&mut self, cx: &mut rondo::Context, event: rondo::Event) {
        if let rondo::Event::Connected(session) = event
            && !std::mem::replace(&mut self.0, true)
        {
            cx.close(session);
        }
    }
}

#[tokio::test]
async fn calls_that_wait_on_a_closing_session_move_to_the_next() {
    let (router, mut held) = holding();
    let server = node_with(router, |config| config.slots = 1);
    let node = node(CloseFirst(false));
    let client = node.client(server.local_addr());
    let running = work(&client, "running");
    let (responder, _) = soon(held.recv()).await.unwrap();
    // These wait for the one slot, until one of them finds the session closing.
    let mut waiting = Vec::new();
    while node.stats().await.unwrap().sessions < 2 {
        waiting.push(begin(client.call(ECHO, "waiting")));
    }
    for call in waiting {
        assert_eq!(*soon(call).await.unwrap(), *b"waiting");
    }
    responder.reply("done");
    assert_eq!(*running.await.unwrap().unwrap(), *b"done");
    soon(node.shut_down()).await.unwrap();
}

#[tokio::test]
async fn an_unreachable_peer_fails_all_the_waiting_calls_with_one_attempt() {
    let silent = endpoint();
    let node = node_with((), |config| config.peer_timeout = Duration::from_millis(100));
    let client = node.client(silent.local_addr());
    let calls: Vec<_> = (0..1000).map(|_| work(&client, "")).collect();
    for call in calls {
        let error = call.await.unwrap().unwrap_err();
        assert!(error.to_string().contains("unreachable") && !error.may_have_run(), "{error}");
    }
}

#[tokio::test]
async fn the_last_clone_closes_the_session_and_the_last_handle_stops_the_thread() {
    let server = node(echo());
    let node = node(());
    let (client, stopped) = (node.client(server.local_addr()), node.stopped());
    client.clone().call(ECHO, "").await.unwrap();
    assert_eq!(server.stats().await.unwrap().sessions, 1);
    drop(client);
    until(&server, |stats| stats.sessions == 0).await;

    let client = node.client(server.local_addr());
    drop(node);
    client.call(ECHO, "").await.unwrap();
    drop(client);
    assert_eq!(soon(stopped).await.unwrap().counters.calls, 2);
}

#[tokio::test]
async fn shutting_down_finishes_the_open_calls_and_refuses_new_ones() {
    let (router, mut held) = holding();
    let server = node_with(router, |config| config.slots = 1);
    let client = node(()).client(server.local_addr());
    let calls = [begin(client.call(WORK, "running")), begin(client.call(WORK, "queued"))];
    let stopped = client.node().shut_down();
    let refused = Err(CallError::Connect(ConnectError::ShuttingDown));
    assert_eq!(soon(client.call(ECHO, "")).await, refused);

    for (call, expected) in calls.into_iter().zip(["running", "queued"]) {
        let (responder, body) = soon(held.recv()).await.unwrap();
        responder.reply(body);
        assert_eq!(soon(call).await, Ok(expected.into()));
    }
    assert_eq!(soon(stopped).await.unwrap().sessions, 0);
    assert_eq!(soon(client.call(ECHO, "")).await, refused);
    assert_eq!(client.node().stats().await.unwrap().counters.calls, 2);
}

#[tokio::test]
async fn aborting_fails_the_open_calls_at_once() {
    let (router, mut held) = holding();
    let server = node_with(router, |config| config.slots = 1);
    let client = node(()).client(server.local_addr());
    let calls = [begin(client.call(WORK, "running")), begin(client.call(WORK, "queued"))];
    let _responder = soon(held.recv()).await;
    drop(client.node().shut_down());
    soon(client.node().abort()).await.unwrap();
    for (call, ran) in calls.into_iter().zip([true, false]) {
        let Err(CallError::SessionEnded { reason, may_have_run, .. }) = call.await else {
            panic!()
        };
        assert_eq!((reason, may_have_run), (CloseReason::Aborted, ran));
    }
}

#[tokio::test]
async fn a_timeout_holds_while_the_nodes_thread_is_stuck() {
    let ((enter, mut entered), (release, released)) =
        (tokio::sync::mpsc::unbounded_channel(), std::sync::mpsc::channel::<()>());
    let stuck = node(echo().inline(WORK, move |cx, request, body| {
        enter.send(()).unwrap();
        let _ = released.recv();
        cx.reply(request, body);
    }));
    let (router, mut held) = holding();
    let server = node(router);
    let client = stuck.client(server.local_addr()).with_timeout(Duration::from_millis(500));
    let sent = begin(client.call(WORK, "sent"));
    let _responder = soon(held.recv()).await;

    let other = node(()).client(stuck.local_addr());
    let blocker = begin(other.call(WORK, ""));
    soon(entered.recv()).await;
    let (sent, unsent) = soon(async { tokio::join!(sent, client.call(WORK, "never sent")) }).await;
    assert!(matches!(sent, Err(CallError::DeadlineExceeded { may_have_run: true, .. })));
    assert!(matches!(unsent, Err(CallError::DeadlineExceeded { may_have_run: false, .. })));

    // What was said not to have run stays so when the thread goes on.
    drop(release);
    soon(blocker).await.unwrap();
    soon(client.with_timeout(Duration::MAX).call(ECHO, "")).await.unwrap();
    assert!(held.is_empty());
}

#[tokio::test]
#[allow(unsafe_code)]
async fn a_timeout_holds_after_a_fork_has_left_the_nodes_thread_behind() {
    use nix::sys::wait::{WaitStatus, waitpid};
    use nix::unistd::{ForkResult, alarm, fork};

    let server = node(echo());
    let client = node(()).client(server.local_addr());
    client.call(ECHO, "").await.unwrap();
    let hasty = client.with_timeout(Duration::from_millis(100));
    // The node goes to sleep, and so holds no lock.
    tokio::time::sleep(Duration::from_millis(200)).await;
    // SAFETY: the child takes no lock but the allocator's, which glibc resets, and the node's.
    match unsafe { fork() }.unwrap() {
        ForkResult::Parent { child } => {
            assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)))
        }
        ForkResult::Child => {
            alarm::set(30);
            let outcome = hasty.call(ECHO, "").await;
            let is_right =
                matches!(outcome, Err(CallError::DeadlineExceeded { may_have_run: false, .. }));
            // SAFETY: it ends the child without running the test harness's code.
            unsafe { libc::_exit((!is_right).into()) }
        }
    }
}

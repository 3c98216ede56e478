//! Nodes that are tasks of the test's own runtime.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use rondo::tokio::Tasks;
use rondo::{CallError, CloseReason, Headers, Method, Refusal, Router, Wait};
use tokio::sync::mpsc::unbounded_channel;
use tokio::task::JoinSet;

use crate::common::{ECHO, PATIENCE, WORK, blow_up, echo, pattern};
use crate::nodes::{begin, holding, holds_nothing, native, native_pair, node, soon, until, work};

async fn many_calls_of_mixed_sizes(wait: Wait) {
    let server = native(|config| config.wait = wait);
    server.serve(Router::new().on_tokio(ECHO, &Tasks::current(), |body| async move {
        if body.len() % 3 == 0 {
            tokio::task::yield_now().await;
        }
        body
    }));
    let client =
        native(|config| (config.wait, config.slots) = (wait, 16)).client(server.local_addr());
    let mut tasks = JoinSet::new();
    for task in 0..40 {
        let client = client.clone();
        tasks.spawn(async move {
            for len in [0, 32, 90, 91, 2000, 100_000].map(|len| len + task) {
                assert!(*client.call(ECHO, &pattern(len)).await.unwrap() == *pattern(len));
            }
        });
    }
    soon(tasks.join_all()).await;
    until(client.node(), holds_nothing).await;
    assert_eq!(soon(server.shut_down()).await.unwrap().counters.requests, 240);
}

#[tokio::test]
async fn it_serves_and_calls_on_one_thread_whether_it_spins_or_sleeps() {
    for wait in [Wait::Sleep, Wait::Adaptive, Wait::Spin] {
        many_calls_of_mixed_sizes(wait).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn it_does_so_on_several() {
    for wait in [Wait::Sleep, Wait::Adaptive, Wait::Spin] {
        many_calls_of_mixed_sizes(wait).await;
    }
}

#[tokio::test]
async fn its_callbacks_run_on_the_runtimes_own_thread() {
    let (_server, client) = native_pair(Router::new().inline(WORK, |cx, request, _| {
        cx.reply(request, format!("{:?}", std::thread::current().id()));
    }));
    let thread = soon(client.call(WORK, "")).await.unwrap();
    assert_eq!(*thread, *format!("{:?}", std::thread::current().id()).as_bytes());
}

#[tokio::test]
async fn a_router_can_be_given_later_and_until_then_no_session_opens() {
    let (server, threaded) = (native(|_| {}), node(()));
    let client = native(|_| {}).client(server.local_addr());
    let error = soon(client.call(ECHO, "")).await.unwrap_err();
    assert!(matches!(
        error,
        CallError::SessionEnded { reason: CloseReason::Refused(_), may_have_run: false, .. }
    ));
    server.serve(echo());
    assert_eq!(*soon(client.call(ECHO, "now")).await.unwrap(), *b"now");

    threaded.serve(echo());
    threaded.stats().await.unwrap();
    assert_eq!(
        *soon(server.client(threaded.local_addr()).call(ECHO, "too")).await.unwrap(),
        *b"too"
    );
}

#[tokio::test]
#[should_panic(expected = "has an app already")]
async fn a_second_router_is_refused() {
    native_pair(echo()).0.serve(echo());
}

#[tokio::test]
async fn a_panic_at_the_first_poll_fails_only_its_call() {
    let (_server, client) =
        native_pair(Router::new().on_tokio(WORK, &Tasks::current(), |body| async move {
            if body.is_empty() { blow_up() } else { body }
        }));
    assert_eq!(soon(client.call(WORK, "")).await, Err(CallError::Unanswered));
    assert_eq!(*soon(client.call(WORK, "on")).await.unwrap(), *b"on");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn slow_handlers_run_in_parallel_and_beside_the_endpoint() {
    let (barrier, arrived) = (Arc::new(Barrier::new(2)), Arc::new(AtomicUsize::new(0)));
    let count = Arc::clone(&arrived);
    let (_server, client) = native_pair(echo().on_tokio(WORK, &Tasks::current(), move |_| {
        let (barrier, count) = (Arc::clone(&barrier), Arc::clone(&count));
        async move {
            count.fetch_add(1, SeqCst);
            tokio::task::block_in_place(|| barrier.wait());
        }
    }));
    let first = work(&client, "");
    while arrived.load(SeqCst) == 0 {
        soon(client.call(ECHO, "")).await.unwrap();
    }
    assert_eq!(
        (work(&client, "").await.unwrap(), first.await.unwrap()),
        (Ok("".into()), Ok("".into()))
    );
}

#[test]
fn the_handlers_of_one_burst_run_in_parallel_though_they_never_yield() {
    let workers =
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build().unwrap();
    let caller = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let meeting = || {
        let arrived = Arc::new(AtomicUsize::new(0));
        echo().on_tokio(WORK, &workers.block_on(async { Tasks::current() }), move |_| {
            let (arrived, start) = (Arc::clone(&arrived), std::time::Instant::now());
            async move {
                arrived.fetch_add(1, SeqCst);
                while arrived.load(SeqCst) < 2 && start.elapsed() < PATIENCE / 2 {
                    std::thread::sleep(Duration::from_millis(1));
                }
                vec![arrived.load(SeqCst) as u8]
            }
        })
    };
    let task = workers.block_on(async { native(|_| {}) });
    task.serve(meeting());
    for server in [node(meeting()), task] {
        caller.block_on(async {
            let client = native(|_| {}).client(server.local_addr());
            soon(client.call(ECHO, "")).await.unwrap();
            let met =
                soon(async { tokio::join!(client.call(WORK, ""), client.call(WORK, "")) }).await;
            assert_eq!(met, (Ok(vec![2].into()), Ok(vec![2].into())));
        });
    }
}

#[test]
fn a_runtime_that_shuts_down_fails_the_calls_on_both_sides() {
    let runtime = || {
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
    };
    let (doomed, other) = (runtime(), runtime());
    let ((router, mut held), (own_router, mut own_held)) = (holding(), holding());
    let (server, peer) = (doomed.block_on(async { native(|_| {}) }), node(own_router));
    server.serve(router);
    let calls = other.block_on(async {
        let calls = [
            work(&peer.client(server.local_addr()), ""),
            work(&server.client(peer.local_addr()), ""),
        ];
        (calls, held.recv().await, own_held.recv().await)
    });
    drop(doomed);
    other.block_on(async {
        for call in calls.0 {
            assert!(matches!(
                call.await.unwrap(),
                Err(CallError::SessionEnded { may_have_run: true, .. })
            ));
        }
        assert_eq!(soon(server.stopped()).await.unwrap().counters.requests, 1);
    });
}

#[tokio::test]
async fn a_call_that_is_dropped_before_the_node_sees_it_never_leaves() {
    let (server, client) = native_pair(echo());
    soon(client.call(ECHO, "")).await.unwrap();
    (0..5000).for_each(|_| drop(begin(client.call(ECHO, ""))));
    soon(client.call(ECHO, "")).await.unwrap();
    assert_eq!(server.stats().await.unwrap().counters.requests, 2);
}

#[tokio::test]
async fn a_handler_calls_back_on_its_callers_session() {
    let (server, (keep, mut kept)) = (native(|_| {}), unbounded_channel());
    let node = server.clone();
    server.serve(Router::new().on_tokio(WORK, &Tasks::current(), move |body| {
        let caller = node.caller(&rondo::current_call().unwrap());
        keep.send(caller.clone()).unwrap();
        async move { caller.call(ECHO, body).await.unwrap() }
    }));
    let client = native(|_| {}).client(server.local_addr());
    client.node().serve(echo().accept_if(|_| false));
    assert_eq!(*soon(client.call(WORK, "back")).await.unwrap(), *b"back");

    let caller = kept.recv().await.unwrap();
    assert_eq!(*soon(caller.call(ECHO, "later")).await.unwrap(), *b"later");
    drop(client);
    until(&server, |stats| stats.sessions == 0).await;
    assert_eq!(soon(caller.call(ECHO, "")).await, Err(CallError::Refused(Refusal::Closed)));
}

#[tokio::test]
async fn a_handlers_calls_inherit_its_deadline_but_not_its_headers() {
    const LATE: Method = Method(9);
    let (backend, inner) = native_pair(Router::new().inline(ECHO, |cx, request, _| {
        let call = cx.call_info(&request);
        cx.reply(request, &[call.deadline().is_some().into(), call.headers().is_empty().into()]);
    }));
    let ((tell, mut told), late_inner, tasks) =
        (unbounded_channel(), inner.clone(), Tasks::current());
    let router = Router::new()
        .on_tokio(WORK, &tasks, move |_| {
            let (inner, apart) = (inner.clone(), inner.without_inherited_deadline());
            async move {
                [inner.call(ECHO, "").await, apart.call(ECHO, "").await]
                    .map(|r| r.unwrap().into_vec())
                    .concat()
            }
        })
        .on_tokio(LATE, &tasks, move |_| {
            let (inner, tell) = (late_inner.clone(), tell.clone());
            async move {
                tokio::time::sleep(rondo::current_call().unwrap().time_left().unwrap()).await;
                tell.send(inner.call(ECHO, "").await).unwrap();
            }
        });
    let (_server, client) = native_pair(router);
    let client = client.with_headers(Headers::new().with("k", "v").unwrap());
    assert_eq!(*soon(client.with_timeout(PATIENCE).call(WORK, "")).await.unwrap(), [1, 1, 0, 1]);

    client.with_timeout(Duration::from_millis(500)).call(LATE, "").await.unwrap_err();
    let nested = soon(told.recv()).await.unwrap();
    assert!(matches!(nested, Err(CallError::DeadlineExceeded { may_have_run: false, .. })));
    assert_eq!(backend.stats().await.unwrap().counters.requests, 2);
}

/// Tokio would leave the node's task, which has yielded, behind the handler.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_handler_that_blocks_a_spinning_nodes_worker_does_not_silence_it() {
    answers_beside_a_blocked_worker(rondo::Wait::Spin, None).await;
}

/// The timer wakes the worker that watches the socket, and the other would sleep on.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_handler_that_blocks_after_a_timer_does_not_silence_a_sleeping_node() {
    answers_beside_a_blocked_worker(rondo::Wait::Sleep, Some(Duration::from_millis(5))).await;
}

async fn answers_beside_a_blocked_worker(wait: rondo::Wait, timer: Option<Duration>) {
    let (has_begun, mut begun) = unbounded_channel();
    let server = native(|config| config.wait = wait);
    server.serve(echo().on_tokio(WORK, &Tasks::current(), move |_| {
        let has_begun = has_begun.clone();
        async move {
            if let Some(time) = timer {
                tokio::time::sleep(time).await;
            }
            let (release, released) = std::sync::mpsc::channel::<()>();
            has_begun.send(release).unwrap();
            _ = released.recv_timeout(2 * PATIENCE);
        }
    }));
    let client = node(()).client(server.local_addr());
    for _ in 0..4 {
        let blocked = begin(client.call(WORK, ""));
        let release = begun.recv().await.unwrap();
        assert_eq!(client.with_timeout(PATIENCE).call(ECHO, "alive").await, Ok("alive".into()));
        drop(release);
        assert_eq!(blocked.await, Ok("".into()));
    }
    soon(server.shut_down()).await.unwrap();
}

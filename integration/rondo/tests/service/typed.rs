use std::collections::BTreeMap;
use std::sync::mpsc::channel;

use rondo::{AppError, CallError, Router, Typed, Workers};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};

use crate::common::{Client, ECHO, Server, echo};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Text {
    words: Vec<String>,
    limit: Option<u32>,
}

type Count = Typed<Text, BTreeMap<String, u32>>;
const INLINE: Count = Typed::new(10);
const ON_WORKERS: Count = Typed::new(11);
#[cfg(feature = "tokio")]
const ON_TOKIO: Count = Typed::new(12);

fn count(text: Text) -> Result<BTreeMap<String, u32>, AppError> {
    if text.limit.is_some_and(|limit| text.words.len() > limit as usize) {
        return Err(AppError::new(3, "too many words"));
    }
    let mut counts = BTreeMap::new();
    text.words.into_iter().for_each(|word| *counts.entry(word).or_default() += 1);
    Ok(counts)
}

fn counter() -> Router {
    echo().typed(INLINE, count).typed_on_workers(ON_WORKERS, &Workers::new(1, 4).unwrap(), count)
}

/// Long and short replies alternate, so that a kept buffer would show what it held before.
fn texts() -> impl Iterator<Item = Text> {
    [(3, None), (5000, None), (0, None), (40, Some(39)), (2, Some(2))].into_iter().map(
        |(words, limit)| Text { words: (0..words).map(|n| (n / 2).to_string()).collect(), limit },
    )
}

/// Cut short, with a byte over, with a length that lies, and with a word that is not UTF-8.
const GARBAGE: [&[u8]; 4] =
    [&[], &[0, 0, 0], &[255, 255, 255, 255, 255, 255, 127], &[1, 1, 255, 0]];

fn call<Q: Serialize, R: DeserializeOwned>(
    client: &mut Client,
    method: Typed<Q, R>,
    request: &Q,
) -> Result<R, CallError> {
    client.endpoint.call_typed(&mut (), client.session, method, request)
}

#[test]
fn values_and_errors_come_back() {
    let server = Server::new(counter());
    let mut client = Client::new(server.address);
    for method in [INLINE, ON_WORKERS] {
        for text in texts() {
            assert_eq!(
                call(&mut client, method, &text),
                count(text).map_err(CallError::Application)
            );
        }
    }
}

#[test]
fn a_request_that_does_not_decode_is_refused_with_its_type() {
    let server = Server::new(counter());
    let mut client = Client::new(server.address);
    for method in [INLINE, ON_WORKERS] {
        for garbage in GARBAGE {
            let error = client.call(method.method(), garbage).unwrap_err();
            assert!(matches!(error, CallError::BadRequest(_)) && !error.may_have_run(), "{error}");
            assert!(error.to_string().contains("do not decode as service::typed::Text"), "{error}");
        }
    }
}

#[test]
fn a_reply_of_another_type_is_an_error() {
    let server = Server::new(echo());
    let mistaken = Typed::<(u8, u8), u8>::new(ECHO.0);
    let error = call(&mut Client::new(server.address), mistaken, &(1, 2)).unwrap_err();
    assert_eq!(error, CallError::BadReply("2 bytes do not decode as u8: 1 left over".into()));
    assert!(error.may_have_run());
}

#[test]
fn a_value_that_does_not_encode_is_an_error_on_either_side() {
    #[derive(Debug, Deserialize)]
    struct Stubborn;
    impl Serialize for Stubborn {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            Err(serde::ser::Error::custom("never"))
        }
    }
    const MAKE: Typed<(), Stubborn> = Typed::new(20);
    const TAKE: Typed<Stubborn, ()> = Typed::new(21);

    let server = Server::new(Router::new().typed(MAKE, |()| Ok(Stubborn)));
    let mut client = Client::new(server.address);
    let error = call(&mut client, MAKE, &()).unwrap_err();
    assert!(matches!(&error, CallError::BadReply(why) if why.contains("Stubborn cannot be")));
    let error = call(&mut client, TAKE, &Stubborn).unwrap_err();
    assert!(matches!(&error, CallError::BadRequest(why) if why.contains("Stubborn cannot be")));
}

#[test]
fn endless_nesting_does_not_overflow_the_stack() {
    #[derive(Deserialize)]
    struct Chain(Option<Box<Chain>>);
    const DEPTH: Typed<Chain, u32> = Typed::new(20);

    let server = Server::new(Router::new().typed(DEPTH, |chain| {
        Ok(std::iter::successors(Some(&chain), |link| link.0.as_deref()).count() as u32)
    }));
    let mut client = Client::new(server.address);
    let mut nest = |levels| client.call(DEPTH.method(), [vec![1; levels], vec![0]].concat());
    let error = nest(1_000_000).unwrap_err();
    assert!(error.to_string().ends_with("nested too deeply"), "{error}");
    assert_eq!(DEPTH.decode_reply(&nest(199).unwrap()), Ok(200));
}

#[test]
fn a_nested_handler_can_be_typed() {
    const DISTINCT: Typed<Vec<String>, usize> = Typed::new(20);
    let back = Server::new(counter());
    let backend = back.address;
    let front =
        Server::new(Router::new().nested(DISTINCT.method(), move |caller, responder, body| {
            let text = match DISTINCT.decode_request(&body) {
                Ok(words) => Text { words, limit: None },
                Err(refusal) => return caller.respond(responder, refusal),
            };
            caller.call_typed_then(backend, INLINE, &text, |caller, counts| {
                caller.respond(responder, DISTINCT.encode_reply(Ok(counts.unwrap().len())));
            });
        }));
    let mut client = Client::new(front.address);
    let (done, outcome) = channel();
    let words = ["a", "b", "a"].map(String::from).to_vec();
    let mut caller = client.router.caller(&mut client.endpoint);
    caller.call_typed_then(front.address, DISTINCT, &words, move |_, n| done.send(n).unwrap());
    assert_eq!(client.receive(&outcome), Ok(2));
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn the_async_client_and_async_handlers_are_typed_too() {
    let tasks = rondo::tokio::Tasks::current();
    let server = Server::new(counter().typed_on_tokio(ON_TOKIO, &tasks, async |text| count(text)));
    let client = crate::nodes::node(()).client(server.address);
    let calls = tokio::spawn(async move {
        for method in [INLINE, ON_WORKERS, ON_TOKIO] {
            for text in texts() {
                let reply = client.call_typed(method, &text).await;
                assert_eq!(reply, count(text).map_err(CallError::Application));
            }
            for garbage in GARBAGE {
                let reply = client.call(method.method(), garbage).await;
                assert!(matches!(reply, Err(CallError::BadRequest(_))));
            }
        }
    });
    crate::nodes::soon(calls).await.unwrap();
}

//! Requests with headers, checks, and peers that take neither.

use std::vec::Vec;

use packet_codec::wire::{self, Features, Frame, Headers};

use super::app::{ECHO, Outcome, SPIN, Tag, request};
use super::ms;
use super::net::{CLIENT, Net, Packet, SERVER, Small, TestHost, address};
use super::talk::Script;
use crate::hub::{Cause, Message, SessionId};
use crate::{CallRefusal, CloseReason};

/// `count` headers, each with a value of `len` bytes.
pub(super) fn block(count: usize, len: usize) -> Vec<u8> {
    let value = request(7, len.max(8));
    (0..count).flat_map(|_| Headers::entry("key", &value[..len]).unwrap()).collect()
}

fn call<H: TestHost>(
    net: &mut Net<H>,
    (session, method): (SessionId, u16),
    (tag, len): (Tag, usize),
    block: &[u8],
) -> Result<(), CallRefusal> {
    let body = request(tag, len);
    let mut message = Message::Borrowed(&body[..]);
    if tag % 2 == 0 {
        message = Message::Owned(message.into_buffer().ok().unwrap());
    }
    let request = (message, Headers::parse(block).unwrap());
    let started = net[CLIENT].hub.call_with_headers(session, method, request, tag);
    started.map(drop).map_err(|refused| {
        assert_eq!(*refused.request, body);
        refused.reason
    })
}

fn headers_arrive<H: TestHost>(lens: &[usize], blocks: &[Vec<u8>]) {
    let (mut net, session) = Net::<H>::pair_with(|_, _| {});
    let cases = lens.iter().flat_map(|len| blocks.iter().flat_map(move |block| [(len, block); 2]));
    for ((&len, block), tag) in cases.zip(100..) {
        call(&mut net, (session, ECHO), (tag, len), block).unwrap();
        assert_eq!(net.finish(tag), Outcome::Echoed(len));
        assert_eq!(net[SERVER].app.headers.remove(&tag).as_ref(), Some(block));
    }
    net.echo(session, 8);
    assert_eq!(net[SERVER].app.headers.len(), 0);
    net.assert_nothing_held();
}

#[test]
fn headers_reach_the_handler_apart_from_a_body_of_any_size() {
    let longest = block(1, Headers::MAX_LEN - 6);
    headers_arrive::<crate::Heap>(
        &[8, 82, 83, 1300, 100_000],
        &[block(1, 0), block(40, 40), longest],
    );
    headers_arrive::<Small>(&[8, 2000], &[block(1, 0), block(40, 40)]);
}

#[test]
fn a_request_keeps_its_headers_in_the_run_queue() {
    let (mut net, session) = Net::pair();
    net[SERVER].app.work = ms(2);
    for tag in 100..110 {
        call(&mut net, (session, SPIN), (tag, 8), &block(1, tag as usize % 2 * 200)).unwrap();
    }
    for tag in 100..110 {
        assert_eq!(net.finish(tag), Outcome::Echoed(8));
        assert_eq!(net[SERVER].app.headers[&tag], block(1, tag as usize % 2 * 200));
    }
}

#[test]
fn headers_count_towards_the_limit_of_a_message() {
    let (mut net, session) = <Net>::pair_with(|_, settings| settings.session.max_message = 100);
    assert_eq!(
        call(&mut net, (session, ECHO), (100, 93), &block(1, 0)),
        Err(CallRefusal::TooLarge(100))
    );
    call(&mut net, (session, ECHO), (100, 92), &block(1, 0)).unwrap();
    assert_eq!(net.finish(100), Outcome::Echoed(92));
}

#[test]
fn a_peer_that_lacks_the_features_is_sent_no_headers_and_no_stream() {
    let mut net: Net = Net::new(2, 1, |_, _| {});
    let session = net[CLIENT].hub.connect(address(SERVER)).unwrap();
    call(&mut net, (session, ECHO), (100, 8), &block(1, 1)).unwrap();
    let stream = net.talk(session, Script::of(5, &[10]), Script::default());
    let (plain, _) = net.start(session, ECHO, 8);

    // The cookie covers only the initiator's hello, so the acceptor's can be that of an older peer.
    net.lose_one(|frame| matches!(frame, Frame::Challenge(_)));
    net.run_until(|net| net.log.len() == 2);
    let Packet { from, to, bytes } = net.log[1].clone();
    let (header, mut frames) = wire::parse(&bytes).unwrap();
    let Some(Ok(Frame::Challenge(mut hello))) = frames.next() else { panic!("no challenge") };
    hello.parameters.features.0 &= !Features::HEADERS.with(Features::STREAMS).0;
    let mut bytes = [0; 512];
    let len = wire::Writer::single(&mut bytes, &header, &Frame::Challenge(hello));
    net.inject(Packet { from, to, bytes: bytes[..len].to_vec() }, ms(0));

    assert_eq!(net.finish(plain), Outcome::Echoed(8));
    assert_eq!(net.finish(100), Outcome::Failed { cause: Cause::Unsupported, may_have_run: false });
    assert_eq!(net.opener(stream).end, Some(Err((Cause::Unsupported, false))));
    assert_eq!(net[SERVER].hub.usage().counters.requests, 1);

    let unsupported = Some(CallRefusal::Unsupported);
    assert_eq!(call(&mut net, (session, ECHO), (101, 8), &block(1, 1)).err(), unsupported);
    assert_eq!(net.try_talk(session, Default::default(), (&[], None)).err(), unsupported);
    assert_eq!(net[CLIENT].hub.check(session, 102).err(), unsupported);
    net.assert_nothing_held();
}

#[test]
fn a_check_runs_no_handler_and_shows_whether_the_peer_takes_calls() {
    let ended =
        |reason, may_have_run| Outcome::Failed { cause: Cause::SessionEnded(reason), may_have_run };
    let (mut net, session) = Net::pair();
    net[CLIENT].hub.check(session, 100).unwrap();
    assert_eq!((net.finish(100), net[SERVER].app.runs.len()), (Outcome::Echoed(0), 0));

    net.start(session, super::app::HOLD, 8);
    net.run_for(ms(1));
    net[SERVER].hub.shut_down();
    net[CLIENT].hub.check(session, 101).unwrap();
    assert_eq!(net.finish(101), ended(CloseReason::PeerClosed, false));

    net.restart(SERVER);
    net[CLIENT].hub.check(session, 102).unwrap();
    assert_eq!(net.finish(102), ended(CloseReason::Reset, true));
}

#[test]
fn a_connect_can_be_repeated_ahead_of_its_back_off() {
    let mut net: Net = Net::new(2, 1, |_, _| {});
    net.filter = std::boxed::Box::new(|_| true);
    let session = net[CLIENT].hub.connect(address(SERVER)).unwrap();
    net.run_for(ms(1000));
    net.filter = std::boxed::Box::new(|_| false);
    net[CLIENT].hub.retry_connect(session);
    net.run_for(ms(1));
    assert_eq!(net[SERVER].hub.len(), 1);
}

//! The kernel is played by a closure here, since loopback never blocks or returns short.

use super::*;

const FULL: usize = 1472;

fn ends(port: u16) -> Ends {
    Ends { peer: ([127, 0, 0, 1], port).into(), local: None }
}

fn push(queue: &mut Queue, port: u16, tos: Option<u8>, bytes: &[u8]) {
    assert!(queue.has_room(FULL));
    let envelope = Envelope { ends: ends(port), tos, way: Way::default(), may_batch: true };
    queue.push(envelope, FULL, |buffer| {
        buffer[..bytes.len()].copy_from_slice(bytes);
        bytes.len()
    });
}

/// Datagrams of the given ports and lengths.
fn queue_of(datagrams: impl IntoIterator<Item = (u16, usize)>) -> Queue {
    let mut queue = Queue::new(1500, true);
    datagrams.into_iter().for_each(|(port, len)| push(&mut queue, port, None, &vec![0; len]));
    queue
}

/// Flushes to a kernel that takes messages until `refuse` gives an error number. Returns the port,
/// length and segment size of each message taken.
fn flush(
    queue: &mut Queue,
    mut refuse: impl FnMut(&Outgoing<'_>) -> Option<i32>,
) -> Vec<(u16, usize, Option<u16>)> {
    let (mut taken, mut calls) = (Vec::new(), 0);
    queue.flush(|messages| {
        calls += 1;
        assert!(calls < 100, "the loop spins");
        for (count, message) in messages.iter().enumerate() {
            match refuse(message) {
                None => taken.push((message.peer.port(), message.bytes.len(), message.segment)),
                Some(code) if count == 0 => return Err(io::Error::from_raw_os_error(code)),
                Some(_) => return Ok(count),
            }
        }
        Ok(messages.len())
    });
    taken
}

fn lengths(queue: &mut Queue) -> Vec<usize> {
    flush(queue, |_| None).into_iter().map(|(_, len, _)| len).collect()
}

#[test]
fn a_batch_is_bounded_in_bytes_and_in_segments() {
    let mut queue = queue_of([(1, FULL); 44]);
    assert!(queue.wants_flush(FULL));
    push(&mut queue, 1, None, &[0; FULL]);
    assert_eq!(lengths(&mut queue), [44 * FULL, FULL]);
    // The oldest kernels count 48 bytes of headers among the 64 segments.
    assert_eq!(lengths(&mut queue_of([(1, 10); 130])), [590, 590, 120]);
    assert_eq!(lengths(&mut queue_of([(1, 100); 70])), [6300, 700]);
}

#[test]
fn only_the_last_datagram_of_a_batch_is_short() {
    let mut queue = queue_of([100, 100, 50, 50, 100].map(|len| (1, len)));
    assert_eq!(flush(&mut queue, |_| None), [(1, 250, Some(100)), (1, 50, None), (1, 100, None)]);
}

#[test]
fn a_batch_holds_one_destination_one_priority_and_one_shard() {
    let mut queue = queue_of([(1, 4), (1, 4), (2, 4)]);
    push(&mut queue, 2, Some(32), &[0, 0, 0, 0]);
    push(&mut queue, 2, Some(32), &[0, 1, 0, 0]);
    push(&mut queue, 2, Some(32), &[0, 1, 1, 0]);
    push(&mut queue, 2, Some(32), &[9, 0xf1, 1, 9]);
    assert_eq!(lengths(&mut queue), [8, 4, 4, 4, 8]);
}

#[test]
fn a_refused_batch_is_resent_unsegmented_at_once() {
    for code in [libc::EIO, libc::EINVAL] {
        let mut queue =
            queue_of([(1, 9)].into_iter().chain([(2, 10); 40]).chain([(2, 5), (3, 7), (3, 7)]));
        let taken = flush(&mut queue, |message| message.segment.map(|_| code));
        let expected =
            [&[(1, 9, None)][..], &[(2, 10, None); 40], &[(2, 5, None)], &[(3, 7, None); 2]];
        assert_eq!((taken, queue.failed), (expected.concat(), 0));
        [1, 1, 3, 3].into_iter().for_each(|port| push(&mut queue, port, None, &[0; 10]));
        assert_eq!(lengths(&mut queue), [20, 10, 10], "GSO is off for that peer alone");
        let tries_again = (0..SINGLES_AFTER_REFUSAL).any(|_| {
            (0..2).for_each(|_| push(&mut queue, 3, None, &[0; 10]));
            lengths(&mut queue) == [20]
        });
        assert!(tries_again);
    }
}

#[test]
fn one_failing_destination_costs_the_others_nothing() {
    for code in [libc::ENETUNREACH, libc::EPERM, libc::EINVAL, libc::ENOBUFS] {
        let mut queue = queue_of([(1, 9), (2, 9), (2, 9), (2, 9), (3, 9), (2, 9), (4, 9), (4, 9)]);
        let taken = flush(&mut queue, |message| (message.peer.port() == 2).then_some(code));
        assert_eq!(taken, [(1, 9, None), (3, 9, None), (4, 18, Some(9))]);
        assert_eq!((queue.failed, queue.len(), queue.refused), (4, 0, None));
    }
}

#[test]
fn datagrams_too_long_for_the_device_spare_the_short_one_and_gso() {
    let mut queue = queue_of([(1, FULL), (1, FULL), (1, 30)]);
    let taken = flush(&mut queue, |message| (message.bytes.len() > 1000).then_some(libc::EMSGSIZE));
    assert_eq!((taken, queue.failed, queue.refused), (vec![(1, 30, None)], 2, None));
}

#[test]
fn a_full_send_buffer_keeps_the_tail_in_order() {
    let mut queue = queue_of((0..MAX_MESSAGES as u16).map(|port| (port, FULL)));
    assert!(flush(&mut queue, |_| Some(libc::EAGAIN)).is_empty() && !queue.has_room(FULL));
    let mut taken = flush(&mut queue, |message| (message.peer.port() == 5).then_some(libc::EAGAIN));
    assert_eq!(queue.len(), MAX_MESSAGES as u64 - 5);
    push(&mut queue, MAX_MESSAGES as u16, None, &[0; FULL]);
    taken.extend(flush(&mut queue, |_| None));
    assert!(taken.iter().map(|(port, ..)| usize::from(*port)).eq(0..=MAX_MESSAGES));
    assert_eq!(queue.failed, 0);
}

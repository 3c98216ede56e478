//! The crate through its public API.

use std::iter::from_fn;

use rc3_fill::{Cursor, Fill, Levels, LevelsError};

fn all_fill(len: u32, payload: u32, levels: Levels, cautious: u32) -> Vec<Fill> {
    let mut cursor = Cursor::new(len, payload);
    from_fn(|| cursor.peek(&levels, cautious).inspect(|_| cursor.advance())).collect()
}

/// The levels of a message's packets from its tail, with how many packets each has.
fn shares(packets: u32, levels: Levels) -> Vec<(u8, usize)> {
    let fill = all_fill(packets * 1460 - 7, 1460, levels, 0);
    fill.chunk_by(|a, b| a.level == b.level).map(|run| (run[0].level.get(), run.len())).collect()
}

#[test]
fn the_published_levels_count_packets_from_the_tail() {
    assert_eq!(shares(10_000, Levels::default()), [(1, 40), (2, 400), (3, 4000), (4, 5560)]);
    assert_eq!(shares(40, Levels::default()), [(1, 40)]);
    assert_eq!(shares(41, Levels::default()), [(1, 40), (2, 1)]);
    assert_eq!(Levels::new(&[40, 400, 4000]), Ok(Levels::PUBLISHED));
}

#[test]
fn the_last_level_in_use_takes_the_rest() {
    let two = Levels::new(&[3]).unwrap();
    assert_eq!(shares(10_000, two), [(1, 3), (2, 9997)]);
    assert_eq!(shares(10_000, Levels::SINGLE), [(1, 10_000)]);
    assert_eq!(Levels::new(&[]), Ok(Levels::SINGLE));
    assert_eq!([Levels::SINGLE, two, Levels::PUBLISHED].map(|levels| levels.count()), [1, 2, 4]);
    assert_eq!(two.level_of(u32::MAX).get(), 2);
}

#[test]
fn bad_levels_are_named() {
    assert_eq!(Levels::new(&[1, 2, 3, 4]), Err(LevelsError::TooMany { given: 4 }));
    assert_eq!(Levels::new(&[u32::MAX - 1, 5]), Err(LevelsError::TooLarge));
    assert!(Levels::new(&[1, 0]).unwrap_err().to_string().starts_with("level 2 has no packets"));
}

/// Bit `n` of `turns` says which loop sends at step `n`, so every short interleaving is tried.
#[test]
fn the_two_loops_send_each_byte_once_in_any_interleaving() {
    for (len, payload) in (0..=24).flat_map(|len| (3..=5).map(move |payload| (len, payload))) {
        // The cautious loop need not cut where the fill does.
        for (stride, turns) in (2..=5).flat_map(|stride| (0..256).map(move |bits| (stride, bits))) {
            let mut times_sent = vec![0; len as usize];
            let (mut cursor, mut cautious) = (Cursor::new(len, payload), 0);
            for step in (0..8).cycle() {
                if cautious == cursor.frontier() {
                    break;
                }
                let fill = cursor.peek(&Levels::PUBLISHED, cautious);
                let range = if let Some(fill) = fill.filter(|_| turns >> step & 1 == 1) {
                    assert_eq!(fill.offset % payload, 0);
                    assert_eq!(fill.len, payload.min(len - fill.offset));
                    cursor.advance();
                    fill.range()
                } else {
                    let start = cautious;
                    cautious = (start + stride).min(cursor.frontier());
                    start as usize..cautious as usize
                };
                times_sent[range].iter_mut().for_each(|times| *times += 1);
            }
            assert!(times_sent.iter().all(|&times| times == 1), "{len} {payload} {stride} {turns}");
            assert_eq!(cursor.peek(&Levels::PUBLISHED, cautious), None);
        }
    }
}

#[test]
fn advancing_stops_at_the_head() {
    let mut cursor = Cursor::new(25, 10);
    (0..10).for_each(|_| cursor.advance());
    assert_eq!((cursor.frontier(), cursor.packets_sent()), (0, 3));
}

#[test]
fn extreme_sizes_work() {
    assert_eq!(all_fill(0, 1460, Levels::PUBLISHED, 0), []);
    assert_eq!(all_fill(100, 0, Levels::PUBLISHED, 0), []);
    assert_eq!(all_fill(100, 10, Levels::PUBLISHED, u32::MAX), []);
    let halves = all_fill(u32::MAX, 1 << 31, Levels::PUBLISHED, 0);
    let ranges: Vec<_> = halves.iter().map(Fill::range).collect();
    assert_eq!(ranges, [1 << 31..u32::MAX as usize, 0..1 << 31]);
}

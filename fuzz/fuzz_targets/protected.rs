//! An open session under TLS. A forger on the path must do it no harm. A side that seals nonsense
//! may, but nothing panics or hangs.
#![no_main]

use libfuzzer_sys::fuzz_target;
use rondo::Nanos;
use rondo_fuzz::Input;
use rondo_fuzz::tls_pair::Pair;

fuzz_target!(|bytes: &[u8]| {
    let input = &mut Input::new(bytes);
    let (mut pair, has_traitor) = (Pair::new(input), input.any::<bool>());
    let all_done = |pair: &Pair| pair.app.completed.len() as u64 == pair.calls;
    pair.connect(0);
    pair.call(0, 32);
    assert!(pair.run(Nanos::from_secs(1), all_done));
    for _ in 0..200 {
        match input.below(8) {
            _ if input.is_empty() => break,
            0 if pair.calls < 20 => pair.call(input.below(2).into(), input.message_len()),
            1 if has_traitor => pair.betray(input),
            2 => pair.disturb(input),
            3 | 4 => pair.run_a_little(input),
            _ => pair.forge(input),
        }
    }
    if !has_traitor {
        pair.run(Nanos::from_millis(300), |_| false);
        [0, 1].into_iter().for_each(|side| pair.call(side, 3000));
        assert!(pair.run(Nanos::from_secs(10), all_done), "a call never completed");
        assert_eq!((pair.app.ran.len() as u64, &pair.app.troubles[..]), (pair.calls, &[][..]));
    }
    pair.wind_up();
});

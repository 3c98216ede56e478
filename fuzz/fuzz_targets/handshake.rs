//! TLS handshakes, with a forger on the path, and sides that change their own flights and parameters.
#![no_main]

use libfuzzer_sys::fuzz_target;
use rondo_fuzz::Input;
use rondo_fuzz::tls_pair::Pair;

fuzz_target!(|bytes: &[u8]| {
    let input = &mut Input::new(bytes);
    let (mut pair, mut is_betrayed, mut connects) = (Pair::new(input), false, 1);
    pair.connect(0);
    pair.call(0, 32);
    for _ in 0..100 {
        match input.below(8) {
            _ if input.is_empty() => break,
            0 if connects < 4 => {
                let side = input.below(2).into();
                pair.connect(side);
                pair.call(side, 32);
                connects += 1;
            }
            1 => {
                pair.betray(input);
                is_betrayed = true;
            }
            2 => pair.disturb(input),
            3 if input.rarely() => _ = pair.run(input.span(), |_| false),
            3..6 => pair.run_a_little(input),
            _ => pair.forge(input),
        }
    }
    pair.run(rondo::Nanos::from_millis(5), |_| false);
    pair.wind_up();
    let is_wrong = |trouble: &String| trouble.starts_with("request") || trouble.starts_with("Ok");
    assert!(is_betrayed || !pair.app.troubles.iter().any(is_wrong), "{:?}", pair.app.troubles);
});

//! Any bytes as a scenario, as a distribution of sizes, and as a trace of round trips.
#![no_main]

use libfuzzer_sys::fuzz_target;
use rondo_cli::sim::{InputError, RttTrace, Scenario, SizeDistribution};

fuzz_target!(|file: &[u8]| {
    let check = |error: InputError| {
        assert!(!error.to_string().is_empty());
        assert!(error.line().is_none_or(|line| (1..=file.len() + 1).contains(&line)));
    };
    if let Err(error) = Scenario::parse(file, |_| Ok(b"size,weight\n100,3\n1MB,1\n".to_vec())) {
        check(error);
    }
    match SizeDistribution::parse(file) {
        Ok(sizes) => {
            let total: f64 = sizes.shares().iter().map(|&(_, share)| share).sum();
            assert!((total - 1.0).abs() < 1e-6, "the shares add up to {total}");
            assert!(sizes.shares().is_sorted_by(|a, b| a.0 < b.0));
        }
        Err(error) => check(error),
    }
    for unit in [None, Some("us")] {
        match RttTrace::parse(file, unit) {
            Ok(trace) => assert!(!trace.samples().is_empty()),
            Err(error) => check(error),
        }
    }
});

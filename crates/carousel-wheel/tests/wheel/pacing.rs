//! Pacers and policies, without a wheel.

use carousel_wheel::{Pacer, Policy, Rate, Span, Time};

use crate::at;

const GIGABIT: Rate = Rate::from_bits_per_second(1_000_000_000);

/// How many packets of 12 µs go back to back at `now`.
fn burst(pacer: &mut Pacer, now: Time, slack: Span) -> usize {
    let mut packets = 0;
    while pacer.is_ready(now) {
        assert_eq!(pacer.stamp(now, 1500, GIGABIT, slack), now);
        packets += 1;
    }
    packets
}

#[test]
fn gaps_run_from_the_start_of_each_packet() {
    let mut pacer = Pacer::new();
    for (kib, megabytes_per_second, gap) in
        [(64, 5, 13_107_200), (1, 1, 1_024_000), (16, 10, 1_638_400)]
    {
        let rate = Rate::from_bytes_per_second(megabytes_per_second * 1_000_000);
        let release = pacer.stamp(Time::ZERO, kib * 1024, rate, Span::ZERO);
        assert_eq!(pacer.ready_at() - release, Span::from_nanos(gap));
    }
}

#[test]
fn any_rate_is_kept_to_one_part_in_a_million() {
    for bits in [7, 800_000, 999_999_937, 25_000_000_000, 400_000_000_001, 7_999_999_999_999] {
        for bytes in [1, 64, 1500, 65_535] {
            let (mut pacer, packets) = (Pacer::new(), 20_000);
            for _ in 0..packets {
                pacer.stamp(Time::ZERO, bytes, Rate::from_bits_per_second(bits), Span::ZERO);
            }
            let exact = f64::from(packets) * f64::from(bytes) * 8e9 / bits as f64;
            let error = (pacer.ready_at().as_nanos() as f64 - exact).abs();
            assert!(error <= exact / 1e6 + 1.0, "{bytes} B at {bits} bit/s: {error} ns off");
        }
    }
}

#[test]
fn an_idle_flow_banks_only_its_slack() {
    let mut pacer = Pacer::new();
    assert_eq!(burst(&mut pacer, at(1_000_000_000), Span::ZERO), 1);
    assert_eq!(burst(&mut pacer, at(2_000_000_000), Span::ZERO), 1);
    assert_eq!(burst(&mut pacer, at(3_000_000_000), Span::from_micros(120)), 11);
}

#[test]
fn slack_catches_up_a_late_timer() {
    let sent_in_a_second = |slack| {
        let mut pacer = Pacer::new();
        (0..=20_000).map(|wake| burst(&mut pacer, at(wake * 50_000), slack)).sum::<usize>()
    };
    assert_eq!(sent_in_a_second(Span::from_micros(50)), 1_000_000 / 12 + 1);
    assert_eq!(sent_in_a_second(Span::ZERO), 20_001);
}

#[test]
fn extremes_saturate() {
    let mut pacer = Pacer::new();
    pacer.stamp(at(1), u32::MAX, Rate::from_bits_per_second(0), Span::ZERO);
    assert_eq!(pacer.ready_at(), Time::MAX);
    let mut pacer = Pacer::new();
    pacer.stamp(at(1), u32::MAX, Rate::from_bytes_per_second(u64::MAX), Span::ZERO);
    assert!(pacer.ready_at() < at(10));
}

#[test]
fn a_policy_keeps_both_limits_when_the_packet_size_changes() {
    let mut policy = Policy::UNLIMITED.with_byte_rate(GIGABIT).with_packet_rate(1_000_000);
    let mut release = |bytes| policy.stamp(Time::ZERO, bytes, Span::ZERO).as_nanos();
    for packet in 0..1000 {
        assert_eq!(release(64), packet * 1000);
    }
    // The small packets left bytes unused, which the large ones must not inherit.
    for packet in 0..1000 {
        assert_eq!(release(1500), 1_000_000 + packet * 12_000);
    }
}

//! A static library with its own panic handler and no allocator.
//!
//! The compiler refuses to make it if any crate below brings in `std`, whose panic handler
//! clashes with this one, or `alloc`, which needs an allocator.
#![no_std]

use core::time::Duration;

use carousel_wheel::{
    Block, Config, Flow, Horizon, Policy, Shaper, Span, TieredWheel, Time, Timer, Wheel,
    index_words,
};
use packet_codec::wire::Token;
use rondo_session::congestion::{Controller, Path, Timely};
use rondo_session::hub::{Bounded, Datagram, Hub, HubSettings, Message, SendTo};
use rondo_session::{Allow, Fixed, Session, Settings};
use rtt_clock::{ForeignClock, Instant, Nanos, RttEstimator};

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {
        core::hint::spin_loop();
    }
}

#[unsafe(no_mangle)]
extern "C" fn use_timely_cc(rtt_nanos: u64) -> bool {
    let start = timely_cc::State::new(timely_cc::Rate::from_gbps(10.0));
    let sample = timely_cc::Sample::new(Duration::from_nanos(rtt_nanos));
    timely_cc::step(&timely_cc::Params::PATCHED, start, sample).rate() > start.rate()
}

#[unsafe(no_mangle)]
extern "C" fn use_carousel_wheel(bytes: u32) -> bool {
    let wheel = Config::new(Span::from_micros(1), 64, Horizon::Clamp)
        .and_then(|config| Wheel::with_storage(config, [0; index_words(64)], [Block::EMPTY; 4]));
    wheel.is_ok_and(|wheel| {
        let mut shaper = Shaper::new(wheel, Policy::UNLIMITED.with_packet_rate(1000));
        shaper.enqueue(Time::ZERO, &mut Flow::new(0, 2), None, bytes, ()).is_ok()
            && shaper.pop(Time::ZERO).is_some()
    })
}

#[unsafe(no_mangle)]
extern "C" fn use_rtt_clock(ticks: u64) -> u64 {
    let mut nic = ForeignClock::nanoseconds();
    nic.observe(Instant::ZERO, 0, Instant::ZERO);
    let mut rtt = RttEstimator::new();
    if let Some(arrival) = nic.convert(ticks, Instant::from_nanos(1000)) {
        rtt.update(rtt_clock::round_trip(Instant::ZERO, arrival, Nanos::ZERO));
    }
    rtt.smoothed().as_nanos()
}

#[unsafe(no_mangle)]
extern "C" fn use_packet_codec(bytes: &[u8; 64]) -> bool {
    packet_codec::net::parse(bytes).is_ok() || packet_codec::wire::parse(bytes).is_ok()
}

#[unsafe(no_mangle)]
extern "C" fn use_rc3_fill(len: u32) -> u8 {
    let fill = rc3_fill::Cursor::new(len, 1460).peek(&rc3_fill::Levels::PUBLISHED, 0);
    fill.map_or(0, |fill| fill.level.get())
}

#[unsafe(no_mangle)]
extern "C" fn use_rondo_session(rtt_nanos: u64) -> u32 {
    let mut controller = Timely::new(timely_cc::Params::RONDO);
    controller.on_start(&Path::new(Instant::ZERO, Nanos::from_nanos(rtt_nanos), 1514));
    let mut session =
        Session::<Fixed<8, 4>>::connect(&Settings::default(), Token(1), Instant::ZERO);
    let sends = session.call(1, 0).is_ok()
        && session.poll_transmit(Instant::ZERO, Allow::Fill, &mut controller).is_some();
    controller.window() * u32::from(sends)
}

#[unsafe(no_mangle)]
extern "C" fn use_timely_controller() -> bool {
    timely_cc::Controller::new(&timely_cc::Settings::default()).is_ok()
}

#[unsafe(no_mangle)]
extern "C" fn use_tiered_wheel(nanos: u64) -> bool {
    let mut wheel = TieredWheel::with_storage(Span::from_millis(1), [Timer::EMPTY; 4]);
    wheel.insert(Time::ZERO, Time::from_nanos(nanos), ()).is_ok() && wheel.pop(Time::MAX).is_some()
}

#[unsafe(no_mangle)]
extern "C" fn use_hub(key: &[u8; 16], received: &[u8; 64]) -> bool {
    let (settings, now) = (HubSettings::for_host::<Bounded<2, 8, 1>>(), Instant::ZERO);
    let Ok(mut hub) = Hub::new(Bounded::<2, 8, 1>, &settings, *key, now) else { return false };
    let (peer, mut buffer) = (([10, 0, 0, 1], 7400).into(), [0; 1472]);
    let mut device = SendTo::new(&mut buffer, |_, _| {});
    let has_called = hub
        .connect(peer)
        .is_ok_and(|session| hub.call(session, 0, Message::Borrowed(received), 0).is_ok());
    let _ = hub.handle_datagram(&Datagram::new(received, &peer, now), &mut device, &mut ());
    hub.handle_timeout(now, &mut ());
    has_called && hub.poll_transmit(&mut device, &mut ())
}

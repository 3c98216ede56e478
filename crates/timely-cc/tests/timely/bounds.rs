//! The floor and the ceiling of the whole controller, for any settings, path and feedback.

use proptest::prelude::*;
use timely_cc::strategies::{self, Event};
use timely_cc::{Controller, Rate, Settings};

use crate::seeded;

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn both_bind_after_every_event(
        settings in strategies::settings(),
        path in strategies::path(),
        events in strategies::events(150),
    ) {
        let floor = settings.timely.min_rate.bits_per_second();
        let ceiling = settings.timely.max_rate.bits_per_second();
        let fastest = path.link_rate.unwrap_or(Rate::from_gbps(1600.0)).bits_per_second();
        let mut controller = Controller::new(&settings).unwrap();
        controller.on_start(&path);
        let mut sampled = false;
        for event in events {
            event.apply(&mut controller);
            match controller.pacing_rate().map(|rate| rate.bits_per_second() as f64) {
                Some(bits) => prop_assert!((floor.floor()..=ceiling).contains(&bits), "{bits}"),
                None => prop_assert!(ceiling >= fastest),
            }
            sampled |= matches!(event, Event::Feedback(feedback) if feedback.rtt.is_some());
            let for_floor = floor / 8e9 * controller.base_rtt().as_nanos() as f64;
            let least = if sampled { for_floor.min(1e9) * 0.999 } else { 0.0 };
            prop_assert!(controller.window() >= (least as u32).max(1));
        }
    }

    #[test]
    fn an_application_limited_flow_stops_raising_its_rate(
        path in strategies::path(),
        events in strategies::events(100),
    ) {
        let mut controller = Controller::new(&Settings::RONDO).unwrap();
        controller.on_start(&path);
        let (limited, unlimited) = events.split_at(events.len() / 2);
        limited.iter().for_each(|event| event.apply(&mut controller));
        // The round that is under way may have been limited, and so may raise the rate once.
        let mut rises = 0;
        for &event in unlimited {
            let Event::Feedback(mut feedback) = event else { continue };
            let before = controller.timely_rate();
            feedback.limited = false;
            controller.on_feedback(&feedback);
            rises += u32::from(before.is_some() && controller.timely_rate() > before);
        }
        prop_assert!(rises <= 1);
    }
}

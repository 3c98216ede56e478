//! A sender that always has data.

use alloc::collections::VecDeque;

use super::{PACKET_BYTES, Picos, packet_time, span, time};
use crate::{Controller, Feedback, RttSample};

#[derive(Clone, Debug)]
pub(super) struct Flow {
    controller: Controller,
    base_rtt: Picos,
    /// When each packet in flight was sent. The last has the number before `next_number`.
    in_flight: VecDeque<Picos>,
    next_number: u64,
    /// The controller held the flow back while the packets before this number were in flight.
    limited_until: u64,
    last_sent_at: Option<Picos>,
    /// When the pacer lets the next packet go, and the last such time that was handed out.
    wake_at: Picos,
    wake_scheduled_at: Picos,
    acked_bytes: u64,
    stopped: bool,
}

impl Flow {
    pub(super) fn new(controller: Controller, base_rtt: Picos) -> Self {
        Self {
            controller,
            base_rtt,
            in_flight: VecDeque::new(),
            next_number: 0,
            limited_until: 0,
            last_sent_at: None,
            wake_at: 0,
            wake_scheduled_at: 0,
            acked_bytes: 0,
            stopped: false,
        }
    }

    pub(super) fn controller(&self) -> &Controller {
        &self.controller
    }

    pub(super) fn base_rtt(&self) -> Picos {
        self.base_rtt
    }

    pub(super) fn stop(&mut self) {
        self.stopped = true;
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped
    }

    pub(super) fn take_acked_bytes(&mut self) -> u64 {
        core::mem::take(&mut self.acked_bytes)
    }

    /// When to try [`send`](Self::send) again, if that has changed.
    pub(super) fn take_wake_up(&mut self) -> Option<Picos> {
        let scheduled = core::mem::replace(&mut self.wake_scheduled_at, self.wake_at);
        (scheduled != self.wake_at).then_some(self.wake_at)
    }

    /// Sends one packet if the controller allows, and returns its number.
    pub(super) fn send(&mut self, now: Picos) -> Option<u64> {
        if self.stopped {
            return None;
        }
        if self.in_flight.len() >= self.controller.window().div_ceil(PACKET_BYTES) as usize {
            self.limited_until = self.next_number;
            return None;
        }
        if let (Some(rate), Some(last)) = (self.controller.pacing_rate(), self.last_sent_at) {
            let ready_at = last.saturating_add(packet_time(rate.into()));
            if ready_at > now {
                // The packet that waits counts too: at a low rate nothing else is in flight.
                (self.limited_until, self.wake_at) = (self.next_number + 1, ready_at);
                return None;
            }
        }
        self.in_flight.push_back(now);
        self.last_sent_at = Some(now);
        self.next_number += 1;
        Some(self.next_number - 1)
    }

    /// Takes the packets up to `number` out of flight. The link keeps order, so all are lost but
    /// for `acked_bytes`, which is zero if it is a probe that was acknowledged.
    pub(super) fn acknowledge(&mut self, now: Picos, number: u64, rtt: Picos, acked_bytes: u32) {
        let oldest = self.next_number - self.in_flight.len() as u64;
        // A later packet may have shown the loss before the probe did.
        let Some(older) = number.checked_sub(oldest) else { return };
        let sent_at = self.in_flight[older as usize];
        self.in_flight.drain(..=older as usize);

        let sent_at = if acked_bytes == 0 { now - rtt } else { sent_at };
        let mut feedback = Feedback::new(time(now), time(sent_at));
        feedback.rtt = Some(RttSample::exact(span(rtt)));
        feedback.acked_bytes = acked_bytes;
        feedback.lost_bytes = (older as u32 + 1) * PACKET_BYTES - acked_bytes;
        feedback.limited = oldest < self.limited_until;
        self.controller.on_feedback(&feedback);
        self.acked_bytes += u64::from(acked_bytes);
    }
}

//! Pacing, a policy and deferred completion, put together on a wheel.

use crate::{
    Handle, Heap, Horizon, Pacer, Policy, Rate, Reason, Refused, Span, Storage, Time, Wheel,
};

/// One source of packets for a [`Shaper`]. The caller keeps it, so a shaper has no table of flows.
#[derive(Debug)]
pub struct Flow {
    id: u32,
    queued: u32,
    max_queued: u32,
    pacer: Pacer,
}

impl Flow {
    /// A flow that may have `max_queued` packets uncompleted; zero is taken as one. Two keep a
    /// flow at its rate if it sends less than a packet per slot. Its [`Completion`]s carry `id`.
    pub const fn new(id: u32, max_queued: u32) -> Self {
        let max_queued = if max_queued == 0 { 1 } else { max_queued };
        Self { id, queued: 0, max_queued, pacer: Pacer::new() }
    }

    /// How many of its packets are not yet completed.
    #[inline]
    pub const fn queued(&self) -> u32 {
        self.queued
    }

    /// Whether it may queue another packet.
    #[inline]
    pub const fn has_room(&self) -> bool {
        self.queued < self.max_queued
    }

    /// Makes room for another packet. Completions may come in any order.
    ///
    /// # Errors
    /// A completion that belongs to another flow comes back.
    #[inline]
    pub fn complete(&mut self, completion: Completion) -> Result<(), Completion> {
        if completion.flow != self.id || self.queued == 0 {
            return Err(completion);
        }
        self.queued -= 1;
        Ok(())
    }
}

/// Proof that a packet has left the shaper. Its flow gets the room back from [`Flow::complete`].
#[derive(Debug, PartialEq, Eq)]
#[must_use = "a flow stalls unless its completions reach `Flow::complete`"]
pub struct Completion {
    flow: u32,
}

impl Completion {
    /// The id of the flow that it belongs to.
    #[inline]
    pub const fn flow(&self) -> u32 {
        self.flow
    }
}

/// A packet and its completion: what a [`Shaper`]'s wheel holds, and what it gives back.
#[derive(Debug)]
#[non_exhaustive]
pub struct Shaped<T> {
    /// The packet.
    pub packet: T,
    /// To be given to the packet's flow, at once or when the packet has really gone.
    pub completion: Completion,
}

/// Releases packets at their flows' rates, under a policy on their sum.
///
/// | | No policy | A policy |
/// |---|---|---|
/// | **A flow's own wheel** | One `Flow`, [`Policy::UNLIMITED`] | One `Flow`, any [`Policy`] |
/// | **A shared wheel** | Many, [`Policy::UNLIMITED`] | Many, any [`Policy`] |
///
/// A flow's packets leave in order. The policy books a packet when it is queued, not when its flow
/// lets it go, so a slow flow holds up no other; over any stretch of time the sum can exceed the
/// policy by the packets that were queued at its start. Threads share a shaper behind a mutex.
///
/// ```
/// use carousel_wheel::{Config, Flow, Horizon, Policy, Rate, Shaper, Span, Time, Wheel};
///
/// let config = Config::new(Span::from_micros(1), 2048, Horizon::Clamp)?;
/// let mut shaper = Shaper::new(Wheel::new(config, 100), Policy::UNLIMITED);
/// let mut flow = Flow::new(0, 2);
/// let rate = Some(Rate::from_bits_per_second(1_000_000_000));
/// shaper.enqueue(Time::ZERO, &mut flow, rate, 1500, "first")?;
/// shaper.enqueue(Time::ZERO, &mut flow, rate, 1500, "second")?;
/// assert!(!flow.has_room());
///
/// let first = shaper.pop(Time::ZERO).unwrap();
/// flow.complete(first.completion).unwrap();
/// assert!(flow.has_room());
/// assert_eq!(shaper.next_deadline(), Some(Time::from_nanos(12_000)));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Shaper<T, S = Heap<Shaped<T>>> {
    wheel: Wheel<Shaped<T>, S>,
    policy: Policy,
    slack: Span,
}

impl<T, S: Storage<Shaped<T>>> Shaper<T, S> {
    /// A shaper on `wheel`, whose slack is one slot's width.
    pub fn new(wheel: Wheel<Shaped<T>, S>, policy: Policy) -> Self {
        Self { slack: wheel.config().slot_width(), wheel, policy }
    }

    /// The same, with as much slack as the caller may be late by. See [`Pacer::stamp`].
    #[must_use]
    pub fn with_slack(self, slack: Span) -> Self {
        Self { slack, ..self }
    }

    /// The policy, to change its limits. Packets that are queued keep their times.
    pub fn policy_mut(&mut self) -> &mut Policy {
        &mut self.policy
    }

    /// Queues a packet of `bytes` for `flow`, paced at `rate` if there is one.
    ///
    /// # Errors
    /// The packet comes back, and nothing is booked, if the flow or the wheel is full or its time
    /// lies beyond the horizon. [`Horizon::Clamp`] shortens a flow's pacing, but never the policy.
    #[inline]
    pub fn enqueue(
        &mut self,
        now: Time,
        flow: &mut Flow,
        rate: Option<Rate>,
        bytes: u32,
        packet: T,
    ) -> Result<Handle, Refused<T>> {
        if !flow.has_room() {
            return Err(Refused { entry: packet, reason: Reason::FlowLimit });
        }
        let config = self.wheel.config();
        let horizon = now + config.horizon();
        if self.policy.ready_at() > horizon {
            return Err(Refused { entry: packet, reason: Reason::BeyondHorizon });
        }
        let wanted = self.policy.ready_at().max(flow.pacer.ready_at()).max(now);
        let clamped = wanted > horizon && config.beyond() == Horizon::Clamp;
        let at = if clamped { horizon } else { wanted };
        let entry = Shaped { packet, completion: Completion { flow: flow.id } };
        let handle = self
            .wheel
            .insert(now, at, entry)
            .map_err(|Refused { entry, reason }| Refused { entry: entry.packet, reason })?;
        if clamped {
            // A debt that grew with every clamped packet would outlast the low rate that caused it.
            flow.pacer = Pacer::new();
        }
        flow.queued += 1;
        self.policy.stamp(now, bytes, self.slack);
        if let Some(rate) = rate {
            flow.pacer.stamp(at, bytes, rate, if clamped { Span::ZERO } else { self.slack });
        }
        Ok(handle)
    }

    /// Takes out the next packet that may go at `now`.
    #[inline]
    pub fn pop(&mut self, now: Time) -> Option<Shaped<T>> {
        self.wheel.pop(now)
    }

    /// Takes a packet back, unless it has left already. The time booked for it stays booked.
    pub fn cancel(&mut self, handle: Handle) -> Option<Shaped<T>> {
        self.wheel.cancel(handle)
    }

    /// The earliest time at which [`pop`](Self::pop) gives a packet.
    #[inline]
    pub fn next_deadline(&self) -> Option<Time> {
        self.wheel.next_deadline()
    }

    /// How many packets it holds.
    pub fn len(&self) -> usize {
        self.wheel.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.wheel.is_empty()
    }
}

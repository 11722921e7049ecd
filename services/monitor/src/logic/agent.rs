//! What is heard from one incarnation, and whether that amounts to an overload.

use std::time::Duration;

use plimsoll_flow::Moment;
use plimsoll_protocol::{Incarnation, Pressure, Resource};
use plimsoll_wire::{Heartbeat, Load, Offer};

/// Work that waits, as a share of the node's CPUs. Nodes are filled until a quarter waits.
const CPU_OVERLOAD: f64 = 0.75;
/// One job waiting its turn is no overload, however small the node.
const LEAST_CPUS_WAITING: f64 = 1.0;
/// The share of the overload's threshold under which it ends.
const CPU_RECOVERY: f64 = 0.6;
const CPU_OVERLOAD_AFTER: Duration = Duration::from_secs(5);
const CPU_RECOVERY_AFTER: Duration = Duration::from_secs(2);

/// With these a node's entry in the roster fits one message. A sample that lists more attempts is
/// ignored, since part of that list would make the rest look lost.
const MAX_ATTEMPTS: usize = 10_000;
const MAX_USAGE: usize = 2000;
const MAX_VERSION_CHARS: usize = 64;
/// The list of nodes shows no more of one node, so that it still fits one message.
const MAX_GPUS: usize = 64;
const MAX_GPU_NAME_CHARS: usize = 64;

#[derive(Debug)]
pub(super) struct Agent {
    pub(super) incarnation: Incarnation,
    /// `None` while it is known from stored events alone.
    pub(super) offer: Option<Offer>,
    pub(super) load: Option<Load>,
    pub(super) first_heard: Moment,
    pub(super) last_heard: Moment,
    pub(super) liveness: Liveness,
    beat: Option<u64>,
    /// Whether too much work waits for a CPU, or little, and since when without a break.
    cpu_trend: Option<(bool, Moment)>,
    /// The last trend that went on for long enough.
    cpu_overloaded: Option<bool>,
}

/// How the monitor judges an agent's silence since its last heartbeat.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Liveness {
    Normal,
    /// The monitor may have missed it, and waits until then.
    Grace(Moment),
    /// It fell silent with most others, and is waited for until then.
    Outage(Moment),
    TimedOut,
}

impl Agent {
    pub(super) fn unheard(now: Moment, incarnation: Incarnation) -> Self {
        Self {
            incarnation,
            offer: None,
            load: None,
            first_heard: now,
            last_heard: now,
            liveness: Liveness::Normal,
            beat: None,
            cpu_trend: None,
            cpu_overloaded: None,
        }
    }

    pub(super) fn is_live(&self) -> bool {
        self.liveness != Liveness::TimedOut
    }

    pub(super) fn on_heartbeat(&mut self, now: Moment, beat: Heartbeat) {
        if Some(beat.beat) <= self.beat {
            return;
        }
        self.beat = Some(beat.beat);
        self.last_heard = now;
        self.liveness = Liveness::Normal;
        let capacity = beat.offer.capacity;
        let offer = self.offer.get_or_insert_with(|| Offer {
            version: beat.offer.version.chars().take(MAX_VERSION_CHARS).collect(),
            ..beat.offer
        });
        offer.capacity = capacity;
    }

    /// Says whether the sample was news.
    pub(super) fn on_load(&mut self, now: Moment, mut load: Load) -> bool {
        let is_fresh = Some(load.gauge.serial) > self.load.as_ref().map(|old| old.gauge.serial);
        if load.incarnation != self.incarnation || !is_fresh || load.attempts.len() > MAX_ATTEMPTS {
            return false;
        }
        load.usage.truncate(MAX_USAGE);
        let offered = self.offer.as_ref().map(|offer| &offer.resources);
        (load.taken).retain(|name, _| offered.is_some_and(|all| all.contains_key(name)));
        load.gpus.truncate(MAX_GPUS);
        for gpu in &mut load.gpus {
            for name in [&mut gpu.unit, &mut gpu.model] {
                *name = name.chars().take(MAX_GPU_NAME_CHARS).collect();
            }
            gpu.busy = gpu.busy.clamp(0.0, 1.0);
        }
        let limit = (CPU_OVERLOAD * load.gauge.total.cpus).max(LEAST_CPUS_WAITING);
        let waiting = load.gauge.cpu_waiting;
        let trend = (waiting > limit || waiting < CPU_RECOVERY * limit).then_some(waiting > limit);
        if trend != self.cpu_trend.map(|(high, _)| high) {
            self.cpu_trend = trend.map(|high| (high, now));
        }
        if let Some((high, since)) = self.cpu_trend
            && now.since(since)
                >= if high {
                    CPU_OVERLOAD_AFTER
                } else {
                    CPU_RECOVERY_AFTER
                }
        {
            self.cpu_overloaded = Some(high);
        }
        self.load = Some(load);
        true
    }

    /// The figures for an event, if the resource's state is no longer the recorded one.
    pub(super) fn crossed(&self, resource: Resource, overloaded: bool) -> Option<Pressure> {
        let (marks, gauge) = (self.offer.as_ref()?.watermarks, &self.load.as_ref()?.gauge);
        let (used, total) = (gauge.used.get(resource), gauge.total.get(resource));
        if resource == Resource::Cpu {
            let crossed = self.cpu_overloaded == Some(!overloaded);
            return crossed.then(|| Pressure::new(resource, used + gauge.cpu_waiting, total));
        }
        let crossed = match overloaded {
            true => gauge.share(resource) < marks.pause.min(marks.overload),
            false => gauge.share(resource) > marks.overload,
        };
        crossed.then(|| Pressure::new(resource, used, total))
    }
}

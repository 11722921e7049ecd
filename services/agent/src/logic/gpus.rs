//! What the node's GPUs were last read to do. A GPU has one holder, so its figures are that one's.

use std::time::Duration;

use plimsoll_flow::Moment;
use plimsoll_protocol::api::Gpu;
use plimsoll_wire::GpuUse;

/// A reading holds for no longer than this, since a driver can hang.
const FRESH: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub(super) struct Gpus {
    pub(super) all: Vec<Gpu>,
    pub(super) read: Moment,
}

/// Of some GPUs together.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Reading {
    memory: u64,
    busy: f64,
}

impl Gpus {
    pub(super) fn fresh(&self, now: Moment) -> &[Gpu] {
        match now < self.read + FRESH {
            true => &self.all,
            false => &[],
        }
    }

    /// `None` if none of these can be read.
    pub(super) fn reading(&self, now: Moment, units: &[String]) -> Option<Reading> {
        let held = (self.fresh(now).iter()).filter(|gpu| units.contains(&gpu.unit));
        held.fold(None, |sum, gpu| {
            let Reading { memory, busy } = sum.unwrap_or_default();
            Some(Reading {
                memory: memory + gpu.memory.used.0,
                busy: busy + gpu.busy,
            })
        })
    }
}

/// What one attempt has used of its GPUs.
#[derive(Debug)]
pub(super) struct GpuMeter {
    used: GpuUse,
    busy: f64,
    counted: Moment,
}

impl GpuMeter {
    pub(super) fn new(now: Moment, first: Reading) -> Self {
        let used = GpuUse {
            peak_memory: first.memory,
            busy_seconds: 0.0,
        };
        Self {
            used,
            busy: first.busy,
            counted: now,
        }
    }

    /// A reading tells of the time before it.
    pub(super) fn note(&mut self, now: Moment, reading: Reading) {
        self.busy = reading.busy;
        (self.used, self.counted) = (self.used(now), now);
        self.used.peak_memory = self.used.peak_memory.max(reading.memory);
    }

    pub(super) fn used(&self, now: Moment) -> GpuUse {
        let seconds = now.since(self.counted).min(FRESH).as_secs_f64();
        GpuUse {
            busy_seconds: self.used.busy_seconds + self.busy * seconds,
            ..self.used
        }
    }
}

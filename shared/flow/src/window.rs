//! How many assignments may be unstarted at one node: being written, in flight, or in its backlog.

use std::time::Duration;

use crate::{
    Control, Moment,
    control::{Controller, Feedback},
};

/// What a node with no backlog may always be sent at once.
const BURST: f64 = 64.0;

/// Covers 40,000 starts a second over 50 ms, twice.
const MAX_WINDOW: f64 = 4096.0;

/// Round trips vary, so the floor is a little more than one round trip's starts.
const FLOOR_MARGIN: f64 = 1.25;

/// The additive increase. Small, since a window under pressure settles at a multiple of it.
const STEP: f64 = 0.2;

/// A busy machine keeps a process off the CPU for this long, whatever the network takes.
const MIN_ROUND_TRIP: Duration = Duration::from_millis(10);

/// The backlog that counts as full however rarely jobs start, since a backlog is whole jobs.
const MIN_FULL_BACKLOG: f64 = 2.0;

/// Bounds on utilisation. A backlog, unlike a link's load, can be any multiple of its target, and
/// one odd sample must not shut the window or throw it open.
const MIN_UTILISATION: f64 = 0.5;
const MAX_UTILISATION: f64 = 2.0;

/// DCQCN's `Kmin` and `Kmax`, in full backlogs.
const MARK_FROM: f64 = 1.0;
const MARK_ALL: f64 = 2.0;

/// Below this pressure, neither controller would slow a node down.
const LOW_PRESSURE: f64 = 0.95;

/// A node's load, as it rides on an ack.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Signal {
    /// Rises with each sample. One that is not newer than the last is ignored.
    pub serial: u64,
    /// Assignments that the node has and has not started.
    pub backlog: u32,
    /// Attempts that it has ever started.
    pub starts: u64,
    /// Its use of memory or disk, whichever is higher, over the mark.
    pub pressure: f64,
}

/// The window of one incarnation of a node.
#[derive(Debug)]
pub struct Window {
    control: Control,
    controller: Box<dyn Controller>,
    latest: Option<Signal>,
    pace: Pace,
    /// What must be on its way to keep the node busy. A cut that is meant to shrink the backlog
    /// goes no lower, since it would only leave the node idle a round trip later.
    floor: f64,
    /// Marking probabilities add up here, and each whole one is a mark: ECN without randomness.
    marks: f64,
}

impl Window {
    pub fn new(control: Control) -> Self {
        Self {
            control,
            controller: control.start(BURST, STEP),
            latest: None,
            pace: Pace::default(),
            floor: 0.0,
            marks: 0.0,
        }
    }

    /// At least 1.
    pub fn size(&self) -> usize {
        self.controller.window().max(self.floor) as usize
    }

    /// `round_trip` is from deciding on an assignment to hearing of it, durable writes included.
    pub fn observe(&mut self, now: Moment, signal: Signal, round_trip: Duration) {
        if self
            .latest
            .is_some_and(|latest| signal.serial <= latest.serial)
        {
            return;
        }
        let earlier = self.latest.replace(signal).unwrap_or(signal);
        let delivered = signal.starts.saturating_sub(earlier.starts);
        let in_transit = round_trip.div_duration_f64(MIN_ROUND_TRIP).min(1.0);
        let round_trip = round_trip.max(MIN_ROUND_TRIP);
        let starts = self.pace.per_round_trip(now, delivered, round_trip);
        // One round trip's starts on their way, one in the backlog, and as much again to grow into.
        let ceiling = (BURST + 4.0 * starts).min(MAX_WINDOW);
        let pressure = signal.pressure.max(0.0);
        let easy = pressure < LOW_PRESSURE;
        self.floor = if easy {
            (MIN_FULL_BACKLOG + FLOOR_MARGIN * in_transit * starts).min(ceiling)
        } else {
            0.0
        };

        if signal.backlog == 0 && easy {
            // Nothing is queued, so this is a new flow, and both designs start those at full speed.
            let window = self.controller.window().max(BURST + 2.0 * starts);
            self.controller = self.control.start(window.min(ceiling), STEP);
            return;
        }

        let backlog = f64::from(signal.backlog) / starts.max(MIN_FULL_BACKLOG);
        let feedback = Feedback {
            utilisation: backlog
                .max(pressure)
                .clamp(MIN_UTILISATION, MAX_UTILISATION),
            marked: self.mark(backlog) || pressure > 1.0,
            delivered,
            round_trip,
            ceiling,
        };
        self.controller.observe(now, &feedback);
    }

    fn mark(&mut self, backlog: f64) -> bool {
        self.marks += ((backlog - MARK_FROM) / (MARK_ALL - MARK_FROM)).clamp(0.0, 1.0);
        let marked = self.marks >= 1.0;
        self.marks = self.marks.fract();
        marked
    }
}

/// How fast a node starts jobs, counted over whole round trips since starts come in bursts.
#[derive(Debug, Default)]
struct Pace {
    since: Option<Moment>,
    counted: f64,
    per_second: f64,
}

impl Pace {
    fn per_round_trip(&mut self, now: Moment, starts: u64, round_trip: Duration) -> f64 {
        self.counted += starts as f64;
        let elapsed = now.since(*self.since.get_or_insert(now));
        if elapsed >= round_trip {
            let latest = std::mem::take(&mut self.counted) / elapsed.as_secs_f64();
            // A rise is believed at once, and a fall over a few round trips.
            let kept = round_trip.div_duration_f64(elapsed) / 2.0;
            self.per_second = latest.max(latest + kept * (self.per_second - latest));
            self.since = Some(now);
        }
        self.counted.max(self.per_second * round_trip.as_secs_f64())
    }
}

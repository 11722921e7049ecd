//! One incarnation's figures: what it offers, what it uses, and what it is overloaded with.

use std::{collections::BTreeSet, mem, time::Duration};

use plimsoll_flow::{Control, Moment, Signal, Window};
use plimsoll_protocol::{Counts, Incarnation, NodeState, Resource};
use plimsoll_wire::{Gauge, Offer, Resources};

use crate::logic::model::{Closed, Machine, RESOURCES};

/// A pause lapses after this long unless a fresh gauge repeats it.
const PAUSE_LAPSE: Duration = Duration::from_secs(2);

/// A node from its `joined` to its `left`.
#[derive(Debug)]
pub(crate) struct Node {
    incarnation: Incarnation,
    offer: Offer,
    /// Whether the roster has brought the parts of the offer that `joined` lacks.
    has_whole_offer: bool,
    gauge: Gauge,
    gauge_at: Moment,
    /// The serial of the gauge that came with its attempts' latest usage.
    usage_serial: u64,
    /// The same for the gauge that came with the end of the last attempt to be stopped.
    stopped_serial: u64,
    overloaded: BTreeSet<Resource>,
    /// The stream sequence up to which `overloaded` is known.
    overload_seq: u64,
    window: Window,
}

impl Node {
    pub(super) fn new(
        now: Moment,
        incarnation: Incarnation,
        offer: Offer,
        control: Control,
    ) -> Self {
        Self {
            incarnation,
            gauge: Gauge {
                total: offer.capacity,
                ..Gauge::default()
            },
            offer,
            has_whole_offer: false,
            gauge_at: now,
            usage_serial: 0,
            stopped_serial: 0,
            overloaded: BTreeSet::new(),
            overload_seq: 0,
            window: Window::new(control),
        }
    }

    pub(crate) fn incarnation(&self) -> &Incarnation {
        &self.incarnation
    }

    pub(crate) fn machine<'a>(&'a self, pools: &'a Counts) -> Machine<'a> {
        Machine {
            offer: &self.offer,
            gauge: &self.gauge,
            pools,
        }
    }

    /// How many unstarted jobs it may have.
    pub(crate) fn window(&self) -> usize {
        self.window.size()
    }

    /// Why its own figures say that it takes no job. With CPUs short, it still takes urgent ones.
    pub(super) fn closed(&self, now: Moment) -> Option<Closed> {
        if self.gauge.leaving {
            return Some(Closed::Restricted(NodeState::Draining));
        }
        let paused = (self.gauge.paused).filter(|_| now.since(self.gauge_at) < PAUSE_LAPSE);
        let overloaded = RESOURCES.into_iter().find(|r| self.overloaded.contains(r));
        let space = overloaded.filter(|resource| *resource != Resource::Cpu);
        space.or(paused).or(overloaded).map(Closed::Short)
    }

    /// Takes in the roster's entry. Returns whether it is the first.
    pub(super) fn on_listed(
        &mut self,
        offer: Offer,
        seq: u64,
        overloaded: BTreeSet<Resource>,
    ) -> bool {
        self.offer = offer;
        if seq >= self.overload_seq {
            (self.overloaded, self.overload_seq) = (overloaded, seq);
        }
        !mem::replace(&mut self.has_whole_offer, true)
    }

    /// Returns whether the event is news.
    pub(super) fn set_overloaded(
        &mut self,
        seq: u64,
        resource: Resource,
        overloaded: bool,
    ) -> bool {
        if seq <= self.overload_seq {
            return false;
        }
        self.overload_seq = seq;
        match overloaded {
            true => self.overloaded.insert(resource),
            false => self.overloaded.remove(&resource),
        };
        true
    }

    /// What to evict for, the most pressing first. Nothing until its usage shows the last eviction.
    pub(crate) fn overloads(&self) -> impl Iterator<Item = Resource> {
        let fresh = self.usage_serial > self.stopped_serial;
        (RESOURCES.into_iter()).filter(move |resource| fresh && self.overloaded.contains(resource))
    }

    /// Returns whether that is news.
    pub(super) fn raise_level(&mut self, level: u32) -> bool {
        let before = self.offer.level;
        self.offer.level = before.max(level);
        level > before
    }

    pub(super) fn note_stopped(&mut self, serial: u64) {
        self.stopped_serial = serial;
    }

    /// Returns whether usage that came with the gauge of this serial is the freshest so far.
    pub(super) fn accept_usage(&mut self, serial: u64, is_empty: bool) -> bool {
        let fresh = serial > self.usage_serial;
        if fresh && !is_empty {
            self.usage_serial = serial;
        }
        fresh
    }

    pub(super) fn on_gauge(&mut self, now: Moment, gauge: Gauge, round_trip: Duration) {
        if gauge.serial <= self.gauge.serial {
            return;
        }
        let shares = Resources::SPACE.map(|resource| gauge.share(resource));
        let signal = Signal {
            serial: gauge.serial,
            backlog: gauge.backlog,
            starts: gauge.starts,
            pressure: shares.into_iter().fold(0.0, f64::max) / self.offer.watermarks.mark,
        };
        self.window.observe(now, signal, round_trip);
        (self.gauge, self.gauge_at) = (gauge, now);
    }
}

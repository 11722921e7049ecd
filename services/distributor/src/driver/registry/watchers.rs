//! The gateways that have watched lately, and what each is serving by.

use std::{collections::HashMap, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_wire::registry::Revisions;

/// A gateway asks every two seconds. After this long it counts as gone.
const PRESENT_FOR: Duration = Duration::from_secs(5);
/// A gateway whose watch died with the last leader, or with NATS, has asked again by then.
const GATHER_FOR: Duration = Duration::from_secs(3);
/// Further ones are served, but nobody waits for them.
const MAX_GATEWAYS: usize = 1000;

#[derive(Default)]
pub(super) struct Watchers {
    all: HashMap<String, (Moment, Revisions)>,
    connection: Option<u64>,
    gathered: Moment,
}

impl Watchers {
    /// On a connection that is new, there may be gateways that have yet to be heard.
    pub(super) fn note_connection(&mut self, now: Moment, number: u64) {
        if self.connection.replace(number) != Some(number) {
            self.gathered = now + GATHER_FOR;
        }
    }

    pub(super) fn is_gathering(&self, now: Moment) -> bool {
        now < self.gathered
    }

    pub(super) fn note(&mut self, now: Moment, gateway: String, has: Revisions) {
        let is_new = !self.all.contains_key(&gateway);
        if is_new {
            // A change that waits still counts one that has only just gone.
            (self.all).retain(|_, (seen, _)| now.since(*seen) < 2 * PRESENT_FOR);
        }
        if !is_new || self.all.len() < MAX_GATEWAYS {
            self.all.insert(gateway, (now, has));
        }
    }

    pub(super) fn is_empty(&self, now: Moment) -> bool {
        self.lacking(now, |_| false) == 0
    }

    /// How many of those that were present at some time, or have come since, lack a change.
    pub(super) fn lacking(&self, at: Moment, has_it: impl Fn(&Revisions) -> bool) -> usize {
        let lacks = |(seen, has): &&(Moment, _)| at.since(*seen) < PRESENT_FOR && !has_it(has);
        self.all.values().filter(lacks).count()
    }
}

//! Whether a node should be given jobs: its drain, and its rests.

use std::{collections::VecDeque, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_protocol::NodeState;

use crate::logic::Drain;

/// So many drop-outs within the time are flapping.
const FLAPS: usize = 4;
const FLAP_TIME: Duration = Duration::from_secs(60);
/// A rest doubles each time, up to the longest, and starts afresh after that long without one.
const FIRST_REST: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub(super) struct Health {
    pub drain: Option<Drain>,
    rest: Option<Rest>,
    drop_outs: VecDeque<Moment>,
}

#[derive(Debug, Clone, Copy)]
struct Rest {
    until: Moment,
    length: Duration,
    reason: &'static str,
}

impl Health {
    pub(super) fn note_drop_out(&mut self, now: Moment) {
        self.drop_outs.push_back(now);
        if self.drop_outs.len() > FLAPS {
            self.drop_outs.pop_front();
        }
    }

    pub(super) fn is_flapping(&self, now: Moment) -> bool {
        let is_recent = |at: &&Moment| now.since(**at) < FLAP_TIME;
        self.drop_outs.iter().filter(is_recent).count() >= FLAPS
    }

    /// Returns whether a rest began.
    pub(super) fn rest(&mut self, now: Moment, reason: &'static str) -> bool {
        let length = match self.rest {
            Some(rest) if now < rest.until => return false,
            Some(rest) if now.since(rest.until) < LONGEST_REST => {
                (2 * rest.length).min(LONGEST_REST)
            }
            _ => FIRST_REST,
        };
        self.rest = Some(Rest {
            until: now + length,
            length,
            reason,
        });
        true
    }

    /// That it drains or rests, and why.
    pub(super) fn restriction(&self, now: Moment) -> Option<(NodeState, &'static str)> {
        let resting = self.rest.filter(|rest| now < rest.until);
        let draining = self
            .drain
            .map(|_| (NodeState::Draining, "it was asked to drain"));
        draining.or(resting.map(|rest| (NodeState::Resting, rest.reason)))
    }
}

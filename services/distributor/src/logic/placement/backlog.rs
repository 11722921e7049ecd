//! The short backlog on a node, which keeps its slots busy during a round trip.

use std::time::Duration;

use plimsoll_protocol::NodeName;
use plimsoll_wire::ClassId;

use super::{Candidates, Pass, queue::Rank};
use crate::logic::{
    Distributor,
    estimator::Forecast,
    nodes::{Node, Phase},
};

/// One round trip's jobs are on their way to the node while another's wait there.
const ROUND_TRIPS: f64 = 2.0;
/// A job has been in a backlog too long after a few round trips, and this for the timers' sake.
const STUCK: Duration = Duration::from_millis(20);
/// Bounds the search for a better node.
const NODES_TRIED: usize = 8;

impl Distributor {
    /// Whether a node should hold one more job of a lane than it has slots for.
    pub(super) fn takes_backlog(
        &self,
        name: &NodeName,
        node: &Node,
        lane: ClassId,
        forecast: &Forecast,
        rank: Rank,
        pass: &Pass,
    ) -> bool {
        let (Some(seconds), Some(&slots)) = (forecast.seconds, node.tenants.slots.get(&lane))
        else {
            return false;
        };
        let ends_per_round_trip = f64::from(slots) * self.round_trip(node).as_secs_f64() / seconds;
        let backlog = node
            .room
            .held
            .get(&lane)
            .map_or(0, |held| held.saturating_sub(slots));
        // A backlog keeps its slots for ever, so it must run dry when they are wanted back.
        let overfull = node.room.jobs > 1 && node.room.exceeded_by(&node.room.demand).is_some();
        let outranked = pass
            .refused
            .iter()
            .take_while(|(r, _)| r.priority < rank.priority)
            .any(|(_, other)| {
                self.queue
                    .key(*other)
                    .is_some_and(|key| key.suits(name, &node.offer.labels, &node.gauge.total))
            });
        f64::from(backlog) < (ROUND_TRIPS * ends_per_round_trip).round() && !overfull && !outranked
    }

    /// Takes back jobs that are stuck in a backlog while one of `roomy` could run them.
    pub(super) fn recall_backlogs(&mut self, roomy: &Candidates) {
        // While jobs wait in the queue, room that is free is room that they could not use.
        if self.queue.backlogged.is_empty()
            || roomy.is_empty()
            || self.queue.len() > self.nodes.present.len()
        {
            return;
        }
        let present = &self.nodes.present;
        self.queue.backlogged.retain(|name| {
            present
                .get(name)
                .is_some_and(|n| n.tenants.slots != n.room.held)
        });
        let mut takers: Vec<_> = roomy
            .iter()
            .take(NODES_TRIED)
            .filter_map(|(_, n)| present.get_key_value(n))
            .collect();
        let mut recalls = Vec::new();
        for (name, node) in self
            .queue
            .backlogged
            .iter()
            .filter_map(|name| present.get_key_value(name))
        {
            let patience = STUCK + 3 * self.round_trip(node);
            let stuck = node
                .tenants
                .iter()
                .rev()
                .filter(|(_, t)| t.phase == Phase::Sent && self.now.since(t.since) > patience);
            for (attempt, tenant) in stuck {
                let Some(key) = tenant.lane.and_then(|lane| self.queue.key(lane)) else {
                    continue;
                };
                let taker = takers.iter().position(|(name, other)| {
                    key.suits(name, &other.offer.labels, &other.gauge.total)
                        && other
                            .room
                            .fit(&self.kinds.forecast(key, other).demand)
                            .is_ok()
                });
                if let Some(taker) = taker {
                    takers.swap_remove(taker);
                    recalls.push((name.clone(), attempt));
                }
            }
        }
        for (name, attempt) in recalls {
            self.nodes.recall(&name, attempt);
        }
    }
}

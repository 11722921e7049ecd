//! The short backlog on a node, which keeps its slots busy during a round trip.

use std::time::Duration;

use plimsoll_protocol::NodeName;
use plimsoll_wire::{AttemptId, ClassId};

use super::{Facts, Phase, Scheduler, checks::Candidate, node::Node, open::OpenNodes};
use crate::logic::model::Forecast;

/// One round trip's jobs are on their way to the node while another's wait there.
const ROUND_TRIPS: f64 = 2.0;
/// No spare slot fills a worker's idle moments, so its next job waits on the node from this many
/// ends in a round trip on.
const WORTH_A_BACKLOG: f64 = 0.02;
/// A job is stuck in a backlog after three round trips, plus this for late timers.
const STUCK: Duration = Duration::from_millis(20);
/// Bounds the search for a better node.
const NODES_TRIED: usize = 8;

/// Whether a node should be sent one more job of a class than it has slots for.
pub(super) fn has_room(node: &Node, class: ClassId, job: &Forecast, round_trip: Duration) -> bool {
    let (Some(seconds), Some(share)) = (job.seconds, node.share(class)) else {
        return false;
    };
    let ends_per_round_trip = f64::from(share.slots) * round_trip.as_secs_f64() / seconds;
    let backlog = share.allocations.saturating_sub(share.slots);
    let wanted = match job.pool {
        Some(_) if ends_per_round_trip > WORTH_A_BACKLOG => {
            (ROUND_TRIPS * ends_per_round_trip).ceil()
        }
        _ => (ROUND_TRIPS * ends_per_round_trip).round(),
    };
    // A backlog keeps its slots for ever, so it must run dry when they are wanted back.
    f64::from(backlog) < wanted && !node.room().is_overfull(job.urgent)
}

/// The attempts that are stuck in a backlog while one of the nodes `roomy` could run them.
pub(super) fn stuck(
    scheduler: &Scheduler,
    facts: &impl Facts,
    roomy: &OpenNodes,
) -> Vec<(NodeName, AttemptId)> {
    let takers = roomy.iter(true).take(NODES_TRIED);
    let mut takers: Vec<_> = takers.map(|(_, name)| name).collect();
    let mut recalls = Vec::new();
    for name in &scheduler.backlogged {
        let patience = STUCK + 3 * facts.round_trip(name);
        for (attempt, one) in scheduler.nodes[name].iter().rev() {
            let is_stuck = one.phase == Phase::Sent && facts.now().since(one.since) > patience;
            let is_waiting = !one.stopping && one.usage.is_none();
            let Some(class) = one.class.filter(|_| is_stuck && is_waiting) else {
                continue;
            };
            let takes = |taker: &&NodeName| {
                Candidate::new(scheduler, facts, class, attempt.job(), taker)
                    .check()
                    .is_ok()
            };
            if let Some(taker) = takers.iter().position(takes) {
                takers.swap_remove(taker);
                recalls.push((name.clone(), attempt));
            }
        }
    }
    recalls
}

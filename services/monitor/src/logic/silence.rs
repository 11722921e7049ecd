//! When silence means that a node has left. The monitor first rules out that it missed the heartbeats.

use std::time::Duration;

use plimsoll_flow::Moment;

use super::{
    Monitor,
    agent::{Agent, Liveness},
};

/// How long nodes have to be heard after the monitor starts, wakes or reconnects.
const GRACE: Duration = Duration::from_secs(10);
/// A longer gap between echoes means that the monitor was asleep, cut off or not leading.
const LONGEST_GAP: Duration = Duration::from_secs(1);
/// When most nodes fall silent together, the network is the likelier cause.
const OUTAGE_WAIT: Duration = Duration::from_secs(30);
const OUTAGE_NODES: usize = 3;
/// A node counts as part of an outage after this share of the timeout. Heartbeats are not in step,
/// so when the first node times out, the others have been silent for less.
const TOGETHER: f64 = 0.6;

impl Monitor {
    pub(super) fn grant_grace(&mut self, now: Moment) {
        for agent in self.live_agents() {
            agent.liveness = match agent.liveness {
                Liveness::Outage(until) => Liveness::Outage(until.max(now + GRACE)),
                _ => Liveness::Grace(now + GRACE),
            };
        }
    }

    /// Everything that NATS had for us by `heard_to` has been handled.
    pub(super) fn judge_silence(&mut self, now: Moment, heard_to: Moment) {
        if self
            .last_echo
            .is_none_or(|last| heard_to.since(last) > LONGEST_GAP)
        {
            self.grant_grace(now);
        }
        self.last_echo = self.last_echo.max(Some(heard_to));
        let timeout = self.node_timeout;
        let is_overdue = |agent: &Agent| {
            let excused = match agent.liveness {
                Liveness::Normal => false,
                Liveness::Grace(until) | Liveness::Outage(until) => heard_to < until,
                Liveness::TimedOut => true,
            };
            !excused && heard_to.since(agent.last_heard) >= timeout
        };
        if !self.live_agents().any(|agent| is_overdue(agent)) {
            return;
        }

        let is_quiet = |a: &&mut Agent| heard_to.since(a.last_heard) >= timeout.mul_f64(TOGETHER);
        let live = self.live_agents().count();
        let quiet: Vec<_> = self.live_agents().filter(is_quiet).collect();
        if quiet.len() >= OUTAGE_NODES && 2 * quiet.len() > live {
            for agent in quiet {
                if !matches!(agent.liveness, Liveness::Outage(_)) {
                    agent.liveness = Liveness::Outage(heard_to + OUTAGE_WAIT);
                }
            }
        }
        for (name, node) in &mut self.nodes {
            if node.agent.as_ref().is_some_and(is_overdue) {
                node.time_out(now);
                self.unsettled.insert(name.clone());
            }
        }
    }

    fn live_agents(&mut self) -> impl Iterator<Item = &mut Agent> {
        let agents = self.nodes.values_mut().filter_map(|n| n.agent.as_mut());
        agents.filter(|agent| agent.is_live())
    }
}

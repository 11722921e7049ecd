//! Placing while JetStream, and not the nodes, is what jobs wait for.

use plimsoll_protocol::NodeName;
use plimsoll_wire::ClassId;

use super::Seat;
use crate::logic::{Distributor, nodes::Node, store::MAX_UNDER_WAY};

/// However many nodes share a busy store, each may have this many jobs on their way.
const SMALLEST_SHARE: usize = 8;
/// With this much under way, the cost of each frame holds other jobs up.
const STRAINED: usize = MAX_UNDER_WAY / 8;
/// Seconds under which a job gains less from an emptier node than its own frames would cost.
const SHORT: f64 = 1.0;

impl Distributor {
    /// How many unstarted jobs a node may have.
    ///
    /// A window grows with the round trip, which includes the writes. Were it to grow while they
    /// queue, they would queue longer still, until they timed out.
    pub(super) fn window(&self, node: &Node) -> usize {
        let share = || (MAX_UNDER_WAY / self.nodes.present.len()).max(SMALLEST_SHARE);
        match self.store.is_busy() {
            true => node.window.size().min(share()),
            false => node.window.size(),
        }
    }

    /// Lets a short job follow the last of its class while that node has an idle CPU for it, so
    /// that they share frames both ways.
    pub(super) fn continue_run(&self, lane: ClassId) -> Option<(NodeName, Seat)> {
        let strained = self.store.under_way() >= STRAINED;
        let (_, name) = self
            .queue
            .run
            .as_ref()
            .filter(|run| strained && run.0 == lane)?;
        let node = self.nodes.present.get(name)?;
        let (room, job) = (&node.room, self.forecast(lane, node));
        let follows = job.seconds? < SHORT
            && room.listed.is_some()
            && (self.queue.key(lane)?).suits(name, &node.offer.labels, &node.gauge.total)
            && node.hold.is_none()
            && !self.holds_back(lane, name, node)
            && room.demand.cpus + job.demand.cpus <= node.gauge.total.cpus
            && room.fit(&job.demand).is_ok();
        follows.then(|| (name.clone(), Seat::Slot))
    }
}

//! What the other parts know, as the scheduler is told it.

use std::time::Duration;

use plimsoll_flow::Moment;
use plimsoll_protocol::{Counts, NodeName};
use plimsoll_wire::{Seq, SourceId};

use super::{
    cluster::Cluster,
    estimator::Estimator,
    jobs::Jobs,
    journal::{Journal, MAX_UNDER_WAY},
    model::{ClassKey, Closed, Forecast, Machine},
    scheduler,
};

/// However many nodes share a busy store, each may have this many jobs on their way.
const SMALLEST_WINDOW: usize = 8;
/// With this many requests under way, the store is congested.
const CONGESTED: usize = MAX_UNDER_WAY / 8;

pub(super) struct Facts<'a> {
    pub now: Moment,
    pub cluster: &'a Cluster,
    pub estimator: &'a Estimator,
    pub jobs: &'a Jobs,
    pub journal: &'a Journal,
}

impl scheduler::Facts for Facts<'_> {
    fn now(&self) -> Moment {
        self.now
    }

    fn machine(&self, name: &NodeName) -> Machine<'_> {
        let node = self.cluster.node(name);
        node.expect("the scheduler has only present nodes")
            .machine(self.pools())
    }

    fn pools(&self) -> &Counts {
        self.cluster.registry().pools()
    }

    fn forecast(&self, key: &ClassKey, machine: Machine) -> Forecast {
        self.estimator.forecast(key, machine)
    }

    fn sources(&self, seq: Seq) -> Vec<SourceId> {
        let body = self.jobs.body(seq).into_iter();
        body.flat_map(|body| SourceId::all_of(&body.job)).collect()
    }

    fn closed(&self, name: &NodeName) -> Option<Closed> {
        self.cluster.closed(self.now, name)
    }

    fn is_restricted(&self, name: &NodeName) -> bool {
        self.cluster
            .registry()
            .restriction(self.now, name)
            .is_some()
    }

    fn backs_off_until(&self, kind: &str, name: &NodeName) -> Option<Moment> {
        self.cluster.backs_off_until(kind, name)
    }

    /// A window grows with the round trip, which includes the writes. Were it to grow while they
    /// queue, they would queue longer still, until they timed out. So a busy store limits it.
    fn window(&self, name: &NodeName) -> usize {
        let window = self.cluster.node(name).map_or(0, |node| node.window());
        match self.journal.is_busy() {
            true => window.min((MAX_UNDER_WAY / self.cluster.len()).max(SMALLEST_WINDOW)),
            false => window,
        }
    }

    fn round_trip(&self, name: &NodeName) -> Duration {
        self.cluster.links().round_trip(name) + self.journal.write_time()
    }

    fn is_congested(&self) -> bool {
        self.journal.under_way() >= CONGESTED
    }
}

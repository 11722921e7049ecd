//! May this job go to this node?

use std::cell::OnceCell;

use plimsoll_protocol::NodeName;
use plimsoll_wire::ClassId;

use super::{Facts, Scheduler, node::Node, queue::Rank, room::Full};
use crate::logic::model::{ClassKey, Forecast, Machine, QUICK};

/// One job, and one node that it might go to.
pub(super) struct Candidate<'a, F> {
    scheduler: &'a Scheduler,
    facts: &'a F,
    class: ClassId,
    key: &'a ClassKey,
    rank: Rank,
    name: &'a NodeName,
    pub node: &'a Node,
    pub machine: Machine<'a>,
    forecast: OnceCell<Forecast>,
}

impl<'a, F: Facts> Candidate<'a, F> {
    pub(super) fn new(
        scheduler: &'a Scheduler,
        facts: &'a F,
        class: ClassId,
        seq: u64,
        name: &'a NodeName,
    ) -> Self {
        let key = scheduler.queue.key(class).expect("a job's class exists");
        Self {
            scheduler,
            facts,
            class,
            key,
            rank: Rank {
                priority: std::cmp::Reverse(key.priority),
                seq,
            },
            name,
            node: &scheduler.nodes[name],
            machine: facts.machine(name),
            forecast: OnceCell::new(),
        }
    }

    pub(super) fn forecast(&self) -> &Forecast {
        (self.forecast).get_or_init(|| self.facts.forecast(self.key, self.machine))
    }

    pub(super) fn suits(&self) -> bool {
        self.key.constraints.suit(self.name, self.machine)
    }

    /// A node on which a kind has been failing gets one such job at a time, until one has lasted.
    pub(super) fn backs_off(&self) -> bool {
        let Some(until) = self.facts.backs_off_until(&self.key.kind, self.name) else {
            return false;
        };
        let now = self.facts.now();
        let trials = self
            .node
            .iter()
            .filter(|(_, one)| one.class == Some(self.class));
        let oldest = trials.map(|(_, one)| one.age(now)).reduce(f64::max);
        oldest.map_or(now < until, |oldest| oldest < QUICK)
    }

    pub(super) fn may_pass(&self) -> bool {
        let Scheduler {
            reservations,
            queue,
            ..
        } = self.scheduler;
        reservations.let_pass(
            self.name,
            self.node,
            self.machine,
            queue,
            self.rank,
            self.forecast(),
        )
    }

    pub(super) fn fit(&self) -> Result<f64, Full> {
        let (room, job) = (self.node.room(), self.forecast());
        let is_unknown = job.seconds.is_none() && job.demand.guessed > 0.0;
        match room.fit(&job.demand) {
            Err(_) if is_unknown && !self.scheduler.runs_kind(self.name, &self.key.kind) => {
                room.fit_first(&job.demand)
            }
            fit => fit,
        }
    }
}

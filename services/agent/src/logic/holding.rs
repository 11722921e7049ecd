//! How attempts and workers come by counted resources, and what their GPUs are seen to do.
//!
//! An attempt leaves the backlog once the other attempts leave it enough. Whatever it then lacks
//! is held by workers without a job, which are sent away.

use plimsoll_flow::Moment;
use plimsoll_protocol::api::Gpu;
use plimsoll_wire::{Assignment, AttemptId};

use super::{
    Agent, Command, End, Exit,
    gpus::{GpuMeter, Gpus, Reading},
    units::{Step, sum},
};

impl Agent {
    /// Says of an assignment whether there are units for it.
    pub(super) fn has_units(&self, now: Moment) -> impl Fn(&Assignment) -> bool {
        let claims = std::cell::LazyCell::new(move || {
            let claimed = sum(self.running.values().map(|attempt| &attempt.resources));
            let pinned = sum([&claimed, &self.workers.pinned_idle(now)].into_iter());
            (claimed, pinned)
        });
        move |Assignment { launch, .. }| {
            let suffice = |taken| self.units.suffice(&launch.resources, taken);
            // Only a worker that is no longer wanted is sent away for one that nothing has asked for yet.
            let is_primer = launch.warm.as_ref().is_some_and(|warm| warm.primer) && !launch.probe;
            launch.resources.is_empty() || suffice(&claims.0) && (!is_primer || suffice(&claims.1))
        }
    }

    /// Starts what has waited for units, and makes way for the rest. Returns whether it did anything.
    pub(super) fn follow_units(&mut self, now: Moment) -> bool {
        if self.units.waiting().next().is_some() && self.workers.make_way(now, &self.units) {
            return true;
        }
        match self.units.next_step() {
            Some(Step::Start(process)) => {
                if let Some(attempt) = self.running.get_mut(&process.attempt) {
                    attempt.go_on(now, &process.launch);
                }
                self.command(Command::Start(process));
            }
            Some(Step::Stopped(tree)) => self.on_tree_gone(now, tree, Exit::of(End::Stopped)),
            None => return false,
        }
        true
    }

    /// An attempt's process, or its worker, has begun to work on it.
    pub(super) fn meter_gpus(&mut self, now: Moment, id: AttemptId) {
        let tree = self.workers.tree_of(id);
        let reading = (self.gpus).reading(now, self.units.gpus_of(tree));
        if let Some((attempt, reading)) = self.running.get_mut(&id).zip(reading) {
            // The last reading is of an earlier holder, unless that is this attempt's worker.
            let first = if tree == id {
                Reading::default()
            } else {
                reading
            };
            attempt.gpu.get_or_insert(GpuMeter::new(now, first));
        }
    }

    pub(super) fn on_gpus(&mut self, now: Moment, all: Vec<Gpu>) {
        self.gpus = Gpus { all, read: now };
        for (id, attempt) in self.running.iter_mut().filter(|(_, a)| a.started.is_some()) {
            let units = self.units.gpus_of(self.workers.tree_of(*id));
            if let Some(reading) = self.gpus.reading(now, units) {
                let meter = attempt.gpu.get_or_insert(GpuMeter::new(now, reading));
                meter.note(now, reading);
            }
        }
    }
}

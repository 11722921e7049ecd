//! The rules on what an agent may ask of its machine's workers and bundles, and on how long it may freeze.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use plimsoll_agent::logic::{Command, Event, Signal, WorkerId};
use plimsoll_wire::{Assignment, AttemptId, ContentId};

use super::{SET_UP, THAWED, Verdict, WORKERS, require};

/// Longer than any run of faults that keeps an agent from acting.
const LONGEST_FREEZE: Duration = Duration::from_secs(60);

/// One machine's processes.
#[derive(Debug, Default)]
pub(super) struct Processes {
    /// Each that exists, and since when it is frozen.
    trees: BTreeMap<AttemptId, Option<Duration>>,
    workers: BTreeMap<WorkerId, Worker>,
    setups: BTreeMap<AttemptId, ContentId>,
    /// The bundles that the agent has been told are ready.
    found: BTreeSet<ContentId>,
}

#[derive(Debug)]
struct Worker {
    process: Arc<Assignment>,
    takes_jobs: bool,
    job: Option<AttemptId>,
}

impl Processes {
    pub(super) fn commanded(&mut self, now: Duration, command: &Command) -> Verdict {
        match command {
            Command::Prepare(id, bundle, _) => {
                let is_first = !self.setups.values().any(|other| other == bundle);
                require!(is_first, SET_UP, "{bundle} is set up twice at once");
                self.setups.insert(id.tree(), *bundle);
            }
            Command::Start(process) => {
                let (attempt, launch) = (process.attempt, &process.launch);
                let is_ready = launch.unpacked.is_some_and(|id| self.found.contains(&id));
                let may = is_ready || launch.bundle.is_none();
                require!(may, SET_UP, "{attempt} starts without its bundle");
                let worker = Worker {
                    process: process.clone(),
                    takes_jobs: false,
                    job: None,
                };
                self.workers
                    .extend(WorkerId::of(process.attempt).map(|id| (id, worker)));
            }
            Command::Serve(id, job) => return self.serve(*id, job),
            Command::Dismiss(id) => self.retire(id.tree()),
            Command::Signal(tree, signal) => {
                if let Some(since) = self.trees.get_mut(tree) {
                    *since = (*signal == Signal::Freeze).then_some(since.unwrap_or(now));
                }
                if matches!(signal, Signal::Terminate | Signal::Kill) {
                    self.retire(*tree);
                }
            }
            Command::Lease(_) | Command::Find(_) | Command::DropCheckpoint(_) => {}
            Command::Sample => {
                for (tree, since) in &self.trees {
                    let long = since.map_or(Duration::ZERO, |since| now - since);
                    require!(
                        long < LONGEST_FREEZE,
                        THAWED,
                        "{tree} has been frozen for {long:?}"
                    );
                }
            }
        }
        Ok(())
    }

    fn retire(&mut self, tree: AttemptId) {
        if let Some(worker) = WorkerId::of(tree).and_then(|id| self.workers.get_mut(&id)) {
            worker.takes_jobs = false;
        }
    }

    fn serve(&mut self, id: WorkerId, job: &Assignment) -> Verdict {
        // Its agent may not have heard yet that it has gone.
        let (Some(worker), Some(frozen)) = (self.workers.get_mut(&id), self.trees.get(&id.tree()))
        else {
            return Ok(());
        };
        let (number, attempt) = (id.0, job.attempt);
        let (has, wants) = (&worker.process.launch, &job.launch);
        let suits = (&has.command, has.exclusive, has.memory, has.unpacked)
            == (
                &wants.command,
                wants.exclusive,
                wants.memory,
                wants.unpacked,
            );
        require!(
            suits,
            WORKERS,
            "{attempt} went to worker {number}, of another sort"
        );
        require!(
            frozen.is_none(),
            THAWED,
            "{attempt} went to worker {number}, which is frozen"
        );
        require!(
            worker.takes_jobs,
            WORKERS,
            "{attempt} went to worker {number}, which is not ready"
        );
        let other = worker.job.replace(attempt);
        require!(
            other.is_none(),
            WORKERS,
            "{attempt} went to worker {number}, which has {other:?}"
        );
        Ok(())
    }

    pub(super) fn happened(&mut self, event: &Event) {
        match event {
            Event::Started(tree) => _ = self.trees.insert(*tree, None),
            Event::Ready(id) => _ = self.workers.entry(*id).and_modify(|w| w.takes_jobs = true),
            Event::Exited(tree, _) => {
                self.trees.remove(tree);
                self.setups.remove(tree);
                self.workers.retain(|id, worker| {
                    worker.job.take_if(|job| job == tree);
                    id.tree() != *tree
                });
            }
            Event::Found(_, bundle, true) => _ = self.found.insert(*bundle),
            Event::Reset => (self.trees, self.workers, self.setups) = Default::default(),
            Event::Sampled(_) | Event::Found(..) | Event::Cached(_) => {}
            Event::Lapsed(_) | Event::Gpus(_) => {}
        }
    }
}

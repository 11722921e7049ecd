//! `after` and `after_batch`: holding a job until others have succeeded, or with `always` have ended.
//!
//! All of this follows from the jobs' own fields, so a successor simply builds it again. A job's end
//! touches only its own dependants, and a failure moves down a chain one job at a time.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque, btree_map::Entry},
    mem,
    sync::Arc,
};

use plimsoll_protocol::{FinalState, JobId, JobSpec};
use plimsoll_wire::{ClassId, Seq};

use super::history::ending;
use crate::logic::{
    Actions, Asker,
    model::{Checked, Ending, SeqMap, ensure},
};

/// Outcomes that are looked up at once.
const MAX_LOOK_UPS: usize = 128;

#[derive(Debug)]
struct Hold {
    /// Jobs and batches that are still to succeed.
    conditions: u32,
    class: ClassId,
    /// A failure meets a condition too.
    always: bool,
    /// It is being failed.
    failing: bool,
}

/// What has become of the jobs in an `after`. Those that have succeeded are left out.
#[derive(Debug, Default)]
pub(crate) struct Awaited {
    pub unfinished: Vec<Seq>,
    /// Their outcomes have to be looked up.
    pub(super) unknown: Vec<JobId>,
    pub(super) failed: Option<(JobId, FinalState)>,
}

/// Whether a job may have to wait for others.
pub(crate) fn has_dependencies(job: &JobSpec) -> bool {
    !job.after.is_empty()
        || job.awaited_batches().next().is_some()
        || job.source_jobs().next().is_some()
}

impl Awaited {
    /// Has a new job wait for the unfinished jobs whose outputs it takes. They enter its `after`, so its
    /// record tells a successor. A job that has ended, however, has left all that it ever will.
    pub(super) fn imply(
        &mut self,
        seq: Seq,
        job: &mut JobSpec,
        find: impl Fn(&JobId) -> Option<Seq>,
    ) {
        for id in job.source_jobs().collect::<BTreeSet<_>>() {
            if let Some(other) = find(&id).filter(|other| *other < seq)
                && !job.after.contains(&id)
            {
                job.after.push(id);
                self.unfinished.push(other);
            }
        }
    }

    /// For a job that another leader admitted. `find` gives the unfinished job that has an id.
    pub(super) fn of(seq: Seq, job: &JobSpec, find: impl Fn(&JobId) -> Option<Seq>) -> Self {
        let mut awaited = Self::default();
        for id in &job.after {
            match find(id) {
                Some(other) if other < seq => awaited.unfinished.push(other),
                // A later job has reused the id, so the dependency ended long ago.
                Some(_) => {}
                None => awaited.unknown.push(id.clone()),
            }
        }
        awaited
    }
}

#[derive(Debug, Default)]
pub(crate) struct Dependencies {
    held: SeqMap<Hold>,
    held_by_class: BTreeMap<ClassId, u64>,
    /// The jobs that wait for each unfinished job.
    dependants: SeqMap<Vec<Seq>>,
    /// The jobs that wait for ids whose outcome is to be looked up, or is being looked up.
    unasked: BTreeMap<JobId, Vec<Seq>>,
    asked: BTreeMap<JobId, Vec<Seq>>,
    /// The jobs that wait for each batch.
    batches: BTreeMap<Arc<str>, BTreeSet<Seq>>,
    /// Batches whose verdict may have changed.
    due: BTreeSet<Arc<str>>,
    /// Jobs whose last condition has been met.
    released: Vec<Seq>,
    /// Jobs that are to fail, and why.
    failed: VecDeque<(Seq, Arc<str>)>,
    /// For a job that has failed, those that waited for it and may not have ended yet.
    doomed: SeqMap<Vec<Seq>>,
}

impl Dependencies {
    pub(crate) fn len(&self) -> usize {
        self.held.len()
    }

    pub(crate) fn holds(&self, seq: Seq) -> bool {
        self.held.get(seq).is_some()
    }

    pub(crate) fn by_class(&self) -> impl Iterator<Item = (ClassId, u64)> {
        self.held_by_class.iter().map(|(class, n)| (*class, *n))
    }

    /// The jobs that wait for a batch.
    pub(crate) fn waiting_for(&self, batch: &str) -> Option<&BTreeSet<Seq>> {
        self.batches.get(batch)
    }

    pub(super) fn awaited_batches(&self) -> impl Iterator<Item = &Arc<str>> {
        self.batches.keys()
    }

    /// Whether a job that waited for this one has yet to fail for it.
    pub(super) fn is_failing_others(&mut self, seq: Seq, is_open: impl Fn(Seq) -> bool) -> bool {
        let Some(jobs) = self.doomed.get_mut(seq) else {
            return false;
        };
        jobs.retain(|other| is_open(*other));
        !jobs.is_empty() || self.doomed.remove(seq).is_none()
    }

    /// Has the jobs that wait for a batch judged again.
    pub(super) fn reconsider(&mut self, batch: Arc<str>) {
        if self.batches.contains_key(&batch) {
            self.due.insert(batch);
        }
    }

    /// Holds a job if it has conditions. Doing so again changes only its class.
    pub(super) fn hold(
        &mut self,
        seq: Seq,
        class: ClassId,
        job: &JobSpec,
        awaited: impl FnOnce() -> Awaited,
    ) {
        if let Some(conditions) = self.lift(seq) {
            return self.insert(seq, class, conditions, job.always);
        }
        let Awaited {
            unfinished,
            unknown,
            failed,
        } = awaited();
        let batches: BTreeSet<_> = job.awaited_batches().collect();
        let conditions = unfinished.len() + unknown.len() + failed.iter().len() + batches.len();
        if conditions == 0 {
            return;
        }
        self.insert(seq, class, conditions as u32, job.always);
        unfinished
            .into_iter()
            .for_each(|other| self.wait_for(other, seq));
        for id in unknown {
            self.unasked.entry(id).or_default().push(seq);
        }
        if let Some((id, state)) = failed {
            self.pass_on(&id, Some(state), vec![seq]);
        }
        for name in batches {
            self.batches.entry(name.into()).or_default().insert(seq);
            self.due.insert(name.into());
        }
    }

    fn insert(&mut self, seq: Seq, class: ClassId, conditions: u32, always: bool) {
        *self.held_by_class.entry(class).or_default() += 1;
        self.held.insert(
            seq,
            Hold {
                conditions,
                class,
                always,
                failing: false,
            },
        );
    }

    /// Ends a job's hold. Returns how many conditions it had left.
    pub(super) fn lift(&mut self, seq: Seq) -> Option<u32> {
        let Hold {
            conditions, class, ..
        } = self.held.remove(seq)?;
        match self.held_by_class.get_mut(&class) {
            Some(jobs @ 2..) => *jobs -= 1,
            _ => drop(self.held_by_class.remove(&class)),
        }
        Some(conditions)
    }

    fn wait_for(&mut self, dependency: Seq, seq: Seq) {
        match self.dependants.get_mut(dependency) {
            // A later job has reused the id, so the real dependency ended long ago.
            _ if dependency >= seq => self.meet(seq),
            Some(others) => others.push(seq),
            None => self.dependants.insert(dependency, vec![seq]),
        }
    }

    /// One of a job's conditions is met.
    fn meet(&mut self, seq: Seq) {
        let Some(hold) = self.held.get_mut(seq) else {
            return;
        };
        hold.conditions = hold.conditions.saturating_sub(1);
        if hold.conditions == 0 {
            self.lift(seq);
            self.released.push(seq);
        }
    }

    fn runs_always(&self, seq: Seq) -> bool {
        self.held.get(seq).is_some_and(|hold| hold.always)
    }

    /// What one of a job's conditions waited for has not succeeded.
    fn miss(&mut self, seq: Seq, why: Arc<str>) {
        match self.runs_always(seq) {
            true => self.meet(seq),
            false => self.failed.push_back((seq, why)),
        }
    }

    fn pass_on(&mut self, id: &JobId, state: Option<FinalState>, dependants: Vec<Seq>) {
        match state {
            // The job existed when its dependants came, and its `finished` has aged out since. Had it
            // failed, its record would have been kept until they had failed with it.
            None | Some(FinalState::Succeeded) => dependants.into_iter().for_each(|s| self.meet(s)),
            Some(state) => {
                let why: Arc<str> = format!("it waited for {id}, which {}", ending(state)).into();
                (dependants.into_iter()).for_each(|seq| self.miss(seq, why.clone()));
            }
        }
    }

    /// A job leaves the table. `state` is unknown if it ended under another leader.
    pub(super) fn on_left(&mut self, seq: Seq, id: &JobId, state: Option<FinalState>) {
        match (self.dependants.remove(seq), state) {
            (None, _) => {}
            (Some(jobs), None) => self.unasked.entry(id.clone()).or_default().extend(jobs),
            (Some(jobs), state) => {
                if state != Some(FinalState::Succeeded) {
                    let doomed = jobs.iter().copied().filter(|job| !self.runs_always(*job));
                    self.doomed.insert(seq, doomed.collect());
                }
                self.pass_on(id, state, jobs);
            }
        }
    }

    /// Asks for the outcomes of jobs that are waited for, and that are not in the table.
    pub(super) fn look_up(&mut self, find: impl Fn(&JobId) -> Option<Seq>, out: &mut Actions) {
        while self.asked.len() < MAX_LOOK_UPS
            && let Some((id, jobs)) = self.unasked.pop_first()
        {
            if let Some(dependency) = find(&id) {
                jobs.into_iter()
                    .for_each(|seq| self.wait_for(dependency, seq));
            } else if let Entry::Vacant(asked) = self.asked.entry(id.clone()) {
                out.push_back(Asker::Dependencies.look_up(id));
                asked.insert(jobs);
            } else {
                // The answer on its way may be from before the job ended.
                self.unasked.insert(id, jobs);
                break;
            }
        }
    }

    pub(super) fn on_outcome(&mut self, id: &JobId, ending: Option<Ending>) {
        let jobs = self.asked.remove(id).unwrap_or_default().into_iter();
        // For the others, a later job has reused the id.
        let (jobs, others) = jobs.partition(|seq| ending.is_some_and(|ending| ending.seq < *seq));
        self.pass_on(id, ending.map(|ending| ending.state), jobs);
        self.pass_on(id, None, others);
    }

    pub(super) fn take_due_batches(&mut self) -> BTreeSet<Arc<str>> {
        mem::take(&mut self.due)
    }

    /// Takes in whether the members of a batch that one job waits for have all succeeded.
    pub(super) fn on_batch_verdict(&mut self, name: &str, seq: Seq, verdict: Result<(), Arc<str>>) {
        match verdict {
            Ok(()) => self.meet(seq),
            Err(why) => self.miss(seq, why),
        }
        let was_last = |jobs: &mut BTreeSet<Seq>| jobs.remove(&seq) && jobs.is_empty();
        if self.batches.get_mut(name).is_some_and(was_last) {
            self.batches.remove(name);
        }
    }

    pub(super) fn pop_released(&mut self) -> Option<Seq> {
        self.released.pop()
    }

    /// The next held job that is to fail, and why.
    pub(super) fn pop_failed(&mut self) -> Option<(Seq, Arc<str>)> {
        loop {
            let (seq, why) = self.failed.pop_front()?;
            if self
                .held
                .get_mut(seq)
                .is_some_and(|hold| !mem::replace(&mut hold.failing, true))
            {
                return Some((seq, why));
            }
        }
    }

    pub(super) fn check_invariants(&self) -> Checked {
        let counted: u64 = self.held_by_class.values().sum();
        ensure!(counted == self.len() as u64, "held jobs are miscounted");
        if self.held.len() == 0 {
            return Ok(());
        }
        let by_id = self.unasked.values().chain(self.asked.values());
        let waits = self
            .dependants
            .iter()
            .map(|(_, jobs)| jobs)
            .chain(by_id)
            .flatten();
        let waiting: BTreeSet<_> = waits.chain(self.batches.values().flatten()).collect();
        let failing = |seq| self.failed.iter().any(|(other, _)| *other == seq);
        for (seq, hold) in self.held.iter() {
            ensure!(
                hold.conditions > 0 && (hold.failing || waiting.contains(&seq) || failing(seq)),
                "job {seq} is held for nothing"
            );
        }
        Ok(())
    }
}

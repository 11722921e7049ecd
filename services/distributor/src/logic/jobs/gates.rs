//! `after` and `after_batch`: holding a job back until others have succeeded.
//!
//! A gate is derived from the job's own fields and stores nothing, so a successor simply builds it
//! again. Each job's end touches only its own dependants, and a failure moves one step at a time.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    sync::Arc,
};

use plimsoll_protocol::{FinalState, FinishReason, JobId};
use plimsoll_wire::{ClassId, Seq};

use super::Wish;
use crate::logic::{Distributor, Failed, batches::Run, seq_map::SeqMap, store::Open};

#[derive(Debug)]
struct Gate {
    /// Jobs and batches that are still to succeed.
    conditions: u32,
    lane: ClassId,
}

#[derive(Debug, Default)]
pub(in crate::logic) struct Gates {
    held: SeqMap<Gate>,
    held_by_lane: BTreeMap<ClassId, u64>,
    /// The jobs that wait for each unfinished job.
    dependants: SeqMap<Vec<Seq>>,
    /// The jobs that wait for ids whose outcome is to be looked up, or is being looked up.
    unasked: BTreeMap<JobId, Vec<Seq>>,
    asked: BTreeMap<JobId, Vec<Seq>>,
    /// The jobs that wait for each batch.
    batches: BTreeMap<Arc<str>, BTreeSet<Seq>>,
    /// Batches whose verdict may have changed.
    due: BTreeSet<Arc<str>>,
    /// Jobs that are to fail, and why.
    doomed: VecDeque<(Seq, Arc<str>)>,
}

impl Gates {
    pub(in crate::logic) fn len(&self) -> usize {
        self.held.len()
    }

    pub(in crate::logic) fn holds(&self, seq: Seq) -> bool {
        self.held.get(seq).is_some()
    }

    pub(in crate::logic) fn by_lane(&self) -> impl Iterator<Item = (ClassId, u64)> {
        self.held_by_lane.iter().map(|(lane, jobs)| (*lane, *jobs))
    }

    pub(in crate::logic) fn awaits(&self, batch: &str) -> bool {
        self.batches.contains_key(batch)
    }

    pub(in crate::logic) fn awaits_batches(&self) -> bool {
        !self.batches.is_empty()
    }

    fn hold(&mut self, seq: Seq, gate: Gate) {
        *self.held_by_lane.entry(gate.lane).or_default() += 1;
        self.held.insert(seq, gate);
    }

    fn lift(&mut self, seq: Seq) -> Option<Gate> {
        let gate = self.held.remove(seq)?;
        match self.held_by_lane.get_mut(&gate.lane) {
            Some(jobs @ 2..) => *jobs -= 1,
            _ => drop(self.held_by_lane.remove(&gate.lane)),
        }
        Some(gate)
    }
}

impl Distributor {
    /// Holds a job that has conditions and has never been placed. Doing so twice changes nothing.
    pub(super) fn gate(&mut self, seq: Seq, lane: ClassId, open: &Open) {
        let (job, earlier) = (&open.job, self.gates.lift(seq));
        if open.assignments > 0 || job.after.is_empty() && job.after_batch.is_none() {
            return;
        }
        let ids: BTreeSet<_> = job.after.iter().collect();
        let all = ids.len() as u32 + u32::from(job.after_batch.is_some());
        let conditions = earlier.as_ref().map_or(all, |gate| gate.conditions);
        self.gates.hold(seq, Gate { conditions, lane });
        if earlier.is_some() {
            return;
        }
        for id in ids {
            self.wait_for(id, seq);
        }
        if let Some(name) = job.after_batch.as_deref() {
            self.gates
                .batches
                .entry(name.into())
                .or_default()
                .insert(seq);
            self.gates.due.insert(name.into());
        }
    }

    fn wait_for(&mut self, id: &JobId, seq: Seq) {
        let Some(dependency) = self.jobs.find(id) else {
            return self.gates.unasked.entry(id.clone()).or_default().push(seq);
        };
        match self.gates.dependants.get_mut(dependency) {
            // The job that it meant has been forgotten, and a later one has taken the id.
            _ if dependency >= seq => self.meet(seq),
            Some(others) if others.last() == Some(&seq) => {}
            Some(others) => others.push(seq),
            None => self.gates.dependants.insert(dependency, vec![seq]),
        }
    }

    /// One of a job's conditions is met.
    fn meet(&mut self, seq: Seq) {
        match self.gates.held.get_mut(seq) {
            Some(Gate {
                conditions: 0..=1, ..
            }) => {
                self.gates.lift(seq);
                self.enqueue(seq);
            }
            Some(gate) => gate.conditions -= 1,
            None => {}
        }
    }

    fn pass_on(&mut self, id: &JobId, state: Option<FinalState>, dependants: Vec<Seq>) {
        match state {
            // Intake saw that the job existed. Had it failed, this one would have long ago.
            None | Some(FinalState::Succeeded) => dependants.into_iter().for_each(|s| self.meet(s)),
            Some(state) => {
                let why: Arc<str> = format!("it waited for {id}, which {}", ending(state)).into();
                self.gates
                    .doomed
                    .extend(dependants.into_iter().map(|seq| (seq, why.clone())));
            }
        }
    }

    /// A job leaves the queue. `state` is unknown if it ended under another leader.
    pub(super) fn open_gates(
        &mut self,
        seq: Seq,
        id: &JobId,
        batch: Option<Arc<str>>,
        state: Option<FinalState>,
    ) {
        // During a replay the job comes straight back, and its conditions still stand.
        if self.recovered {
            self.gates.lift(seq);
        }
        self.gates
            .due
            .extend(batch.filter(|name| self.gates.batches.contains_key(name)));
        match (self.gates.dependants.remove(seq), state) {
            (None, _) => {}
            (Some(jobs), None) => self
                .gates
                .unasked
                .entry(id.clone())
                .or_default()
                .extend(jobs),
            (Some(jobs), state) => self.pass_on(id, state, jobs),
        }
    }

    /// Whether a driver should call [`Self::outcomes_wanted`].
    pub fn wants_outcomes(&self) -> bool {
        !self.gates.unasked.is_empty()
    }

    /// Whether a driver should read the history, from [`Self::begin_history`] on.
    pub fn wants_history(&self) -> bool {
        self.gates.awaits_batches() && !self.history.as_ref().is_some_and(|h| h.is_whole())
    }

    /// Ids whose `finished` is to be looked up. Answer each with [`Self::on_outcome`].
    pub fn outcomes_wanted(&mut self, most: usize) -> Vec<JobId> {
        let mut ids = Vec::new();
        while ids.len() < most
            && let Some((id, jobs)) = self.gates.unasked.pop_first()
        {
            if self.jobs.find(&id).is_some() {
                jobs.into_iter().for_each(|seq| self.wait_for(&id, seq));
            } else {
                self.gates.asked.entry(id.clone()).or_default().extend(jobs);
                ids.push(id);
            }
        }
        ids
    }

    pub fn on_outcome(&mut self, id: JobId, result: Result<Option<FinalState>, Failed>) {
        let jobs = self.gates.asked.remove(&id).unwrap_or_default();
        match result {
            Ok(state) => self.pass_on(&id, state, jobs),
            Err(Failed) => self.gates.unasked.entry(id).or_default().extend(jobs),
        }
    }

    pub(in crate::logic) fn run_gates(&mut self) {
        if self
            .history
            .as_ref()
            .is_some_and(|history| history.is_whole())
        {
            for name in mem::take(&mut self.gates.due) {
                self.judge_batch(&name);
            }
        }
        while !self.store.is_busy()
            && let Some((seq, why)) = self.gates.doomed.pop_front()
        {
            if self.gates.holds(seq) {
                self.wish(seq, Wish::Fail(why));
            }
        }
    }

    /// Decides for the jobs that wait for a batch, once all that came before them in it have ended.
    fn judge_batch(&mut self, name: &str) {
        let first_open = self
            .batches
            .members(name, Seq::MAX)
            .next()
            .map_or(Seq::MAX, |(seq, _)| seq);
        let (Some(history), Some(waiting)) = (&self.history, self.gates.batches.get(name)) else {
            return;
        };
        let ready: Vec<Seq> = waiting.range(..=first_open).copied().collect();
        let (first, troubled) = history.glance(name).unwrap_or((Seq::MAX, false));
        let runs = match troubled && !ready.is_empty() {
            true => self.latest_runs(history, name),
            false => Vec::new(),
        };
        let fails = |run: &&Run| {
            run.state
                .is_some_and(|state| state != FinalState::Succeeded)
        };
        let failure = runs.iter().find(fails).and_then(|run| {
            let past = history.jobs.get(run.seq)?;
            let (id, how) = (past.id(run.seq), ending(past.state));
            let why = format!("it waited for the batch {name}, in which {id} {how}");
            Some((run.first, Arc::<str>::from(why)))
        });
        let first_where = |held| {
            let open = runs.iter().filter(|run| run.state.is_none());
            let mut open = open.filter(|run| self.gates.holds(run.seq) == held);
            open.next().map_or(Seq::MAX, |run| run.first)
        };
        let (rerunning, rerun_held) = (first_where(false), first_where(true));
        // A job that runs again waits for those before its first run, and so not for itself.
        let is_ready = |run: &&Run| ready.binary_search(&run.seq).is_ok();
        let places = runs.iter().filter(is_ready).map(|run| (run.seq, run.first));
        let places: BTreeMap<Seq, Seq> = places.collect();

        for seq in ready {
            let place = places.get(&seq).copied().unwrap_or(seq);
            let why = match &failure {
                Some((failed, why)) if *failed < place => Some(why.clone()),
                _ if rerunning < place => continue,
                // That run might wait for this very job, and then neither would ever end.
                _ if rerun_held < place => Some(format!("it waited for the batch {name}, in which a job failed and has yet to run again").into()),
                _ if first > seq => Some(format!("no earlier job is known in the batch {name}").into()),
                _ => None,
            };
            match why {
                Some(why) => self.gates.doomed.push_back((seq, why)),
                None => self.meet(seq),
            }
            self.gates
                .batches
                .get_mut(name)
                .map(|jobs| jobs.remove(&seq));
        }
        if self.gates.batches.get(name).is_some_and(BTreeSet::is_empty) {
            self.gates.batches.remove(name);
        }
    }

    pub(super) fn fail_dependant(&mut self, seq: Seq, why: &str) {
        if self.gates.lift(seq).is_some() {
            let reason = (FinishReason::DependencyFailed, why.into());
            self.finish(seq, FinalState::Failed, Some(reason), None);
        }
    }

    /// Why a held job waits. Without its record, less can be said.
    pub(in crate::logic) fn why_held(&self, seq: Seq, open: Option<&Open>) -> String {
        let Some(job) = open.map(|open| &open.job) else {
            return "it waits for other jobs to succeed".into();
        };
        let mut unfinished = job.after.iter().filter(|id| self.jobs.find(id).is_some());
        let pending = |name: &&str| {
            self.gates
                .batches
                .get(*name)
                .is_some_and(|s| s.contains(&seq))
        };
        match (
            unfinished.next(),
            unfinished.count(),
            job.after_batch.as_deref().filter(pending),
        ) {
            (Some(id), 0, _) => format!("it waits for {id} to succeed"),
            (Some(id), others, _) => format!("it waits for {id} and {others} more to succeed"),
            (None, _, Some(name)) => format!("it waits for the batch {name} to succeed"),
            (None, _, None) => "the outcomes of the jobs that it waits for are being read".into(),
        }
    }
}

fn ending(state: FinalState) -> &'static str {
    match state {
        FinalState::Succeeded => "succeeded",
        FinalState::Failed => "failed",
        FinalState::Cancelled => "was cancelled",
        FinalState::TimedOut => "timed out",
    }
}

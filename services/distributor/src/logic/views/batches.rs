//! The batches: how far each has got, and whose rules it has.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use plimsoll_protocol::{FinalState, JobId, OwnerName, api::Batch};
use plimsoll_wire::{ClassId, Seq};

use super::job::running;
use crate::logic::{
    BatchRules, Distributor,
    jobs::{Log, MAX_RULES},
    reactor::batches::rules_of,
};

/// Jobs that are shorter than this many seconds spend much of their time between node and store, so
/// their pace is measured over [`LATELY`].
const SHORT: f64 = 1.0;
const LATELY: Duration = Duration::from_secs(5);

/// Each batch with its newest job, if that came before `before`. The newest come first.
pub(crate) fn batch_names(d: &Distributor, before: Seq, most: usize) -> Vec<(Seq, Arc<str>)> {
    let (open, past) = (d.jobs.batches(), d.jobs.history().map(|all| all.batches()));
    let newest = |name: &Arc<str>| {
        let unfinished = open.members(name, Seq::MAX).next_back().map(|(seq, _)| seq);
        let finished = past.and_then(|all| all.get(name)).map(|batch| batch.newest);
        Some((
            unfinished.max(finished).filter(|seq| *seq < before)?,
            name.clone(),
        ))
    };
    let names = open
        .names()
        .chain(past.into_iter().flat_map(BTreeMap::keys));
    let mut all: Vec<_> = names.filter_map(newest).collect();
    all.sort_by_key(|(seq, _)| Reverse(*seq));
    all.dedup();
    all.truncate(most);
    all
}

/// `None` until its log has been read, and its waiting jobs are in line with its rules.
pub(crate) fn batch(d: &Distributor, name: &str) -> Option<Batch> {
    let (log, mut batch) = (d.jobs.logs().get(name)?, Batch::default());
    if let Some(rules) = d.jobs.rules().get(name) {
        (rules.is_halted() || !d.jobs.rules().is_due(name)).then_some(())?;
        (batch.max_running, batch.halted) = (rules.max_running, rules.is_halted());
        batch.halt_after = rules.halt.map(|halt| halt.limit);
        batch.priority = rules.priority.map(|(priority, _)| priority);
    }
    let past = d.jobs.history().and_then(|all| all.batches().get(name));
    let first = d.jobs.batches().next_member(name, 0);
    let first_owner = || d.scheduler.shares().owner_name(first?);
    batch.name = name.into();
    batch.owner = past.map(|past| &past.owner).or_else(first_owner).cloned();
    let first_submitted = first.and_then(|seq| Some(d.jobs.body(seq)?.submitted));
    batch.submitted = (past
        .map(|past| past.submitted)
        .into_iter()
        .chain(first_submitted))
    .min();
    batch.failed = log.forgotten.failures;
    batch.succeeded = log.forgotten.jobs - batch.failed;
    let mut work = Work::default();
    for run in d.jobs.latest_runs(name, log) {
        let job = d.jobs.get(run.seq);
        let (class, running) = (
            job.and_then(|job| job.class()),
            job.and_then(|job| running(d, job)),
        );
        *match (run.state, running) {
            (Some(FinalState::Succeeded), _) => &mut batch.succeeded,
            (Some(FinalState::Cancelled), _) => &mut batch.cancelled,
            (Some(FinalState::Failed | FinalState::TimedOut), _) => &mut batch.failed,
            (None, Some(at)) => {
                let age = at.usage.map_or(0.0, |used| used.wall_seconds);
                work.running.extend(class.map(|class| (class, age)));
                &mut batch.running
            }
            (None, None) => {
                class.inspect(|class| *work.waiting.entry(*class).or_default() += 1.0);
                &mut batch.queued
            }
        } += 1;
    }
    let is_held = batch.queued > 0 && batch.max_running == Some(0);
    batch.seconds_left = work.seconds_left(d, log).filter(|_| !is_held);
    Some(batch)
}

/// A batch's unfinished jobs.
#[derive(Default)]
struct Work {
    /// How many wait in each class.
    waiting: BTreeMap<ClassId, f64>,
    /// With the seconds that each has run.
    running: Vec<(ClassId, f64)>,
}

impl Work {
    /// What their kinds are known to take, shared among as many as run now.
    fn seconds_left(&self, d: &Distributor, log: &Log) -> Option<f64> {
        let usual = |class| d.estimator.seconds(d.scheduler.queue().key(class)?);
        let (mut jobs, mut total, mut longest) = (0.0, 0.0, 0.0_f64);
        let waiting = self
            .waiting
            .iter()
            .map(|(class, jobs)| (*class, *jobs, 0.0));
        let running = self.running.iter().map(|(class, age)| (*class, 1.0, *age));
        let mut are_short = true;
        for (class, count, age) in waiting.chain(running) {
            let usual = usual(class)?;
            let left = (usual - age).max(0.0);
            (jobs, total, longest) = (jobs + count, total + count * left, longest.max(left));
            are_short &= usual < SHORT;
        }
        let ago = log
            .entries
            .iter()
            .map(|(_, entry)| d.wall().since(entry.time));
        let lately = ago.filter(|ago| are_short && jobs > 0.0 && *ago < LATELY);
        match lately.fold((0.0, Duration::ZERO), |(n, span), ago| {
            (n + 1.0, span.max(ago))
        }) {
            (ended @ 10.0.., span) => Some(jobs * span.as_secs_f64() / ended),
            _ if self.running.is_empty() => None,
            _ => Some(longest.max(total / self.running.len() as f64)),
        }
    }
}

/// The rules that a change starts from, as those of whoever asks. The error says why that one may not.
pub(crate) fn rules_to_change(
    d: &Distributor,
    name: &str,
    user: Option<&OwnerName>,
    priority: Option<i32>,
) -> Result<BatchRules, String> {
    let most = user.map(|user| d.scheduler.shares().limits(user).max_priority.unwrap_or(0));
    if let Some((user, most)) = user.zip(most).filter(|(_, most)| priority > Some(*most)) {
        return Err(format!(
            "the user {user} may give no priority above {most}: ask an admin"
        ));
    }
    let mut members = d.jobs.batches().members(name, Seq::MAX);
    let mut rules = match (d.jobs.rules().get(name), user) {
        (Some(rules), _) if user.is_none() || rules.only.as_ref() == user => rules.clone(),
        (Some(rules), Some(user)) if members.any(|(seq, _)| rules_of(d, seq).is_some()) => {
            let who = rules.only.as_ref().map_or("an admin", OwnerName::as_str);
            return Err(format!(
                "the user {user} may not change the batch {name:?}, whose limits {who} has set"
            ));
        }
        (None, _) if d.jobs.rules().len() >= MAX_RULES => {
            return Err(format!(
                "{MAX_RULES} batches have limits: try again when some have ended"
            ));
        }
        _ => BatchRules::new(name),
    };
    rules.only = user.cloned();
    Ok(rules)
}

/// The id of a finished job of a batch whose log has been read.
pub(crate) fn id_in_log(d: &Distributor, name: &str, seq: Seq) -> Option<JobId> {
    Some(d.jobs.logs().get(name)?.entries.get(seq)?.id())
}

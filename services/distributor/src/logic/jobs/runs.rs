//! Which run of each job in a batch is the latest, and so whether the batch has succeeded.
//!
//! A job takes the place of an earlier one in its batch if it does the same work, and was submitted
//! after that one had ended without success.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use plimsoll_protocol::{FinalState, Timestamp};
use plimsoll_wire::Seq;

use super::{batches::Batches, history::ending, logs::Log};

/// The latest run of one job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Run {
    /// Its first run, which gives its place in the batch.
    pub first: Seq,
    pub seq: Seq,
    /// `None` until its outcome is in the stream.
    pub state: Option<FinalState>,
}

/// A run that did not succeed, and that no other has replaced.
struct Vacancy {
    index: usize,
    last_seq: Seq,
    time: Timestamp,
}

/// In the order of their first runs.
pub(crate) fn latest_runs(batches: &Batches, log: &Log, name: &str) -> Vec<Run> {
    let finished = log.entries.iter().map(|(seq, entry)| (seq, entry.digest));
    let mut members: Vec<_> = finished.chain(batches.members(name, Seq::MAX)).collect();
    members.sort();
    members.dedup();

    let mut runs: Vec<Run> = Vec::with_capacity(members.len());
    let mut vacancies: BTreeMap<u64, VecDeque<Vacancy>> = BTreeMap::new();
    for (seq, digest) in members {
        let ended = log.entries.get(seq);
        // `last_seq` is too low just after a restart, so the order of the ends is checked too.
        let replaces = |v: &Vacancy| v.last_seq < seq && ended.is_none_or(|e| e.time >= v.time);
        let vacancy = vacancies
            .get_mut(&digest)
            .and_then(|same| same.pop_front_if(|vacancy| replaces(vacancy)));
        let index = vacancy.map_or(runs.len(), |vacancy| vacancy.index);
        let state = ended.map(|ended| ended.state());
        match runs.get_mut(index) {
            Some(run) => (run.seq, run.state) = (seq, state),
            None => runs.push(Run {
                first: seq,
                seq,
                state,
            }),
        }
        if let Some(((_, last_seq), time)) = ended.and_then(|e| Some((e.failure?, e.time))) {
            vacancies.entry(digest).or_default().push_back(Vacancy {
                index,
                last_seq,
                time,
            });
        }
    }
    runs
}

/// Decides for those of the jobs `waiting` for a batch whose earlier jobs in it have all ended.
pub(super) fn verdicts(
    batches: &Batches,
    log: &Log,
    name: &str,
    waiting: &BTreeSet<Seq>,
    is_held: impl Fn(Seq) -> bool,
) -> Vec<(Seq, Result<(), Arc<str>>)> {
    let first_open = batches.members(name, Seq::MAX).next();
    let ready = waiting.range(..=first_open.map_or(Seq::MAX, |(seq, _)| seq));
    let ready: Vec<Seq> = ready.copied().collect();
    let first_finished = log.entries.iter().next().map(|(seq, _)| seq).into_iter();
    let first_finished = first_finished
        .chain(log.forgotten.first)
        .fold(Seq::MAX, Seq::min);
    let runs = match log.has_failures && !ready.is_empty() {
        true => latest_runs(batches, log, name),
        false => Vec::new(),
    };
    let fails = |run: &&Run| run.state.is_some_and(|s| s != FinalState::Succeeded);
    let failure = runs.iter().find(fails).and_then(|run| {
        let entry = log.entries.get(run.seq)?;
        let (id, how) = (entry.id(), ending(entry.state()));
        let why = format!("it waited for the batch {name}, in which {id} {how}");
        Some((run.first, Arc::<str>::from(why)))
    });
    let first_rerun = |held| {
        let mut open = runs.iter().filter(|run| run.state.is_none());
        let found = open.find(|run| is_held(run.seq) == held);
        found.map_or(Seq::MAX, |run| run.first)
    };
    let (rerunning, rerun_held) = (first_rerun(false), first_rerun(true));
    // A job that runs again waits for those before its first run, and so not for itself.
    let is_ready = |run: &&Run| ready.binary_search(&run.seq).is_ok();
    let places = runs.iter().filter(is_ready).map(|run| (run.seq, run.first));
    let places: BTreeMap<Seq, Seq> = places.collect();

    let verdict = |&seq: &Seq| {
        let place = places.get(&seq).copied().unwrap_or(seq);
        let verdict = match &failure {
            Some((failed, why)) if *failed < place => Err(why.clone()),
            _ if log
                .forgotten
                .first_failure
                .is_some_and(|failed| failed < place) =>
            {
                let what = "a job that is no longer remembered did not succeed";
                Err(format!("it waited for the batch {name}, in which {what}").into())
            }
            _ if rerunning < place => return None,
            // That run might wait for this very job, and then neither would ever end.
            _ if rerun_held < place => {
                let what = "a job failed and has yet to run again";
                Err(format!("it waited for the batch {name}, in which {what}").into())
            }
            _ if first_finished > seq => {
                Err(format!("no earlier job is known in the batch {name}").into())
            }
            _ => Ok(()),
        };
        Some((seq, verdict))
    };
    ready.iter().filter_map(verdict).collect()
}

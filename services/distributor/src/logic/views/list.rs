//! Picking jobs out for a list or a cancellation, a bounded number at a time.

use plimsoll_protocol::{
    FinalState, JobChange, JobEvent, JobId, OwnerName,
    api::{ListRequest, State},
};
use plimsoll_wire::Seq;

use super::job::running;
use crate::logic::{
    BatchEntry, Distributor,
    jobs::{self, Job, Past, Place},
};

/// Jobs that one call looks at, which takes a few milliseconds.
const MAX_SCANNED: usize = 50_000;

/// A job in a list.
#[derive(Debug, Clone)]
pub(crate) struct Listed {
    pub place: Place,
    pub id: JobId,
    /// Its number and how it ended, if it has. Its id may be another job's by now.
    pub ended: Option<(Seq, FinalState)>,
}

/// The matching jobs of a batch, each by its latest run, in the order of the first.
#[derive(Debug)]
pub(crate) struct ListedBatch {
    pub jobs: Vec<Listed>,
    /// How many more its log has forgotten, and how many of those did not succeed.
    pub forgotten: (u64, u64),
}

/// Whether every record that this leader inherited has been loaded, if it needed to be, and
/// the jobs stream needs no repair.
pub(crate) fn has_loaded(d: &Distributor) -> bool {
    let is_loading = |job: &Job| *job.state() == jobs::State::Loading;
    let mut loading = d.journal.loading();
    d.numbering.is_sound() && !loading.any(|seq| d.jobs.get(seq).is_some_and(is_loading))
}

/// Whether there is an index of the finished jobs.
pub(crate) fn has_history(d: &Distributor) -> bool {
    d.jobs.history().is_some()
}

fn is_of(d: &Distributor, job: &Job, kind: &str) -> bool {
    let class = job.class().and_then(|id| d.scheduler.queue().key(id));
    class.is_some_and(|class| class.kind.is(kind))
}

/// Set while a job that was turned away has its record.
fn rejection(job: &Job) -> Option<&JobEvent> {
    let event = job.outcome()?;
    matches!(event.change, JobChange::Rejected(_)).then_some(event)
}

/// What memory does not have is checked when the job is read.
fn pick_open(d: &Distributor, request: &ListRequest, seq: Seq, job: &Job) -> Option<Listed> {
    let state = || match running(d, job) {
        Some(_) => State::Running,
        None => State::Queued,
    };
    let owner = || d.scheduler.shares().owner_name(seq);
    let wanted = rejection(job).is_none()
        && (request.owner.iter()).all(|wanted| owner().is_none_or(|owner| owner == wanted))
        && (job.open()).is_none_or(|body| request.covers(Some(body.submitted)))
        && request.state.is_none_or(|wanted| wanted == state())
        && request.kind.iter().all(|kind| {
            is_of(d, job, kind)
                || job.finished().is_some_and(|done| {
                    done.kind == *kind || done.kind_alias.as_ref() == Some(kind)
                })
        });
    wanted.then(|| Listed {
        place: Place(seq, 0),
        id: job.id(seq),
        ended: None,
    })
}

fn pick_past(d: &Distributor, request: &ListRequest, place: Place, past: &Past) -> Option<Listed> {
    let seq = if place.1 == 0 { place.0 } else { 0 };
    let wanted = request
        .state
        .is_none_or(|wanted| wanted == past.state.into())
        && request.covers(Some(past.submitted))
        && request.kind.iter().all(|kind| past.is_of(kind))
        && request.owner.iter().all(|owner| past.belongs_to(owner))
        && d.jobs
            .history()
            .is_some_and(|history| history.is_in_stream(past));
    wanted.then(|| Listed {
        place,
        id: past.id(seq),
        ended: Some((seq, past.state)),
    })
}

fn pick(d: &Distributor, request: &ListRequest, place: Place) -> Option<Listed> {
    let past = d.jobs.history().and_then(|history| match place {
        Place(seq, 0) => history.jobs().get(seq),
        _ => history.calls().get(&place),
    });
    match past {
        Some(past) => pick_past(d, request, place, past),
        None => pick_open(d, request, place.0, d.jobs.get(place.0)?),
    }
}

/// Matching jobs from before `before`, the newest first, and where to go on if more may follow.
pub(crate) fn list(
    d: &Distributor,
    request: &ListRequest,
    before: Place,
    most: usize,
) -> (Vec<Listed>, Option<Place>) {
    let ended = request.state.map(State::has_ended);
    let end = before.0.saturating_add((before.1 > 0).into());
    let open = d.jobs.range(0..if ended == Some(true) { 0 } else { end });
    let history = d
        .jobs
        .history()
        .into_iter()
        .filter(|_| ended != Some(false));
    let past = history
        .clone()
        .flat_map(|history| history.jobs().range(..end));
    let calls = history.flat_map(|history| history.calls().range(..before));
    let mut open = open.rev().map(|(seq, _)| Place(seq, 0)).peekable();
    let mut past = past.rev().map(|(seq, _)| Place(seq, 0)).peekable();
    let mut calls = calls.rev().map(|(place, _)| *place).peekable();
    let (mut found, mut scanned, mut last) = (Vec::new(), 0, before);
    while let Some(&place) = open.peek().max(past.peek()).max(calls.peek()) {
        if found.len() == most || scanned == MAX_SCANNED {
            return (found, Some(last));
        }
        open.next_if_eq(&place);
        past.next_if_eq(&place);
        calls.next_if_eq(&place);
        found.extend(pick(d, request, place));
        (scanned, last) = (scanned + 1, place);
    }
    (found, None)
}

/// `None` until the batch's log has been read. A log has no kinds, owners or times, so finished jobs match any.
pub(crate) fn list_batch(
    d: &Distributor,
    request: &ListRequest,
    name: &str,
) -> Option<ListedBatch> {
    let log = d.jobs.logs().get(name)?;
    let runs = d.jobs.latest_runs(name, log).into_iter();
    let jobs = runs.filter_map(|run| {
        let place = Place(run.first, 0);
        let rejected = || Some(BatchEntry::of(rejection(d.jobs.get(run.seq)?)?)?.1);
        let Some(entry) = log.entries.get(run.seq).cloned().or_else(rejected) else {
            let listed = pick_open(d, request, run.seq, d.jobs.get(run.seq)?)?;
            return Some(Listed { place, ..listed });
        };
        let wanted = (request.state).is_none_or(|state| state == entry.state().into());
        wanted.then(|| Listed {
            place,
            id: entry.id(),
            ended: Some((run.seq, entry.state())),
        })
    });
    Some(ListedBatch {
        jobs: jobs.collect(),
        forgotten: (log.forgotten.jobs, log.forgotten.failures),
    })
}

/// Jobs of a batch or of a kind that could still be cancelled, from before `before`. The newest
/// come first, so that none starts in the room of another, or fails for another's sake.
pub(crate) fn cancellable(
    d: &Distributor,
    batch: Option<&str>,
    kind: Option<&str>,
    only: Option<&OwnerName>,
    before: Seq,
    most: usize,
) -> Vec<Listed> {
    let members = batch
        .into_iter()
        .flat_map(move |name| d.jobs.batches().members(name, before).rev());
    let members = members.filter_map(|(seq, _)| Some((seq, d.jobs.get(seq)?)));
    let of_kind = kind.into_iter().flat_map(|kind| {
        d.jobs
            .range(0..before)
            .rev()
            .filter(|(_, job)| is_of(d, job, kind))
    });
    let open = members.chain(of_kind).filter(|(_, job)| {
        use jobs::State::{Settled, Stopping, Unreadable};
        !matches!(job.state(), Unreadable | Stopping(_) | Settled(_))
    });
    open.filter(|(seq, _)| only.is_none() || d.scheduler.shares().owner_name(*seq) == only)
        .take(most)
        .map(|(seq, job)| Listed {
            place: Place(seq, 0),
            id: job.id(seq),
            ended: None,
        })
        .collect()
}

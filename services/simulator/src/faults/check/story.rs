//! What the checker has seen of one submitted message.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use plimsoll_distributor::logic::Submission;
use plimsoll_protocol::{FinalState, JobChange, JobEvent, JobId, JobSpec, Timestamp};
use plimsoll_wire::{AttemptId, Seq};

use super::Checker;

#[derive(Debug, Default)]
pub(super) struct Story {
    /// `None` if it is no valid job.
    pub job: Option<JobSpec>,
    pub id: Option<JobId>,
    pub batch: Option<String>,
    /// Counts the messages.
    pub turn: usize,
    pub submitted: Duration,
    pub time: Timestamp,
    /// The stories that its `after` names, and the one that had its id first.
    pub after: Vec<Seq>,
    pub rival: Option<Seq>,
    /// What JetStream's losses have done to it: see `losses`.
    pub is_lost: bool,
    pub is_displaced: bool,
    pub is_forgotten: bool,
    pub is_vague: bool,
    /// Whether the bucket has ever had a record of it.
    pub recorded: bool,
    /// The attempt that the bucket names now.
    pub current: Option<AttemptId>,
    /// The outcomes that its record has had.
    pub fixed: Vec<Arc<JobEvent>>,
    /// The first event to end it that anyone published, and so a plain subscriber saw.
    pub announced: Option<Arc<JobEvent>>,
    /// The event in the stream that ends it.
    pub answer: Option<Arc<JobEvent>>,
    /// A user was told that it is cancelled.
    pub doomed: bool,
    /// A worker was told to stop while it had this job, or with its reply perhaps still unread.
    pub is_interrupted: bool,
    /// Every attempt that the bucket has named, by its assignment.
    pub runs: BTreeMap<u32, Run>,
}

#[derive(Debug, Default)]
pub(super) struct Run {
    pub node: usize,
    /// Its node has had the order from the latest leader that it knew.
    pub ordered: bool,
    pub progress: Progress,
    /// A distributor has been told that it still runs, and so may have reinstated it.
    pub listed: bool,
    /// The bucket has gone on to another attempt, or to none.
    pub superseded: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Progress {
    #[default]
    Assigned,
    Running,
    /// Its lease has run out.
    Frozen,
    Succeeded,
    /// By itself, with an exit code.
    Failed,
    Stopped,
}

impl Story {
    /// Whether a worker's reply may not count: it came after a timeout, or after a signal.
    pub(super) fn may_drop_a_reply(&self) -> bool {
        self.is_interrupted || self.job.iter().any(|job| job.warm && job.timeout.is_some())
    }

    /// How its job ended, once the stream says so.
    pub(super) fn state(&self) -> Option<FinalState> {
        match &self.answer.as_ref()?.change {
            JobChange::Finished(finished) => Some(finished.state),
            JobChange::Rejected(rejected) if rejected.batch.is_some() => Some(FinalState::Failed),
            _ => None,
        }
    }
}

impl Checker {
    /// The earlier messages in the batch that a job waits for.
    pub(super) fn earlier_members(&self, key: Seq) -> impl Iterator<Item = (Seq, &Story)> {
        let story = &self.stories[&key];
        let batch = story.job.as_ref().and_then(|job| job.after_batch.as_ref());
        let all = batch.into_iter().flat_map(|_| &self.stories);
        all.map(|(key, story)| (*key, story))
            .filter(move |(_, other)| other.turn < story.turn && other.batch.as_ref() == batch)
    }

    /// How each job that this one waits for has ended. A batch that has none counts as a failure.
    pub(super) fn awaited(&self, seq: Seq) -> Vec<Option<FinalState>> {
        let story = &self.stories[&seq];
        let members = self.earlier_members(seq).map(|(_, other)| other);
        let jobs = members.filter(|other| other.job.is_some() && other.rival.is_none());
        let mut awaited: Vec<_> = jobs.map(Story::state).collect();
        if awaited.is_empty() && story.job.iter().any(|job| job.after_batch.is_some()) {
            awaited.push(Some(FinalState::Failed));
        }
        awaited.extend(story.after.iter().map(|key| self.stories[key].state()));
        awaited
    }

    pub(in crate::faults) fn submitted(&mut self, now: Duration, message: &Submission) {
        let key = self.key_for(message);
        let job = JobSpec::parse(&message.payload).ok();
        let job = job.filter(|_| message.payload.len() <= self.max_job_bytes);
        let id = job.as_ref().and_then(|job| job.id.clone());
        let owner = |id: &JobId| self.owners.get(id).copied();
        let after = job.iter().flat_map(|job| &job.after);
        let (rival, after) = (id.as_ref().and_then(owner), after.filter_map(owner));
        let after: Vec<_> = after.collect();
        let mut story = Story {
            id: Some(id.unwrap_or_else(|| JobId::from_seq(message.seq))),
            batch: job.as_ref().and_then(|job| job.batch.clone()),
            // A message whose id is taken is a duplicate, whatever it waits for.
            job: job.filter(|job| rival.is_some() || job.after.len() == after.len()),
            turn: self.stories.len(),
            submitted: now,
            time: message.time,
            rival,
            after,
            ..Story::default()
        };
        story.is_vague = self.names_a_doubt(&story);
        if let Some(id) = story.id.clone().filter(|_| story.job.is_some()) {
            self.owners.entry(id).or_insert(key);
        }
        self.in_stream.insert(message.seq, key);
        self.stories.insert(key, story);
    }

    /// Returns the request's number.
    pub(in crate::faults) fn cancelling(&mut self, id: &JobId) -> u64 {
        self.cancels.push(id.clone());
        self.cancels.len() as u64 - 1
    }
}

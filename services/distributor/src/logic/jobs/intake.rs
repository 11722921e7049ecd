//! A new job: each message of the jobs stream becomes a record, a `rejected` or a `duplicate`.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque, btree_map::Entry},
    sync::Arc,
};

use plimsoll_protocol::{
    Duplicate, JobChange, JobEvent, JobId, JobSpec, Rejected, Size, Timestamp,
};
use plimsoll_wire::Seq;

use super::{Body, Job};
use crate::logic::{
    Action, Distributor, Failed, Submission,
    estimator::default_kind,
    store::{Effect, Open, Record},
};

/// Each class or batch takes several times the memory of a job, so their number has its own limit.
const MAX_GROUPS: usize = 100_000;
/// Reading pauses while this many messages wait for an answer, or this many ids for a look-up.
const MAX_ARRIVALS: usize = 1024;

/// Messages that are neither a record nor answered yet.
#[derive(Debug, Default)]
pub(super) struct Arrivals {
    /// Those that name an id or a batch, in order: the first body wins, and a job may depend on
    /// the one just before it.
    line: VecDeque<Arrival>,
    /// Their messages, added up.
    bytes: u64,
    /// The ids that they name.
    ids: BTreeMap<JobId, Inquiry>,
    look_ups: usize,
    seqs: BTreeSet<Seq>,
    /// The highest that was ever read.
    pub(super) latest: Seq,
}

#[derive(Debug, Default)]
struct Inquiry {
    /// How often the line names the id.
    mentions: usize,
    look_ups: usize,
    /// The message whose job has ended under this id, if there is one.
    finished: Option<Seq>,
}

#[derive(Debug)]
struct Arrival {
    seq: Seq,
    id: JobId,
    time: Timestamp,
    bytes: u32,
    again: bool,
    job: JobSpec,
}

impl Arrival {
    /// The ids that may belong to a job that has finished.
    fn mentions(&self) -> impl Iterator<Item = &JobId> {
        let own = (self.job.id.is_some() || self.again).then_some(&self.id);
        own.into_iter().chain(&self.job.after)
    }
}

impl Distributor {
    /// Whether the driver should read another message from the jobs stream.
    pub fn wants_jobs(&self) -> bool {
        let arrivals = &self.jobs.arrivals;
        !self.is_full()
            && !self.store.is_busy()
            && arrivals.seqs.len().max(arrivals.look_ups) < MAX_ARRIVALS
    }

    /// Whether the queue is at one of its limits.
    pub fn is_full(&self) -> bool {
        self.queue.len() + self.gates.len() + self.jobs.arrivals.seqs.len()
            >= self.settings.max_queued
            || self.jobs.bytes + self.jobs.arrivals.bytes >= self.settings.max_queued_bytes
            || self.queue.classes().max(self.batches.len()) >= MAX_GROUPS
    }

    /// Whether every message up to `seq` has been read, and is a job or has had its answer stored.
    pub fn has_taken_in(&self, seq: Seq) -> bool {
        let arrivals = &self.jobs.arrivals;
        arrivals.latest >= seq && arrivals.seqs.first().is_none_or(|first| *first > seq)
    }

    pub(in crate::logic) fn on_submitted(&mut self, submission: Submission) {
        let Submission {
            seq,
            time,
            payload,
            again,
        } = submission;
        let again = again || seq <= self.jobs.arrivals.latest;
        self.jobs.arrivals.latest = self.jobs.arrivals.latest.max(seq);
        if let Some(job) = self.jobs.get(seq) {
            if job.revision > 0 {
                self.acknowledge(seq);
            }
            return;
        }
        if self.jobs.arrivals.seqs.contains(&seq) {
            return;
        }
        let job = match self.parse(&payload) {
            Ok(job) => job,
            Err(message) => {
                let (id, meta) = JobSpec::salvage(&payload);
                let id = id.unwrap_or_else(|| JobId::from_seq(seq));
                let change = JobChange::Rejected(Rejected::new(seq, message));
                let event = JobEvent::new(self.wall(), id, change, meta);
                return self.answer(seq, event, again);
            }
        };
        let id = job.id.clone().unwrap_or_else(|| JobId::from_seq(seq));
        let arrival = Arrival {
            seq,
            id,
            time,
            bytes: payload.len() as u32,
            again,
            job,
        };
        if arrival.mentions().next().is_none() && arrival.job.after_batch.is_none() {
            return self.admit(arrival);
        }
        for id in arrival.mentions() {
            let inquiry = self.jobs.arrivals.ids.entry(id.clone()).or_default();
            inquiry.mentions += 1;
            if inquiry.mentions == 1 && self.jobs.find(id).is_none() {
                self.look_up(id);
            }
        }
        self.jobs.arrivals.seqs.insert(seq);
        self.jobs.arrivals.bytes += u64::from(arrival.bytes);
        self.jobs.arrivals.line.push_back(arrival);
    }

    fn look_up(&mut self, id: &JobId) {
        if let Some(inquiry) = self.jobs.arrivals.ids.get_mut(id) {
            inquiry.look_ups += 1;
            self.jobs.arrivals.look_ups += 1;
            self.actions.push_back(Action::LookUp { id: id.clone() });
        }
    }

    /// A job leaves the queue, which makes an earlier look-up of its id stale.
    pub(super) fn tell_arrivals(&mut self, id: &JobId, finished: Option<Seq>) {
        match self.jobs.arrivals.ids.get_mut(id) {
            Some(inquiry) if finished.is_some() => inquiry.finished = finished,
            _ => self.look_up(id),
        }
    }

    fn parse(&self, payload: &[u8]) -> Result<JobSpec, String> {
        if payload.len() > self.settings.max_job_bytes {
            let (bytes, limit) = (payload.len(), Size(self.settings.max_job_bytes as u64));
            return Err(format!(
                "the message is too large: {bytes} bytes, and the limit for one job is {limit}"
            ));
        }
        JobSpec::parse(payload).map_err(|cause| cause.to_string())
    }

    pub(in crate::logic) fn on_looked_up(
        &mut self,
        id: JobId,
        result: Result<Option<Seq>, Failed>,
    ) {
        let Ok(finished) = result else {
            return self.actions.push_back(Action::LookUp { id });
        };
        let arrivals = &mut self.jobs.arrivals;
        if let Some(inquiry) = arrivals
            .ids
            .get_mut(&id)
            .filter(|inquiry| inquiry.look_ups > 0)
        {
            inquiry.look_ups -= 1;
            arrivals.look_ups -= 1;
            inquiry.finished = inquiry.finished.or(finished);
        }
    }

    pub(in crate::logic) fn run_arrivals(&mut self) {
        while let Some(arrival) = self.jobs.arrivals.line.pop_front() {
            if !self.can_decide(&arrival) {
                return self.jobs.arrivals.line.push_front(arrival);
            }
            self.jobs.arrivals.seqs.remove(&arrival.seq);
            self.jobs.arrivals.bytes -= u64::from(arrival.bytes);
            let mentions: Vec<_> = arrival.mentions().cloned().collect();
            self.decide(arrival);
            for id in mentions {
                if let Entry::Occupied(mut inquiry) = self.jobs.arrivals.ids.entry(id) {
                    inquiry.get_mut().mentions -= 1;
                    if inquiry.get().mentions == 0 {
                        inquiry.remove();
                    }
                }
            }
        }
    }

    /// A job is stored only after those that it waits for, or a successor might find it without them.
    fn can_decide(&mut self, arrival: &Arrival) -> bool {
        let answered = |id| {
            self.jobs
                .arrivals
                .ids
                .get(id)
                .is_none_or(|i| i.look_ups == 0)
        };
        let written = |id| {
            let job = self.jobs.find(id).and_then(|seq| self.jobs.get(seq));
            job.is_none_or(|job| job.revision > 0)
        };
        arrival.mentions().all(answered)
            && arrival.job.after.iter().all(written)
            && arrival
                .job
                .after_batch
                .iter()
                .all(|name| self.batch_is_written(name))
    }

    fn decide(&mut self, arrival: Arrival) {
        let seq = arrival.seq;
        let finished = |id| self.jobs.arrivals.ids.get(id).and_then(|i| i.finished);
        let owner = |id| self.jobs.find(id).or_else(|| finished(id));
        if finished(&arrival.id) == Some(seq) || self.jobs.get(seq).is_some() {
            return self.acknowledge(seq);
        }
        // Only an earlier job can be waited for, so there are no cycles.
        let mut after = arrival.job.after.iter();
        let unknown = after.find(|id| owner(id).is_none_or(|other| other > seq));
        // A message that was rejected may come again after a later one has taken its id.
        let taken = owner(&arrival.id).filter(|other| *other < seq || unknown.is_none());
        let change = match (taken, unknown) {
            // The owner need not be durable yet: until it is, its message stays in the stream, ahead.
            (Some(_), _) => JobChange::Duplicate(Duplicate::new(seq)),
            (None, Some(id)) => {
                let message = format!(
                    "`after`: no earlier job has the id {id}, or it is no longer remembered"
                );
                JobChange::Rejected(Rejected::new(seq, message))
            }
            (None, None) => return self.admit(arrival),
        };
        let event = JobEvent::new(self.wall(), arrival.id, change, arrival.job.meta);
        self.answer(seq, event, arrival.again);
    }

    /// Publishes what became of a message that makes no job, and then lets the message go.
    fn answer(&mut self, seq: Seq, event: JobEvent, check: bool) {
        self.jobs.arrivals.seqs.insert(seq);
        self.publish(Arc::new(event), check, vec![Effect::Ack(seq)]);
    }

    pub(in crate::logic) fn acknowledge(&mut self, seq: Seq) {
        self.jobs.arrivals.seqs.remove(&seq);
        self.actions.push_back(Action::Ack { seq });
    }

    fn admit(
        &mut self,
        Arrival {
            seq,
            id,
            time,
            bytes,
            job,
            ..
        }: Arrival,
    ) {
        let kind = job
            .kind
            .clone()
            .unwrap_or_else(|| default_kind(&job.command));
        let open = Open {
            job: Arc::new(job),
            kind: kind.into(),
            submitted: time,
            bytes,
            tally: self.jobs.clean_tally.clone(),
            holder: None,
            halt: None,
            assignments: 0,
            attempts: 0,
        };
        let record = Record::new(id.clone(), open.clone());
        self.jobs
            .insert(seq, Job::new(0, Some(&id), Body::live(record.clone())));
        self.enrol(seq, &record);
        self.track(seq, &open);
        self.enqueue(seq);
        self.save(seq);
        self.once_durable(seq, Effect::Ack(seq));
    }
}

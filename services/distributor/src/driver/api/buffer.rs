//! The jobs that wait in the submit buffer while the queue is full. They are read ahead of their
//! turn, so that they can be cancelled and their deadlines kept.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use futures_util::future::try_join_all;
use plimsoll_bus::{Store, clock};
use plimsoll_protocol::{
    JobId, JobSpec, OwnerName, Timestamp,
    api::{ApiError, CancelRequest},
};
use plimsoll_wire::Seq;
use tokio::time::sleep;

use super::{Api, unavailable};
use crate::{
    driver::submits,
    logic::{Halt, Input, Submission, fnv, views},
};

const LOOK_EVERY: Duration = Duration::from_millis(250);
const POLL: Duration = Duration::from_millis(10);
/// Messages that are read, or withdrawn, at once.
const AT_ONCE: usize = 32;

/// A few words for each job, so the buffer's size bounds it.
#[derive(Default)]
pub(super) struct Buffer {
    /// The last sequence that has been read ahead.
    read: Seq,
    jobs: BTreeMap<Seq, Waiting>,
    ids: HashMap<JobId, Seq>,
    deadlines: BTreeSet<(Timestamp, Seq)>,
}

struct Waiting {
    time: Timestamp,
    id: Option<JobId>,
    deadline: Option<Timestamp>,
    /// The hashes of its batch's name, and of its kind's.
    batch: Option<u64>,
    kind: Box<[u64]>,
    owner: OwnerName,
}

impl Buffer {
    /// Leaves out what will be rejected, or be a duplicate of an earlier message.
    fn add(&mut self, message: Submission) {
        let Ok(job) = JobSpec::parse(&message.payload) else {
            return;
        };
        let Ok(owner) = message.sender.owner_of(&job) else {
            return;
        };
        match job.id.clone().map(|id| self.ids.entry(id)) {
            Some(Entry::Occupied(_)) => return,
            Some(Entry::Vacant(id)) => _ = id.insert(message.seq),
            None => {}
        }
        let hash = |name: &String| fnv(name.bytes());
        let waiting = Waiting {
            time: message.time,
            deadline: job.deadline.map(|limit| message.time + limit.0),
            batch: job.batch.as_ref().map(hash),
            kind: views::kind_names(&job).iter().map(hash).collect(),
            id: job.id,
            owner: owner.name,
        };
        (self.deadlines).extend(waiting.deadline.map(|at| (at, message.seq)));
        self.jobs.insert(message.seq, waiting);
    }

    fn remove(&mut self, seq: Seq) {
        if let Some(job) = self.jobs.remove(&seq) {
            job.id.inspect(|id| _ = self.ids.remove(id));
            job.deadline
                .inspect(|at| _ = self.deadlines.remove(&(*at, seq)));
        }
    }
}

impl Api {
    /// Keeps the deadlines of the jobs in the buffer.
    pub(super) async fn watch_buffer(self: Arc<Self>) {
        loop {
            sleep(LOOK_EVERY).await;
            while self.end_overdue().await == Ok(true) {}
        }
    }

    /// The job that names itself `id`, its owner, and when it was accepted, once it has been read ahead.
    pub(super) async fn buffered(
        &self,
        id: &JobId,
    ) -> Result<Option<(JobSpec, OwnerName, Timestamp)>, ApiError> {
        let mut buffer = self.buffer.lock().await;
        if !buffer.ids.contains_key(id) {
            self.read_ahead(&mut buffer, Seq::MAX).await?;
        }
        let Some(&seq) = buffer.ids.get(id) else {
            return Ok(None);
        };
        drop(buffer);
        let message = self.read(submits::read_from(&self.bus, seq)).await?;
        let job = message.and_then(|message| {
            let job = JobSpec::parse(&message.payload).ok()?;
            let owner = message.sender.owner_of(&job).ok()?;
            Some((job, owner.name, message.time))
        });
        Ok(job.filter(|(job, ..)| job.id.as_ref() == Some(id)))
    }

    /// Returns whether there is more to do at once.
    async fn end_overdue(&self) -> Result<bool, ApiError> {
        let buffer = &mut *self.buffer.lock().await;
        let (_, has_more) = self.read_ahead(buffer, Seq::MAX).await?;
        let overdue = buffer.deadlines.range(..(clock::wall(), 0)).take(AT_ONCE);
        let overdue: Vec<_> = overdue.map(|(_, seq)| *seq).collect();
        self.withdraw(buffer, &overdue, Halt::Deadline).await?;
        Ok(has_more || !overdue.is_empty())
    }

    /// Reads a little further, if the queue is full. Returns whether it is, and whether messages up
    /// to `accepted` are still unread.
    async fn read_ahead(
        &self,
        buffer: &mut Buffer,
        accepted: Seq,
    ) -> Result<(bool, bool), ApiError> {
        let look = self.visit(|core| (views::last_read(&core.logic), core.logic.is_full()));
        let (taken, is_full) = look.await?;
        let taken = taken.ok_or_else(|| unavailable("the jobs stream is being checked"))?;
        while let Some(&seq) = buffer.jobs.keys().next().filter(|seq| **seq <= taken) {
            buffer.remove(seq);
        }
        if !is_full {
            return Ok((false, false));
        }
        let stream = self.read(self.bus.extent(Store::Jobs)).await?;
        let first = stream.first_seq.max(buffer.read.max(taken) + 1);
        let last = stream.last_seq.min(accepted);
        let reads = (first..=last).take(AT_ONCE);
        let reads = reads.map(|seq| self.read(submits::read_from(&self.bus, seq)));
        for found in try_join_all(reads).await? {
            match found {
                Some(message) if message.seq > buffer.read => {
                    buffer.read = message.seq;
                    buffer.add(message);
                }
                Some(_) => {}
                None => buffer.read = buffer.read.max(last),
            }
        }
        Ok((true, buffer.read.max(first - 1) < last))
    }

    /// Returns once the jobs' ends are stored, unless they have entered the queue meanwhile.
    async fn withdraw(
        &self,
        buffer: &mut Buffer,
        seqs: &[Seq],
        how: Halt,
    ) -> Result<u64, ApiError> {
        let reads = seqs.iter();
        let reads = reads.map(|seq| self.read(submits::read_from(&self.bus, *seq)));
        let found = try_join_all(reads).await?.into_iter().zip(seqs);
        let is_same = |m: &Submission, seq| m.seq == seq && m.time == buffer.jobs[&seq].time;
        let found = found.filter_map(|(found, seq)| found.filter(|m| is_same(m, *seq)));
        let mut messages: Vec<_> = found.collect();
        let step = self.visit(move |core| {
            let taken = views::last_read(&core.logic)?;
            messages.retain(|message| message.seq > taken);
            let withdrawn: Vec<_> = messages.iter().map(|message| message.seq).collect();
            (messages.into_iter()).for_each(|message| core.handle(Input::Withdraw(message, how)));
            Some(Arc::new(withdrawn))
        });
        let withdrawn = step.await?;
        let withdrawn = withdrawn.ok_or_else(|| unavailable("the jobs stream is being checked"))?;
        loop {
            let seqs = withdrawn.clone();
            let look = move |core: &mut super::Core| {
                seqs.iter().any(|seq| views::is_arriving(&core.logic, *seq))
            };
            if !self.visit(look).await? {
                break;
            }
            sleep(POLL).await;
        }
        seqs.iter().for_each(|seq| buffer.remove(*seq));
        Ok(withdrawn.len() as u64)
    }

    /// Cancels up to `limit` matching jobs in the buffer, the newest first, and counts them. `None`
    /// if the queue has room. Otherwise any other job up to `accepted` is in the queue afterwards.
    pub(super) async fn cancel_buffered(
        &self,
        request: &CancelRequest,
        only: super::cancel::Only<'_>,
        accepted: Seq,
        limit: u64,
    ) -> Result<Option<u64>, ApiError> {
        // The lock is given up between steps, so that deadlines are kept meanwhile.
        loop {
            let buffer = &mut *self.buffer.lock().await;
            match self.read_ahead(buffer, accepted).await? {
                (false, _) => return Ok(None),
                (true, false) => break,
                (true, true) => {}
            }
        }
        let [batch, kind] = [&request.batch, &request.kind].map(|n| Some(fnv(n.as_ref()?.bytes())));
        let (mut count, mut before) = (0, accepted + 1);
        while count < limit {
            let buffer = &mut *self.buffer.lock().await;
            let range = match &request.id {
                Some(id) => match id.seq().or(buffer.ids.get(id).copied()) {
                    Some(seq) if seq < before => seq..seq + 1,
                    _ => break,
                },
                None => 0..before,
            };
            let matches = |job: &Waiting| match &request.id {
                Some(id) => job.id.as_ref().is_none_or(|own| own == id),
                None => {
                    batch.is_some() && job.batch == batch
                        || job.kind.iter().any(|k| Some(*k) == kind)
                }
            };
            let jobs = buffer
                .jobs
                .range(range)
                .rev()
                .filter(|(_, job)| matches(job) && only.is_none_or(|user| *user == job.owner));
            let most = (limit - count).min(AT_ONCE as u64) as usize;
            let seqs: Vec<_> = jobs.map(|(seq, _)| *seq).take(most).collect();
            let Some(&last) = seqs.last() else { break };
            count += self.withdraw(buffer, &seqs, Halt::Cancelled).await?;
            before = last;
        }
        let taken = self.visit(|core| views::last_read(&core.logic)).await?;
        let taken = taken.unwrap_or(accepted).min(accepted);
        while !self
            .visit(move |core| views::has_taken_in(&core.logic, taken))
            .await?
        {
            sleep(POLL).await;
        }
        Ok(Some(count))
    }
}

//! Waiting for many jobs: listen for their events, and ask only about what may have been missed.

use std::{
    collections::{BTreeSet, VecDeque},
    fmt,
    ops::Bound,
    time::Duration,
};

use async_nats::{Message, Subscriber};
use futures_util::{
    StreamExt,
    future::BoxFuture,
    stream::{FuturesUnordered, SelectAll},
};
use plimsoll_protocol::{
    JobId,
    api::{Job, JobRequest},
};
use tokio::time::{Interval, MissedTickBehavior};

use crate::{Client, Error, finished, request::ANSWER};

/// Queries in flight, so that one waiter never crowds the distributor.
const ASKING: usize = 32;
/// An event can be lost unnoticed, so each tick checks this many jobs, in turn.
const SPOT_CHECKS: usize = 16;
const TICK: Duration = Duration::from_secs(1);
/// If one spot check finds this many ended jobs, events were lost, so every job is asked about.
const MISSES: usize = 4;

/// Waits for any number of jobs, through any outage, at a cost of about one message each.
pub struct Waiter {
    client: Client,
    events: SelectAll<Subscriber>,
    pending: BTreeSet<JobId>,
    to_ask: VecDeque<JobId>,
    asking: FuturesUnordered<BoxFuture<'static, (JobId, Result<Job, Error>)>>,
    ticks: Interval,
    connects: u64,
    /// Where the last spot check stopped.
    checked: Bound<JobId>,
    /// Jobs that the current spot check found ended; `None` when there is none.
    missed: Option<usize>,
}

impl Client {
    /// Starts listening for the ends of jobs.
    pub async fn waiter(&self) -> Result<Waiter, Error> {
        let (connects, mut events) = (self.nats.connects(), SelectAll::new());
        for ending in ["finished", "rejected", "duplicate"] {
            let subject = format!("{}.events.job.*.{ending}", self.nats.namespace());
            events.push(self.subscribe(subject).await?);
        }
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks.reset();
        Ok(Waiter {
            client: self.clone(),
            events,
            pending: BTreeSet::new(),
            to_ask: VecDeque::new(),
            asking: FuturesUnordered::new(),
            ticks,
            connects,
            checked: Bound::Unbounded,
            missed: None,
        })
    }
}

impl Waiter {
    /// Adds a job, which may have ended long ago. Adding one twice changes nothing.
    pub fn add(&mut self, id: JobId) {
        if self.pending.insert(id.clone()) {
            self.to_ask.push_back(id);
        }
    }

    /// As [`Waiter::add`], and saves a query, for a job submitted since this waiter was made.
    pub fn add_new(&mut self, id: JobId) {
        self.pending.insert(id);
    }

    /// How many jobs are still waited for.
    pub fn remaining(&self) -> usize {
        self.pending.len()
    }

    /// The first submitted of the jobs that are still waited for, as far as their ids tell.
    pub fn oldest(&self) -> Option<&JobId> {
        self.pending.iter().min_by_key(|id| id.as_str().len())
    }

    /// The next job to end, or `None` when none remains. An unknown id comes with an error, and is
    /// no longer waited for. Cancel-safe.
    pub async fn next(&mut self) -> Option<(JobId, Result<Job, Error>)> {
        while !self.pending.is_empty() {
            self.ask_more();
            // Events first: a job whose event is already here was not missed.
            let ended = tokio::select! {
                biased;
                Some(event) = self.events.next() => self.heard(&event),
                Some((id, reply)) = self.asking.next() => self.answered(id, reply),
                _ = self.ticks.tick() => { self.check(); None }
            };
            if let Some((id, _)) = &ended {
                self.pending.remove(id);
                return ended;
            }
        }
        None
    }

    fn ask_more(&mut self) {
        while self.asking.len() < ASKING
            && let Some(id) = self.to_ask.pop_front()
        {
            if self.pending.contains(&id) {
                let (client, request) = (self.client.clone(), JobRequest::new(id));
                self.asking.push(Box::pin(async move {
                    let ask = || client.query_once("job.get", &request, ANSWER);
                    let reply = client.persist(Duration::MAX, ask).await;
                    (request.id, reply)
                }));
            }
        }
    }

    fn heard(&mut self, event: &Message) -> Option<(JobId, Result<Job, Error>)> {
        let mut tokens = event.subject.rsplit('.');
        let (ending, id) = (tokens.next()?, tokens.next()?.parse().ok()?);
        if !self.pending.contains(&id) {
            return None;
        }
        // A `rejected` or `duplicate` may carry the id of another job, which has not ended: ask.
        if ending == "finished"
            && let Some(job) = finished::read(&event.payload)
        {
            return Some((id, Ok(job)));
        }
        self.to_ask.push_back(id);
        None
    }

    fn answered(
        &mut self,
        id: JobId,
        reply: Result<Job, Error>,
    ) -> Option<(JobId, Result<Job, Error>)> {
        let goes_on = reply.as_ref().is_ok_and(|job| !job.has_ended());
        if goes_on || !self.pending.contains(&id) {
            return None;
        }
        self.missed = self.missed.map(|missed| missed + 1);
        if self.missed >= Some(MISSES) {
            self.ask_about_all();
        }
        Some((id, reply))
    }

    fn check(&mut self) {
        let connects = self.client.nats.connects();
        if std::mem::replace(&mut self.connects, connects) != connects {
            self.ask_about_all();
        } else if self.to_ask.is_empty() && self.asking.is_empty() {
            let later = self.pending.range((self.checked.clone(), Bound::Unbounded));
            let round = later.chain(&self.pending).take(self.pending.len());
            self.to_ask.extend(round.take(SPOT_CHECKS).cloned());
            let last = self.to_ask.back().cloned();
            self.checked = last.map_or(Bound::Unbounded, Bound::Excluded);
            self.missed = Some(0);
        }
    }

    fn ask_about_all(&mut self) {
        self.to_ask = self.pending.iter().cloned().collect();
        self.missed = None;
    }
}

impl fmt::Debug for Waiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Waiter({} remaining)", self.remaining())
    }
}

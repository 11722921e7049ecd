//! `Jobs` alone, with a map in place of the event stream.

mod batches;
mod calls;
mod dependencies;
mod intake;
mod states;

use std::{collections::BTreeMap, iter, mem, time::Duration};

use plimsoll_protocol::{
    FinalState::{self, Cancelled, Failed, Succeeded},
    JobChange, Timestamp,
};
use serde_json::{Value, json};

use super::*;
use crate::logic::{Action, Asker, Submission, model::KindName};

const CLASS: ClassId = ClassId(1);

struct Fixture {
    jobs: Jobs,
    out: Actions,
    now: Moment,
    last_seq: Seq,
    /// The level that the fields of new jobs need.
    level: u32,
    /// The `finished` events in the stream.
    endings: BTreeMap<JobId, Ending>,
    /// The one batch's log, of which so many pages have expired.
    pages: Vec<BatchPage>,
    expired: usize,
    decisions: Vec<String>,
}

fn time() -> Timestamp {
    Timestamp::from_unix_millis(0)
}

impl Fixture {
    /// It has no cache, so any waiting job's body can be shed.
    fn new() -> Self {
        Self {
            jobs: Jobs::new(plimsoll_wire::Epoch(1), 256 << 10, 0),
            out: Actions::new(),
            now: Moment::ZERO,
            last_seq: 0,
            level: FIRST_LEVEL,
            endings: BTreeMap::new(),
            pages: Vec::new(),
            expired: 0,
            decisions: Vec::new(),
        }
    }

    /// Submits these jobs as messages 1, 2 and so on, and lets intake decide them.
    fn with(jobs: impl IntoIterator<Item = Value>) -> Self {
        let mut f = Self::new();
        jobs.into_iter().for_each(|job| f.submit(job));
        f.run();
        f
    }

    fn submit(&mut self, job: Value) {
        self.last_seq += 1;
        self.deliver(self.last_seq, job);
    }

    fn deliver(&mut self, seq: Seq, job: Value) {
        self.receive(seq, job, None);
    }

    fn receive(&mut self, seq: Seq, mut job: Value, halt: Option<Halt>) {
        job["command"] = json!(["true"]);
        let submission = Submission {
            seq,
            time: time(),
            payload: job.to_string().into(),
            again: false,
            sender: Default::default(),
        };
        if let Some(decision) = self.jobs.receive(Message {
            seq,
            submission,
            halt,
        }) {
            self.apply(decision);
        }
    }

    fn apply(&mut self, decision: Decision) {
        let (seq, what) = match decision {
            Decision::Admit(new, awaited) => {
                let body = Body::new(
                    new.job,
                    Default::default(),
                    KindName::plain("true"),
                    new.time,
                    new.bytes,
                );
                let (seq, jobs) = (new.seq, &mut self.jobs);
                jobs.admit(seq, &new.id, body.clone(), self.level, &awaited);
                let deadline = body.job.deadline.map(|limit| self.now + limit.0);
                jobs.track(seq, CLASS, &body, deadline, Some(awaited));
                jobs.enqueue(seq);
                (seq, "admitted")
            }
            Decision::Refuse { seq, change, .. } => match change {
                JobChange::Duplicate(_) => (seq, "duplicate"),
                _ => (seq, "rejected"),
            },
            Decision::Dangling(new, _) => (new.seq, "rejected"),
            Decision::Repeat(seq) => (seq, "repeat"),
        };
        self.decisions.push(format!("{seq} {what}"));
    }

    /// The decisions since the last call.
    fn decided(&mut self) -> String {
        mem::take(&mut self.decisions).join(", ")
    }

    /// Enters a record as a successor does.
    fn inherit(&mut self, seq: Seq, record: &Value) {
        let entry = Entry::decode(seq, Some(seq), record.to_string().as_bytes());
        self.last_seq = seq;
        match self.jobs.inherit(seq, &entry) {
            Some(body) => {
                self.jobs.track(seq, CLASS, &body, None, None);
                self.jobs.enqueue(seq);
            }
            None => self.jobs.load(seq, entry.record.as_deref()),
        }
    }

    fn record(&self, seq: Seq) -> Value {
        json!(self.jobs.get(seq).unwrap().record(seq))
    }

    fn flush(&mut self) {
        self.jobs.intake_mut().begin_flush(self.now);
        while let Some(decision) = self.jobs.next_decision(|_| false, &mut self.out) {
            self.apply(decision);
        }
        self.jobs.look_up_outcomes(&mut self.out);
        self.jobs.judge_batches();
        self.jobs.logs_mut().flush(&mut self.out);
        while self.jobs.pop_released(self.now).is_some() {}
        self.jobs.check_invariants().unwrap();
    }

    /// Flushes until nothing more happens. Returns how many look-ups it answered after each flush.
    fn run(&mut self) -> Vec<usize> {
        let mut rounds = Vec::new();
        loop {
            self.flush();
            match self.jobs.intake().next_timeout(self.now) {
                Some(at) => self.now = at,
                None if self.out.is_empty() => return rounds,
                None => {}
            }
            rounds.push(self.out.len());
            self.answer();
        }
    }

    fn answer(&mut self) {
        for action in self.out.drain(..) {
            let query = match action {
                Action::ReadEvent(query) => query,
                Action::AppendToLog { batch, entries } => {
                    self.pages
                        .extend(BatchPage::after(self.pages.last(), entries));
                    self.jobs.logs_mut().on_appended(batch, Ok(()));
                    continue;
                }
                Action::ReadLog { batch, after } => {
                    let index = self.expired.max(after as usize);
                    let page = self
                        .pages
                        .get(index)
                        .map(|page| (index as u64 + 1, page.clone()));
                    self.jobs.on_log_read(batch, Ok(page));
                    continue;
                }
                _ => continue,
            };
            let (id, ending) = (&query.id, self.endings.get(&query.id).copied());
            match query.asker {
                Asker::Dependencies => self.jobs.on_outcome(id, ending),
                Asker::Rejection { seq, is_named } => {
                    (self.jobs.intake_mut()).on_rejection_read(is_named, seq, false);
                }
                asker => self.jobs.intake_mut().on_looked_up(asker, id, ending),
            }
        }
    }

    /// Ends a job, whose outcome reaches the stream at once.
    fn end(&mut self, seq: Seq, state: FinalState) -> Arc<JobEvent> {
        let id = self.jobs.get(seq).unwrap().id(seq);
        let finished = self.jobs.finished(seq, Outcome::new(state), None);
        let change = JobChange::Finished(Box::new(finished));
        let event = Arc::new(JobEvent::new(time(), id.clone(), change, None));
        self.jobs.untrack(seq);
        self.jobs.settle(seq, event.clone());
        self.jobs.check_invariants().unwrap();
        self.jobs.remove(seq, false);
        self.endings.insert(id, Ending { seq, state });
        self.flush();
        event
    }

    fn state(&self, seq: Seq) -> &State {
        self.jobs.check_invariants().unwrap();
        self.jobs.get(seq).unwrap().state()
    }

    /// The held jobs that are now to fail, and why.
    fn failures(&mut self) -> String {
        let failed = iter::from_fn(|| self.jobs.pop_failed());
        let lines: Vec<_> = failed.map(|(seq, why)| format!("{seq}: {why}")).collect();
        lines.join("; ")
    }
}

#[test]
fn the_invariants_fail_on_a_corrupted_state() {
    let check = |corrupt: fn(&mut Jobs), expected: &str| {
        let mut f = Fixture::with([json!({"batch": "b"}), json!({"after": ["j1"]})]);
        corrupt(&mut f.jobs);
        let error = f.jobs.check_invariants().unwrap_err();
        assert!(error.contains(expected), "{error}");
    };
    check(|j| j.set_state(2, State::Queued), "job 2 is Queued");
    check(|j| j.batches = Batches::default(), "missing from its batch");
    check(|j| j.table.get_mut(1).unwrap().bytes += 1, "miscounted");
    check(|j| j.table.get_mut(1).unwrap().body = None, "miscounted");
}

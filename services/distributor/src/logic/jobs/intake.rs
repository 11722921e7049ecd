//! New messages: each becomes a job, a `rejected` or a `duplicate`.

use std::collections::{BTreeMap, BTreeSet, VecDeque, btree_map::Entry};

use plimsoll_protocol::{Duplicate, JobChange, JobId, JobSpec, Rejected, Size, Timestamp};
use plimsoll_wire::Seq;
use serde_json::Value;

use super::table::Table;
use crate::logic::{Action, Actions, Asker, Submission};

/// Reading pauses while this many messages wait for an answer, or this many ids for a look-up.
const MAX_ARRIVALS: usize = 1024;

/// A valid message.
#[derive(Debug)]
pub(crate) struct Arrival {
    pub seq: Seq,
    pub id: JobId,
    pub time: Timestamp,
    pub bytes: u32,
    again: bool,
    pub job: JobSpec,
}

/// What becomes of a message.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "it is only ever returned")]
pub(crate) enum Decision {
    Admit(Arrival),
    /// It makes no job. Once this event is stored, it can be acknowledged.
    Refuse {
        seq: Seq,
        id: JobId,
        change: JobChange,
        meta: Option<Value>,
        may_repeat: bool,
    },
    /// It has been dealt with before.
    Repeat(Seq),
}

#[derive(Debug, Default)]
struct Inquiry {
    /// How often the line names the id.
    mentions: usize,
    look_ups: usize,
    /// The message whose job has ended under this id, if there is one.
    finished: Option<Seq>,
}

/// Messages that are neither a job nor answered yet.
#[derive(Debug, Default)]
pub(crate) struct Intake {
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
    latest: Seq,
}

impl Arrival {
    /// The ids that may belong to a job that has finished.
    fn mentions(&self) -> impl Iterator<Item = &JobId> {
        let own = (self.job.id.is_some() || self.again).then_some(&self.id);
        own.into_iter().chain(&self.job.after)
    }
}

impl Intake {
    pub(crate) fn len(&self) -> usize {
        self.seqs.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn latest(&self) -> Seq {
        self.latest
    }

    pub(crate) fn has_room(&self) -> bool {
        self.seqs.len().max(self.look_ups) < MAX_ARRIVALS
    }

    /// Whether every message up to `seq` has been read, and is a job or has had its answer stored.
    pub(crate) fn has_taken_in(&self, seq: Seq) -> bool {
        self.latest >= seq && self.seqs.first().is_none_or(|first| *first > seq)
    }

    pub(super) fn receive(
        &mut self,
        submission: Submission,
        max_bytes: usize,
        table: &Table,
        out: &mut Actions,
    ) -> Option<Decision> {
        let Submission {
            seq,
            time,
            payload,
            again,
        } = submission;
        let again = again || seq <= self.latest;
        self.latest = self.latest.max(seq);
        if table.get(seq).is_some() {
            return Some(Decision::Repeat(seq));
        }
        if self.seqs.contains(&seq) {
            return None;
        }
        let job = match parse(&payload, max_bytes) {
            Ok(job) => job,
            Err(message) => {
                let (id, meta) = JobSpec::salvage(&payload);
                self.seqs.insert(seq);
                return Some(Decision::Refuse {
                    seq,
                    id: id.unwrap_or_else(|| JobId::from_seq(seq)),
                    change: JobChange::Rejected(Rejected::new(seq, message)),
                    meta,
                    may_repeat: again,
                });
            }
        };
        let id = job.id.clone().unwrap_or_else(|| JobId::from_seq(seq));
        let bytes = payload.len() as u32;
        let arrival = Arrival {
            seq,
            id,
            time,
            bytes,
            again,
            job,
        };
        if arrival.mentions().next().is_none() && arrival.job.after_batch.is_none() {
            return Some(Decision::Admit(arrival));
        }
        for id in arrival.mentions() {
            let inquiry = self.ids.entry(id.clone()).or_default();
            inquiry.mentions += 1;
            if inquiry.mentions == 1 && table.find(id).is_none() {
                self.look_up(id, out);
            }
        }
        self.seqs.insert(seq);
        self.bytes += u64::from(arrival.bytes);
        self.line.push_back(arrival);
        None
    }

    fn look_up(&mut self, id: &JobId, out: &mut Actions) {
        if let Some(inquiry) = self.ids.get_mut(id) {
            inquiry.look_ups += 1;
            self.look_ups += 1;
            out.push_back(Asker::Intake.look_up(id.clone()));
        }
    }

    /// A job leaves the table, which makes an earlier look-up of its id stale.
    pub(super) fn on_left(&mut self, id: &JobId, finished: Option<Seq>, out: &mut Actions) {
        match self.ids.get_mut(id) {
            Some(inquiry) if finished.is_some() => inquiry.finished = finished,
            _ => self.look_up(id, out),
        }
    }

    pub(crate) fn on_looked_up(&mut self, id: JobId, finished: Option<Seq>) {
        if let Some(inquiry) = self.ids.get_mut(&id).filter(|i| i.look_ups > 0) {
            inquiry.look_ups -= 1;
            self.look_ups -= 1;
            inquiry.finished = inquiry.finished.or(finished);
        }
    }

    pub(crate) fn acknowledge(&mut self, seq: Seq, out: &mut Actions) {
        self.seqs.remove(&seq);
        out.push_back(Action::Ack { seq });
    }

    /// Decides the first message in line, if its ids are answered and `may_follow` lets it.
    pub(super) fn next(
        &mut self,
        table: &Table,
        may_follow: impl FnOnce(&JobSpec) -> bool,
    ) -> Option<Decision> {
        let answered = |id| self.ids.get(id).is_none_or(|i| i.look_ups == 0);
        let first = self.line.front()?;
        (first.mentions().all(answered) && may_follow(&first.job)).then_some(())?;
        let arrival = self.line.pop_front()?;
        self.seqs.remove(&arrival.seq);
        self.bytes -= u64::from(arrival.bytes);
        let mentions: Vec<_> = arrival.mentions().cloned().collect();
        let decision = self.decide(arrival, table);
        for id in mentions {
            if let Entry::Occupied(mut inquiry) = self.ids.entry(id) {
                inquiry.get_mut().mentions -= 1;
                if inquiry.get().mentions == 0 {
                    inquiry.remove();
                }
            }
        }
        Some(decision)
    }

    fn decide(&mut self, arrival: Arrival, table: &Table) -> Decision {
        let seq = arrival.seq;
        let finished = |id| self.ids.get(id).and_then(|i| i.finished);
        let owner = |id| table.find(id).or_else(|| finished(id));
        if finished(&arrival.id) == Some(seq) || table.get(seq).is_some() {
            return Decision::Repeat(seq);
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
            (None, None) => return Decision::Admit(arrival),
        };
        self.seqs.insert(seq);
        Decision::Refuse {
            seq,
            id: arrival.id,
            change,
            meta: arrival.job.meta,
            may_repeat: arrival.again,
        }
    }
}

fn parse(payload: &[u8], max_bytes: usize) -> Result<JobSpec, String> {
    if payload.len() > max_bytes {
        let (bytes, limit) = (payload.len(), Size(max_bytes as u64));
        return Err(format!(
            "the message is too large: {bytes} bytes, and the limit for one job is {limit}"
        ));
    }
    JobSpec::parse(payload).map_err(|cause| cause.to_string())
}

//! A model of the jobs stream: a work queue that can lose its tail.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_distributor::logic::{Repair, Submission, Submits};
use plimsoll_protocol::JobSpec;
use plimsoll_wire::Seq;

use super::{clock::Clock, owners};

/// Small, so that other requests can fall between two reads.
const PAGE: usize = 8;
/// How long a server that has crashed takes no submits.
const RESTART: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub(super) struct JobsStream {
    pub messages: BTreeMap<Seq, Submission>,
    /// Each sequence that has been its last, in order.
    ends: Vec<Seq>,
    is_closed: bool,
    down_until: Duration,
    /// Counts the crashes. No consumer, and no request on its way, outlasts one.
    pub life: u32,
}

impl JobsStream {
    pub(super) fn last(&self) -> Seq {
        self.ends.last().copied().unwrap_or(0)
    }

    pub(super) fn takes_submits(&self, now: Duration) -> bool {
        !self.is_closed && self.down_until <= now
    }

    pub(super) fn submit(&mut self, now: Duration, payload: &str) -> &Submission {
        let seq = self.last() + 1;
        self.ends.push(seq);
        self.messages.entry(seq).or_insert(Submission {
            seq,
            time: Clock::exact().wall(now),
            payload: payload.to_owned().into(),
            again: false,
            sender: JobSpec::parse(payload.as_bytes())
                .map(|job| owners::sender(&job))
                .unwrap_or_default(),
        })
    }

    pub(super) fn take(&mut self, after: Seq) -> Vec<Submission> {
        let next = self.messages.range_mut(after + 1..).take(PAGE);
        let taken = next.map(|(_, submission)| {
            let given = submission.clone();
            submission.again = true;
            given
        });
        taken.collect()
    }

    pub(super) fn look(&self, from: Option<Seq>) -> Submits {
        let next = from.and_then(|from| self.messages.range(from..).next());
        Submits {
            last_seq: self.last(),
            is_empty: self.messages.is_empty(),
            is_closed: self.is_closed,
            next: next.map(|(_, message)| Submission {
                again: true,
                ..message.clone()
            }),
        }
    }

    /// Returns the messages that it removes.
    pub(super) fn repair(&mut self, repair: Repair) -> Vec<Seq> {
        let Repair::Advance(next) = repair else {
            self.is_closed = repair == Repair::Close;
            return Vec::new();
        };
        if self.last() < next - 1 {
            self.ends.push(next - 1);
        }
        let removed = self.messages.extract_if(..next, |_, _| true);
        removed.map(|(seq, _)| seq).collect()
    }

    /// What its last sequence was so many writes ago.
    pub(super) fn last_before(&self, writes: usize) -> Seq {
        self.ends.iter().rev().nth(writes).copied().unwrap_or(0)
    }

    /// Forgets all after a sequence. Without any, it is as if it had been made again.
    pub(super) fn lose(&mut self, now: Duration, after: Seq) {
        self.messages.retain(|seq, _| *seq <= after);
        self.ends.retain(|seq| *seq <= after);
        self.is_closed &= after > 0;
        (self.life, self.down_until) = (self.life + 1, now + RESTART);
    }
}

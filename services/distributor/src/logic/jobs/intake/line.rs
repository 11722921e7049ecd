//! Messages that are decided in order, each once it is known what became of the ids that it names.

use std::collections::{BTreeMap, VecDeque};

use plimsoll_protocol::{Duplicate, FinalState, JobChange, JobId};
use plimsoll_wire::Seq;

use super::{Arrival, Decision, FEW_IDS, Message};
use crate::logic::{
    Action, Actions, Asker,
    jobs::{dependencies::Awaited, table::Table},
    model::Ending,
};

/// Look-ups that a line has under way at once.
const MAX_LOOK_UPS: usize = 256;
/// Messages are parsed this far ahead, so that their look-ups overlap.
const MAX_PARSED_BYTES: u64 = 512 << 10;
/// The bytes of messages that one flush may parse or decide: a few milliseconds' work.
const BUDGET: u64 = 64 << 10;
/// Past this many answers, the line decides what it has parsed, and then forgets them.
const MAX_ANSWERS: usize = 30_000;

/// What is known of an id that is not in the table.
#[derive(Debug, Default)]
struct Answer {
    /// Look-ups that have yet to come back.
    pending: u32,
    ending: Option<Ending>,
}

#[derive(Debug)]
struct Waiting<T> {
    turn: u64,
    /// Given back with the decision.
    id: Option<JobId>,
    bytes: u64,
    message: T,
}

#[derive(Debug)]
pub(super) struct Line {
    asker: Asker,
    /// These come first, and then `unparsed`.
    parsed: VecDeque<Waiting<Arrival>>,
    unparsed: VecDeque<Waiting<Message>>,
    bytes: u64,
    parsed_bytes: u64,
    answers: BTreeMap<JobId, Answer>,
    /// For each parsed message that may have been read before: whether it was rejected then, once known.
    rejections: BTreeMap<Seq, Option<bool>>,
    unasked: VecDeque<Action>,
    look_ups: usize,
    budget: u64,
    /// A shorter message takes this much of the budget.
    least_cost: u64,
}

impl Line {
    pub(super) fn new(asker: Asker, least_cost: u64) -> Self {
        Self {
            asker,
            parsed: VecDeque::new(),
            unparsed: VecDeque::new(),
            bytes: 0,
            parsed_bytes: 0,
            answers: BTreeMap::new(),
            rejections: BTreeMap::new(),
            unasked: VecDeque::new(),
            look_ups: 0,
            budget: BUDGET,
            least_cost,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.parsed.len() + self.unparsed.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(super) fn first_turn(&self) -> u64 {
        let parsed = self.parsed.front().map(|first| first.turn);
        (parsed.or(self.unparsed.front().map(|first| first.turn))).unwrap_or(u64::MAX)
    }

    pub(super) fn renew_budget(&mut self) {
        self.budget = BUDGET;
    }

    pub(super) fn is_out_of_budget(&self) -> bool {
        self.budget == 0
    }

    fn spend(&mut self, bytes: u64) {
        self.budget = self.budget.saturating_sub(bytes.max(self.least_cost));
    }

    pub(super) fn push(&mut self, turn: u64, message: Message, id: Option<JobId>) {
        let bytes = message.submission.payload.len() as u64;
        self.bytes += bytes;
        self.unparsed.push_back(Waiting {
            turn,
            id,
            bytes,
            message,
        });
    }

    /// Decides the first message, if its turn is before `before` and its look-ups are back.
    pub(super) fn next(
        &mut self,
        before: u64,
        max_job_bytes: usize,
        table: &Table,
        out: &mut Actions,
    ) -> Option<(Decision, Option<JobId>)> {
        let decided = self
            .decide_first(before, table)
            .or_else(|| self.parse_ahead(max_job_bytes, table))
            .or_else(|| self.decide_first(before, table));
        while self.look_ups < MAX_LOOK_UPS
            && let Some(look_up) = self.unasked.pop_front()
        {
            self.look_ups += 1;
            out.push_back(look_up);
        }
        let Waiting {
            id, bytes, message, ..
        } = decided?;
        self.bytes -= bytes;
        Some((message, id))
    }

    /// Returns a message that turns out to be no job.
    fn parse_ahead(&mut self, max_job_bytes: usize, table: &Table) -> Option<Waiting<Decision>> {
        let is_stale = self.unparsed.is_empty() || self.answers.len() >= MAX_ANSWERS;
        if is_stale && self.parsed.is_empty() && self.look_ups + self.unasked.len() == 0 {
            self.answers.clear();
        }
        while self.budget > 0
            && self.parsed_bytes < MAX_PARSED_BYTES
            && self.answers.len() < MAX_ANSWERS
            && let Some(first) = self.unparsed.pop_front()
        {
            self.spend(first.bytes);
            let arrival = match Arrival::parse(&first.message, max_job_bytes) {
                Ok(arrival) => arrival,
                Err(rejection) => return Some(first.map(|_| *rejection)),
            };
            let own = arrival.may_be_known().then_some(&arrival.id);
            for id in own.into_iter().chain(arrival.after().iter().take(FEW_IDS)) {
                if table.find(id).is_none() && !self.answers.contains_key(id) {
                    self.look_up(id);
                }
            }
            if arrival.again {
                self.rejections.insert(arrival.seq, None);
                let look_up = self
                    .asker
                    .look_for_rejection(arrival.id.clone(), arrival.seq);
                self.unasked.push_back(look_up);
            }
            self.parsed_bytes += first.bytes;
            self.parsed.push_back(first.map(|_| arrival));
        }
        None
    }

    fn look_up(&mut self, id: &JobId) {
        self.answers.entry(id.clone()).or_default().pending += 1;
        self.unasked.push_back(self.asker.look_up(id.clone()));
    }

    pub(super) fn on_rejection_read(&mut self, seq: Seq, is_stored: bool) {
        self.rejections.insert(seq, Some(is_stored));
        self.look_ups -= 1;
    }

    pub(super) fn on_looked_up(&mut self, id: &JobId, ending: Option<Ending>) {
        let answer = self
            .answers
            .get_mut(id)
            .expect("an answer is kept while it is pending");
        answer.pending -= 1;
        answer.ending = answer.ending.or(ending);
        self.look_ups -= 1;
    }

    /// A job leaves the table, which makes an earlier look-up of its id stale. With `may_be_awaited`,
    /// its ending is kept even if nobody has asked yet.
    pub(super) fn on_left(&mut self, id: &JobId, ending: Option<Ending>, may_be_awaited: bool) {
        let has_room = !self.parsed.is_empty() && self.answers.len() < MAX_ANSWERS;
        match (self.answers.get_mut(id), ending) {
            (Some(answer), Some(_)) => answer.ending = ending,
            (Some(_), None) => self.look_up(id),
            (None, Some(_)) if may_be_awaited && has_room => {
                self.answers
                    .insert(id.clone(), Answer { pending: 0, ending });
            }
            (None, _) => {}
        }
    }

    fn decide_first(&mut self, before: u64, table: &Table) -> Option<Waiting<Decision>> {
        let first = self
            .parsed
            .front()
            .filter(|first| first.turn < before && self.budget > 0)?;
        let verdict = match self.judge(&first.message, table) {
            Ok(verdict) => verdict,
            Err(unasked) => {
                unasked.iter().rev().for_each(|id| self.look_up(id));
                return None;
            }
        };
        let first = self.parsed.pop_front()?;
        self.rejections.remove(&first.message.seq);
        self.parsed_bytes -= first.bytes;
        self.spend(first.bytes);
        Some(first.map(|mut arrival| match verdict {
            Verdict::Admit(mut awaited) => {
                awaited.imply(arrival.seq, &mut arrival.job, |id| table.find(id));
                Decision::Admit(arrival, awaited)
            }
            Verdict::Repeat => Decision::Repeat(arrival.seq),
            Verdict::Duplicate(duplicate) => arrival.refused_by(JobChange::Duplicate(duplicate)),
            Verdict::Dangling(why) => Decision::Dangling(arrival, why),
        }))
    }

    /// If it is too early to tell, returns the ids that nobody has asked about yet.
    fn judge(&self, arrival: &Arrival, table: &Table) -> Result<Verdict, Vec<JobId>> {
        let (seq, own) = (arrival.seq, self.answers.get(&arrival.id));
        let (mut awaited, mut unknown, mut unasked) = (Awaited::default(), None, Vec::new());
        match self.rejections.get(&seq) {
            Some(Some(true)) => return Ok(Verdict::Repeat),
            Some(None) => return Err(unasked),
            _ if own.is_some_and(|answer| answer.pending > 0) => return Err(unasked),
            _ => {}
        }
        // Ids are asked in their order. From the end, an answer that is missing is found soonest.
        for id in arrival.after().iter().rev() {
            let ending = match table.find(id) {
                // Only an earlier job can be waited for, so there are no cycles.
                Some(other) if other < seq => {
                    awaited.unfinished.push(other);
                    continue;
                }
                Some(_) => None,
                None => match self.answers.get(id) {
                    Some(answer) if answer.pending > 0 => return Err(unasked),
                    Some(answer) => answer.ending.filter(|ending| ending.seq < seq),
                    None => {
                        unasked.push(id.clone());
                        continue;
                    }
                },
            };
            match ending.map(|ending| ending.state) {
                Some(FinalState::Succeeded) => {}
                Some(state) => awaited.failed = Some((id.clone(), state)),
                None => unknown = Some(id),
            }
        }
        let in_table = table.find(&arrival.id);
        if arrival.may_be_known() && own.is_none() && in_table.is_none() {
            unasked.push(arrival.id.clone());
        }
        if !unasked.is_empty() {
            return Err(unasked);
        }
        let finished = own
            .and_then(|answer| answer.ending)
            .map(|ending| ending.seq);
        if finished == Some(seq) || table.get(seq).is_some() {
            return Ok(Verdict::Repeat);
        }
        // A message that was rejected may come again after a later one has taken its id.
        let taken = in_table
            .or(finished)
            .filter(|other| *other < seq || unknown.is_none());
        Ok(match (taken, unknown) {
            // The id's owner need not be durable yet. If this leader dies, the owner's message is
            // delivered again.
            (Some(_), _) => Verdict::Duplicate(duplicate(arrival)),
            (None, Some(id)) => {
                let why = format!(
                    "`after`: no earlier job has the id {id}, or it is no longer remembered"
                );
                Verdict::Dangling(why)
            }
            (None, None) => Verdict::Admit(awaited),
        })
    }
}

fn duplicate(arrival: &Arrival) -> Duplicate {
    let mut duplicate = Duplicate::new(arrival.seq);
    duplicate.fingerprint = Some(arrival.job.fingerprint());
    duplicate
}

enum Verdict {
    Admit(Awaited),
    Duplicate(Duplicate),
    Dangling(String),
    Repeat,
}

impl<T> Waiting<T> {
    fn map<U>(self, change: impl FnOnce(T) -> U) -> Waiting<U> {
        Waiting {
            turn: self.turn,
            id: self.id,
            bytes: self.bytes,
            message: change(self.message),
        }
    }
}

//! Seeing to it that no two jobs get one number, even if the jobs stream goes back.
//!
//! No message is taken from a new reader until the stream has been compared with the checkpoint. If
//! it has gone back, it is closed to submits, and a [`Shift`] is stored for the messages that it has
//! accepted since. Once those have been taken in, it is advanced past their numbers and opened.

#[cfg(test)]
mod tests;

use std::mem;

use plimsoll_protocol::{JobSpec, Timestamp};
use plimsoll_wire::{Epoch, Seq};

use super::{
    Action, Actions, Failed, Repair, Submission, Submits,
    model::{Checkpoint, Mark, Shift},
};

/// A shift skips this many numbers. Lost messages that nobody had read have had some of them, and
/// whoever asks for one of those must not get another job.
const GAP: Seq = 10_000_000;
/// Bounds a shift's size. Past this, all further messages are taken to have no id.
const MAX_RUNS: usize = 1000;

#[derive(Debug)]
pub(crate) struct Numbering {
    current: Checkpoint,
    /// As it is stored, with its revision.
    stored: (u64, Checkpoint),
    /// What is being written.
    writing: Option<Checkpoint>,
    must_write: bool,
    /// Whether this leader has written it, after which no late write of another can land.
    is_fenced: bool,
    step: Step,
    /// For the request about the stream that is under way: what the stream must have by then.
    asked: Option<Expected>,
    is_due: bool,
    /// Counts the readers of the stream.
    readers: u64,
}

#[derive(Debug, Clone, PartialEq)]
enum Step {
    Unchecked,
    Sound,
    /// It is closed until the last shift's messages have been taken in.
    Draining,
    /// It has gone back, and is being closed.
    Closing,
    /// Its messages are being read, from this sequence on.
    Scanning(Seq, Shift),
    /// The jobs in memory are to be read again under this shift, once it is stored.
    Shifting(Shift),
}

#[derive(Debug, Clone, Copy)]
struct Expected {
    reached: Seq,
    mark: Option<Mark>,
    readers: u64,
}

impl Default for Numbering {
    fn default() -> Self {
        Self {
            current: Checkpoint::default(),
            stored: Default::default(),
            writing: None,
            must_write: true,
            is_fenced: false,
            step: Step::Unchecked,
            asked: None,
            is_due: true,
            readers: 0,
        }
    }
}

impl Numbering {
    pub(crate) fn checkpoint(&self) -> &Checkpoint {
        &self.current
    }

    pub(crate) fn restore(&mut self, revision: u64, checkpoint: Checkpoint) {
        self.current = checkpoint.clone();
        self.stored = (revision, checkpoint);
    }

    /// Whether the next message may be taken.
    pub(crate) fn may_take(&self) -> bool {
        matches!(self.step, Step::Sound | Step::Draining)
    }

    /// Whether the stream's sequences and the jobs' numbers are known to go together.
    pub(crate) fn is_sound(&self) -> bool {
        self.step == Step::Sound
    }

    /// Notes a job's number, from its message or its record.
    pub(crate) fn saw(&mut self, number: Seq, time: Option<Timestamp>) {
        let current = &mut self.current;
        if current.shifts.last().is_none_or(|s| s.end() < number) {
            current.reached = current.reached.max(number);
            let mark = time.map(|time| Mark { seq: number, time });
            current.mark = current.mark.max(mark);
        }
    }

    /// Has the checkpoint stored as it is now. With `epoch`, the batches' logs are complete.
    pub(crate) fn save(&mut self, epoch: Option<Epoch>) {
        self.current.epoch = epoch.or(self.current.epoch);
        self.must_write |= self.current != self.stored.1;
    }

    pub(crate) fn is_saved(&self) -> bool {
        !self.must_write && self.writing.is_none()
    }

    /// The stream may have changed in any way since the last message.
    pub(crate) fn on_new_reader(&mut self) {
        (self.readers, self.is_due) = (self.readers + 1, true);
        if self.may_take() {
            self.step = Step::Unchecked;
        }
    }

    /// Has the stream looked at again, unless it is sound and the tick a quick one.
    pub(crate) fn tick(&mut self, is_slow: bool) {
        self.is_due |= is_slow || !self.is_sound();
    }

    pub(crate) fn flush(&mut self, out: &mut Actions) {
        if self.writing.is_none() && mem::take(&mut self.must_write) {
            let mut checkpoint = self.current.clone();
            if let Step::Shifting(shift) = &self.step {
                (checkpoint.reached, checkpoint.mark) = (shift.end(), None);
                checkpoint.shifts.push(shift.clone());
            }
            self.writing = Some(checkpoint.clone());
            let expected = self.stored.0;
            out.push_back(Action::SaveCheckpoint(expected, Box::new(checkpoint)));
        }
        if self.is_fenced && self.asked.is_none() && mem::take(&mut self.is_due) {
            let from = match &self.step {
                Step::Shifting(_) => return,
                Step::Scanning(from, _) => Some(*from),
                _ => self.mark().map(|mark| mark.seq),
            };
            self.ask(Action::Look { from }, out);
        }
    }

    fn mark(&self) -> Option<Mark> {
        (self.current.mark).or(self.current.shifts.last().map(|shift| shift.last))
    }

    fn ask(&mut self, request: Action, out: &mut Actions) {
        self.asked = Some(Expected {
            reached: self.current.reached,
            mark: self.mark(),
            readers: self.readers,
        });
        out.push_back(request);
    }

    pub(crate) fn on_saved(&mut self, result: Result<u64, Failed>, out: &mut Actions) {
        let Some((revision, written)) = result.ok().zip(self.writing.clone()) else {
            // It may have landed, or another leader's may have.
            return out.push_back(Action::ReadCheckpoint);
        };
        (self.writing, self.is_fenced) = (None, true);
        self.adopt(revision, written, out);
    }

    pub(crate) fn on_read(&mut self, result: Result<(u64, Checkpoint), Failed>, out: &mut Actions) {
        let Ok((revision, stored)) = result else {
            return out.push_back(Action::ReadCheckpoint);
        };
        (self.writing, self.must_write) = (None, true);
        self.saw(stored.reached, None);
        if let Some(mark) = stored.mark {
            self.saw(mark.seq, Some(mark.time));
        }
        self.adopt(revision, stored, out);
    }

    fn adopt(&mut self, revision: u64, stored: Checkpoint, out: &mut Actions) {
        if stored.shifts.len() > self.current.shifts.len() {
            // With a write that never ends, nothing more is written or purged.
            self.writing = Some(stored);
            return out.push_back(Action::Restart);
        }
        self.stored = (revision, stored);
    }

    /// Whether or not it worked, the next look tells.
    pub(crate) fn on_repaired(&mut self) {
        (self.asked, self.is_due) = (None, true);
    }

    pub(crate) fn on_looked(&mut self, result: Result<Submits, Failed>, out: &mut Actions) {
        let asked = self.asked.take().filter(|e| e.readers == self.readers);
        let Some((expected, stream)) = asked.zip(result.ok()) else {
            self.is_due = true;
            return;
        };
        let repair = match self.step {
            Step::Closing | Step::Scanning(..) => self.scan(&stream),
            _ => self.compare(expected, &stream),
        };
        if let Some(repair) = repair {
            self.ask(Action::Repair(repair), out);
        }
    }

    fn compare(
        &mut self,
        Expected { reached, mark, .. }: Expected,
        is: &Submits,
    ) -> Option<Repair> {
        let mut pair = mark.iter().zip(&is.next);
        let is_replaced = pair.any(|(was, now)| now.seq == was.seq && now.time > was.time);
        let shift = self.current.shifts.last();
        let drains = shift.is_some_and(|s| s.last.seq == is.last_seq && s.end() == reached);
        if !is_replaced && is.last_seq >= reached {
            self.step = Step::Sound;
            self.saw(is.last_seq, None);
            is.is_closed.then_some(Repair::Open)
        } else if !is_replaced && drains && is.is_closed {
            self.step = Step::Draining;
            is.is_empty.then_some(Repair::Advance(reached + 1))
        } else {
            self.step = Step::Closing;
            Some(Repair::Close)
        }
    }

    /// Builds the shift, a message at a time.
    fn scan(&mut self, stream: &Submits) -> Option<Repair> {
        let step = mem::replace(&mut self.step, Step::Closing);
        if !stream.is_closed {
            return Some(Repair::Close);
        }
        self.is_due = true;
        self.step = match (step, &stream.next) {
            (Step::Scanning(_, shift), None) if shift.last.seq == stream.last_seq => {
                self.must_write = true;
                Step::Shifting(shift)
            }
            (Step::Scanning(_, mut shift), Some(message)) => {
                include(&mut shift, message);
                Step::Scanning(message.seq + 1, shift)
            }
            _ => {
                let since = self.mark().map(|mark| mark.time).unwrap_or_default();
                let (seq, time) = (stream.last_seq, since);
                let shift = Shift {
                    since,
                    last: Mark { seq, time },
                    by: (self.current.reached.max(seq) / GAP + 2) * GAP,
                    unnamed: Vec::new(),
                };
                Step::Scanning(1, shift)
            }
        };
        None
    }
}

fn include(shift: &mut Shift, message: &Submission) {
    let (seq, is_crowded) = (message.seq, shift.unnamed.len() >= MAX_RUNS);
    shift.last.time = shift.last.time.max(message.time);
    if message.time <= shift.since || JobSpec::salvage(&message.payload).0.is_some() {
        return;
    }
    match shift.unnamed.last_mut() {
        Some(run) if is_crowded || run.end() + 1 == seq => *run = *run.start()..=seq,
        _ => shift.unnamed.push(seq..=seq),
    }
}

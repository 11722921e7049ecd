//! The record that says how far the jobs stream had got, and what was done when it went back.
//!
//! A job's number is its message's sequence. But a stream that loses its tail, or is made again,
//! gives out old sequences anew. The messages that got those are shifted to unused numbers.

use std::{ops::RangeInclusive, sync::Arc};

use plimsoll_protocol::{JobId, JobSpec, Timestamp, output_named_by};
use plimsoll_wire::{Epoch, Seq};
use serde::{Deserialize, Serialize};

use super::{FORMAT, Record, Stage};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    v: u32,
    /// The last leader that is known to have left every batch's log complete.
    pub(crate) epoch: Option<Epoch>,
    /// The stream has given out this sequence, or is to go on after it.
    pub(crate) reached: Seq,
    /// The last message that has been read since the last shift.
    pub(crate) mark: Option<Mark>,
    pub(crate) shifts: Vec<Shift>,
}

/// A message's sequence, and when it was stored. Only the two together identify it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub seq: Seq,
    pub time: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shift {
    /// It covers the messages that were stored after this time, up to `last`.
    pub since: Timestamp,
    pub last: Mark,
    /// What is added to their sequences. No earlier job has a higher number.
    pub by: Seq,
    /// Those that have no id of their own. Each takes `j<seq>` from any earlier job.
    pub unnamed: Vec<RangeInclusive<Seq>>,
}

impl Default for Checkpoint {
    fn default() -> Self {
        Self {
            v: FORMAT,
            epoch: None,
            reached: 0,
            mark: None,
            shifts: Vec::new(),
        }
    }
}

impl Checkpoint {
    /// One that cannot be read says nothing, and is replaced.
    pub fn decode(json: &[u8]) -> Self {
        serde_json::from_slice(json).unwrap_or_default()
    }

    /// Has the next leader fill the batches' logs from the events.
    pub(crate) fn with_logs_in_doubt(self) -> Self {
        let epoch = Some(Epoch(0));
        Self { epoch, ..self }
    }

    /// The highest number that a job is known to have had.
    pub fn marked(&self) -> Seq {
        let shifted = self.shifts.last().map_or(0, Shift::end);
        self.mark.map_or(shifted, |mark| mark.seq)
    }

    /// The number of the job that a message makes.
    pub fn number(&self, seq: Seq, time: Timestamp) -> Seq {
        let covers = |s: &&Shift| seq <= s.last.seq && s.since < time && time <= s.last.time;
        seq + self.shifts.iter().find(covers).map_or(0, |shift| shift.by)
    }

    /// The sequence of the message that made a job.
    pub fn sequence(&self, number: Seq) -> Seq {
        let covers = |shift: &&Shift| shift.by < number && number <= shift.end();
        number - self.shifts.iter().find(covers).map_or(0, |shift| shift.by)
    }

    /// If a later message has taken `id` since the job with this number came, the id in its place.
    pub fn new_id(&self, id: &JobId, number: Seq) -> Option<JobId> {
        let seq = id.seq()?;
        let takes = |s: &Shift| number <= s.by && s.unnamed.iter().any(|run| run.contains(&seq));
        let id = match self.shifts.iter().position(takes)? {
            0 => format!("{id}-old"),
            index => format!("{id}-old{}", index + 1),
        };
        id.parse().ok()
    }

    /// Replaces the ids in a record that later messages have taken.
    pub(crate) fn rename(&self, number: Seq, record: &mut Record) {
        if self.shifts.last().is_none_or(|shift| shift.by < number) {
            return;
        }
        let rename = |id: &mut JobId| *id = self.new_id(id, number).unwrap_or(id.clone());
        rename(&mut record.id);
        match &mut record.stage {
            Stage::Settled(event) => rename(&mut Arc::make_mut(event).id),
            Stage::Open(open) => {
                let job = Arc::make_mut(&mut open.job);
                job.after.iter_mut().for_each(rename);
                self.rename_sources(number, job);
            }
        }
    }

    fn rename_sources(&self, number: Seq, job: &mut JobSpec) {
        let (work, mut is_renamed) = (job.work_name(), false);
        for source in job.sources_mut() {
            if let Some((id, name)) = output_named_by(source)
                && let Some(id) = self.new_id(&id, number)
            {
                *source = format!("job:{id}/{name}");
                is_renamed = true;
            }
        }
        if is_renamed {
            job.work = Some(work);
        }
    }
}

impl Shift {
    /// The highest number that it gives out. The stream goes on after it.
    pub(crate) fn end(&self) -> Seq {
        self.by + self.last.seq
    }
}

//! The jobs whose input files are to be weighed, since only the store knows how large those are.

use std::collections::{BTreeSet, VecDeque};

use plimsoll_protocol::output_named_by;
use plimsoll_wire::Seq;

use crate::logic::model::Body;

#[derive(Debug, Default)]
pub(crate) struct Scales {
    /// These wait for other jobs, whose outputs may be their inputs.
    later: BTreeSet<Seq>,
    due: VecDeque<Seq>,
}

impl Scales {
    /// Another job's output is worth a look even if the job has a size, since it may be a folder. A
    /// call waits for nothing.
    pub(crate) fn note(&mut self, seq: Seq, body: &Body) {
        let job = &body.job;
        let mut files = job.inputs.values().chain(&job.stdin_file);
        let is_new = body.assignments == 0 && body.tally.weight.is_none() && body.call.is_none();
        if is_new && files.any(|it| job.size.is_none() || output_named_by(it).is_some()) {
            self.later.insert(seq);
        }
    }

    pub(super) fn forget(&mut self, seq: Seq) {
        self.later.remove(&seq);
    }

    /// A job has nothing else to wait for. Returns whether it is now to be weighed.
    pub(crate) fn begin(&mut self, seq: Seq) -> bool {
        let is_wanted = self.later.remove(&seq);
        self.due.extend(is_wanted.then_some(seq));
        is_wanted
    }

    pub(crate) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(crate) fn next_due(&mut self) -> Option<Seq> {
        self.due.pop_front()
    }
}

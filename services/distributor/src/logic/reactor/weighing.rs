//! A job with input files waits a moment for their size, which its estimate then follows.

use std::time::Duration;

use plimsoll_protocol::Resource;
use plimsoll_wire::Seq;

use super::{attempts, batches, placing, records};
use crate::logic::{
    Distributor,
    jobs::State,
    model::{Operation, Weight},
};

/// After this it is queued without. A batch of thousands takes a read for each of its jobs.
const PATIENCE: Duration = Duration::from_secs(5);
/// Inputs from this size on are a floor under the job's disk. Smaller ones would only split classes.
const BULKY: u64 = 256 << 20;

/// For a job that is about to be queued. Returns whether it waits to be weighed first.
pub(super) fn delays(d: &mut Distributor, seq: Seq) -> bool {
    let waits = d.jobs.scales_mut().begin(seq);
    if waits {
        d.jobs.delay(seq, d.now + PATIENCE);
    }
    waits
}

pub(crate) fn on_answer(d: &mut Distributor, seq: Seq, weight: Weight) {
    records::apply(d, seq, Operation::Weighed(weight));
}

/// Moves a job that still waits for its first attempt to the class that its weight gives it.
pub(super) fn on_weighed(d: &mut Distributor, seq: Seq, weight: Weight) {
    let is_new = d.jobs.body(seq).is_some_and(|body| body.assignments == 0);
    let waiting = (d.jobs.open_mut(seq))
        .filter(|job| is_new && matches!(job.state(), State::Delayed(_) | State::Queued));
    let Some((old, job)) = waiting.and_then(|job| Some((job.class()?, job))) else {
        return;
    };
    let tally = job.tally_mut();
    tally.weight = Some(weight);
    if weight.bytes >= BULKY {
        tally.raised.raise(Resource::Disk, weight.bytes);
    }
    let key = batches::class_key(d, seq, attempts::body(d, seq));
    placing::reclass(d, seq, old, key);
    placing::enqueue(d, seq);
    d.journal.save(seq);
}

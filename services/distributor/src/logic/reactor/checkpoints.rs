//! A finished job's record is purged only once all that it could tell a successor is stored
//! elsewhere: its number in the checkpoint, its end in its batch's log, and its failure in the
//! records of the jobs that waited for it.

use crate::logic::Distributor;

/// Begins a round of those writes, for the jobs that have finished by now.
pub(crate) fn begin_round(d: &mut Distributor) {
    if end_round(d) {
        d.journal.begin_round();
        d.jobs.logs_mut().store();
        let epoch = d.jobs.logs().are_complete().then_some(d.journal.epoch());
        d.numbering.save(epoch);
    }
}

/// Leaves the round's records to the sweep. Returns `false` if its writes are still under way.
pub(crate) fn end_round(d: &mut Distributor) -> bool {
    let is_over = d.numbering.is_saved() && d.jobs.logs().is_stored();
    if is_over {
        d.journal
            .end_round(d.now, |seq| d.jobs.is_failing_others(seq));
    }
    is_over
}

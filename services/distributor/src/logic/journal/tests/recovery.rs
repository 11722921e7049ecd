//! Taking office, and noticing what another leader writes after that.

use RecoveryInput::{CaughtUp, EpochWritten, Room};

use super::*;

#[test]
fn the_epoch_key_is_written_again_until_two_of_its_writes_are_adjacent() {
    let mut f = Fixture::recovering();
    let job = |revision| RecoveryInput::Entry(entry(revision, 1, None));
    assert_eq!(f.requests(), "WriteEpoch");
    for (input, next) in [
        (EpochWritten(5), "ReplayNodeEvents"),
        (CaughtUp, "ReplayState"),
        (CaughtUp, "ReplayQueue { from: 1 }"),
        (job(4), ""),
        (epoch_key(5), "WriteEpoch"),
        // A deposed leader's write has taken revision 6.
        (EpochWritten(7), "ReplayQueue { from: 6 }"),
        (job(6), ""),
        (epoch_key(7), "WriteEpoch"),
        (EpochWritten(8), "ReadRoom"),
        (Room(None), ""),
    ] {
        assert!(!f.journal.has_recovered());
        assert!(f.journal.on_recovery(&input, &mut f.out), "{input:?}");
        assert_eq!(f.requests(), next, "after {input:?}");
    }
    assert!(f.journal.has_recovered());
}

#[test]
fn an_input_of_another_step_is_ignored() {
    for mut f in [Fixture::recovering(), Fixture::new()] {
        f.requests();
        for input in [CaughtUp, epoch_key(99), Room(None)] {
            assert!(!f.journal.on_recovery(&input, &mut f.out));
        }
        assert_eq!(f.requests(), "");
    }
}

#[test]
fn the_records_that_must_be_loaded_are_read_when_recovery_ends() {
    let mut f = Fixture::recovering();
    f.journal.inherit(1, 3);
    f.journal.inherit(2, 4);
    f.journal.distrust(2, JobId::from_seq(2));
    f.finish_recovery();
    assert_eq!(f.requests(), "read 2");
}

#[test]
fn foreign_writes_are_looked_for_only_when_the_known_revision_stops_rising() {
    let mut f = Fixture::new();
    let look = |f: &mut Fixture| {
        f.journal.look_for_foreign_writes(&mut f.out);
        f.requests()
    };
    look(&mut f);
    f.store(1, 12);
    f.store(2, 11);
    assert_eq!(look(&mut f), "");
    f.store(3, 14);
    assert_eq!(look(&mut f), "read from 13");
    assert_eq!(look(&mut f), "", "one read at a time");
}

#[test]
fn an_entry_is_foreign_unless_this_leader_wrote_it_or_has_written_over_it() {
    let mut f = Fixture::new();
    f.store(1, 11);
    f.store(2, 14);
    let mut next = |revision, seq| f.journal.on_next(Some(&entry(revision, seq, None)));
    assert_eq!(next(12, 2), None);
    assert_eq!(next(12, 1), Some(Foreign::Overwritten(1)));
    assert_eq!(next(13, 3), Some(Foreign::NewJob(3)));
    f.journal.remove(2);
    assert_eq!(f.journal.on_next(Some(&entry(14, 2, None))), None);
    f.journal.pass(13, &mut f.out);
    assert_eq!(f.requests(), "read from 15");
}

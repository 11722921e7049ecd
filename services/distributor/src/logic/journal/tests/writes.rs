//! Write, then act: when a record is written or read, and when its effects are released.

use super::*;

/// Job 1's first write has seemed to fail, and its record is being read back.
fn reading_back() -> Fixture {
    let mut f = Fixture::new();
    f.create(1);
    let progress = f.journal.on_written(NOW, 1, Err(Failed), &mut f.out);
    assert!(progress.is_none());
    assert_eq!(f.requests(), "read 1");
    f
}

/// Reads job 1's record for an operation, and finds this revision.
fn load(f: &mut Fixture, revision: u64) -> Option<Progress> {
    (f.journal).defer(1, JobId::from_seq(1), Operation::Rewrite, &mut f.out);
    assert_eq!(f.requests(), "read 1");
    f.read(1, Some(entry(revision, 1, Some(record(1)))))
}

#[test]
fn an_effect_waits_for_the_write_in_flight_and_for_nothing_once_the_job_is_durable() {
    let (mut f, done) = (Fixture::new(), || Effect::Cancelled(Ticket(1)));
    f.create(1);
    assert_eq!(f.journal.once_durable(1, done()), None);
    assert_eq!(f.confirm(1, 11), [Effect::Ack(1), done()]);
    assert_eq!(f.journal.once_durable(1, done()), Some(done()));
    assert_eq!(f.flush(), "");
}

#[test]
fn changes_during_a_write_share_the_next_write_and_their_effects_wait_for_that() {
    let (mut f, done) = (Fixture::new(), |n| Effect::Cancelled(Ticket(n)));
    f.create(1);
    for n in [1, 2] {
        f.journal.save(1);
        assert_eq!(f.journal.once_durable(1, done(n)), None);
        assert_eq!(f.flush(), "");
    }
    assert_eq!(f.confirm(1, 11), [Effect::Ack(1)]);
    assert_eq!(f.flush(), "write 1 over 11");
    assert_eq!(f.confirm(1, 12), [done(1), done(2)]);
}

#[test]
fn a_write_whose_answer_was_lost_is_confirmed_by_reading_it_back() {
    let mut f = reading_back();
    assert!(f.journal.on_read(NOW, 1, Err(Failed), &mut f.out).is_none());
    assert_eq!(f.requests(), "read 1");
    let progress = f.read(1, Some(entry(11, 1, f.written.clone())));
    assert!(matches!(progress, Some(Progress::Durable(e)) if e == [Effect::Ack(1)]));
    assert_eq!(f.flush(), "");
}

#[test]
fn a_write_that_did_not_land_is_repeated_and_the_one_before_is_not_taken_for_it() {
    let mut f = Fixture::new();
    f.store(1, 11);
    let first = f.written.clone();
    f.journal.save(1);
    f.flush();
    let second = f.written.take();
    f.journal.on_written(NOW, 1, Err(Failed), &mut f.out);
    assert!(f.read(1, Some(entry(11, 1, first))).is_none());
    assert_eq!(f.requests(), "read 1, write 1 over 11");
    assert_eq!(f.written, second);
}

#[test]
fn a_write_that_lost_to_another_leader_drops_its_effects_and_adopts_the_revision() {
    let (mut f, theirs) = (reading_back(), || Some(entry(11, 1, Some(record(1)))));
    assert!(matches!(f.read(1, theirs()), Some(Progress::Overwritten)));
    f.journal.distrust(1, JobId::from_seq(1));
    f.journal.fetch(1, &mut f.out);
    f.read(1, theirs());
    assert_eq!(f.requests(), "read 1, read last finished");
    let loaded = f.journal.on_verified(1, None);
    assert!(matches!(loaded, Some(Progress::Loaded { unchanged, .. }) if !unchanged));
    f.journal.save(1);
    assert_eq!(f.flush(), "write 1 over 11");
    assert_eq!(f.confirm(1, 12), []);
}

#[test]
fn an_outcome_is_written_then_published_and_only_then_is_its_result_released() {
    let (mut f, release) = (Fixture::new(), || Effect::Cancelled(Ticket(1)));
    f.store(1, 11);
    f.journal.save(1);
    assert_eq!(f.journal.settle(1, finished(1), false), None);
    assert_eq!(f.journal.once_published(1, release()), None);
    assert_eq!(f.flush(), "write 1 over 11");
    let publish = Effect::Publish {
        event: finished(1),
        may_repeat: false,
        then: Some(Box::new(Effect::Forget(1))),
    };
    assert_eq!(f.confirm(1, 12), [publish]);
    assert_eq!(f.journal.remove(1), [release()]);
    assert_eq!(f.flush(), "");
}

#[test]
fn operations_share_one_read_and_keep_their_order() {
    let mut f = Fixture::new();
    f.store(1, 11);
    let first = Operation::FailUnplaceable;
    (f.journal).defer(1, JobId::from_seq(1), first.clone(), &mut f.out);
    let Some(Progress::Loaded { operations, .. }) = load(&mut f, 11) else {
        panic!("a record that this leader wrote needs no look-up");
    };
    assert_eq!(operations, [first, Operation::Rewrite]);
}

#[test]
fn a_record_is_trusted_only_once_its_revision_has_been_checked_for_a_finished() {
    let mut f = Fixture::new();
    f.journal.inherit(1, 5);
    assert!(load(&mut f, 5).is_none());
    assert_eq!(f.requests(), "read last finished");
    f.journal.on_verified(1, None);
    assert!(load(&mut f, 5).is_some());

    assert!(load(&mut f, 11).is_none());
    let loaded = (f.journal).on_verified(1, Some(StoredEvent::of(3, &finished(1))));
    assert!(matches!(loaded, Some(Progress::Loaded { finished, .. }) if finished == Some(1)));
}

#[test]
fn a_job_is_first_written_once_each_prerequisite_is_written_or_gone() {
    let mut f = Fixture::new();
    (1..=3).for_each(|seq| f.create(seq));
    let (jobs, all_earlier) = (vec![2, 1], false);
    f.journal.create(4, Prerequisites { jobs, all_earlier });
    assert_eq!(f.flush(), "");
    f.confirm(2, 11);
    assert_eq!(f.flush(), "");
    f.journal.remove(1);
    assert_eq!(f.flush(), "write 4 over 0");
}

#[test]
fn a_job_that_waits_for_a_batch_is_written_after_every_earlier_job() {
    let mut f = Fixture::new();
    [1, 2, 4].into_iter().for_each(|seq| f.create(seq));
    let (jobs, all_earlier) = (Vec::new(), true);
    f.journal.create(3, Prerequisites { jobs, all_earlier });
    f.confirm(2, 11);
    assert_eq!(f.flush(), "");
    f.confirm(1, 12);
    assert_eq!(f.flush(), "write 3 over 0");
}

#[test]
fn a_postponed_job_is_written_when_it_changes_is_needed_or_has_waited_too_long() {
    let postponed = || {
        let mut f = Fixture::new();
        for seq in 1..=3 {
            f.journal.create(seq, Prerequisites::default());
            f.journal.postpone(NOW, seq, 10, 20);
        }
        assert_eq!(f.flush(), "write 3 over 0", "there is room for two");
        f.journal.check_invariants().unwrap();
        f
    };
    let mut f = postponed();
    f.journal.save(2);
    assert_eq!(f.flush(), "write 2 over 0");
    let later = NOW + Duration::from_secs(8);
    f.journal.flush(later, record, &mut f.out);
    assert_eq!(f.requests(), "write 1 over 0");

    let mut f = postponed();
    let (jobs, all_earlier) = (vec![1], false);
    f.journal.create(4, Prerequisites { jobs, all_earlier });
    assert_eq!(f.flush(), "write 1 over 0, write 2 over 0");
}

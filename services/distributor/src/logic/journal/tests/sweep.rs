//! Purging the records of finished jobs, and never that of an unfinished one.

use super::*;

/// Jobs 1 to `jobs` have the revisions 11, 12 and so on, and those in `over` have finished.
fn bucket(jobs: Seq, over: &[Seq]) -> Fixture {
    let mut f = Fixture::new();
    (1..=jobs).for_each(|seq| f.store(seq, RECOVERED + seq));
    over.iter().for_each(|seq| f.forget(*seq));
    f
}

fn purge(only: Option<Seq>, below: u64) -> Purge {
    let block = 0;
    Purge { block, only, below }
}

impl Fixture {
    fn forget(&mut self, seq: Seq) {
        self.journal.discard(seq);
        self.journal.remove(seq);
        self.journal.begin_round();
        self.journal.end_round(NOW, |_| false);
    }

    fn sweep(&mut self, second: u64) -> Vec<Chore> {
        self.journal.check_invariants().unwrap();
        self.journal.sweep(NOW + Duration::from_secs(second))
    }
}

#[test]
fn a_purge_stops_below_the_oldest_live_record_and_is_repeated_until_it_succeeds() {
    let (mut f, wanted) = (bucket(4, &[1, 2]), purge(None, 13));
    for result in [Err(Failed), Ok(())] {
        assert_eq!(f.sweep(0), [Chore::Purge(wanted)]);
        assert_eq!(f.sweep(0), [], "a purge is under way");
        f.journal.on_purged(NOW, wanted, result);
    }
    assert_eq!(f.sweep(60), []);
}

#[test]
fn a_purge_spares_a_record_that_no_round_has_covered_or_that_is_still_needed() {
    let mut f = bucket(3, &[]);
    (1..=2).for_each(|seq| f.journal.discard(seq));
    f.journal.begin_round();
    f.journal.discard(3);
    (1..=3).for_each(|seq| drop(f.journal.remove(seq)));
    assert_eq!(f.sweep(0), []);
    f.journal.end_round(NOW, |seq| seq == 2);
    assert_eq!(f.sweep(0), [Chore::Purge(purge(None, 12))]);
    f.journal.on_purged(NOW, purge(None, 12), Ok(()));
    f.journal.begin_round();
    f.journal.end_round(NOW, |_| false);
    assert_eq!(f.sweep(0), [Chore::Purge(purge(None, 14))]);
}

#[test]
fn a_purge_stops_below_a_revision_that_this_leader_has_not_seen() {
    let mut f = bucket(1, &[1]);
    f.store(2, 13);
    f.forget(2);
    assert_eq!(f.sweep(0), [Chore::Purge(purge(None, 12))]);
}

#[test]
fn a_live_record_that_blocks_several_finished_ones_is_rewritten_after_a_while() {
    let mut f = bucket(3, &[2, 3]);
    assert_eq!(f.sweep(2), []);
    assert_eq!(f.sweep(3), [Chore::Rewrite(1)]);
    f.journal.save(1);
    f.flush();
    f.confirm(1, 14);
    assert_eq!(f.sweep(4), [Chore::Purge(purge(None, 14))]);
}

#[test]
fn records_are_purged_singly_behind_many_live_ones_or_an_unreadable_one() {
    let single = |seq| Chore::Purge(purge(Some(seq), RECOVERED + seq + 1));
    assert_eq!(bucket(3, &[3]).sweep(3), [single(3)]);

    let mut f = bucket(3, &[2, 3]);
    (f.journal).defer(1, JobId::from_seq(1), Operation::Rewrite, &mut f.out);
    f.read(1, Some(entry(11, 1, None)));
    assert_eq!(f.sweep(3), [single(2), single(3)]);
}

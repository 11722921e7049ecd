//! `Journal` alone. Its requests are compared as short lines of text.

mod outbox;
mod recovery;
mod sweep;
mod writes;

use plimsoll_protocol::{FinalState, Finished, JobChange, Timestamp};

use super::*;
use crate::logic::model::{Setting, Stage};

const NOW: Moment = Moment::ZERO;
/// The revision of the last write of the epoch key.
const RECOVERED: u64 = 10;

struct Fixture {
    journal: Journal,
    out: Actions,
    /// The record of the last write that was requested.
    written: Option<Record>,
}

fn event(change: JobChange) -> Arc<JobEvent> {
    let time = Timestamp::from_unix_millis(0);
    Arc::new(JobEvent::new(time, "a".parse().unwrap(), change, None))
}

fn finished(seq: Seq) -> Arc<JobEvent> {
    let finished = Finished::new(seq, "true".into(), FinalState::Succeeded);
    event(JobChange::Finished(Box::new(finished)))
}

/// The journal looks only at a record's writer, which here is another leader.
fn record(seq: Seq) -> Record {
    Record::new(1, JobId::from_seq(seq), Stage::Settled(finished(seq)))
}

fn entry(revision: u64, seq: Seq, record: Option<Record>) -> Entry {
    Entry {
        revision,
        seq: Some(seq),
        record: record.map(Box::new),
        outline: None,
    }
}

fn epoch_key(revision: u64) -> RecoveryInput {
    RecoveryInput::Entry(Entry::decode(revision, None, b""))
}

impl Fixture {
    fn recovering() -> Self {
        let mut out = Actions::new();
        Self {
            journal: Journal::new(Epoch(2), &mut out),
            out,
            written: None,
        }
    }

    fn new() -> Self {
        let mut f = Self::recovering();
        f.finish_recovery();
        f.requests();
        f
    }

    fn finish_recovery(&mut self) {
        for input in [
            RecoveryInput::EpochWritten(RECOVERED - 1),
            RecoveryInput::CaughtUp,
            RecoveryInput::CaughtUp,
            epoch_key(RECOVERED - 1),
            RecoveryInput::EpochWritten(RECOVERED),
            RecoveryInput::Room(None),
        ] {
            self.out.clear();
            assert!(self.journal.on_recovery(&input, &mut self.out));
        }
    }

    /// Checks the invariants, and takes the requests since the last call.
    fn requests(&mut self) -> String {
        self.journal.check_invariants().unwrap();
        let describe = |action| match action {
            Action::Write {
                seq,
                expected,
                record,
            } => {
                self.written = Some(record);
                format!("write {seq} over {expected}")
            }
            Action::Read { seq } => format!("read {seq}"),
            Action::ReadNext { from } => format!("read from {from}"),
            Action::Publish { event, guard, .. } => match guard {
                Some(guard) => format!("publish {} {guard:?}", event.event_type()),
                None => format!("publish {}", event.event_type()),
            },
            Action::ReadEvent(query) => match query.from {
                Some(from) => format!("read {} from {from}", query.event_type),
                None => format!("read last {}", query.event_type),
            },
            Action::Ended(event) => format!("announce {}", event.event_type()),
            Action::Recover(step) => format!("{step:?}"),
            Action::SaveSetting(setting) => format!("save {setting:?}"),
            other => panic!("the journal asked for {other:?}"),
        };
        let lines: Vec<_> = self.out.drain(..).map(describe).collect();
        lines.join(", ")
    }

    fn flush(&mut self) -> String {
        self.journal.flush(NOW, record, &mut self.out);
        self.requests()
    }

    /// Starts a new job's first write, after which its message is to be acknowledged.
    fn create(&mut self, seq: Seq) {
        self.journal.create(seq, Prerequisites::default());
        assert_eq!(self.journal.once_durable(seq, Effect::Ack(seq)), None);
        assert_eq!(self.flush(), format!("write {seq} over 0"));
    }

    /// Confirms a write, and returns the effects that it releases.
    fn confirm(&mut self, seq: Seq, revision: u64) -> Vec<Effect> {
        let progress = (self.journal).on_written(NOW, seq, Ok(revision), &mut self.out);
        let Some(Progress::Durable(effects)) = progress else {
            panic!("{progress:?}");
        };
        effects
    }

    fn store(&mut self, seq: Seq, revision: u64) {
        self.create(seq);
        self.confirm(seq, revision);
    }

    fn read(&mut self, seq: Seq, entry: Option<Entry>) -> Option<Progress> {
        self.journal.on_read(NOW, seq, Ok(entry), &mut self.out)
    }
}

#[test]
fn settings_are_saved_one_at_a_time_and_in_order() {
    let (mut f, cap) = (Fixture::new(), |n| Setting::Cap("k".into(), Some(n)));
    let mut writes = SettingWrites::default();
    writes.push(cap(1), Some(Ticket(7)), &mut f.out);
    writes.push(cap(2), None, &mut f.out);
    assert_eq!(f.requests(), r#"save Cap("k", Some(1))"#);
    assert_eq!(writes.pop(&mut f.out), Some((cap(1), Some(Ticket(7)))));
    assert_eq!(f.requests(), r#"save Cap("k", Some(2))"#);
    assert_eq!(writes.pop(&mut f.out), Some((cap(2), None)));
    assert!(writes.is_idle() && f.out.is_empty());
}

#[test]
fn the_invariants_fail_on_a_corrupted_state() {
    let check = |corrupt: fn(&mut Journal), expected: &str| {
        let mut f = Fixture::new();
        f.create(1);
        f.journal.create(2, Prerequisites::default());
        corrupt(&mut f.journal);
        let error = f.journal.check_invariants().unwrap_err();
        assert!(error.contains(expected), "{error}");
    };
    check(|j| j.due.clear(), "a write that will never come");
    check(|j| j.requests = 0, "an answer to no request");
    check(|j| j.pending.clear(), "will never be written");
    check(|j| j.stored = SeqMap::default(), "has left");
    check(|j| j.followers = [(9, vec![2])].into(), "follows one");
}

//! `Numbering` alone, against a list of messages in place of the stream.

use serde_json::json;

use super::*;
use crate::logic::Record;

const BY: Seq = 2 * GAP;

#[derive(Default)]
struct Fixture {
    numbering: Numbering,
    stream: Submits,
    messages: Vec<Submission>,
    stored: (u64, Checkpoint),
}

fn at(millis: u64) -> Timestamp {
    Timestamp::from_unix_millis(millis)
}

impl Fixture {
    /// The last message to be read had the sequence 5 and the time 100.
    fn after_five_jobs() -> Self {
        let mut f = Self::default();
        f.stream.last_seq = 5;
        f.numbering.saw(5, Some(at(100)));
        assert_eq!(f.run(), "");
        assert!(f.numbering.is_sound());
        f
    }

    fn submit(&mut self, time: u64, payload: &'static str) {
        self.stream.last_seq += 1;
        self.messages.push(Submission {
            seq: self.stream.last_seq,
            time: at(time),
            payload: payload.into(),
            again: false,
            sender: Default::default(),
        });
    }

    /// Answers requests until there are none, and lists the repairs and restarts.
    fn run(&mut self) -> String {
        let (mut out, mut done) = (Actions::new(), Vec::new());
        self.numbering.tick(true);
        loop {
            self.numbering.flush(&mut out);
            match out.pop_front() {
                Some(Action::SaveCheckpoint(expected, checkpoint)) => {
                    assert_eq!(expected, self.stored.0);
                    self.stored = (expected + 1, *checkpoint);
                    self.numbering.on_saved(Ok(expected + 1), &mut out);
                }
                Some(Action::Look { from }) => {
                    let next = self.messages.iter().find(|m| from <= Some(m.seq));
                    self.stream.next = next.filter(|_| from.is_some()).cloned();
                    self.stream.is_empty = self.messages.is_empty();
                    self.numbering.on_looked(Ok(self.stream.clone()), &mut out);
                }
                Some(Action::Repair(repair)) => {
                    match repair {
                        Repair::Advance(seq) => self.stream.last_seq = seq - 1,
                        _ => self.stream.is_closed = repair == Repair::Close,
                    }
                    done.push(format!("{repair:?}"));
                    self.numbering.on_repaired();
                }
                Some(Action::Restart) => {
                    done.push("Restart".into());
                    self.numbering = Numbering::default();
                    self.numbering.restore(self.stored.0, self.stored.1.clone());
                }
                Some(other) => panic!("{other:?}"),
                None => return done.join(", "),
            }
        }
    }
}

#[test]
fn a_stream_that_went_back_is_advanced_before_it_gives_out_more() {
    let mut f = Fixture::after_five_jobs();
    f.stream.last_seq = 0;
    assert_eq!(
        f.run(),
        format!("Close, Restart, Advance({}), Open", BY + 1)
    );
    assert!(f.numbering.is_sound());
}

#[test]
fn messages_that_have_overtaken_the_mark_are_shifted_and_survivors_are_not() {
    let mut f = Fixture::after_five_jobs();
    f.stream.last_seq = 2;
    f.submit(90, "{}");
    for payload in ["{}", r#"{"id": "a"}"#, "{}"] {
        f.submit(200, payload);
    }
    f.numbering.on_new_reader();
    assert!(!f.numbering.may_take());
    assert_eq!(f.run(), "Close, Restart");
    assert!(f.numbering.may_take() && !f.numbering.is_sound());

    let checkpoint = f.numbering.checkpoint();
    let numbers = f.messages.iter().map(|m| checkpoint.number(m.seq, m.time));
    assert!(numbers.eq([3, BY + 4, BY + 5, BY + 6]));
    assert_eq!([3, BY + 5].map(|n| checkpoint.sequence(n)), [3, 5]);

    let job = json!({"command": "true", "after": ["j3", "j4"], "stdin_file": "job:j4/x"});
    let open = json!({"job": job, "kind": "k", "submitted": at(100), "bytes": 1});
    let record = json!({"v": 1, "writer": [1, 1], "id": "j5", "stage": {"open": open}});
    let mut record = Record::decode(record.to_string().as_bytes()).unwrap();
    let digest = record.spec().unwrap().digest();
    checkpoint.rename(5, &mut record);
    let job = record.spec().unwrap();
    assert_eq!((record.id.as_str(), job.digest()), ("j5", digest));
    assert_eq!(
        json!([job.after, job.stdin_file]),
        json!([["j3", "j4-old"], "job:j4-old/x"])
    );

    f.messages.clear();
    assert_eq!(f.run(), format!("Advance({}), Open", BY + 7));
}

#[test]
fn a_stream_that_was_closed_for_nothing_is_opened() {
    let mut f = Fixture::after_five_jobs();
    f.stream.is_closed = true;
    assert_eq!(f.run(), "Open");
}

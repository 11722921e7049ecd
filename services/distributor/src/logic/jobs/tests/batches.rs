//! `after_batch`, and the history of finished jobs by which it is judged.

use super::*;

const J1_FAILED: &str = "it waited for the batch b, in which j1 failed";

fn member(work: &str) -> Value {
    json!({"batch": "b", "work": work})
}

fn dependant() -> Value {
    json!({"after_batch": "b"})
}

impl Fixture {
    /// Reads one round, in which the events have the positions 1, 2 and so on.
    pub(super) fn read_history(&mut self, events: &[Arc<JobEvent>], first_event: u64) {
        self.jobs.on_history(HistoryInput::Begin);
        for (event, position) in events.iter().cloned().zip(1..) {
            self.jobs.on_history(HistoryInput::Event(position, event));
        }
        self.jobs.on_history(HistoryInput::End { first_event });
        self.run();
    }
}

#[test]
fn a_job_waits_for_the_earlier_members_of_a_batch_and_fails_if_there_are_none() {
    let mut f = Fixture::with([dependant(), member("x"), dependant(), member("y")]);
    f.read_history(&[], 1);
    assert_eq!(f.failures(), "1: no earlier job is known in the batch b");
    assert_eq!(f.state(3), &State::Held);
    f.end(2, Succeeded);
    assert_eq!(f.state(3), &State::Queued);
}

#[test]
fn a_failed_member_is_replaced_only_by_the_same_work_submitted_after_its_end() {
    let failures = |work: &str, submitted_after: bool| {
        let mut f = Fixture::with([member("x")]);
        f.read_history(&[], 1);
        if !submitted_after {
            f.submit(member(work));
        }
        f.end(1, Failed);
        if submitted_after {
            f.submit(member(work));
        }
        f.submit(dependant());
        f.end(2, Succeeded);
        (f.failures(), f.state(3) == &State::Queued)
    };
    assert_eq!(failures("x", true), (String::new(), true));
    assert_eq!(failures("x", false), (format!("3: {J1_FAILED}"), false));
    assert_eq!(failures("y", true), (format!("3: {J1_FAILED}"), false));
}

#[test]
fn a_batch_is_not_judged_until_a_member_that_ended_unseen_has_been_read() {
    let failed = Fixture::with([member("x")]).end(1, Failed);
    let mut f = Fixture::with([member("x"), dependant()]);
    f.jobs.on_history(HistoryInput::Begin);
    f.jobs.untrack(1);
    f.jobs.remove(1, false);
    f.jobs.on_history(HistoryInput::End { first_event: 1 });
    f.flush();
    assert!(f.jobs.wants_history(), "the round began too early");
    assert_eq!(f.failures(), "");
    f.read_history(&[failed], 1);
    assert_eq!(f.failures(), format!("2: {J1_FAILED}"));
}

#[test]
fn the_history_keeps_what_the_stream_has_dropped_only_while_a_job_waits_for_it() {
    let mut f = Fixture::with([member("x"), member("y"), dependant(), json!({})]);
    let events = [f.end(1, Failed), f.end(4, Succeeded)];
    f.read_history(&events, 100);
    f.jobs.on_history(HistoryInput::Unused);
    assert_eq!(f.jobs.history().unwrap().jobs().len(), 1);
    f.end(2, Succeeded);
    assert_eq!(f.failures(), format!("3: {J1_FAILED}"));
    f.jobs.on_history(HistoryInput::Unused);
    assert!(f.jobs.history().is_none());
}

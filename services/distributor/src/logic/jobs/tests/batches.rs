//! `after_batch`, and the logs by which it is judged.

use super::*;

const J1_FAILED: &str = "it waited for the batch b, in which j1 failed";

fn member(work: &str) -> Value {
    json!({"batch": "b", "work": work})
}

fn dependant() -> Value {
    json!({"after_batch": "b"})
}

impl Fixture {
    fn store_logs(&mut self) {
        self.jobs.logs_mut().store();
        self.run();
        assert!(self.jobs.logs().is_stored());
    }

    /// The next leader, whose queue is empty.
    fn successor(mut self) -> Self {
        self.store_logs();
        Self {
            pages: self.pages,
            last_seq: self.last_seq,
            ..Self::new()
        }
    }
}

#[test]
fn a_job_waits_for_the_earlier_members_of_a_batch_and_fails_if_there_are_none() {
    let mut f = Fixture::with([dependant(), member("x"), dependant(), member("y")]);
    assert_eq!(f.failures(), "1: no earlier job is known in the batch b");
    assert_eq!(f.state(3), &State::Held);
    f.end(2, Succeeded);
    assert_eq!(f.state(3), &State::Queued);
}

#[test]
fn a_failed_member_is_replaced_only_by_the_same_work_submitted_after_its_end() {
    let failures = |work: &str, submitted_after: bool| {
        let mut f = Fixture::with([member("x")]);
        if !submitted_after {
            f.submit(member(work));
        }
        f.end(1, Failed);
        if submitted_after {
            f.submit(member(work));
        }
        f.submit(dependant());
        f.end(2, Succeeded);
        f.run();
        (f.failures(), f.state(3) == &State::Queued)
    };
    assert_eq!(failures("x", true), (String::new(), true));
    assert_eq!(failures("x", false), (format!("3: {J1_FAILED}"), false));
    assert_eq!(failures("y", true), (format!("3: {J1_FAILED}"), false));
}

#[test]
fn a_batch_is_not_judged_until_a_member_that_ended_unseen_has_been_read() {
    let mut other = Fixture::with([member("x")]);
    other.end(1, Failed);
    let mut f = Fixture::with([member("x"), dependant()]);
    f.pages = other.successor().pages;
    f.jobs.untrack(1);
    f.jobs.remove(1, false);
    f.flush();
    assert_eq!(f.failures(), "");
    f.run();
    assert_eq!(f.failures(), format!("2: {J1_FAILED}"));
}

#[test]
fn a_failure_counts_after_its_page_has_expired_and_a_success_does_no_harm() {
    let failures = |state| {
        let mut f = Fixture::with([member("x"), member("y")]);
        f.end(1, state);
        f.store_logs();
        f.end(2, Succeeded);
        let mut f = f.successor();
        f.expired = 1;
        f.submit(dependant());
        f.run();
        assert_eq!(f.jobs.logs().get("b").unwrap().forgotten.jobs, 1);
        f.failures()
    };
    assert_eq!(failures(Succeeded), "");
    assert!(failures(Failed).contains("no longer remembered did not succeed"));
}

#[test]
fn a_renewal_keeps_the_failure_of_a_batch_that_is_still_open() {
    let mut f = Fixture::with([member("x"), member("y")]);
    f.end(1, Failed);
    f.store_logs();
    f.jobs.review_logs(f.now, true);
    f.store_logs();
    assert_eq!(f.pages[1].earlier.failures, 1);
}

#[test]
fn what_a_leader_without_logs_has_finished_is_imported_before_any_verdict() {
    let failed = Fixture::with([member("x")]).end(1, Failed);
    let mut f = Fixture::new();
    f.jobs.logs_mut().set_imports(true);
    f.deliver(2, dependant());
    f.run();
    assert_eq!(f.failures(), "");
    let end = HistoryInput::End { first_event: 1 };
    for input in [HistoryInput::Begin, HistoryInput::Event(1, failed), end] {
        f.jobs.on_history(input);
    }
    f.run();
    assert_eq!(f.failures(), format!("2: {J1_FAILED}"));
    f.store_logs();
    assert!(f.pages.len() == 1 && !f.jobs.logs().are_complete());
    f.store_logs();
    assert!(f.jobs.logs().are_complete());
}

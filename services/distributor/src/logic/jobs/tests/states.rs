//! One job's way through its states, and what the end of an attempt means for it.

use plimsoll_protocol::{FinishReason, RequeueReason, Resource};
use plimsoll_wire::{Cause, Ended, Measured, StopReason};

use super::*;

fn at(seconds: u64) -> Moment {
    Moment::ZERO + Duration::from_secs(seconds)
}

fn node() -> NodeName {
    "n".parse().unwrap()
}

impl Fixture {
    fn job(&mut self) -> &mut Job {
        self.jobs.open_mut(1).unwrap()
    }

    fn assign(&mut self) -> AttemptId {
        self.jobs.dequeue(1);
        self.job().assign(1, &node(), &"first".parse().unwrap())
    }

    fn requeue(&mut self) {
        self.job().unassign(None, None);
        self.jobs.enqueue(1);
    }

    fn judge(&mut self, cause: Cause) -> Verdict {
        let measured = Measured {
            peak_memory: 100,
            ..Default::default()
        };
        let ended = json!({"attempt": [1, 1], "number": 1, "cause": cause, "measured": measured});
        let ended: Ended = serde_json::from_value(ended).unwrap();
        judge(self.job(), (&node(), &ended), time())
    }
}

#[test]
fn an_assignment_that_never_started_is_not_counted_as_an_attempt() {
    let mut f = Fixture::with([json!({})]);
    let first = f.assign();
    f.job().refund_attempt();
    f.requeue();
    let second = f.assign();
    assert_eq!(f.jobs.current(first), None);
    assert_eq!(f.jobs.current(second).unwrap().number, 1);
    f.end(1, Succeeded);
    assert_eq!((f.jobs.len(), f.jobs.bytes()), (0, 0));
}

#[test]
fn an_orphan_is_reclaimed_only_by_its_own_incarnation_and_else_given_up_on_time() {
    let mut f = Fixture::with([json!({})]);
    let attempt = f.assign();
    f.jobs.orphan(1, true, at(10));
    let mut returns = |name: &str| f.jobs.reclaim_orphans(&node(), &name.parse().unwrap());
    assert_eq!(returns("second"), []);
    assert_eq!(returns("first"), [attempt]);
    assert!(matches!(f.state(1), State::Assigned(_)));

    f.jobs.orphan(1, true, at(20));
    assert_eq!(f.jobs.overdue_orphans(at(19), |_| true), []);
    assert_eq!(f.jobs.overdue_orphans(at(20), |_| false), []);
    assert_eq!(f.jobs.overdue_orphans(at(20), |_| true), [(attempt, true)]);
}

#[test]
fn a_stop_survives_a_change_of_leader_and_its_time_limit_is_never_extended() {
    let mut f = Fixture::with([json!({"deadline": 3})]);
    f.assign();
    assert_eq!(f.jobs.pop_past_deadline(at(2)), None);
    assert_eq!(f.jobs.pop_past_deadline(at(3)), Some(1));
    f.job().begin_stopping(Halt::Deadline);

    let mut successor = Fixture::new();
    successor.inherit(1, &f.record(1));
    assert_eq!(successor.job().state(), f.state(1));

    f.jobs.stop_by(1, at(5));
    f.jobs.stop_by(1, at(9));
    assert_eq!(f.jobs.overdue_stops(at(4)), []);
    assert_eq!(f.jobs.overdue_stops(at(5)), [(1, Halt::Deadline)]);
}

#[test]
fn only_a_waiting_job_sheds_its_body_and_it_keeps_its_state_when_read_again() {
    let mut f = Fixture::with([json!({})]);
    let record = f.job().record(1);
    f.jobs.shed_bodies(1, |_| true);
    assert!(f.jobs.body(1).is_none());
    f.jobs.load(1, record.as_ref());
    assert_eq!(f.state(1), &State::Queued);
    f.assign();
    f.jobs.shed_bodies(1, |_| true);
    assert!(f.jobs.body(1).is_some());
}

#[test]
fn only_a_failure_of_the_job_itself_uses_up_a_retry() {
    let mut f = Fixture::with([json!({"retries": 1})]);
    let evicted = Cause::Stopped(StopReason::Evicted(Resource::Memory));
    for (cause, verdict) in [
        (Cause::Shutdown, Verdict::Requeue(RequeueReason::Shutdown)),
        (evicted, Verdict::Requeue(RequeueReason::Overload)),
        (Cause::Lost, Verdict::Lost),
        (Cause::TimedOut, Verdict::Requeue(RequeueReason::Retry)),
        (Cause::Exited, Verdict::Finish(Outcome::new(Failed))),
    ] {
        assert_eq!(f.judge(cause), verdict);
    }
    assert_eq!(f.jobs.body(1).unwrap().tally.raised.memory, 150);
}

#[test]
fn a_job_fails_after_three_refusals_or_too_many_losses() {
    let mut f = Fixture::with([json!({"max_losses": 1})]);
    let outcome = || Outcome::failed(FinishReason::CannotStart, "no shell".into());
    let mut refuse = || f.judge(Cause::CannotStart("no shell".into()));
    assert_eq!(refuse(), Verdict::TryElsewhere(outcome()));
    assert_eq!(refuse(), Verdict::TryElsewhere(outcome()));
    assert_eq!(refuse(), Verdict::Finish(outcome()));
    assert_eq!([f.job().count_loss(), f.job().count_loss()], [true, false]);
}

#[test]
fn a_growing_queue_displaces_the_bodies_that_were_kept_from_the_last_to_the_first() {
    let mut f = Fixture::new();
    f.jobs.cache_bytes = 10_000;
    let mut kept_after = |jobs: usize| {
        for _ in 0..jobs {
            f.submit(json!({}));
            f.jobs.shed_bodies(f.last_seq, |seq| seq != 1);
            f.jobs.check_invariants().unwrap();
        }
        let kept = (1..=f.last_seq).filter(|seq| f.jobs.body(*seq).is_some());
        kept.collect::<Vec<_>>()
    };
    assert_eq!(kept_after(8), [1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!(kept_after(20), [1, 2, 3]);
    assert_eq!(kept_after(100), [1], "the bucket lacks the first");
}

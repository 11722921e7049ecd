//! Messages as a later release may write them.

use plimsoll_protocol::{
    FinalState, FinishReason, Finished, JobChange, JobEvent, JobSpec,
    api::{Job, JobState},
};
use serde_json::{Value, from_value, json};

fn later_job() -> Value {
    json!({"command": "false", "batch": "b", "colour": "red", "needs": {"tapes": 2}})
}

/// A `finished` with unknown fields at every depth, and with this job under this key.
fn later_event(key: &str, job: Value) -> Value {
    let output = json!({"text": "", "bytes": 0, "truncated": false, "lines": 0});
    json!({
        "v": 1, "time": "2030-01-01T00:00:00Z", "id": "a", "type": "finished", "seq": 7,
        "kind": "false", "state": "failed", "exit_code": 1, "reason": "eclipse", "attempts": 1,
        "stdout": output, "stderr": output, "cost": {"euros": 2},
        "usage": {"wall_seconds": 1, "cpu_seconds": 1, "peak_memory": 1, "joules": 9},
        "outputs": [{"name": "a", "object": "b", "bytes": 1, "mode": 420}],
        "work": {"digest": "0", "last_seq": 7, "round": 2},
        key: job,
    })
}

fn outcome(event: Value) -> Box<Finished> {
    match from_value::<JobEvent>(event).unwrap().change {
        JobChange::Finished(finished) => finished,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_spec_with_unknown_fields_reaches_the_reader_of_a_reply_whole() {
    let event = from_value(later_event("spec", later_job())).unwrap();
    let reply = json!(Job::from_event(event).unwrap());
    let JobState::Finished(done) = from_value::<Job>(reply).unwrap().state else {
        panic!("it has finished");
    };
    assert_eq!(done.state, FinalState::Failed);
    assert_eq!(done.reason, Some(FinishReason::Unknown));
    assert_eq!(done.spec, Some(later_job()));
}

#[test]
fn a_spec_becomes_a_job_only_if_no_field_would_be_lost() {
    let error = outcome(later_event("spec", later_job())).submitted_job();
    assert!(error.unwrap_err().to_string().contains("`colour`"));

    let known = json!({"command": "false", "retries": 2});
    let job = outcome(later_event("spec", known.clone())).submitted_job();
    assert_eq!(json!(job.unwrap()), known);
}

#[test]
fn no_embedded_job_makes_an_outcome_unreadable() {
    for key in ["job", "spec"] {
        for job in [later_job(), json!({"command": 7}), json!([]), json!(null)] {
            let done = outcome(later_event(key, job));
            assert_eq!((done.seq, done.job), (7, None));
        }
    }
}

#[test]
fn a_submitted_job_may_not_have_unknown_fields() {
    for (job, field) in [
        (json!({"command": "true", "colour": "red"}), "`colour`"),
        (json!({"command": "true", "needs": {"tapes": 2}}), "`tapes`"),
    ] {
        let error = JobSpec::parse(job.to_string().as_bytes()).unwrap_err();
        assert!(error.to_string().contains(field), "{error}");
    }
}

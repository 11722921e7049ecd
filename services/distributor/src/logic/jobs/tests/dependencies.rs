//! `after`: which jobs are held, released and failed.

use super::*;

#[test]
fn a_job_is_held_until_the_last_of_its_dependencies_has_succeeded() {
    let mut f = Fixture::with([json!({}), json!({"id": "a"}), json!({"after": ["j1", "a"]})]);
    f.end(2, Succeeded);
    assert_eq!(f.state(3), &State::Held);
    f.end(1, Succeeded);
    assert_eq!(f.state(3), &State::Queued);
}

#[test]
fn a_failure_moves_down_a_chain_one_job_at_a_time_and_reaches_later_dependants() {
    let after = |id: &str| json!({"after": [id]});
    let mut f = Fixture::with([json!({}), after("j1"), after("j2")]);
    f.end(1, Cancelled);
    assert_eq!(f.failures(), "2: it waited for j1, which was cancelled");
    f.end(2, Failed);
    assert_eq!(f.failures(), "3: it waited for j2, which failed");
    f.submit(after("j2"));
    f.run();
    assert_eq!(f.failures(), "4: it waited for j2, which failed");
}

#[test]
fn a_successor_looks_up_what_ended_before_it_and_takes_an_expired_outcome_for_success() {
    let after = |id: &str| json!({"after": [id]});
    let mut before = Fixture::with([json!({}), json!({}), after("j1"), after("j2")]);
    let mut f = Fixture::new();
    (3..=4).for_each(|seq| f.inherit(seq, &before.record(seq)));
    before.end(1, Failed);
    f.endings = before.endings;
    f.flush();
    assert_eq!([f.state(3), f.state(4)], [&State::Held; 2]);
    f.run();
    assert_eq!(f.failures(), "3: it waited for j1, which failed");
    assert_eq!(f.state(4), &State::Queued);
}

#[test]
fn a_record_has_at_least_the_level_of_the_jobs_that_it_waits_for() {
    let mut f = Fixture::new();
    f.level = 7;
    f.submit(json!({"batch": "b"}));
    f.level = 1;
    f.submit(json!({"after": ["j1"]}));
    f.submit(json!({"after": ["j2"]}));
    f.submit(json!({"after_batch": "b"}));
    f.submit(json!({"batch": "b"}));
    f.run();
    let levels = [2, 3, 4, 5].map(|seq| f.record(seq)["v"].clone());
    assert_eq!(levels, [7, 7, 7, 1]);
}

#[test]
fn an_unreadable_record_of_a_later_release_still_holds_its_dependants() {
    let mut f = Fixture::new();
    let stage = json!({"open": {"job": {"batch": "b", "warm": true}}});
    f.inherit(1, &json!({"v": LEVEL + 1, "id": "a", "stage": stage}));
    f.submit(json!({"after": ["a"]}));
    f.submit(json!({"after_batch": "b"}));
    f.run();
    assert_eq!(f.state(1), &State::Unreadable);
    assert_eq!([f.state(2), f.state(3)], [&State::Held; 2]);
    assert_eq!(f.failures(), "");
    assert_eq!(f.record(2)["v"], LEVEL, "this release can read it again");
}

#[test]
fn a_failure_is_needed_until_the_jobs_that_waited_for_it_have_ended() {
    let mut f = Fixture::with([json!({}), json!({"after": ["j1"]})]);
    f.end(1, Failed);
    assert!(f.jobs.is_failing_others(1));
    f.end(2, Failed);
    assert!(!f.jobs.is_failing_others(1) && !f.jobs.is_failing_others(2));
}

#[test]
fn a_job_with_always_waits_for_every_end_and_fails_for_none() {
    let last = json!({"after": ["j1", "j2"], "after_batch": "b", "always": true});
    let mut f = Fixture::with([json!({}), json!({}), json!({"batch": "b"}), last]);
    f.end(1, Failed);
    f.end(3, Cancelled);
    assert_eq!(f.state(4), &State::Held);
    assert!(!f.jobs.is_failing_others(1));
    f.end(2, Succeeded);
    assert_eq!((f.failures().as_str(), f.state(4)), ("", &State::Queued));
}

#[test]
fn inputs_imply_their_unfinished_jobs_and_the_record_says_so() {
    let mut f = Fixture::with([json!({})]);
    f.end(1, Failed);
    f.submit(json!({"id": "a"}));
    f.submit(json!({"batch": "b"}));
    f.submit(
        json!({"inputs": {"v": "job:j1/x", "w": "job:a/x", "x": "job:a/y", "y": "job:batch:b"}}),
    );
    f.run();
    assert_eq!(f.record(4)["stage"]["open"]["job"]["after"], json!(["a"]));
    f.end(2, Succeeded);
    assert_eq!(f.state(4), &State::Held);
    f.end(3, Succeeded);
    assert_eq!(f.state(4), &State::Queued);
}

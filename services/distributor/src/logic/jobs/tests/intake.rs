//! What becomes of a message, and which messages may overtake which.

use super::*;

/// A job that waits for the first `jobs` messages.
fn fan_in(jobs: Seq) -> Value {
    json!({"after": (1..=jobs).map(JobId::from_seq).collect::<Vec<_>>()})
}

/// Starts after `jobs` messages whose jobs have succeeded.
fn after_successes(jobs: Seq) -> Fixture {
    let (mut f, state) = (Fixture::new(), Succeeded);
    let ending = |seq| (JobId::from_seq(seq), Ending { seq, state });
    (f.endings, f.last_seq) = ((1..=jobs).map(ending).collect(), jobs);
    f
}

#[test]
fn an_id_is_taken_by_its_first_job_and_a_redelivery_is_no_duplicate() {
    let mut f = Fixture::with([json!({"id": "a"}), json!({"id": "a"}), json!({})]);
    assert_eq!(f.decided(), "3 admitted, 1 admitted, 2 duplicate");
    f.deliver(1, json!({"id": "a"}));
    assert_eq!(f.decided(), "1 repeat");

    f.end(1, Succeeded);
    f.end(3, Succeeded);
    f.deliver(1, json!({"id": "a"}));
    f.deliver(3, json!({}));
    f.submit(json!({"id": "a"}));
    f.run();
    assert_eq!(f.decided(), "1 repeat, 3 repeat, 4 duplicate");
}

#[test]
fn a_message_in_line_is_decided_once_even_if_another_leader_stores_it_and_it_comes_again() {
    let mut f = Fixture::new();
    f.submit(json!({"id": "a"}));
    f.flush();
    f.inherit(1, &Fixture::with([json!({"id": "a"})]).record(1));
    f.deliver(1, json!({"id": "a"}));
    f.run();
    assert_eq!(f.decided(), "1 repeat");
}

#[test]
fn a_job_that_ends_during_the_look_up_of_its_id_still_owns_the_id() {
    let mut f = Fixture::new();
    f.submit(json!({"id": "a"}));
    f.flush();
    let record = Fixture::with([json!({"id": "a"})]).record(1);
    f.inherit(2, &record);
    f.jobs.load(2, serde_json::from_value(record).ok().as_ref());
    f.end(2, Succeeded);
    // The stream answered before the job ended.
    f.endings.clear();
    f.run();
    assert_eq!(f.decided(), "1 duplicate");
}

#[test]
fn a_bad_message_is_rejected_and_counts_as_taken_in_only_once_acknowledged() {
    let mut f = Fixture::with([
        json!({"id": "a", "colour": "red"}),
        json!({"stdin": "x".repeat(256 << 10)}),
        json!({"after": ["j4"]}),
        json!({}),
    ]);
    let expected = "1 rejected, 2 rejected, 4 admitted, 3 rejected";
    assert_eq!(f.decided(), expected);
    assert!(!f.jobs.intake().has_taken_in(1));
    f.jobs.intake_mut().acknowledge(1, Some(1), &mut f.out);
    assert!(matches!(f.out.pop_front(), Some(Action::Ack { seq: 1 })));
    assert!(f.jobs.intake().has_taken_in(1));
}

#[test]
fn a_dependant_is_overtaken_by_other_jobs_but_not_by_a_message_with_its_id() {
    for dependencies in [1, 1000] {
        let (mut f, mut job) = (after_successes(1000), fan_in(dependencies));
        job["id"] = json!("a");
        f.submit(job);
        f.submit(json!({"id": "a"}));
        f.submit(json!({"id": "b"}));
        f.submit(json!({}));
        assert_eq!(f.decided(), "1004 admitted");
        f.run();
        assert_eq!(f.decided(), "1003 admitted, 1001 admitted, 1002 duplicate");
    }
}

#[test]
fn a_dependant_waits_for_an_earlier_message_whose_id_is_being_looked_up() {
    let mut f = Fixture::new();
    f.submit(json!({"id": "a", "batch": "b"}));
    f.submit(json!({"after_batch": "b"}));
    f.flush();
    assert_eq!(f.decided(), "");
    f.run();
    assert_eq!(f.decided(), "1 admitted, 2 admitted");
}

#[test]
fn a_chain_that_has_used_its_budget_pauses_while_other_jobs_go_on() {
    let mut f = Fixture::with([json!({})]);
    for seq in 1..100 {
        f.submit(json!({"after": [JobId::from_seq(seq)], "stdin": "x".repeat(1000)}));
    }
    f.flush();
    f.decided();
    f.submit(json!({"id": "a"}));
    f.flush();
    f.answer();
    f.flush();
    assert_eq!(f.decided(), "101 admitted");

    let resumes = f.now + Duration::from_millis(5);
    assert_eq!(f.jobs.intake().next_timeout(f.now), Some(resumes));
    f.run();
    assert_eq!(f.jobs.len(), 101);
}

#[test]
fn reading_goes_further_past_jobs_with_dependencies_than_past_jobs_with_ids() {
    let read_until_paused = |job: fn(Seq) -> Value| {
        let mut f = Fixture::with([json!({})]);
        while f.jobs.intake().has_room() {
            f.submit(job(f.last_seq));
        }
        f.jobs.intake().len()
    };
    let (named, dependent) = (
        |n| json!({"id": format!("a{n}")}),
        |_| json!({"after": ["j1"]}),
    );
    assert_eq!(read_until_paused(named), 4096);
    assert_eq!(read_until_paused(dependent), 32_768);
}

#[test]
fn fan_ins_share_their_look_ups_and_have_few_under_way() {
    let mut f = after_successes(1000);
    (0..3).for_each(|_| f.submit(fan_in(1000)));
    let rounds = f.run();
    assert_eq!(f.decided(), "1001 admitted, 1002 admitted, 1003 admitted");
    assert_eq!(rounds.iter().sum::<usize>(), 1000);
    assert_eq!(rounds.iter().max(), Some(&256));
}

#[test]
fn a_fan_in_far_back_in_line_is_kept_as_its_message_and_not_parsed() {
    let (mut f, mut invalid) = (after_successes(10_000), fan_in(10_000));
    (0..8).for_each(|_| f.submit(fan_in(10_000)));
    invalid["colour"] = json!("red");
    f.submit(invalid);
    for _ in 0..30 {
        f.now = f.now + Duration::from_secs(1);
        f.flush();
    }
    assert_eq!(f.decided(), "");
    f.run();
    assert!(f.decided().contains("10009 rejected"));
}

#[test]
fn fan_ins_wait_in_line_while_their_unwritten_bodies_fill_the_memory() {
    let mut f = Fixture::with([json!({})]);
    (0..40).for_each(|_| f.submit(json!({"after": vec!["j1"; 10_000]})));
    for _ in 0..200 {
        f.now = f.now + Duration::from_secs(1);
        f.jobs.intake_mut().begin_flush(f.now);
        while let Some(decision) = f.jobs.next_decision(|_| true, &mut f.out) {
            f.apply(decision);
        }
    }
    assert_eq!(f.jobs.table.cached() >> 20, UNWRITTEN_BYTES >> 20);
    f.run();
    assert_eq!(f.jobs.len(), 41);
}

#[test]
fn a_withdrawn_message_waits_for_nobody_and_makes_no_second_job_in_its_turn() {
    let (mut f, job) = (Fixture::new(), json!({"after": ["j1"]}));
    f.receive(2, job.clone(), Some(Halt::Cancelled));
    f.run();
    assert_eq!(f.decided(), "2 admitted");
    assert!(!f.jobs.intake().has_taken_in(1));
    f.jobs.intake_mut().acknowledge(2, Some(2), &mut f.out);
    assert!(matches!(f.out.pop_back(), Some(Action::Delete { seq: 2 })));
    f.end(2, Cancelled);
    f.endings.clear();
    f.deliver(1, json!({}));
    f.deliver(2, job);
    assert_eq!(f.decided(), "1 admitted, 2 repeat");
}

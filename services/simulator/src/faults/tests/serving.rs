//! Stories about workers, calls and urgent jobs.

use std::time::Duration;

use plimsoll_protocol::JobSpec;

use super::script::{Script, busy, job};
use crate::faults::{
    message::Role,
    plan::{Fault, Step},
    program::{Flaw, GIB, Server},
};

/// A job of so many seconds, whose worker takes 2 s to start.
fn warm(seconds: f64, flaw: Option<Flaw>) -> JobSpec {
    let server = Server {
        start: Duration::from_secs(2),
        memory: GIB,
        flaw,
        ..Server::default()
    };
    let mut job = job(&busy(seconds));
    server.serve(&mut job);
    job
}

#[test]
fn a_worker_saves_the_next_job_its_start_and_goes_after_an_idle_hour() {
    let (mut script, job) = (Script::new(1, 1), warm(1.0, None));
    script.setup.nodes[0].outlasts_workers = true;
    let history = script.submit(1.0, 1, &job).submit(10.0, 1, &job).play();
    history.is(&[
        "3 s: j1 started on n0, attempt 1",
        "4 s: j1 succeeded",
        "10 s: j2 started on n0, attempt 1",
        "11 s: j2 succeeded",
    ]);
    assert_eq!(history.traced("dismisses", 3611.0..3612.0), 1);
}

#[test]
fn a_worker_has_ten_minutes_to_get_ready() {
    let job = warm(1.0, Some(Flaw::Hangs));
    Script::new(1, 1)
        .submit(0.6, 1, &job)
        .play()
        .is(&["601 s: j1 failed"]);
}

#[test]
fn calls_outlast_a_node_and_a_leader_and_leave_nothing() {
    let mut script = Script::new(2, 2);
    for n in 0..200 {
        let mut call = warm(0.05, None);
        call.id = format!("c{n}").parse().ok();
        script.at(1.0 + 0.1 * f64::from(n), Step::Call(Box::new(call)));
    }
    script.strike(6.0, 0, Fault::Crash, 30.0);
    let history = script
        .strike_leader(12.0, Role::Distributor, Fault::Crash, 30.0)
        .play();
    history.is(&[]);
    assert_eq!(history.writes(0.0..f64::MAX), 0);
}

#[test]
fn a_flood_of_calls_is_cut_to_what_fits_their_deadline() {
    // All in one turn of the leader; and one after another, while the node has a backlog.
    for (seconds, gap) in [(0.02, 0.0), (0.002, 0.0001)] {
        let (mut script, mut call) = (Script::new(1, 1), warm(seconds, None));
        script.setup.sluggishness = 1.0;
        script.submit(1.0, 5, &call);
        call.deadline = Some(Duration::from_secs_f64(50.0 * seconds).into());
        for n in 0..300 {
            call.id = format!("c{n}").parse().ok();
            script.at(
                10.0 + gap * f64::from(n),
                Step::Call(Box::new(call.clone())),
            );
        }
        let history = script.play();
        let answered = |words| history.traced(words, 10.0..12.0);
        let (served, refused) = (answered(": succeeded None"), answered("busy: true"));
        assert!(
            served >= 30 && refused >= 220,
            "calls of {seconds} s: {served} were served, and {refused} refused"
        );
    }
}

/// So many calls of `seconds`, `gap` apart from 10 s on, each with a deadline of 5 s.
fn flood(script: &mut Script, seconds: f64, count: u32, gap: f64) {
    let mut call = warm(seconds, None);
    call.deadline = Some(Duration::from_secs(5).into());
    for n in 0..count {
        call.id = format!("c{n}").parse().ok();
        let step = Step::Call(Box::new(call.clone()));
        script.at(10.0 + gap * f64::from(n), step);
    }
}

#[test]
fn a_flood_from_cold_is_cut_once_its_first_call_has_ended() {
    let mut script = Script::new(1, 1);
    flood(&mut script, 0.4, 80, 0.0);
    let history = script.play();
    assert!(history.traced("busy: true", 10.0..13.0) >= 70);
    assert!(history.traced(": succeeded None", 10.0..15.0) >= 5);
}

#[test]
fn a_lasting_flood_keeps_its_worker_busy_with_calls_that_are_answered() {
    // As long as their kind was learned to be, and far longer.
    for learned in [0.4, 0.05] {
        let mut script = Script::new(1, 1);
        script.submit(1.0, 10, &warm(learned, None));
        flood(&mut script, 0.4, 600, 0.05);
        let served = script.play().traced(": succeeded None", 10.0..40.0);
        assert!(served >= 65, "{served} of the 75 that fit were served");
    }
}

#[test]
fn an_urgent_job_does_not_wait_and_the_job_that_it_froze_does_not_time_out() {
    let (mut ordinary, mut urgent) = (job(&busy(10.0)), job(&busy(6.0)));
    ordinary.timeout = Some(Duration::from_secs(11).into());
    (urgent.kind, urgent.urgent) = (Some("urgent".into()), Some(true));
    let mut script = Script::new(1, 1);
    script.setup.nodes[0].offer.max_jobs = None;
    let history = script
        .submit(1.0, 1, &ordinary)
        .submit(3.0, 1, &urgent)
        .play();
    let told = |seconds| history.during(seconds).collect::<Vec<_>>();
    assert_eq!(told(3.0..3.1), ["j2 started on n0, attempt 1"]);
    assert_eq!(told(3.1..13.0), ["j2 succeeded"]);
    assert_eq!(told(13.0..17.0), ["j1 succeeded"]);
}

//! Publishing each event once. A test has one publication.

use plimsoll_protocol::{Attempt, Rejected};

use super::*;

const TICKET: Ticket = Ticket(1);

fn started(attempt: u32) -> Arc<JobEvent> {
    let node = "n".parse().unwrap();
    event(JobChange::Started(Attempt::new(node, attempt)))
}

fn rejected(seq: Seq) -> Arc<JobEvent> {
    event(JobChange::Rejected(Rejected::new(seq, "bad".into())))
}

/// Publishes an event that another leader may have published. Each read gets the next of the
/// `answers`, which are at the positions 10, 20 and so on. Returns the requests.
fn repeat(event: Arc<JobEvent>, answers: &[Option<Arc<JobEvent>>]) -> String {
    let mut f = Fixture::new();
    f.journal.publish(event, true, None, &mut f.out);
    for (answer, n) in answers.iter().zip(1..) {
        let found = answer.as_ref().map(|event| StoredEvent::of(10 * n, event));
        f.journal.on_event_read(TICKET, found, &mut f.out);
    }
    f.requests()
}

#[test]
fn a_failed_publish_is_repeated_only_if_the_stream_lacks_the_event() {
    let (mut f, then) = (Fixture::new(), Some(Effect::Forget(1)));
    (f.journal).publish(finished(1), false, then.clone(), &mut f.out);
    let stored = StoredEvent::of(5, &finished(1));
    for (found, released) in [(None, None), (Some(stored), then)] {
        assert_eq!(f.requests(), "publish finished After(0)");
        let early = f.journal.on_published(TICKET, Err(Failed), &mut f.out);
        assert_eq!((early, &*f.requests()), (None, "read last finished"));
        assert_eq!(f.journal.on_event_read(TICKET, found, &mut f.out), released);
    }
    assert_eq!(f.requests(), "announce finished");
    assert_eq!(f.journal.under_way(), 0);
}

#[test]
fn news_of_an_attempt_is_published_only_if_it_is_newer_and_the_job_has_not_finished() {
    assert_eq!(repeat(started(2), &[Some(started(2))]), "read last started");
    assert_eq!(repeat(started(2), &[Some(started(3))]), "read last started");
    let reads = "read last started, read last finished";
    assert_eq!(repeat(started(2), &[None, Some(finished(1))]), reads);
    assert_eq!(
        repeat(started(2), &[Some(started(1)), None]),
        format!("{reads}, publish started After(10)")
    );
}

#[test]
fn an_outcome_becomes_a_duplicate_if_another_job_has_finished_under_its_id() {
    assert_eq!(
        repeat(finished(2), &[Some(finished(1)), None]),
        r#"read last finished, read last duplicate, publish duplicate Once("a.2")"#
    );
}

#[test]
fn a_rejection_is_searched_for_among_all_those_of_its_id() {
    let reads = "read last rejected, read rejected from 1, read rejected from 21";
    let search = |third| repeat(rejected(2), &[Some(rejected(3)), Some(rejected(1)), third]);
    let (found, missing) = (search(Some(rejected(2))), search(None));
    assert_eq!(found, format!("{reads}, announce rejected"));
    assert_eq!(missing, format!(r#"{reads}, publish rejected Once("a.2")"#));
}

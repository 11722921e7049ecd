use plimsoll_wire::registry::Target;

use super::{Occasion::*, *};

const NOW: Duration = Duration::ZERO;

fn at(seconds: u64) -> Moment {
    Moment::ZERO + Duration::from_secs(seconds)
}

fn id(job: &str) -> JobId {
    job.parse().unwrap()
}

fn subscriber(job: &str, owner: &str, sites: &[(Occasion, &str)]) -> Subscriber {
    let target = |(occasion, site): &(Occasion, &str)| {
        let (site, url) = (site.to_string(), format!("{site}/{occasion:?}"));
        (*occasion, Target { site, url })
    };
    Subscriber {
        job: id(job),
        request: "r".into(),
        owner: owner.parse().unwrap(),
        base: String::new(),
        targets: sites.iter().map(target).collect(),
    }
}

/// With a subscriber to the job `j`.
fn owed(sites: &[(Occasion, &str)]) -> Owed {
    let mut owed = Owed::default();
    owed.adopt(at(0), subscriber("j", "ann", sites), 0, NOW);
    owed
}

fn take(owed: &mut Owed, now: u64, limit: usize) -> Result<Vec<String>, Option<Moment>> {
    let site = "a".into();
    let taken = owed.take(at(now), &Take { site, limit })?;
    Ok(taken.into_iter().map(|call| call.target.url).collect())
}

fn report(owed: &mut Owed, now: u64, occasion: Occasion, again: bool) -> Heard {
    let (job, request) = (id("j"), "r".into());
    owed.report(
        at(now),
        &Tried {
            job,
            request,
            occasion,
            again,
        },
    )
}

#[test]
fn a_subscriber_hears_once_that_its_job_runs_and_then_of_its_end() {
    let mut owed = owed(&[(Running, "a"), (Succeeded, "a"), (Failed, "a")]);
    assert_eq!(take(&mut owed, 0, 9), Err(None));
    owed.see(at(1), &id("j"), Sight::Running);
    assert_eq!(take(&mut owed, 1, 9).unwrap(), ["a/Running"]);
    assert_eq!(report(&mut owed, 1, Running, false), Heard::Start);
    owed.see(at(2), &id("j"), Sight::Running);
    assert_eq!(take(&mut owed, 2, 9), Err(None));
    owed.see(at(3), &id("j"), Sight::Ended(Succeeded, NOW));
    assert_eq!(take(&mut owed, 3, 9).unwrap(), ["a/Succeeded"]);
    assert_eq!(report(&mut owed, 3, Succeeded, false), Heard::End);
    assert!(owed.is_idle() && owed.held.is_empty());
}

#[test]
fn the_end_replaces_a_call_that_waits_and_follows_one_under_way_to_its_own_site() {
    for (site, is_taken, follows) in [("a", false, false), ("a", true, true), ("b", true, false)] {
        let mut owed = owed(&[(Running, site), (Failed, "a")]);
        owed.see(at(0), &id("j"), Sight::Running);
        let (site, limit) = (site.into(), is_taken.into());
        assert_eq!(owed.take(at(0), &Take { site, limit }).is_ok(), is_taken);
        owed.see(at(1), &id("j"), Sight::Ended(Failed, NOW));
        if follows {
            assert_eq!(take(&mut owed, 1, 9), Err(Some(at(20))));
            report(&mut owed, 2, Running, true);
        }
        assert_eq!(take(&mut owed, 2, 9).unwrap(), ["a/Failed"]);
        report(&mut owed, 2, Running, true);
        assert_eq!(take(&mut owed, 2, 9), Err(Some(at(22))));
    }
}

#[test]
fn tries_follow_ever_later_for_an_hour_and_a_lease_lapses() {
    let mut owed = owed(&[(Failed, "a")]);
    owed.see(at(0), &id("j"), Sight::Ended(Failed, NOW));
    let mut tries = Vec::new();
    for now in 0..4000 {
        owed.review(at(now), 9);
        if take(&mut owed, now, 9).is_ok() {
            tries.push(now);
            // The first gateway dies, and the others report twice.
            for _ in 0..if now == 0 { 0 } else { 2 } {
                report(&mut owed, now, Failed, true);
            }
        }
    }
    assert_eq!(
        tries[..12],
        [0, 20, 21, 23, 27, 35, 51, 83, 147, 275, 531, 831]
    );
    assert_eq!((tries.last(), owed.spent(9).len()), (Some(&3531), 1));
}

#[test]
fn a_subscriber_goes_if_its_job_never_appears_or_ends_otherwise_than_it_asked() {
    let old_rejection = Sight::Rejected(Duration::from_secs(900));
    for sight in [Sight::Absent, old_rejection, Sight::Waiting] {
        let mut owed = owed(&[(Failed, "a")]);
        for now in [1, 181] {
            assert_eq!(owed.review(at(now - 1), 9), []);
            assert_eq!(owed.review(at(now), 9), [id("j")]);
            owed.see(at(now), &id("j"), sight);
        }
        assert_eq!(owed.spent(9).is_empty(), sight == Sight::Waiting);
    }
    let mut owed = owed(&[(Succeeded, "a")]);
    owed.see(at(1), &id("j"), Sight::Rejected(NOW));
    assert_eq!(owed.spent(9), [(id("j"), "r".into())]);
    owed.removed(1);
    assert!(owed.is_idle() && owed.held.is_empty());
}

#[test]
fn only_the_named_sites_callbacks_are_taken() {
    let mut owed = Owed::default();
    for (now, site) in (0..).zip(["c", "a", "a", "a", "b"]) {
        let job = format!("job{now}");
        owed.adopt(at(now), subscriber(&job, "ann", &[(Failed, site)]), 0, NOW);
        owed.see(at(now), &id(&job), Sight::Ended(Failed, NOW));
    }
    assert_eq!(take(&mut owed, 9, 2).unwrap(), ["a/Failed", "a/Failed"]);
    assert_eq!(take(&mut owed, 9, 9).unwrap(), ["a/Failed"]);
}

#[test]
fn an_owner_gets_half_of_what_the_others_leave() {
    let mut owed = Owed::default();
    let mut add = |owner: &str, n| {
        let new = subscriber(&format!("{owner}{n}"), owner, &[(Failed, "a")]);
        owed.admit(at(0), new, 1, 8 * LEAST_BYTES)
    };
    let got = ["a", "b", "c"].map(|owner| (0..).take_while(|n| add(owner, *n).is_ok()).count());
    assert_eq!(got, [4, 2, 1]);
    assert_eq!(add("a", 0), Ok(()));
    assert_eq!(add("a", 9), Err(NoRoom::ForOwner));
    assert_eq!(add("d", 0), Err(NoRoom::ForAnyone));
}

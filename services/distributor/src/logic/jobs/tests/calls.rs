//! The limits on calls.

use plimsoll_protocol::JobSpec;
use plimsoll_wire::{Epoch, PoolId};

use super::*;
use crate::logic::{Ticket, jobs::calls::Calls};

/// Opens calls until one is refused.
fn flood(calls: &mut Calls, kind: &str, bytes: u32) -> Vec<Seq> {
    let open = || {
        let caller = Caller::Client(Ticket(0), None);
        (calls.has_room(kind, bytes)).then(|| calls.open(Moment::ZERO, caller, kind.into(), bytes))
    };
    iter::from_fn(open).collect()
}

#[test]
fn a_kind_takes_half_of_the_room_that_the_others_leave() {
    let mut calls = Calls::new(Epoch(1));
    let large = flood(&mut calls, "large", 1 << 20);
    assert_eq!(large.len(), 64);
    assert_eq!(flood(&mut calls, "small", 100).len(), 5000);
    assert!(calls.has_room("third", 100));
    for seq in large {
        calls.close(seq);
    }
    assert_eq!(flood(&mut calls, "small", 100).len(), 5001);
    calls.check_invariants().unwrap();
}

#[test]
fn a_kept_worker_that_cannot_start_is_told_of_once_a_minute() {
    let mut calls = Calls::new(Epoch(1));
    let [one, other] = ["one", "other"].map(|program| {
        let job = json!({"command": [program], "warm": true}).to_string();
        Caller::Primer(
            PoolId::of(
                &JobSpec::parse(job.as_bytes()).unwrap(),
                &Default::default(),
            )
            .unwrap(),
        )
    });
    let at = |seconds| Moment::ZERO + Duration::from_secs(seconds);
    let told = (0..150).filter(|second| calls.may_tell_failure(at(*second), &one));
    assert_eq!(told.collect::<Vec<_>>(), [0, 60, 120]);
    assert!(calls.may_tell_failure(at(150), &other));
}

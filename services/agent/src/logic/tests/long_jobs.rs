//! Grace, checkpoints, and attempts that are not movable.

use super::{workers::warm, *};

fn with_grace(number: u64, seconds: u64) -> Assignment {
    let mut job = job(number);
    job.launch.grace = Some(Seconds(Duration::from_secs(seconds)));
    job
}

fn pinned(mut job: Assignment) -> Assignment {
    (job.launch.exclusive, job.launch.pinned) = (true, true);
    job
}

impl Rig {
    fn lose_lease(&mut self) {
        self.connected = false;
        self.wait(LEASE.as_millis() as u64);
        self.connected = true;
        self.settle();
        self.wait(2000);
    }

    /// With a lease that was asked for so long ago.
    fn let_go_on(&mut self, job: u64, ago: Duration) {
        self.link.poke();
        let asked = Moment::ZERO + (self.now.since(Moment::ZERO) - ago);
        let orders = ToNode {
            v: WIRE_VERSION,
            incarnation: "one".parse().unwrap(),
            session: self.session,
            frame: self.link.poll_frame(self.now).unwrap(),
            lease: Some(LeaseGrant {
                asked,
                length: LEASE,
            }),
            resume: vec![id(job)],
        };
        self.input(Input::Orders(orders));
    }
}

#[test]
fn a_leaving_agent_waits_for_a_grace_and_goes_on_beating() {
    let mut rig = Rig::new();
    rig.start(with_grace(1, 60));
    rig.input(Input::Shutdown);
    rig.heartbeats.clear();
    rig.wait(59_900);
    assert_eq!(take(&mut rig.signals), [(1, Signal::Terminate)]);
    assert!(rig.quit.is_none() && rig.heartbeats.len() > 100);
    rig.wait(100);
    assert_eq!(rig.signals, [(1, Signal::Kill)]);
}

#[test]
fn an_eviction_for_memory_waits_only_while_the_node_can() {
    let mut rig = Rig::new();
    rig.start(job(1));
    rig.start(with_grace(2, 60));
    (rig.tree(1).memory, rig.tree(2).memory) = (50 * UNIT, 46 * UNIT);
    rig.wait(5000);
    assert_eq!(take(&mut rig.signals).last(), Some(&(2, Signal::Terminate)));
    rig.tree(1).memory = 53 * UNIT;
    rig.wait(600);
    assert_eq!(rig.signals, [(2, Signal::Kill)]);
    rig.end(2, End::Stopped);
    assert_eq!(rig.cause(2), evicted(Resource::Memory));
}

#[test]
fn no_other_job_is_evicted_for_the_disk_of_a_checkpoint_that_is_being_stored() {
    let mut rig = Rig::new();
    for number in 1..=3 {
        let mut job = job(number);
        job.launch.checkpoint = Some("state".into());
        rig.start(job);
        rig.tree(number).disk = 32 * UNIT;
    }
    rig.wait(3000);
    assert_eq!(rig.signals.last(), Some(&(3, Signal::Terminate)));
    rig.foreign.disk = rig.jobs.remove(&3).unwrap().0.disk;
    rig.wait(10_000);
    assert!(
        rig.signals
            .iter()
            .all(|(job, signal)| *job == 3 || *signal == Signal::Freeze)
    );
}

#[test]
fn a_large_movable_job_goes_before_a_small_one_that_is_not() {
    let mut rig = Rig::new();
    rig.start(job(1));
    rig.start(pinned(job(2)));
    (rig.tree(1).memory, rig.tree(2).memory) = (94 * UNIT, 5 * UNIT);
    rig.wait(1000);
    assert_eq!(rig.signals, [(1, Signal::Kill)]);
}

#[test]
fn a_checkpoint_is_dropped_only_when_no_attempt_will_follow() {
    use StopReason::*;
    let mut rig = Rig::new();
    for (number, reason) in (1..).zip([
        Drain,
        Evicted(Resource::Disk),
        Cancelled,
        Deadline,
        Superseded,
    ]) {
        let mut job = job(number);
        job.launch.checkpoint = Some("state".into());
        rig.start(job);
        rig.order(Order::Stop(id(number), reason));
    }
    rig.order(Order::Stop(id(1), Cancelled));
    assert_eq!(rig.dropped_checkpoints, [3, 4, 5, 1]);
}

#[test]
fn a_pinned_attempt_outlasts_its_lease_frozen_until_it_is_named_with_a_valid_one() {
    let mut rig = Rig::new();
    let mut movable = pinned(job(1));
    movable.launch.pinned = false;
    for job in [movable, pinned(job(2)), pinned(job(3))] {
        rig.start(job);
    }
    rig.lose_lease();
    let expected = [(1, Signal::Kill), (2, Signal::Freeze), (3, Signal::Freeze)];
    assert_eq!(take(&mut rig.signals), expected);
    rig.end(1, End::Stopped);
    assert!(rig.ended(1).unwrap().lapsed);
    let (_, asking) = (rig.frames.iter().rfind(|(_, f)| f.lease_asked.is_some())).unwrap();
    assert_eq!(asking.lapsed, [id(2), id(3)]);

    rig.let_go_on(2, LEASE);
    assert!(rig.signals.is_empty());
    rig.let_go_on(2, Duration::ZERO);
    rig.order(Order::Stop(id(3), StopReason::Superseded));
    assert_eq!(rig.signals, [(2, Signal::Resume), (3, Signal::Kill)]);
    rig.input(Input::Host(Event::Reset));
    assert!(!rig.ended(2).unwrap().lapsed);
}

#[test]
fn a_lapse_freezes_a_pinned_worker_that_has_a_job_and_kills_one_that_has_none() {
    let mut rig = Rig::new();
    for pool in [1, 2] {
        rig.start(pinned(warm(pool, pool)));
        rig.get_ready(100, 1);
    }
    rig.answer(1, 10);
    let [idle, busy] = [WORKER + 1, WORKER + 2];
    for worker in [idle, busy] {
        rig.input(Input::Host(Event::Lapsed(id(worker))));
    }
    rig.let_go_on(2, Duration::ZERO);
    let expected = [
        (idle, Signal::Kill),
        (busy, Signal::Freeze),
        (busy, Signal::Resume),
    ];
    assert_eq!(rig.signals, expected);
}

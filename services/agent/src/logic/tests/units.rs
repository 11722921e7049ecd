//! Counted resources: who holds each unit, and when it passes on.

use plimsoll_protocol::{
    Size,
    api::{Capacity, Gpu},
};

use super::{workers::warm, *};

fn with_gpus(count: u32) -> Rig {
    Rig::offering(Offer {
        resources: [("gpu".into(), count)].into(),
        ..Offer::default()
    })
}

fn holding(mut job: Assignment, resource: &str, count: u32) -> Assignment {
    job.launch.resources.insert(resource.into(), count);
    job
}

impl Rig {
    fn gpus(&self, job: u64) -> &str {
        &self.env[&job]["CUDA_VISIBLE_DEVICES"]
    }

    fn with_idle_worker(gpus: u32) -> Self {
        let mut rig = with_gpus(gpus);
        rig.start(holding(warm(1, 1), "gpu", 1));
        rig.get_ready(100, 1);
        rig.answer(1, 10);
        rig
    }
}

#[test]
fn a_unit_has_one_holder_until_its_tree_is_gone() {
    let mut rig = with_gpus(3);
    let mut without = holding(job(5), "mat-lab", 2);
    (without.launch.env).insert("CUDA_VISIBLE_DEVICES".into(), "0".into());
    for (number, count) in [(1, 1), (2, 2), (3, 1), (4, 1)] {
        rig.start(holding(job(number), "gpu", count));
    }
    rig.start(without);
    assert_eq!([1, 2, 5].map(|job| rig.gpus(job)), ["0", "1,2", ""]);
    assert_eq!(rig.env[&5]["PLIMSOLL_RESOURCE_MAT_LAB"], "2");
    rig.order(Order::Stop(id(1), StopReason::Cancelled));
    assert_eq!(rig.running(), [1, 2, 5]);
    rig.end(1, End::Stopped);
    assert_eq!(rig.env[&3]["PLIMSOLL_RESOURCE_GPU"], "0");
    rig.wait(1000);
    assert!(rig.returned(4, ReturnReason::NoSlot));
    assert_eq!(rig.loads.last().unwrap().taken, [("gpu".into(), 3)].into());
}

#[test]
fn an_idle_workers_unit_passes_on_once_it_has_exited() {
    let mut rig = Rig::with_idle_worker(2);
    let mut hasty = holding(job(3), "gpu", 1);
    hasty.launch.timeout = Some(Seconds(Duration::from_secs(1)));
    rig.start(holding(job(2), "gpu", 1));
    assert_eq!((rig.gpus(2), rig.dismissed.len()), ("1", 0));
    rig.start(hasty);
    rig.wait(1500);
    assert_eq!(
        (rig.running(), &rig.dismissed),
        (vec![2, WORKER + 1], &vec![1])
    );
    rig.end(WORKER + 1, End::ByItself);
    rig.wait(900);
    assert_eq!((rig.gpus(3), rig.signals.len()), ("0", 0));
}

#[test]
fn a_start_that_waits_for_a_unit_can_be_stopped() {
    for waiting in [job(2), warm(2, 2)] {
        let mut rig = Rig::with_idle_worker(1);
        rig.start(holding(waiting, "gpu", 1));
        rig.order(Order::Stop(id(2), StopReason::Drain));
        assert_eq!(rig.cause(2), Some(Cause::Stopped(StopReason::Drain)));
        rig.end(WORKER + 1, End::ByItself);
        assert!(rig.running().is_empty());
    }
}

#[test]
fn a_last_job_keeps_its_slot_and_its_result_until_its_worker_has_exited() {
    let mut rig = Rig::new();
    for number in [1, 2] {
        let mut job = holding(warm(number, 1), "licence", 1);
        (job.slots, job.launch.warm.as_mut().unwrap().last) = (1, true);
        rig.start(job);
    }
    let worker = rig.get_ready(100, 1);
    rig.answer(1, 10);
    rig.order(Order::Stop(id(1), StopReason::Drain));
    assert_eq!((rig.cause(1), rig.running()), (None, vec![worker]));
    rig.end(worker, End::ByItself);
    assert!(rig.ended(1).unwrap().succeeded());

    rig.order(Order::Stop(id(2), StopReason::Cancelled));
    assert_eq!(
        (rig.cause(2), &rig.signals),
        (None, &vec![(worker + 1, Signal::Kill)])
    );
    rig.end(worker + 1, End::Stopped);
    assert_eq!(rig.cause(2), Some(Cause::Stopped(StopReason::Cancelled)));
}

#[test]
fn a_gpus_figures_are_its_holders() {
    let mut rig = with_gpus(2);
    let read = |rig: &mut Rig, used, busy| {
        let memory = Capacity::new(Size(100), Size(used));
        let gpu = |unit: &str| Gpu::new(unit.into(), "model".into(), memory, busy);
        rig.input(Input::Host(Event::Gpus(vec![gpu("0"), gpu("1")])));
    };
    read(&mut rig, 99, 1.0);
    rig.start(holding(job(1), "gpu", 1));
    rig.wait(1000);
    read(&mut rig, 40, 0.5);
    rig.wait(1000);
    rig.end(1, End::ByItself);
    let used = rig.ended(1).unwrap().measured.gpu.unwrap();
    assert_eq!((used.peak_memory, used.busy_seconds), (40, 1.0));
    assert_eq!(rig.loads.last().unwrap().gpus.len(), 2);
    rig.wait(5000);
    assert!(rig.loads.last().unwrap().gpus.is_empty());
}

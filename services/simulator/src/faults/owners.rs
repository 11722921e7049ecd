//! What some runs have on top of their workload: owners with limits, services, counted resources, and jobs
//! with `grace`, a `checkpoint` or `movable: false`.

use std::time::Duration;

use fastrand::Rng;
use plimsoll_distributor::logic::{BatchRules, Setting};
use plimsoll_protocol::{GPU, JobSpec, OwnerName, ServiceRef, api::Limits};
use plimsoll_wire::{Login, Sender};

use super::{
    chance::Chance,
    plan::{Setup, Step},
    workload::{BATCHES, CANARY},
};

/// As in [`super::serving`].
const STREAM: u64 = 0x0b1e_2500;
const SHARE: f64 = 0.3;

/// A resource that has a pool, of the same size throughout a run.
pub(super) const LICENCE: &str = "licence";
/// An owner whose `max_running` is the same throughout a run, and one whose limits change.
pub(super) const CAPPED: &str = "capped";
const CHANGING: &str = "changing";
/// These may have a job rejected: the first for its `max_queued`, and the second as a user's login.
const LIMITED: &str = "limited";
const USER: &str = "user";

fn name(owner: &str) -> OwnerName {
    OwnerName::from_user_name(owner)
}

/// The login by which a job comes.
pub(super) fn sender(job: &JobSpec) -> Sender {
    Sender {
        login: (job.owner.clone().filter(|owner| owner.as_str() == USER)).map(Login::User),
        header: None,
    }
}

pub(super) fn may_be_rejected(job: &JobSpec) -> bool {
    let has_limit = |owner: &OwnerName| [LIMITED, USER].contains(&owner.as_str());
    (job.owner.iter()).any(|owner| job.service.is_some() || has_limit(owner))
}

pub(super) fn add(seed: u64, setup: &mut Setup, steps: &mut Vec<(Duration, Step)>) {
    let rng = &mut Rng::with_seed(seed ^ STREAM);
    if !rng.chance(SHARE) {
        return;
    }
    let (least_gpus, licences) = (rng.u32(1..=2), rng.u32(1..=3));
    for node in &mut setup.nodes {
        (node.offer.resources).insert(GPU.into(), rng.u32(least_gpus..=3));
    }
    let (mut capped, mut limited) = (Limits::default(), Limits::default());
    (capped.max_running, limited.max_queued) = (Some(rng.u32(1..=2)), Some(rng.u32(1..=4)));
    let mut one_at_once = BatchRules::new(BATCHES[0]);
    one_at_once.max_running = Some(1);
    setup.stored = vec![
        Setting::Pool(LICENCE.into(), Some(licences)),
        Setting::Batch(one_at_once),
        Setting::Owner(name(CAPPED), capped),
        Setting::Owner(name(LIMITED), limited),
    ];
    let [owned, holding, long] = [(); 3].map(|()| rng.pick(&[0.0, 0.3, 0.9]));
    let has_rejections = rng.bool();
    let services = &mut Rng::with_seed(!seed ^ STREAM);
    let served = services.pick(&[0.0, 0.5, 1.0]);
    let mut change = |job: &mut JobSpec, is_call: bool| {
        if job.kind.as_deref() == Some(CANARY) {
            return;
        }
        // The checker works out what a job waits for when it is submitted, so none may name one that
        // could be rejected.
        job.after.retain(|id| !has_rejections || id.seq().is_none());
        let is_plain =
            has_rejections && job.id.is_none() && (job.batch.is_none() || job.after.is_empty());
        let owners = &[CAPPED, CHANGING, "other", LIMITED, USER][..if is_plain { 5 } else { 3 }];
        job.owner = rng.chance(owned).then(|| name(rng.pick(owners)));
        let may_serve = is_call || job.owner.iter().all(|it| is_plain && it.as_str() != USER);
        if may_serve && services.chance(served) {
            job.service = Some(Box::new(ServiceRef::new(services.pick(&["a", "b"]).into())));
        }
        for (resource, most) in [(GPU, least_gpus), (LICENCE, licences)] {
            if rng.chance(holding / 2.0) {
                job.resources.insert(resource.into(), rng.u32(1..=most));
            }
        }
        job.grace = rng.chance(long / 2.0).then(|| rng.between(0.0, 6.0).into());
        job.checkpoint = rng.chance(long / 2.0).then(|| "state".into());
        job.movable = rng.chance(long).then_some(false);
    };
    for (_, step) in steps.iter_mut() {
        match step {
            Step::Submit(message) if let Ok(mut job) = JobSpec::parse(message.as_bytes()) => {
                change(&mut job, false);
                *message = serde_json::to_string(&job).expect("plain data");
            }
            Step::Call(job) => change(job, true),
            _ => {}
        }
    }
    let times: Vec<_> = steps.iter().map(|(at, _)| *at).collect();
    for _ in 0..rng.u32(..4) {
        let mut limits = Limits::default();
        limits.weight = rng.pick(&[0.1, 1.0, 10.0]);
        limits.max_running = rng.pick(&[None, Some(0), Some(1)]);
        limits.max_priority = rng.pick(&[None, Some(-1)]);
        steps.push((
            rng.pick(&times),
            Step::Set(Setting::Owner(name(CHANGING), limits)),
        ));
    }
}

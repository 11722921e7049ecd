//! A class: jobs that placement cannot tell apart, so that only the first of them need be tried.

use std::sync::Arc;

use plimsoll_protocol::{Counts, GPU, Labels, NodeName, Resource};
use plimsoll_wire::{Levels, Offer, PoolId, Resources, WARM_LEVEL, Warm};

use super::{Avoided, Body, Call, KindName, Machine, PerResource, RESOURCES, Trial};

/// Sizes within about 4 % of each other share a class.
const STEPS_PER_DOUBLING: f64 = 8.0;
/// A job that outgrew a node needs one that is at least this many times as large.
const LARGER: f64 = 1.02;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClassKey {
    pub kind: KindName,
    pub priority: i32,
    pub urgent: bool,
    /// Set if it is warm.
    pub pool: Option<PoolId>,
    pub call: Option<Call>,
    size_step: Option<i32>,
    /// A floor under its estimate, from its evictions.
    raised: PerResource<u64>,
    pub constraints: Constraints,
    pub trial: Option<Trial>,
    pub mobility: Mobility,
    /// Set for a retry that another node could take.
    pub avoided: Option<Avoided>,
    /// Its batch, if that has a cap. Other batches share their classes.
    pub capped_batch: Option<Arc<str>>,
}

/// What a cap on running jobs is set on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Capped {
    Kind(Arc<str>),
    Batch(Arc<str>),
}

/// What it costs a job to be stopped and started elsewhere.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mobility {
    Restarts,
    /// It has a checkpoint.
    Resumes,
    /// It is not `movable`.
    Pinned,
}

/// Which nodes a job may run on at all, however empty they are.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Constraints {
    /// In steps of [`unit`].
    needs: PerResource<u64>,
    outgrew: PerResource<u64>,
    pub requires: Labels,
    pub resources: Counts,
    /// Whether it came by its owner's own login.
    is_vouched: bool,
    refused_by: Vec<NodeName>,
    /// The lowest level of agent that understands the job.
    pub level: u32,
}

/// Which constraint a node fails. They are checked in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unsuitable {
    Labels,
    Resources,
    /// The node is for jobs with certain labels or resources.
    Reserved,
    /// The node has no account to run it as.
    NoLogin,
    TooSmall,
    /// The job could not start there.
    Refused,
    /// Its agent does not know a field of the job.
    Outdated,
}

/// How many whole steps make one CPU or one byte. A key must be comparable, which a float is not.
fn unit(resource: Resource) -> f64 {
    match resource {
        Resource::Cpu => 1000.0,
        _ => 1.0,
    }
}

fn step(amount: f64) -> f64 {
    amount.max(f64::MIN_POSITIVE).log2() * STEPS_PER_DOUBLING
}

fn amount(step: f64) -> f64 {
    (step / STEPS_PER_DOUBLING).exp2()
}

impl ClassKey {
    pub(crate) fn of(body: &Body) -> Self {
        let round_up = |bytes: u64| match bytes {
            0 => 0,
            _ => amount(step(bytes as f64).ceil()) as u64,
        };
        Self {
            kind: body.kind.clone(),
            priority: body.job.priority,
            urgent: body.job.urgent == Some(true),
            pool: PoolId::of(&body.job, &body.owner),
            call: body.call,
            size_step: body.size().map(|size| step(size).round() as i32),
            raised: PerResource::from_fn(|r| round_up(body.tally.raised.get(r))),
            constraints: Constraints::of(body),
            trial: body.trial(),
            mobility: match (body.job.is_movable(), &body.job.checkpoint) {
                (false, _) => Mobility::Pinned,
                (true, Some(_)) => Mobility::Resumes,
                (true, None) => Mobility::Restarts,
            },
            avoided: None,
            capped_batch: None,
        }
    }

    /// The caps that it would be under: those of both its kind's names, and its batch's.
    pub(crate) fn caps(&self) -> impl Iterator<Item = Capped> {
        let kinds = [&self.kind.name].into_iter().chain(&self.kind.alias);
        let batch = self.capped_batch.iter().cloned().map(Capped::Batch);
        kinds.cloned().map(Capped::Kind).chain(batch)
    }

    /// A warm probe is one too.
    pub(crate) fn is_primer(&self) -> bool {
        self.only_primes() || self.is_probe() && self.pool.is_some()
    }

    /// Nobody waits for its jobs, so no other job is held back for them.
    pub(crate) fn only_primes(&self) -> bool {
        self.call == Some(Call::Primer)
    }

    pub(crate) fn is_probe(&self) -> bool {
        self.call == Some(Call::Probe)
    }

    /// The pool of which its job would occupy a worker. A primer only adds one.
    pub(crate) fn served_by(&self) -> Option<PoolId> {
        self.pool.filter(|_| !self.is_primer())
    }

    pub(crate) fn warm(&self, pools: &Counts) -> Option<Warm> {
        Some(Warm {
            pool: self.pool?,
            kind: self.kind.name.clone(),
            primer: self.is_primer(),
            impatient: false,
            last: self
                .constraints
                .resources
                .keys()
                .any(|name| pools.contains_key(name)),
        })
    }

    pub(crate) fn size(&self) -> Option<f64> {
        self.size_step.map(|step| amount(step.into()))
    }

    /// The least that such a job counts as, whatever its kind is known to use.
    pub(crate) fn floor(&self, resource: Resource) -> f64 {
        let raised = self.raised[resource] as f64;
        self.constraints.needs(resource).max(raised)
    }
}

impl Constraints {
    pub(crate) fn of(body: &Body) -> Self {
        let (needs, tally) = (&body.job.needs, &body.tally);
        let is_later = body.call.is_some() || tally.weight.is_some_and(|it| it.has_folder);
        Self {
            needs: PerResource::from_fn(|resource| match resource {
                Resource::Cpu => (needs.cpus.unwrap_or(0.0) * unit(resource)).round() as u64,
                Resource::Memory => needs.memory.unwrap_or_default().0,
                _ => needs.disk.unwrap_or_default().0,
            }),
            outgrew: PerResource::from_fn(|resource| tally.outgrew.get(resource)),
            requires: body.job.requires.clone(),
            resources: body.job.held(),
            is_vouched: body.owner.is_vouched(),
            refused_by: tally.refused_by.clone(),
            level: (Levels::of(&body.job).node).max(if is_later { WARM_LEVEL } else { 0 }),
        }
    }

    /// What the job declared.
    pub(crate) fn needs(&self, resource: Resource) -> f64 {
        self.needs[resource] as f64 / unit(resource)
    }

    /// How much a node must have in all.
    fn least_total(&self, resource: Resource) -> f64 {
        let larger = (self.outgrew[resource] as f64 * LARGER).trunc();
        self.needs(resource).max(larger)
    }

    pub(crate) fn gpus(&self) -> u32 {
        self.resources.get(GPU).copied().unwrap_or(0)
    }

    /// Whether a node is of the right sort, whatever its size.
    ///
    /// One of the cluster's `pools` stands in for a resource that the node does not offer, but a GPU has
    /// to be where the job is.
    pub(crate) fn check_offer(&self, offer: &Offer, pools: &Counts) -> Result<(), Unsuitable> {
        let has_label = |(key, value)| offer.labels.get(key) == Some(value);
        let has_enough = |(name, wanted): (&String, &u32)| match offer.resources.get(name) {
            Some(offered) => offered >= wanted,
            None => name != GPU && pools.contains_key(name),
        };
        let names =
            |key: &String| self.requires.contains_key(key) || self.resources.contains_key(key);
        if !self.requires.iter().all(has_label) {
            Err(Unsuitable::Labels)
        } else if !self.resources.iter().all(has_enough) {
            Err(Unsuitable::Resources)
        } else if !offer.reserved.is_empty() && !offer.reserved.iter().any(names) {
            Err(Unsuitable::Reserved)
        } else if offer.logins_only && !self.is_vouched {
            Err(Unsuitable::NoLogin)
        } else {
            Ok(())
        }
    }

    /// As [`Self::check`], for a node that may be absent.
    pub(crate) fn check_outline(
        &self,
        name: &NodeName,
        offer: &Offer,
        pools: &Counts,
        total: &Resources,
    ) -> Result<(), Unsuitable> {
        self.check_offer(offer, pools)?;
        if RESOURCES
            .iter()
            .any(|r| total.get(*r) < self.least_total(*r))
        {
            Err(Unsuitable::TooSmall)
        } else if self.refused_by.contains(name) {
            Err(Unsuitable::Refused)
        } else {
            Ok(())
        }
    }

    pub(crate) fn check(&self, name: &NodeName, machine: Machine) -> Result<(), Unsuitable> {
        self.check_outline(name, machine.offer, machine.pools, &machine.gauge.total)?;
        (machine.level() >= self.level)
            .then_some(())
            .ok_or(Unsuitable::Outdated)
    }

    pub(crate) fn suit(&self, name: &NodeName, machine: Machine) -> bool {
        self.check(name, machine).is_ok()
    }

    /// Weaker constraints that many jobs share, even if each declares needs of its own.
    pub(crate) fn rounded_down(&self) -> Self {
        let round = |amounts: PerResource<u64>| {
            PerResource::from_fn(|r| amounts[r].checked_ilog2().map_or(0, |log| 1 << log))
        };
        Self {
            needs: round(self.needs),
            outgrew: round(self.outgrew),
            ..self.clone()
        }
    }

    /// Whether the job has failed to start on some node.
    pub(crate) fn avoid_nodes(&self) -> bool {
        !self.refused_by.is_empty()
    }

    /// Whether the job's own attempts have ruled nodes out. Such a job fails if no node is left.
    pub(crate) fn are_learned(&self) -> bool {
        self.avoid_nodes() || self.outgrew != PerResource::default()
    }

    pub(crate) fn without(&self, node: &NodeName) -> Self {
        let mut others = self.clone();
        others.refused_by.push(node.clone());
        others
    }

    pub(crate) fn ignoring_refusals(&self) -> Self {
        Self {
            refused_by: Vec::new(),
            ..self.clone()
        }
    }
}

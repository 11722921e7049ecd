//! Why a job in the queue waits.

use std::{collections::BTreeMap, fmt};

use plimsoll_protocol::{Counts, Labels, OwnerName, Resource, Size, api::WaitReason};
use plimsoll_wire::{ClassId, Seq};

use super::{
    Facts, Scheduler,
    checks::{Candidate, Refusal},
    lines::LineKey,
};
use crate::logic::model::{Capped, Closed, Demand, Unsuitable};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Waiting {
    /// With the name that the cap is set on, unless that is the kind's own.
    Capped(u32, Option<String>),
    BatchCapped(u32),
    /// Its owner, and that one's `max_running`.
    OwnerCapped(OwnerName, u32),
    /// A pool's resource, its size, and how many of it are held.
    Pool(String, u32, u64),
    PoolTooSmall(String, u32),
    NoNodes,
    NoLabels(Labels),
    NoResources(Counts),
    Reserved,
    NoLogin,
    NoneSuits,
    Outdated,
    /// How many of the nodes that suit it refuse it for each reason.
    NoRoom {
        demand: Demand,
        nodes: BTreeMap<Refusal, usize>,
    },
}

pub(super) fn explain(
    scheduler: &Scheduler,
    facts: &impl Facts,
    class: ClassId,
    seq: Seq,
) -> Waiting {
    match scheduler.cap_reached(class) {
        Some((Capped::Kind(name), cap)) => {
            let is_own = (scheduler.queue.key(class)).is_some_and(|key| *key.kind.name == *name);
            return Waiting::Capped(cap, (!is_own).then(|| name.to_string()));
        }
        Some((Capped::Batch(_), cap)) => return Waiting::BatchCapped(cap),
        None => {}
    }
    if let Some((owner, most)) = scheduler.shares.limit_reached(seq) {
        return Waiting::OwnerCapped(owner, most);
    }
    match scheduler.limit_on(class, facts) {
        Some(LineKey::Pool(name)) => {
            let (total, held) = (facts.pools()[&*name], scheduler.holders.held(&name));
            return Waiting::Pool(name.to_string(), total, held);
        }
        Some(LineKey::LargerPool(name)) => {
            return Waiting::PoolTooSmall(name.to_string(), facts.pools()[&*name]);
        }
        _ => {}
    }
    let constraints = &scheduler
        .queue
        .key(class)
        .expect("a job's class exists")
        .constraints;
    let (mut demand, mut nodes, mut nearest) = (Demand::default(), BTreeMap::new(), None);
    for name in scheduler.nodes.keys() {
        let candidate = Candidate::new(scheduler, facts, class, seq, name);
        let why = match candidate.check() {
            Err(Refusal::Unsuitable(why)) => {
                nearest = nearest.max(Some(why));
                continue;
            }
            Err(Refusal::Closed(Closed::Short(resource))) => Refusal::Short(resource),
            Err(why) => why,
            // It would fit, but it is not its turn.
            Ok(_) => Refusal::Closed(Closed::Busy),
        };
        demand = candidate.forecast().demand;
        *nodes.entry(why).or_default() += 1;
    }
    match nearest {
        _ if !nodes.is_empty() => Waiting::NoRoom { demand, nodes },
        None => Waiting::NoNodes,
        Some(Unsuitable::Labels) => Waiting::NoLabels(constraints.requires.clone()),
        Some(Unsuitable::Resources) => Waiting::NoResources(constraints.resources.clone()),
        Some(Unsuitable::Reserved) => Waiting::Reserved,
        Some(Unsuitable::NoLogin) => Waiting::NoLogin,
        Some(Unsuitable::TooSmall | Unsuitable::Refused) => Waiting::NoneSuits,
        Some(Unsuitable::Outdated) => Waiting::Outdated,
    }
}

impl Waiting {
    pub(crate) fn reason(&self) -> WaitReason {
        match self {
            Self::Capped(..) | Self::BatchCapped(_) | Self::OwnerCapped(..) | Self::Pool(..) => {
                WaitReason::Capped
            }
            Self::PoolTooSmall(..) => WaitReason::NoneSuits,
            Self::NoNodes => WaitReason::NoNodes,
            Self::NoLabels(_) => WaitReason::NoLabels,
            Self::NoResources(_)
            | Self::Reserved
            | Self::NoLogin
            | Self::NoneSuits
            | Self::Outdated => WaitReason::NoneSuits,
            Self::NoRoom { .. } => WaitReason::NoRoom,
        }
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Capped(cap, Some(name)) => write!(
                f,
                "its kind is at its cap of {cap} running, which is set on `{name}`: see `plimsoll cap`"
            ),
            Self::Capped(cap, None) => write!(
                f,
                "its kind is at its cap of {cap} running: see `plimsoll cap`"
            ),
            Self::BatchCapped(0) => f.write_str("its batch is on hold: see `plimsoll update`"),
            Self::BatchCapped(most) => write!(
                f,
                "its batch is at its limit of {most} running: see `plimsoll update`"
            ),
            Self::OwnerCapped(owner, most) => write!(
                f,
                "its owner {owner} is at its limit of {most} running: see `plimsoll owners`"
            ),
            Self::PoolTooSmall(name, total) => write!(
                f,
                "it asks for more than the whole pool `{name}`, which has {total}: see `plimsoll cap`"
            ),
            Self::Pool(name, total, held) => write!(
                f,
                "too little is left for it of the pool `{name}`, which has {total}, of which {held} are held: see `plimsoll cap`"
            ),
            Self::NoResources(counts) => {
                let counts: Vec<_> = counts.iter().map(|(k, n)| format!("{k}={n}")).collect();
                let advice = "see `plimsoll agent --resource` and `plimsoll cap --resource`";
                write!(f, "no suitable node offers {}: {advice}", counts.join(", "))
            }
            Self::Reserved => f.write_str(
                "the nodes that would suit it are `--reserved` for other jobs: see `plimsoll nodes`",
            ),
            Self::NoLogin => f.write_str(
                "the nodes that would suit it run jobs as their owners, so submit it with its owner's own login, or give them a `--job-user`",
            ),
            Self::NoNodes => f.write_str("no node has joined: start one with `plimsoll agent`"),
            Self::NoLabels(labels) => {
                let labels: Vec<_> = labels.iter().map(|(k, v)| format!("{k}={v}")).collect();
                let labels = labels.join(", ");
                write!(f, "no node has the labels that it requires: {labels}")
            }
            Self::NoneSuits => {
                f.write_str("no node is large enough for what it needs, and able to start it")
            }
            Self::Outdated => {
                f.write_str("no suitable node's agent knows all its fields: upgrade the agents")
            }
            Self::NoRoom { demand, nodes } => {
                let (cpus, memory) = (demand.cpus(), Size(demand[Resource::Memory].mean as u64));
                match nodes.keys().any(|why| matches!(why, Refusal::Short(_))) {
                    true => write!(
                        f,
                        "no node has room for its estimate of {cpus:.2} CPUs and {memory}"
                    )?,
                    false => f.write_str("no node can take it now")?,
                }
                for (index, (why, count)) in nodes.iter().enumerate() {
                    let lead = if index == 0 { ":" } else { "," };
                    let verb = if *count == 1 { "is" } else { "are" };
                    write!(f, "{lead} {count} {verb} {why}")?;
                }
                Ok(())
            }
        }
    }
}

//! Why a job in the queue waits.

use std::{collections::BTreeMap, fmt};

use plimsoll_protocol::{Labels, NodeState, Resource, Size, api::WaitReason};
use plimsoll_wire::{ClassId, Seq};

use super::{Facts, Scheduler, checks::Candidate, room::Full};
use crate::logic::model::{Closed, Demand};

/// Why a node does not take a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Refusal {
    Short(Resource),
    MaxJobs,
    Reserved,
    Busy,
    Restricted(NodeState),
    Silent,
    BackOff,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Waiting {
    Capped(u32),
    NoNodes,
    NoLabels(Labels),
    NoneSuits,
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
    if let Some(cap) = scheduler.cap_reached(class) {
        return Waiting::Capped(cap);
    }
    let (mut demand, mut nodes) = (Demand::default(), BTreeMap::new());
    for name in scheduler.nodes.keys() {
        let candidate = Candidate::new(scheduler, facts, class, seq, name);
        if !candidate.suits() {
            continue;
        }
        demand = candidate.forecast().demand;
        let why = match (facts.closed(name), candidate.fit()) {
            (Some(Closed::Short(resource)), _) => Refusal::Short(resource),
            (Some(Closed::Busy), _) => Refusal::Busy,
            (Some(Closed::Restricted(state)), _) => Refusal::Restricted(state),
            (Some(Closed::Silent), _) => Refusal::Silent,
            _ if candidate.backs_off() => Refusal::BackOff,
            (_, Err(Full::Short(resource))) => Refusal::Short(resource),
            (_, Err(Full::MaxJobs)) => Refusal::MaxJobs,
            _ if candidate.may_pass() => Refusal::Busy,
            _ => Refusal::Reserved,
        };
        *nodes.entry(why).or_default() += 1;
    }
    let constraints = &scheduler
        .queue
        .key(class)
        .expect("a job's class exists")
        .constraints;
    let has_labels = |name| constraints.accepts(&facts.machine(name).offer.labels);
    if !nodes.is_empty() {
        Waiting::NoRoom { demand, nodes }
    } else if scheduler.nodes.is_empty() {
        Waiting::NoNodes
    } else if scheduler.nodes.keys().any(has_labels) {
        Waiting::NoneSuits
    } else {
        Waiting::NoLabels(constraints.requires.clone())
    }
}

impl Waiting {
    pub(crate) fn reason(&self) -> WaitReason {
        match self {
            Self::Capped(_) => WaitReason::Capped,
            Self::NoNodes => WaitReason::NoNodes,
            Self::NoLabels(_) => WaitReason::NoLabels,
            Self::NoneSuits => WaitReason::NoneSuits,
            Self::NoRoom { .. } => WaitReason::NoRoom,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Short(Resource::Cpu) => f.write_str("short of CPU"),
            Self::Short(resource) => write!(f, "short of {resource}"),
            Self::MaxJobs => f.write_str("at --max-jobs"),
            Self::Reserved => f.write_str("reserved for a job that has waited longer"),
            Self::Busy => f.write_str("busy with jobs that are ahead of it"),
            Self::Restricted(state) => state.fmt(f),
            Self::Silent => f.write_str("not answering"),
            Self::BackOff => f.write_str("failing this kind at once, and tried only now and then"),
        }
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Capped(cap) => write!(
                f,
                "its kind is at its cap of {cap} running: see `plimsoll cap`"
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

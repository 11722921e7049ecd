//! Why a job waits.

use std::{collections::BTreeMap, fmt, time::Duration};

use plimsoll_protocol::{Labels, NodeName, NodeState, Resource, Size};
use plimsoll_wire::{ClassId, Seq};

use super::{Demand, queue::Rank, room::Full};
use crate::logic::Distributor;

/// Why a node does not take a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::logic) enum Closed {
    Short(Resource),
    MaxJobs,
    Held,
    Busy,
    Restricted(NodeState),
    Silent,
    Suspect,
}

#[derive(Debug, Clone, PartialEq)]
pub(in crate::logic) enum Waiting {
    NoNodes,
    NoLabels(Labels),
    NoneSuits,
    /// How many of the nodes that suit it are closed for each reason.
    NoRoom {
        demand: Demand,
        nodes: BTreeMap<Closed, usize>,
    },
    SentTo(NodeName),
    /// Its exclusive attempt may still run on a node that has left.
    Lease(NodeName, Duration),
    Store,
    Unreadable,
}

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Short(Resource::Cpu) => f.write_str("short of CPU"),
            Self::Short(resource) => write!(f, "short of {resource}"),
            Self::MaxJobs => f.write_str("at --max-jobs"),
            Self::Held => f.write_str("held for a job that has waited longer"),
            Self::Busy => f.write_str("busy with jobs that are ahead of it"),
            Self::Restricted(state) => state.fmt(f),
            Self::Silent => f.write_str("not answering"),
            Self::Suspect => f.write_str("failing this kind at once, and tried only now and then"),
        }
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNodes => f.write_str("no node has joined: start one with `plimsoll agent`"),
            Self::NoLabels(labels) => {
                let labels: Vec<_> = labels
                    .iter()
                    .map(|(key, value)| format!("{key}={value}"))
                    .collect();
                write!(
                    f,
                    "no node has the labels that it requires: {}",
                    labels.join(", ")
                )
            }
            Self::NoneSuits => {
                f.write_str("no node is large enough for what it needs, and able to start it")
            }
            Self::NoRoom { demand, nodes } => {
                let (cpus, memory) = (demand.cpus, Size(demand.memory.mean as u64));
                match nodes.keys().any(|why| matches!(why, Closed::Short(_))) {
                    true => write!(
                        f,
                        "no node has room for its estimate of {cpus:.2} CPUs and {memory}"
                    )?,
                    false => f.write_str("no node can take it now")?,
                }
                for (index, (why, count)) in nodes.iter().enumerate() {
                    let (lead, verb) = (
                        if index == 0 { ":" } else { "," },
                        if *count == 1 { "is" } else { "are" },
                    );
                    write!(f, "{lead} {count} {verb} {why}")?;
                }
                Ok(())
            }
            Self::SentTo(node) => write!(f, "it is about to start on {node}"),
            Self::Lease(node, left) => {
                let seconds = left.as_secs() + 1;
                write!(
                    f,
                    "its attempt may still run on {node}, which has left; it restarts in {seconds} s, when that one's lease is over"
                )
            }
            Self::Store => f.write_str("its record is being read or written"),
            Self::Unreadable => {
                f.write_str("its record is from a later release: upgrade the distributor")
            }
        }
    }
}

impl Distributor {
    /// Why a job that is assigned to no node waits.
    pub(in crate::logic) fn why_queued(&self, seq: Seq, lane: ClassId) -> Waiting {
        let Some(key) = self.queue.key(lane) else {
            return Waiting::Store;
        };
        let rank = Rank {
            priority: std::cmp::Reverse(key.priority),
            seq,
        };
        let present = &self.nodes.present;
        let mut demand = Demand::default();
        let mut nodes = BTreeMap::new();
        for (name, node) in present {
            if !key.suits(name, &node.offer.labels, &node.gauge.total) {
                continue;
            }
            let forecast = self.kinds.forecast(key, node);
            demand = forecast.demand;
            let why = self.nodes.closed(name, node, self.now).unwrap_or_else(|| {
                match self.fit(node, key, &forecast) {
                    _ if self.holds_back(lane, name, node) => Closed::Suspect,
                    Err(Full::Short(resource)) => Closed::Short(resource),
                    Err(Full::MaxJobs) => Closed::MaxJobs,
                    Ok(_) if self.may_pass_hold(node, rank, &forecast) => Closed::Busy,
                    Ok(_) => Closed::Held,
                }
            });
            *nodes.entry(why).or_default() += 1;
        }
        if !nodes.is_empty() {
            Waiting::NoRoom { demand, nodes }
        } else if present.is_empty() {
            Waiting::NoNodes
        } else if present.values().any(|node| key.accepts(&node.offer.labels)) {
            Waiting::NoneSuits
        } else {
            Waiting::NoLabels(key.requires.clone())
        }
    }
}

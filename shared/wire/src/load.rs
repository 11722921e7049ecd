//! What a node tells the monitor: that it lives, what it offers, and what is in use.

use plimsoll_protocol::{
    Counts, Incarnation, Labels, Resource,
    api::{Gpu, NodeWorkers, Trouble},
};
use serde::{Deserialize, Serialize};

use crate::{AttemptId, Resources, Watermarks, bounded};

/// What a node has. Only `capacity` changes during an incarnation.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    /// It follows the container's limits. Disk is as it was at the start; [`Gauge::total`] has the
    /// current figure.
    pub capacity: Resources,
    pub labels: Labels,
    pub watermarks: Watermarks,
    pub max_jobs: Option<u32>,
    pub version: String,
    /// The agent's [`crate::LEVEL`].
    pub level: u32,
    #[serde(default, skip_serializing_if = "Counts::is_empty")]
    pub resources: Counts,
    /// If any are listed, it takes only jobs that require such a label or hold such a resource.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reserved: Vec<String>,
    /// It has no account for a job whose owner NATS did not vouch for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub logins_only: bool,
}

/// Sent twice a second.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub v: u32,
    pub incarnation: Incarnation,
    /// Rises with each heartbeat, so that a delayed one can be ignored.
    pub beat: u64,
    pub offer: Offer,
    /// The last agent of this name on this machine. It and its jobs are known to be dead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Incarnation>,
    /// The last heartbeat: the agent is exiting, and its jobs' processes are gone.
    #[serde(default)]
    pub goodbye: bool,
    /// The agent's requests that keep failing. The drivers pass them on; no logic reads them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub troubles: Vec<Trouble>,
}

/// The monitor's refusal of an agent whose name a live agent already has.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NameTaken {
    pub v: u32,
    /// The one that must exit.
    pub incarnation: Incarnation,
}

/// A node's load in a few figures: small enough to send with every ack.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Gauge {
    /// Rises with each gauge of an incarnation. Of two, the higher is the fresher.
    pub serial: u64,
    pub total: Resources,
    /// Measured, `foreign` included. Workers that have no job are left out, as a cache is.
    pub used: Resources,
    /// The part of `total` that is used by processes other than Plimsoll's jobs.
    pub foreign: Resources,
    /// CPUs' worth of our jobs' work that is runnable but has to wait.
    #[serde(deserialize_with = "bounded::amount")]
    pub cpu_waiting: f64,
    /// Set while the node starts nothing new. The pause lapses unless a later gauge repeats it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused: Option<Resource>,
    /// The agent is shutting down, and hands back whatever it is sent.
    #[serde(default)]
    pub leaving: bool,
    pub running: u32,
    /// Assignments that the node has received and not started.
    pub backlog: u32,
    /// Attempts started in this incarnation.
    pub starts: u64,
}

impl Gauge {
    /// The share of a resource that is in use.
    pub fn share(&self, resource: Resource) -> f64 {
        self.used.get(resource) / self.total.get(resource).max(f64::MIN_POSITIVE)
    }
}

/// What one running attempt's process tree uses.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct AttemptUse {
    pub attempt: AttemptId,
    /// Seconds since it started, on the node's monotonic clock.
    #[serde(deserialize_with = "bounded::amount")]
    pub age: f64,
    /// Its `cpus` is demand over the last second or so: time on a CPU plus time waiting for one.
    pub now: Resources,
    /// CPU demand over its whole life, without time spent frozen.
    #[serde(deserialize_with = "bounded::amount")]
    pub mean_cpus: f64,
    /// An agent of the first release does not tell.
    #[serde(default, deserialize_with = "bounded::amount")]
    pub cpu_seconds: f64,
    #[serde(deserialize_with = "bounded::bytes")]
    pub peak_memory: u64,
    #[serde(deserialize_with = "bounded::bytes")]
    pub peak_disk: u64,
}

/// Sent twice a second, and at once when the node crosses a watermark.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub v: u32,
    pub incarnation: Incarnation,
    pub gauge: Gauge,
    /// The attempts that run and have been measured.
    pub usage: Vec<AttemptUse>,
    /// Every attempt that the node has: waiting, running, or ended and not yet released.
    #[serde(rename = "held")]
    pub attempts: Vec<AttemptId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workers: Option<NodeWorkers>,
    /// How many of its counted resources attempts and workers hold.
    #[serde(default, skip_serializing_if = "Counts::is_empty")]
    pub taken: Counts,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<Gpu>,
}

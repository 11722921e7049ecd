//! What happened to a node or to a job, as the two event streams record it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Counts, Finished, Incarnation, JobId, Labels, Namespace, NodeName, OwnerName, PROTOCOL_VERSION,
    Size, Timestamp, Work,
    extensible::{fields, words},
};

words! {
    /// What a node can run short of.
    Resource {
        Cpu = "cpu",
        Memory = "memory",
        Disk = "disk",
    }
}

words! {
    /// Whether a node takes jobs, and if not, why.
    NodeState {
        Ready = "ready",
        Paused = "paused",
        Overloaded = "overloaded",
        Draining = "draining",
        Resting = "resting",
        Left = "left",
    }
}

words! {
    /// Why a node left.
    LeaveReason {
        Shutdown = "shutdown",
        Timeout = "timeout",
        Restarted = "restarted",
    }
}

words! {
    /// Why a job waits again after an attempt.
    RequeueReason {
        NodeLeft = "node_left",
        Overload = "overload",
        Retry = "retry",
        Drain = "drain",
        Shutdown = "shutdown",
        WorkerLeft = "worker_left",
        LeaseLapsed = "lease_lapsed",
    }
}

fields! {
    /// What a node offers.
    Joined {
        cpus: f64,
        memory: Size,
        disk: Size,
        labels: Labels,
        version: String,
    }
    added {
        /// The counted resources that it offers.
        resources: Counts,
        /// If any are listed, it takes only jobs that require such a label or hold such a resource.
        reserved: Vec<String>,
        /// Whether it takes only jobs that came by their owner's own login.
        logins_only: bool,
    }
}

fields! {
    /// A node is gone, and any overload with it.
    Left {
        reason: LeaveReason,
        /// Whether its jobs' processes are known to be gone.
        #[serde(default)]
        jobs_stopped: bool,
    }
}

fields! {
    /// The use of one resource: CPUs, or bytes.
    Pressure {
        resource: Resource,
        #[serde(serialize_with = "whole_if_possible")]
        used: f64,
        #[serde(serialize_with = "whole_if_possible")]
        total: f64,
    }
}

/// Readers expect a number of bytes to be an integer.
fn whole_if_possible<S: serde::Serializer>(number: &f64, out: S) -> Result<S::Ok, S::Error> {
    match *number as u64 {
        whole if whole as f64 == *number => out.serialize_u64(whole),
        _ => out.serialize_f64(*number),
    }
}

fields! {
    /// A node started or stopped draining or resting.
    StateChange {
        state: NodeState,
        /// For people.
        reason: String,
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum NodeChange {
    Joined(Joined),
    Left(Left),
    Overloaded(Pressure),
    Recovered(Pressure),
    Changed(StateChange),
    /// A type from a later release.
    #[serde(other)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct NodeEvent {
    pub v: u32,
    pub time: Timestamp,
    pub node: NodeName,
    pub incarnation: Incarnation,
    #[serde(flatten)]
    pub change: NodeChange,
}

impl NodeEvent {
    pub fn new(
        time: Timestamp,
        node: NodeName,
        incarnation: Incarnation,
        change: NodeChange,
    ) -> Self {
        Self {
            v: PROTOCOL_VERSION,
            time,
            node,
            incarnation,
            change,
        }
    }

    /// The event's `type`, which is also the last token of its subject.
    pub fn event_type(&self) -> &'static str {
        match self.change {
            NodeChange::Joined(_) => "joined",
            NodeChange::Left(_) => "left",
            NodeChange::Overloaded(_) => "overloaded",
            NodeChange::Recovered(_) => "recovered",
            NodeChange::Changed(_) => "changed",
            NodeChange::Unknown => "unknown",
        }
    }

    pub fn subject(&self, namespace: &Namespace) -> String {
        namespace.node_event(&self.node, self.event_type())
    }
}

fields! {
    /// One run of a job on one node.
    Attempt {
        node: NodeName,
        /// Counted from 1.
        attempt: u32,
    }
}

fields! {
    /// An attempt ended and the job waits again.
    Requeued {
        node: NodeName,
        attempt: u32,
        reason: RequeueReason,
    }
    added {
        /// For people: why its checkpoint was not kept, or may be half written.
        message: Option<String>,
        /// What the attempt used. If its node was lost, as far as that had told.
        usage: Option<crate::Usage>,
        /// How its process ended, if it did so by itself.
        exit_code: Option<i32>,
        signal: Option<i32>,
    }
}

fields! {
    /// A message was no valid job, or was past its owner's limit. Its id stays free.
    Rejected {
        seq: u64,
        /// Names the field and the cause.
        message: String,
    }
    added {
        /// These are set only for a job of an owner who has a limit, as they are in `finished`.
        owner: Option<OwnerName>,
        /// The job counts as a failure of this batch.
        batch: Option<String>,
        work: Option<Work>,
        /// The job, if it is in a batch and is not large.
        spec: Option<Value>,
    }
}

fields! {
    /// A message's id was taken. Wait for that job's `finished`.
    Duplicate {
        seq: u64,
    }
    added {
        /// Of this message's work. If that job's `fingerprint` is another, so is its work.
        fingerprint: Option<String>,
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum JobChange {
    Started(Attempt),
    Requeued(Requeued),
    Finished(Box<Finished>),
    Rejected(Rejected),
    Duplicate(Duplicate),
    /// A finished job's outputs and log were removed, at its caller's wish.
    Dismissed,
    /// A type from a later release.
    #[serde(other)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct JobEvent {
    pub v: u32,
    pub time: Timestamp,
    pub id: JobId,
    #[serde(flatten)]
    pub change: JobChange,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<Value>,
}

impl JobEvent {
    pub fn new(time: Timestamp, id: JobId, change: JobChange, meta: Option<Value>) -> Self {
        Self {
            v: PROTOCOL_VERSION,
            time,
            id,
            change,
            meta,
        }
    }

    /// The event's `type`, which is also the last token of its subject.
    pub fn event_type(&self) -> &'static str {
        match self.change {
            JobChange::Started(_) => "started",
            JobChange::Requeued(_) => "requeued",
            JobChange::Finished(_) => "finished",
            JobChange::Rejected(_) => "rejected",
            JobChange::Duplicate(_) => "duplicate",
            JobChange::Dismissed => "dismissed",
            JobChange::Unknown => "unknown",
        }
    }

    pub fn subject(&self, namespace: &Namespace) -> String {
        namespace.job_event(&self.id, self.event_type())
    }

    /// The sequence of the submitted message that this event settles, if it settles one.
    pub fn settles(&self) -> Option<u64> {
        match &self.change {
            JobChange::Finished(finished) => Some(finished.seq),
            JobChange::Rejected(rejected) => Some(rejected.seq),
            JobChange::Duplicate(duplicate) => Some(duplicate.seq),
            _ => None,
        }
    }
}

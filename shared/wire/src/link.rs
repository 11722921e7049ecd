//! Orders to a node and reports from it. Within a session each arrives once, and in order.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use plimsoll_flow::{Frame, Moment};
use plimsoll_protocol::{
    Bundle, Command, Counts, Data, Incarnation, JobId, JobSpec, Output, Resource, Seconds,
    ServiceRef, Size,
};
use serde::{Deserialize, Serialize};

use crate::{
    AttemptUse, Cached, ContentId, FIRST_LEVEL, Gauge, Owner, PoolId, PoolUse, Resources,
    WARM_LEVEL, Warm, WorkerEnd, bounded,
    depot::{KeptFile, MAX_LOG_BYTES},
};

/// A job's sequence in the jobs stream. Unlike its id, this is never used again.
pub type Seq = u64;

/// Calls are in no stream. They are numbered from here on, far beyond any that a stream reaches.
pub const FIRST_CALL: Seq = 1 << 62;

pub fn is_call(seq: Seq) -> bool {
    seq >= FIRST_CALL
}

/// One leader's term. A later leader's is higher.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub u64);

/// One assignment of a job: the job, and how many times it has been assigned.
///
/// This is not the attempt's number that users see, which skips assignments that never started.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId(pub Seq, pub u32);

impl AttemptId {
    pub fn job(self) -> Seq {
        self.0
    }

    /// A node reports a call's end once and keeps nothing, since its caller can ask again.
    pub fn is_call(self) -> bool {
        is_call(self.0)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

/// One run of a link, opened by a distributor with [`Order::Sync`].
///
/// A node that sees a higher session drops its link, starts a new one and reports its inventory.
/// It ignores frames of a lower session, which fences a deposed leader.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Session(pub Epoch, pub u64);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToNode {
    pub v: u32,
    pub incarnation: Incarnation,
    pub session: Session,
    pub frame: Frame<Order>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<LeaseGrant>,
    /// With a lease: those of [`FromNode::lapsed`] that have not been replaced, and may go on under it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resume: Vec<AttemptId>,
}

/// Lets a node's exclusive attempts run until `asked + length`, on the node's own clock.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LeaseGrant {
    pub asked: Moment,
    pub length: Duration,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FromNode {
    pub v: u32,
    pub incarnation: Incarnation,
    pub session: Session,
    /// As in its offer, which reaches a distributor only while a monitor is up.
    #[serde(default)]
    pub level: u32,
    pub frame: Frame<Report>,
    pub gauge: Gauge,
    /// Each running attempt's use, when a fresh sample should not wait for the next load report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Vec<AttemptUse>>,
    /// The node's clock, when it asks for a [`LeaseGrant`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease_asked: Option<Moment>,
    /// With that: the attempts that are frozen because their lease ran out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lapsed: Vec<AttemptId>,
    /// All its workers: when one has come or gone, and now and then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pools: Option<Vec<PoolUse>>,
    /// What it has used last of its cache: when that has changed, and now and then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cached: Option<Vec<Cached>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// The first order of a session. The answer is [`Report::Inventory`].
    Sync,
    /// Ignored if the node already has the attempt.
    Start(Arc<Assignment>),
    /// Answered by `Ended`, or by `Returned` if it had not started.
    Stop(AttemptId, StopReason),
    /// Answered by `Returned` if it has not started, and otherwise ignored.
    Recall(AttemptId),
    /// The attempt's end is durable, or of no interest: drop its result.
    Release(AttemptId),
    /// For a while, so many of a pool's workers do not expire, and are the last to make room.
    Keep(PoolId, u32),
}

impl Order {
    /// The lowest level of agent that can read this order. The job in a `Start` has a level of its
    /// own, [`crate::Levels::node`].
    pub fn level(&self) -> u32 {
        match self {
            Self::Sync | Self::Start(_) | Self::Recall(_) | Self::Release(_) => FIRST_LEVEL,
            Self::Keep(..) => WARM_LEVEL,
            Self::Stop(_, reason) => match reason {
                StopReason::Cancelled
                | StopReason::Deadline
                | StopReason::Superseded
                | StopReason::Drain
                | StopReason::Evicted(_) => FIRST_LEVEL,
            },
        }
    }
}

/// Jobs with the same estimate, so that one can take over another's room on a node.
///
/// It has a meaning within one session only.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClassId(pub u64);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub attempt: AttemptId,
    pub id: JobId,
    /// `PLIMSOLL_ATTEMPT`.
    pub number: u32,
    pub launch: Launch,
    pub estimate: Estimate,
    #[serde(rename = "lane")]
    pub class: ClassId,
    /// From now on, the node runs at most this many attempts of the class at once. The rest are its
    /// backlog, and start in order as others of the class end.
    pub slots: u32,
    /// The node hands the job back if it could not start it within this time.
    pub patience: Seconds,
}

/// What a job is expected to use at its peak.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub mean: Resources,
    /// Standard deviations.
    #[serde(deserialize_with = "bounded::bytes")]
    pub memory_spread: u64,
    #[serde(deserialize_with = "bounded::bytes")]
    pub disk_spread: u64,
    /// The part of the mean memory that no measurement stands behind.
    #[serde(default, deserialize_with = "bounded::bytes")]
    #[serde(skip_serializing_if = "is_zero")]
    pub guessed: u64,
}

impl Estimate {
    /// The mean, without what is only guessed.
    pub fn known(&self) -> Resources {
        Resources {
            memory: self.mean.memory.saturating_sub(self.guessed),
            ..self.mean
        }
    }
}

/// The fields of a job that its node acts on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub command: Command,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(default, skip_serializing_if = "Data::is_empty")]
    pub stdin: Data,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stdin_file: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    /// Set if it is not [`MAX_LOG_BYTES`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_log_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Seconds>,
    /// It starts only under a lease, and is killed when the lease runs out.
    #[serde(default)]
    pub exclusive: bool,
    /// Its `needs`, which the node only passes on as variables.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warm: Option<Warm>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub urgent: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Box<Bundle>>,
    /// The agent fills this in, once it has the bundle ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unpacked: Option<ContentId>,
    #[serde(default, skip_serializing_if = "Owner::is_default")]
    pub owner: Owner,
    /// The node counts those that it offers. Any other comes from a pool of the cluster.
    #[serde(default, skip_serializing_if = "Counts::is_empty")]
    pub resources: Counts,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace: Option<Seconds>,
    /// The job is not `movable`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
    /// The path of its checkpoint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
    /// The object that an earlier attempt stored of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<String>,
    /// Set if it also has a bundle. Otherwise it means nothing to a node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<Box<ServiceRef>>,
    /// It only finds out whether the job could start. If it is not warm, its program is not run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub probe: bool,
}

impl Launch {
    /// `max_log_bytes` is the cluster's limit on each of the job's two outputs.
    pub fn of(job: &JobSpec, owner: &Owner, warm: Option<Warm>, max_log_bytes: u64) -> Self {
        Self {
            command: job.command.clone(),
            env: job.env.clone(),
            cwd: job.cwd.clone(),
            stdin: job.stdin.clone(),
            stdin_file: job.stdin_file.clone(),
            inputs: job.inputs.clone(),
            outputs: job.outputs.clone(),
            max_log_bytes: Some(max_log_bytes).filter(|limit| *limit != MAX_LOG_BYTES),
            timeout: job.timeout,
            exclusive: job.is_exclusive(),
            cpus: job.needs.cpus.filter(|cpus| *cpus > 0.0),
            memory: job.needs.memory.filter(|size| size.0 > 0),
            warm,
            urgent: job.urgent == Some(true),
            bundle: job.bundle.clone(),
            unpacked: None,
            owner: owner.clone(),
            resources: job.held(),
            grace: job.grace,
            pinned: !job.is_movable(),
            checkpoint: job.checkpoint.clone(),
            restore: None,
            service: job.bundle.as_ref().and_then(|_| job.service.clone()),
            probe: false,
        }
    }

    pub fn has_files(&self) -> bool {
        let names_files = !self.inputs.is_empty() || !self.outputs.is_empty();
        names_files || self.stdin_file.is_some() || self.checkpoint.is_some()
    }

    /// Whether its process has anything in its folder when it starts, or must leave anything there.
    pub fn fills_folder(&self) -> bool {
        self.has_files() || self.unpacked.is_some()
    }

    pub fn log_limit(&self) -> u64 {
        self.max_log_bytes.unwrap_or(MAX_LOG_BYTES)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Cancelled,
    Deadline,
    /// Another attempt has taken its place, or the job is over.
    Superseded,
    Drain,
    /// For memory the kill is immediate, unless the job gave a `grace`. Every other stop begins
    /// with SIGTERM.
    Evicted(Resource),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// The first report of a session: every attempt that has started or ended here and has not
    /// been released. Each kept `Ended` follows again. The backlog is dropped, unreported.
    Inventory(Vec<InventoryItem>),
    /// Its process exists.
    Started(AttemptId),
    /// Its whole process tree is gone. The node keeps this until it is released.
    Ended(Arc<Ended>),
    /// It never started, and the node has forgotten it.
    Returned(AttemptId, ReturnReason),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InventoryItem {
    pub attempt: AttemptId,
    pub number: u32,
    /// Seconds since it started.
    #[serde(deserialize_with = "bounded::amount")]
    pub age: f64,
    /// Whether its process ever existed. If it is still being started, `Started` may follow.
    pub started: bool,
    /// It has ended, or is being stopped.
    pub ending: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReturnReason {
    /// By `Recall` or `Stop`.
    Recalled,
    /// Its patience ran out while it waited for a slot.
    NoSlot,
    /// Fresh figures say that it does not fit.
    NoRoom,
    Leaving,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    pub attempt: AttemptId,
    pub number: u32,
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    #[serde(default, skip_serializing_if = "is_silent")]
    pub stdout: Output,
    #[serde(default, skip_serializing_if = "is_silent")]
    pub stderr: Output,
    /// Whether any of its output went to the depot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub logged: bool,
    /// They are in the store by now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<KeptFile>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub empty_folders: Vec<String>,
    pub measured: Measured,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub discarded_files: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub killed_leftovers: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<WorkerEnd>,
    /// Its checkpoint is in the store by now, as the output [`crate::depot::CHECKPOINT`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub checkpointed: bool,
    /// Why it is not, if it should be; or why it may be half written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint_fault: Option<String>,
    /// Why an attempt that failed by itself has not kept an output that it wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_fault: Option<String>,
    /// With [`Cause::Lost`]: its lease ran out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lapsed: bool,
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

fn is_silent(output: &Output) -> bool {
    output.bytes == 0
}

impl Ended {
    pub fn succeeded(&self) -> bool {
        self.cause == Cause::Exited && self.exit_code == Some(0)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// By itself, or by a signal that Plimsoll did not send.
    Exited,
    TimedOut,
    /// With a message for people. No `Started` came before.
    CannotStart(String),
    /// An input cannot be had, on any node. No `Started` came before.
    InputFailed(String),
    /// It exited with 0, but an output is missing or could not be stored.
    OutputFailed(String),
    /// Stopped by an order. `Evicted` may also be the agent's doing, or the kernel's OOM killer's.
    Stopped(StopReason),
    /// It ran alone and needed more than the node has, even without other processes' load.
    Outgrew {
        resource: Resource,
        #[serde(deserialize_with = "bounded::bytes")]
        used: u64,
        #[serde(deserialize_with = "bounded::bytes")]
        limit: u64,
    },
    Shutdown,
    /// An exclusive attempt's lease ran out, or the warden died under it.
    Lost,
}

/// An attempt's whole process tree, over its whole life.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    #[serde(deserialize_with = "bounded::amount")]
    pub wall_seconds: f64,
    #[serde(deserialize_with = "bounded::amount")]
    pub cpu_seconds: f64,
    /// As [`AttemptUse::mean_cpus`].
    #[serde(deserialize_with = "bounded::amount")]
    pub mean_cpus: f64,
    #[serde(deserialize_with = "bounded::bytes")]
    pub peak_memory: u64,
    #[serde(deserialize_with = "bounded::bytes")]
    pub peak_disk: u64,
    /// For a warm job: how long its worker had taken to get ready.
    #[serde(default, deserialize_with = "bounded::amount")]
    #[serde(skip_serializing_if = "is_zero")]
    pub start_seconds: f64,
    /// Set if it held GPUs that the node can read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuUse>,
}

/// What was measured on an attempt's GPUs, all together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuUse {
    #[serde(deserialize_with = "bounded::bytes")]
    pub peak_memory: u64,
    #[serde(deserialize_with = "bounded::amount")]
    pub busy_seconds: f64,
}

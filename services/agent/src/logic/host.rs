//! What the logic asks of the machine, and what it hears back.
//!
//! In production the warden is at the other end. A simulation puts pretend processes there.

use std::{sync::Arc, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_protocol::{Output, api::Gpu};
use plimsoll_wire::{
    Assignment, AttemptId, Cached, ContentId, FIRST_CALL, Resources, Seq, depot::KeptFile,
};
use serde::{Deserialize, Serialize};

/// How long a job has between SIGTERM and SIGKILL, unless it gives a `grace`.
pub const GRACE: Duration = Duration::from_secs(2);

/// One of this incarnation's workers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkerId(pub u32);

impl WorkerId {
    /// Its processes are started, measured and signalled as if they were an attempt of job 0, which
    /// does not exist.
    pub fn tree(self) -> AttemptId {
        AttemptId(0, self.0)
    }

    pub fn of(tree: AttemptId) -> Option<Self> {
        (tree.job() == 0).then_some(Self(tree.1))
    }
}

/// One try of this incarnation's to get a bundle ready.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SetupId(pub u32);

impl SetupId {
    /// No stream reaches this number.
    const JOB: Seq = FIRST_CALL - 1;

    /// As [`WorkerId::tree`].
    pub fn tree(self) -> AttemptId {
        AttemptId(Self::JOB, self.0)
    }

    pub fn of(tree: AttemptId) -> Option<Self> {
        (tree.job() == Self::JOB).then_some(Self(tree.1))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Looks for a job's bundle. Answered by [`Event::Found`], or by the job's [`Event::Exited`].
    Find(Arc<Assignment>),
    /// Gets a bundle in this job's name, unpacks it and runs its setup. Answered as the `Start` of a
    /// [`SetupId::tree`] is, but [`Event::Started`] comes before the process, since it tells that the
    /// job's name is needed no more. After an exit with 0 the bundle is ready.
    Prepare(SetupId, ContentId, Arc<Assignment>),
    /// Answered by [`Event::Started`] if a process comes of it, and always by [`Event::Exited`].
    /// For a [`WorkerId::tree`], [`Event::Ready`] may come in between.
    Start(Arc<Assignment>),
    /// Gives a job to a worker that is ready and has none. It is answered as `Start` is, even if
    /// the worker has gone. If the worker's end is what ends the job, that is told first.
    Serve(WorkerId, Arc<Assignment>),
    /// Tells a worker that no more jobs will come.
    Dismiss(WorkerId),
    /// For the attempt's whole process tree. Ignored if it has ended.
    Signal(AttemptId, Signal),
    /// Nothing will go on from this attempt's checkpoint, so its exit is not to wait for that.
    DropCheckpoint(AttemptId),
    /// Exclusive attempts die at this moment unless a later one is given, even if the agent hangs.
    /// A pinned one that runs, and has not been told to stop, is frozen instead: [`Event::Lapsed`].
    Lease(Moment),
    /// Answered by [`Event::Sampled`].
    Sample,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    /// SIGTERM, and SIGKILL after its grace. It also thaws, but a tree that has lapsed is only killed.
    Terminate,
    Kill,
    Freeze,
    /// Ignored for a tree that has lapsed.
    Thaw,
    /// Thaws a tree that has lapsed. If the lease has run out again, that is told again instead.
    Resume,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[expect(
    clippy::large_enum_variant,
    reason = "every job has an exit, which a box would only slow"
)]
pub enum Event {
    Started(AttemptId),
    /// The whole process tree is gone, and so is its disk use. Its output and files are stored.
    Exited(AttemptId, Exit),
    Ready(WorkerId),
    /// An attempt or a worker has been frozen because the lease ran out.
    Lapsed(AttemptId),
    /// The node's GPUs, as far as they could be read just now.
    Gpus(Vec<Gpu>),
    /// Which bundle an attempt has, and whether that is ready.
    Found(AttemptId, ContentId, bool),
    /// What the cache has that is worth a job's coming here.
    Cached(Vec<Cached>),
    Sampled(Sample),
    /// The warden died. Every attempt's processes are gone, and a new warden stands ready.
    Reset,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    pub end: End,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub stdout: Output,
    pub stderr: Output,
    /// Whether any of its output went to the depot.
    #[serde(skip)]
    pub logged: bool,
    #[serde(skip)]
    pub outputs: Vec<KeptFile>,
    #[serde(skip)]
    pub empty_folders: Vec<String>,
    /// Why an output that it wrote is not among those, though it had failed anyway.
    #[serde(skip)]
    pub output_fault: Option<String>,
    /// Set if its checkpoint was to be stored: whether it is, or why not.
    #[serde(skip)]
    pub checkpoint: Option<Result<(), String>>,
    /// Over its whole life. Memory and disk are peaks, as far as they are known without samples.
    pub used: TreeUse,
    pub discarded_files: u64,
    /// Its processes that were killed after it had ended by itself.
    pub killed_leftovers: u64,
}

impl Exit {
    /// Of an attempt that leaves nothing else to tell.
    pub fn of(end: End) -> Self {
        Self {
            end,
            ..Self::default()
        }
    }

    pub fn is_success(&self) -> bool {
        self.end == End::ByItself && self.exit_code == Some(0)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum End {
    /// Before any [`Signal::Terminate`] or [`Signal::Kill`] reached it.
    #[default]
    ByItself,
    /// After one of those signals, or at the end of the lease.
    Stopped,
    /// The kernel killed it for lack of memory.
    OutOfMemory,
    /// It failed while the work folder's disk was full.
    DiskFull,
    CannotStart(String),
    InputFailed(String),
    /// It exited with 0, but an output is missing or could not be stored.
    OutputFailed(String),
    /// Its worker died or broke the protocol. For a worker itself, the message suits a failed start.
    WorkerFailed(String),
    /// Its worker went for a reason that lies before this job.
    WorkerLeft,
}

/// One look at the node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub total: Resources,
    /// The part of `total` that work which is not ours has taken.
    pub foreign: Resources,
    /// CPUs that our jobs have kept busy of late, those that have ended included.
    pub busy_cpus: f64,
    /// Attempts that have only just started may be missing.
    pub trees: Vec<(AttemptId, TreeUse)>,
}

/// What one attempt's processes use. The times are totals since its program started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct TreeUse {
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    /// Time spent runnable, waiting for a CPU.
    pub waited_seconds: f64,
    pub memory: u64,
    pub disk: u64,
}

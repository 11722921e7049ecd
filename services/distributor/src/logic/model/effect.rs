//! Work that has to wait for the store: for a write to land, or for a record to be read.

use std::sync::Arc;

use plimsoll_protocol::{JobEvent, NodeName};
use plimsoll_wire::{AttemptId, Ended, InventoryItem, Order, Seq, Session};

use super::{Halt, Weight};
use crate::logic::Ticket;

/// What may happen only once something is durable.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Effect {
    /// Let the jobs stream drop this message.
    Ack(Seq),
    /// Send the job to the node that it was assigned to.
    Start(NodeName, Session, AttemptId),
    /// Dropped if the session has ended. The next session's inventory leads to the same order.
    Order(NodeName, Session, Order),
    /// With `may_repeat`, some leader may have published the event already.
    Publish {
        event: Arc<JobEvent>,
        may_repeat: bool,
        then: Option<Box<Effect>>,
    },
    /// The job's outcome is in the stream, so the job can leave memory and the bucket.
    Forget(Seq),
    Cancelled(Ticket),
}

/// A change to a job. It needs the job's record, and waits while that is being read.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Operation {
    /// Assign it to the node on which the scheduler has allocated room for it.
    Assign(NodeName, Session),
    Halt(Halt, Option<Ticket>),
    /// Fail it: it has outgrown, or could not start on, every node that is left.
    FailUnplaceable,
    /// Fail it: a job that it waited for did not succeed.
    FailDependant(Arc<str>),
    /// Cancel it if it waits: its batch has had too many failures.
    HaltWithBatch,
    /// Note what its input files come to.
    Weighed(Weight),
    /// Write it again unchanged, so that a purge by revision passes it by.
    Rewrite,
    /// A node's inventory lists one of its attempts.
    Listed(NodeName, Session, InventoryItem),
    Ended(NodeName, Session, Arc<Ended>),
}

/// The jobs that must be in the bucket before a new one is. Otherwise a successor might find it
/// without the jobs that it waits for, and take those for finished.
#[derive(Debug, Default)]
pub(crate) struct Prerequisites {
    /// In ascending order.
    pub jobs: Vec<Seq>,
    /// For a job that waits for a batch, whose members may be any of the earlier jobs.
    pub all_earlier: bool,
}

//! What Plimsoll's services say to each other. No I/O.
//!
//! This is no library for others, but adjacent releases must understand each other: give a new
//! field a default, and send a new variant only to a node whose [`Offer::level`] has it.

mod bounded;
mod cache;
pub mod depot;
mod eviction;
mod levels;
mod link;
mod load;
mod owner;
pub mod paths;
pub mod registry;
mod resources;
mod resubmit;
mod roster;
pub mod subjects;
mod tally;
mod workers;

pub use cache::{Cached, ContentId, MAX_LISTED, SourceId};
pub use eviction::{Consumer, victims, victims_for_room};
pub use levels::{FIRST_LEVEL, LEVEL, Levels, WARM_LEVEL, attach_job};
pub use link::{
    Assignment, AttemptId, Cause, ClassId, Ended, Epoch, Estimate, FIRST_CALL, FromNode, GpuUse,
    InventoryItem, Launch, LeaseGrant, Measured, Order, Report, ReturnReason, Seq, Session,
    StopReason, ToNode, is_call,
};
pub use load::{AttemptUse, Gauge, Heartbeat, Load, NameTaken, Offer};
pub use owner::{Login, OTHER_OWNERS, Owner, Proof, Sender};
pub use resources::{Resources, Watermarks};
pub use resubmit::resubmitted_id;
pub use roster::{Member, Roster, RosterCursor, RosterRequest};
pub use tally::Tally;
pub use workers::{MAX_POOLS, MAX_WORKERS, PoolId, PoolUse, Warm, WorkerEnd, WorkerUse};

/// The `v` of every message here.
pub const WIRE_VERSION: u32 = 1;

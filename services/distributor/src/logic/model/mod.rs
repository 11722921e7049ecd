//! The values that the parts exchange. Nothing here knows of a part.

mod batch_log;
mod batch_rules;
mod call;
mod checkpoint;
mod class;
mod consumption;
mod demand;
mod effect;
mod event;
mod growth;
mod kind;
mod node;
mod record;
mod resources;
mod retry;
mod seq_map;
mod setting;
mod trial;
mod usage;

pub(crate) use batch_log::Count;
pub use batch_log::{BatchEntry, BatchPage};
pub use batch_rules::BatchRules;
pub(crate) use call::{Call, call_id, call_number, default_id};
pub use checkpoint::Checkpoint;
pub(crate) use checkpoint::{Mark, Shift};
pub(crate) use class::{Capped, ClassKey, Constraints, Mobility, Unsuitable};
pub(crate) use consumption::Consumption;
pub use consumption::SharesRecord;
pub(crate) use demand::{Amount, Demand, Forecast};
pub(crate) use effect::{Effect, Operation, Prerequisites};
pub(crate) use event::Ending;
pub use event::StoredEvent;
pub(crate) use growth::Growth;
pub(crate) use kind::KindName;
pub(crate) use node::{Closed, Machine, QUICK};
pub(crate) use record::{Assignee, Body, LastWords, Open, Stage, Tally};
pub use record::{BLOCK, Entry, FORMAT, Halt, Record, Weight};
pub(crate) use resources::{PerResource, RESOURCES};
pub(crate) use retry::Avoided;
pub(crate) use seq_map::SeqMap;
pub use setting::{Drain, Setting};
pub(crate) use trial::Trial;
pub use usage::{Day, PageId, Totals, UsagePage};

/// FNV-1a: unlike the standard library's hash, it is the same in every release.
pub(crate) fn fnv(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}

/// What `check_invariants` returns. An error says what is wrong.
pub type Checked = Result<(), String>;

macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {{
        let condition: bool = $condition;
        if !condition {
            return Err(format!($($message)+));
        }
    }};
}
pub(crate) use ensure;

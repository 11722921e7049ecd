//! The commands that look at and steer the cluster.

pub(crate) mod cap;
pub(crate) mod drain;
pub(crate) mod events;
pub(crate) mod kinds;
pub(crate) mod nodes;
pub(crate) mod owners;
pub(crate) mod top;
pub(crate) mod usage;
pub(crate) mod workers;

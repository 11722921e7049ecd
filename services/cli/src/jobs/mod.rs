//! The commands that submit and follow jobs.

mod bashisms;
mod batch;
pub(crate) mod bundle;
pub(crate) mod cancel;
mod delay;
pub(crate) mod fetch;
mod files;
mod flags;
mod identity;
mod input;
pub(crate) mod job;
pub(crate) mod list;
pub(crate) mod logs;
mod many;
pub(crate) mod outcome;
mod over_limit;
mod places;
mod progress;
mod relay;
pub(crate) mod resubmit;
mod results;
pub(crate) mod run;
pub(crate) mod submit;
mod upload;
pub(crate) mod wait;
mod warnings;

//! Measures the machine and the process trees on it, from `/proc` and the cgroup files.

mod census;
mod cgroup;
mod devices;
mod disk;
mod handles;
mod holdings;
mod machine;
mod made;
mod mark;
mod meter;
mod pages;
mod procfs;
mod tree;

pub(crate) use census::Census;
pub(crate) use cgroup::Cgroups;
pub(crate) use disk::{Disk, Walk, is_full};
pub(crate) use machine::{Budget, Machine};
pub(crate) use made::{Made, made_by};
pub(crate) use mark::{Mark, is_zombie};
pub(crate) use meter::{Meter, Reading, Root};
pub(crate) use procfs::{Pid, Schedule};

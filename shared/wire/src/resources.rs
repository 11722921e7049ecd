//! Amounts of CPU, memory and disk, and how full a node may get.

use plimsoll_protocol::Resource;
use serde::{Deserialize, Serialize};

use crate::bounded;

/// CPUs, and bytes of memory and of disk.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    #[serde(deserialize_with = "bounded::amount")]
    pub cpus: f64,
    #[serde(deserialize_with = "bounded::bytes")]
    pub memory: u64,
    #[serde(deserialize_with = "bounded::bytes")]
    pub disk: u64,
}

impl Resources {
    /// The resources that a job keeps until it ends, and that a node cannot overcommit.
    pub const SPACE: [Resource; 2] = [Resource::Memory, Resource::Disk];

    pub fn get(&self, resource: Resource) -> f64 {
        match resource {
            Resource::Cpu => self.cpus,
            Resource::Memory => self.memory as f64,
            Resource::Disk => self.disk as f64,
            _ => 0.0,
        }
    }
}

/// Shares of a node's memory or disk.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Watermarks {
    /// Above this the node is sent work more cautiously.
    #[serde(deserialize_with = "bounded::share")]
    pub mark: f64,
    /// Above this it starts nothing new. An overload lasts until use is back under it.
    #[serde(deserialize_with = "bounded::share")]
    pub pause: f64,
    /// Above this jobs are frozen and evicted.
    #[serde(deserialize_with = "bounded::share")]
    pub overload: f64,
}

impl Default for Watermarks {
    fn default() -> Self {
        Self {
            mark: 0.75,
            pause: 0.85,
            overload: 0.92,
        }
    }
}

//! Counted resources: a node's GPUs, and the pools that the whole cluster shares.

use super::Capacity;
use crate::{Size, extensible::fields};

fields! {
    /// One GPU, as its driver reports it.
    Gpu {
        /// Its name as a unit of the resource `gpu`.
        unit: String,
        model: String,
        memory: Capacity<Size>,
        /// The share of the last moment in which it was computing, from 0 to 1.
        busy: f64,
    }
}

fields! {
    /// The request of `resources.cap`, and its reply.
    ResourceCap {
        resource: String,
        /// How many the whole cluster has. `null` removes the pool.
        // Required, so that a mistyped name does not remove it.
        #[serde(deserialize_with = "serde::Deserialize::deserialize")]
        total: Option<u32>,
    }
}

fields! {
    /// The reply of `resources`: each pool by its resource, with how many of it jobs hold.
    ResourcePools {
        pools: std::collections::BTreeMap<String, Capacity<u32>>,
    }
}

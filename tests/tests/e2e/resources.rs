//! Counted resources: units, numbers and pools.

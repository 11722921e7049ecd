//! Counted resources: things such as GPUs and licences, which a job holds while it runs.

use std::collections::BTreeMap;

use crate::InvalidName;

/// How many of each counted resource a job holds, or a node offers.
pub type Counts = BTreeMap<String, u32>;

/// The resource whose units are a node's GPUs.
pub const GPU: &str = "gpu";

/// A resource's name becomes part of a variable's, in capitals. So no two may differ only in case.
pub fn check_resource_name(name: &str) -> Result<(), InvalidName> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_' || c == '-';
    if (1..=32).contains(&name.len()) && name.chars().all(allowed) {
        return Ok(());
    }
    let rule = "1 to 32 lower-case letters, digits, `_` or `-`";
    Err(InvalidName::new(name, "name for a resource", rule))
}

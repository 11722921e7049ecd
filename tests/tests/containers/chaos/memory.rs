//! Readings of each part's memory, and whether that of the services stays flat.

use std::{collections::BTreeMap, time::Duration};

use crate::site::Site;

/// In KiB. Becoming leader costs a standby about half of this, and it keeps what it once needed.
const SLACK: u64 = 1024;

#[derive(Default)]
pub(super) struct Readings(BTreeMap<String, Vec<u64>>);

impl Readings {
    pub(super) async fn take(&mut self, site: &Site, after: Duration) {
        let mut line = format!("memory in KiB after {} s:", after.as_secs());
        for name in site.names() {
            if let Some(memory) = site.memory(name).await {
                line += &format!(" {name}={memory}");
                self.0.entry(name.into()).or_default().push(memory);
            }
        }
        println!("{line}");
    }

    /// Compares the most that each used in the first third and in the last. NATS is left out: it
    /// indexes the events that it keeps.
    pub(super) fn assert_flat(&self) {
        assert!(!self.0.is_empty(), "Docker is not on this machine");
        for (name, readings) in self.0.iter().filter(|(name, _)| !name.starts_with("nats")) {
            let third = readings.len().div_ceil(3);
            let early = readings.iter().take(third).max().unwrap();
            let late = readings.iter().rev().take(third).max().unwrap();
            println!("{name}: at most {early} KiB in the first third, and {late} in the last");
            assert!(*late <= early + SLACK, "the memory of {name} grows");
        }
    }
}

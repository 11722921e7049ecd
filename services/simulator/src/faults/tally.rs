//! What runs add up to: counts of what happened, and a digest of all of it.

use std::fmt;

use serde::Serialize;

use super::plan::Fault;

macro_rules! tally {
    ($($(#[$doc:meta])* $field:ident,)+) => {
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
        pub(super) struct Tally {
            $($(#[$doc])* pub $field: u64,)+
        }

        impl Tally {
            pub(super) fn add(&mut self, other: &Self) {
                $(self.$field += other.$field;)+
            }
        }
    };
}

tally! {
    jobs,
    calls,
    /// Those that got ready.
    workers,
    /// Bundles' setups that were begun.
    setups,
    /// Drains and caps that users set or lifted.
    settings,
    steps,
    simulated_seconds,
    noisy_lines,
    partitions,
    pauses,
    crashes,
    shutdowns,
    crowdings,
    clock_steps,
    outages,
    lost_tails,
    /// Times that the job events were forgotten.
    forgettings,
    /// What the faults did to messages.
    dropped,
    repeated,
    delayed,
    /// Writes that landed after their writer had given up.
    late_writes,
    /// Times that a monitor or a distributor took over from another.
    takeovers,
}

impl Tally {
    pub(super) fn count(&mut self, fault: Fault) {
        *match fault {
            Fault::Noise(_) | Fault::LateWrites => &mut self.noisy_lines,
            Fault::Cut(_) => &mut self.partitions,
            Fault::Pause | Fault::PauseMidTurn => &mut self.pauses,
            Fault::Crash | Fault::Death | Fault::CrashMidTurn | Fault::WardenDies => {
                &mut self.crashes
            }
            Fault::Shutdown => &mut self.shutdowns,
            Fault::Crowd(_) => &mut self.crowdings,
            Fault::WallClockStep => &mut self.clock_steps,
        } += 1;
    }

    pub(super) fn faults(&self) -> [(&'static str, u64); 10] {
        [
            ("partitions", self.partitions),
            ("noisy lines", self.noisy_lines),
            ("pauses", self.pauses),
            ("crashes", self.crashes),
            ("shutdowns", self.shutdowns),
            ("outages of a store", self.outages),
            ("lost tails", self.lost_tails),
            ("losses of old events", self.forgettings),
            ("clock steps", self.clock_steps),
            ("crowded nodes", self.crowdings),
        ]
    }
}

/// Not the standard library's hash, which may change between releases of Rust.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Digest(u64);

impl Digest {
    pub(super) fn add(&mut self, word: u64) {
        self.0 = (self.0 ^ word)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29);
    }

    /// Gives the same in whatever order runs end.
    pub(super) fn merge(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

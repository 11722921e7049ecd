//! Pretend GPUs, which an agent reads through a stand-in for NVIDIA's library.

use std::{fs, process::Command};

use plimsoll_tests::{Builder, Cluster};
use tempfile::TempDir;

/// A GPU's model, its total and its used bytes, and how many percent busy it is.
pub(crate) type Gpu<'a> = (&'a str, u64, u64, u32);

pub(crate) struct StandIn(TempDir);

impl StandIn {
    pub(crate) fn new(gpus: &[Gpu]) -> Self {
        let stand_in = Self(TempDir::new().unwrap());
        let path = |name| stand_in.0.path().join(name);
        fs::write(path("nvml.rs"), include_str!("nvml_library.rs")).unwrap();
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2021", "--crate-type=cdylib", "-o"]);
        let built = rustc
            .args(["libnvidia-ml.so.1", "nvml.rs"].map(path))
            .output()
            .unwrap();
        assert!(built.status.success(), "{built:?}");
        stand_in.set(gpus);
        stand_in
    }

    /// A cluster, each of whose agents finds these GPUs.
    pub(crate) fn cluster(&self) -> Builder {
        let builder = Cluster::builder().env("LD_LIBRARY_PATH", self.0.path());
        builder.env("NVML_STAND_IN", self.0.path().join("gpus"))
    }

    /// Changes their figures, but not their number.
    pub(crate) fn set(&self, gpus: &[Gpu]) {
        let line = |(model, total, used, busy): &Gpu| format!("{model},{total},{used},{busy}\n");
        let draft = self.0.path().join("draft");
        fs::write(&draft, String::from_iter(gpus.iter().map(line))).unwrap();
        fs::rename(draft, self.0.path().join("gpus")).unwrap();
    }

    /// The driver hangs, until the next [`Self::set`].
    pub(crate) fn hang(&self) {
        fs::remove_file(self.0.path().join("gpus")).unwrap();
    }
}

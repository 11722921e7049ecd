//! Callers who each send their next request as soon as the last is answered, played by `wrk`.

use std::{io::Write, process::Command};

use anyhow::{Context, Result};
use plimsoll_tests::{Process, Web};
use serde_json::json;

#[derive(serde::Deserialize)]
pub(super) struct Load {
    /// Answers a second.
    pub(super) rate: f64,
    pub(super) median_ms: f64,
    errors: u64,
}

pub(crate) fn check_installed() -> Result<()> {
    let tried = Command::new("wrk").arg("--version").output();
    tried.context("the HTTP benchmarks need wrk: on Debian, `apt install wrk`")?;
    Ok(())
}

/// Panics at a socket error, or an answer that tells of a failure.
pub(super) async fn load(web: &Web, service: &str, callers: u32, seconds: u32) -> Load {
    let mut script = tempfile::NamedTempFile::new().unwrap();
    script.write_all(include_bytes!("wrk.lua")).unwrap();
    let mut wrk = Command::new("wrk");
    wrk.args(["--threads=1", "--timeout=60s", "--script"])
        .arg(script.path())
        .arg(format!("--connections={callers}"))
        .arg(format!("--duration={seconds}s"))
        .arg(web.url(&format!("/processes/{service}/execution")))
        .arg(json!({"inputs": super::inputs()}).to_string())
        .args(&web.authorization);
    let report = Process::spawn(wrk).wait().await.code(0).stdout;
    let figures = report.lines().last().unwrap_or_default();
    let load: Load = serde_json::from_str(figures).unwrap_or_else(|e| panic!("{e}: {report}"));
    assert!(load.errors == 0, "calls failed: {report}");
    assert!(load.rate > 0.0, "no call was answered: {report}");
    load
}

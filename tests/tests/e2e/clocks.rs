//! A wall clock that is wrong, or jumps, changes nothing. libfaketime fakes it for one process.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    time::SystemTime,
};

use futures_util::StreamExt;
use plimsoll_protocol::{FinalState, JobChange, Timestamp};
use plimsoll_tests::{Cluster, until, within};
use serde_json::json;

/// Where the `faketime` command finds its library.
fn library() -> Option<String> {
    let mut faketime = Command::new("faketime");
    let Ok(output) = faketime
        .args(["-m", "now", "printenv", "LD_PRELOAD"])
        .output()
    else {
        assert!(std::env::var_os("CI").is_none(), "install faketime");
        // Past the capture of a test's output.
        let note = b"skipped a test of wrong clocks: there is no faketime\n";
        std::io::stderr().write_all(note).unwrap();
        return None;
    };
    assert!(output.status.success(), "{output:?}");
    Some(String::from_utf8(output.stdout).unwrap().trim().into())
}

struct Clock {
    file: PathBuf,
    pid: u32,
}

/// The library leaves these behind a process that is killed, and `faketime` fails if it is later
/// given the same process id.
impl Drop for Clock {
    fn drop(&mut self) {
        for name in ["faketime_shm", "sem.faketime_sem"] {
            let _ = fs::remove_file(format!("/dev/shm/{name}_{}", self.pid));
        }
    }
}

fn write_offset(file: &Path, offset: &str) {
    let next = file.with_extension("next");
    fs::write(&next, offset).unwrap();
    fs::rename(next, file).unwrap();
}

impl Clock {
    /// Starts a part whose wall clock is off by an offset such as `+1h`.
    fn start(cluster: &Cluster, library: &str, name: &str, offset: &str, words: &str) -> Self {
        let file = cluster.path(format!("{name}.clock"));
        write_offset(&file, offset);
        let (its_file, library) = (file.clone(), library.to_owned());
        let (url, words) = (cluster.url(), words.to_owned());
        cluster.add_command(name, move || {
            let mut command = plimsoll_tests::plimsoll();
            command.args(words.split(' ')).env("NATS_URL", &url);
            command.env("LD_PRELOAD", &library);
            command.env("FAKETIME_TIMESTAMP_FILE", &its_file);
            command.envs(["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC"].map(|n| (n, "1")));
            command
        });
        let pid = cluster.process(name).pid();
        Self { file, pid }
    }

    fn of_node(cluster: &Cluster, library: &str, name: &str, offset: &str) -> Self {
        let work = cluster.path(name).display().to_string();
        let words = format!("agent --name {name} --cpus 4 --memory 512MiB --work-dir {work}");
        Self::start(cluster, library, name, offset, &words)
    }

    fn set(&self, offset: &str) {
        write_offset(&self.file, offset);
    }
}

#[tokio::test]
async fn liveness_timeouts_and_leases_ignore_every_wall_clock() {
    let Some(library) = library() else { return };
    let cluster = Cluster::builder().without("monitor").without("distributor");
    let cluster = cluster.start().await;
    let clocks = [
        Clock::start(&cluster, &library, "monitor", "+1h", "monitor"),
        Clock::start(&cluster, &library, "distributor", "+1h", "distributor"),
        Clock::of_node(&cluster, &library, "n1", "-1h"),
    ];
    let joined = cluster.node_event("n1", "joined").await;
    let now = Timestamp::from(SystemTime::now());
    let is_faked = joined.time.unix_millis() > now.unix_millis() + 3_000_000;
    assert!(is_faked, "the monitor's clock is right");

    let latch = cluster.latch("latch");
    let job = json!({"command": latch.command(), "timeout": "30m", "exclusive": true});
    let patient = cluster.submit(job).await;
    latch.reached(1).await;
    let beats = cluster.nats().subscribe("plimsoll.nodes.n1.heartbeat");
    let mut beats = beats.await.unwrap();
    for offsets in [["+3h", "-1h", "+1h"], ["-1h", "+3h", "-2h"]] {
        let job = json!({"command": "sleep 600", "timeout": 2});
        let hasty = cluster.submit(job).await;
        cluster.started(&hasty, 1).await;
        for (clock, offset) in clocks.iter().zip(offsets) {
            clock.set(offset);
        }
        let hasty = cluster.finished(&hasty).await;
        assert_eq!(hasty.state, FinalState::TimedOut);
        assert!(
            (2.0..600.0).contains(&hasty.usage.wall_seconds),
            "{hasty:?}"
        );
    }
    // For longer than a silent node would have lasted, even with the monitor's grace at its start.
    within("heartbeats", beats.by_ref().take(24).count()).await;

    latch.open();
    let patient = cluster.finished(&patient).await;
    assert_eq!(patient.state, FinalState::Succeeded);
    assert_eq!(patient.attempts, 1);
    assert_eq!(cluster.node_events().await, [joined]);
}

#[tokio::test]
async fn the_youngest_job_is_evicted_although_the_clock_says_that_it_started_first() {
    let Some(library) = library() else { return };
    let cluster = Cluster::start(0).await;
    let clock = Clock::of_node(&cluster, &library, "n1", "+1h");
    let grow = cluster.latch("grow");
    // `tail` keeps a line until it ends. Either job fits the node, and the two together do not.
    let fill = "(head -c 250M /dev/zero; sleep 600) | tail -n 1";
    let mut ids = Vec::new();
    for kind in ["older", "younger"] {
        let job = json!({"command": format!("{}; {fill}", grow.command()), "kind": kind});
        ids.push(cluster.submit(job).await);
        grow.reached(ids.len()).await;
        clock.set("-1h");
    }
    grow.open();
    let was_evicted = async |job: usize| {
        let changes = cluster.changes(&ids[job]).await;
        changes.iter().any(|c| matches!(c, JobChange::Requeued(_)))
    };
    until("an eviction", async || {
        was_evicted(0).await || was_evicted(1).await
    })
    .await;
    assert!(!was_evicted(0).await);
}

//! A million jobs go in as a user would send them, and wait while there is no node.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    time::{Duration, Instant},
};

use plimsoll_tests::{Cluster, Process, status_of};
use serde_json::json;
use tokio::time::sleep;

use crate::{figures::at_most, meters::peak_mib};

const JOBS: usize = 1_000_000;
const JOB_BYTES: usize = 600;
const POLL: Duration = Duration::from_millis(100);
/// A queue that has not grown for this long will never have all the jobs.
const STALLED: Duration = Duration::from_secs(30);

/// Each id is as long as a UUID.
fn write_jobs(path: &Path) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    for number in 0..JOBS {
        let id = format!("cohort-2025-align-sample-{number:011}");
        let input = format!("/data/cohort-2025/reads/{number:07}.fastq.gz");
        let job = |note: &str| json!({"id": id, "command": ["align", input, "--note", note]});
        let padding = JOB_BYTES - job("").to_string().len();
        writeln!(file, "{}", job(&"x".repeat(padding))).unwrap();
    }
    file.flush().unwrap();
}

pub(crate) async fn run() -> bool {
    let cluster = Cluster::start(0).await;
    let path = cluster.path("jobs.jsonl");
    write_jobs(&path);

    let began = Instant::now();
    let submit = Process::spawn(cluster.command(&["submit", "--file", path.to_str().unwrap()]));
    let mut submit_kib = 0;
    while submit.status().is_none() {
        submit_kib = status_of(submit.pid(), "VmHWM:").unwrap_or(submit_kib);
        sleep(POLL).await;
    }
    let ended = submit.wait().await;
    assert!(ended.status.success(), "{}", ended.stderr);
    assert_eq!(ended.stdout.lines().count(), JOBS);
    let (seconds, mib) = (began.elapsed().as_secs_f64(), submit_kib / 1024);
    println!("submit took {seconds:.0} s and {mib} MiB");

    let (mut queued, mut grew) = (0, Instant::now());
    while queued < JOBS {
        assert!(grew.elapsed() < STALLED, "only {queued} jobs are queued");
        sleep(POLL).await;
        let now_queued = cluster.client().status().await.unwrap().queued as usize;
        if now_queued > queued {
            (queued, grew) = (now_queued, Instant::now());
        }
    }
    println!("all were queued after {:.0?}", began.elapsed());
    let distributor = cluster.process("distributor").pid();
    at_most("the distributor's peak MiB", peak_mib(distributor), 400.0)
}

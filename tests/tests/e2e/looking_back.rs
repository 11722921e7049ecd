//! `plimsoll jobs` as the record of what ran: sorted, between dates, and as CSV.

use plimsoll_tests::{Cluster, Process, until};
use serde_json::json;

use crate::work::WORK;

#[tokio::test]
async fn jobs_are_sorted_beyond_a_page_filtered_by_date_and_written_as_csv() {
    let cluster = Cluster::start(1).await;
    let typed = async |line: &str| cluster.cli(&Vec::from_iter(line.split(' '))).await.code(0);
    let busy = json!({"id": "busy", "kind": "=1+1", "command": [WORK, "compute=0.4"]});
    let busy = cluster.run(busy).await;
    let large = json!({"id": "large", "command": [WORK, "take=40"]});
    cluster.run(large).await;
    cluster
        .submit(json!({"id": "long", "command": "sleep 600"}))
        .await;
    until("the job that still runs to be the longest", async || {
        typed("jobs --sort time --limit 1 --ids").await.stdout == "long\n"
    })
    .await;
    let between = typed("jobs --limit 1 --json").await.json()["jobs"][0]["submitted"].clone();
    let between = between.as_str().unwrap();

    // These fill the first page.
    typed("submit --array 1-1001 --requires no=node -- true {}").await;
    for (sort, first) in [("cpu", "busy\n"), ("memory", "large\n")] {
        let listed = typed(&format!("jobs --sort {sort} --limit 1 --ids")).await;
        assert_eq!(listed.says("stopped at 1").stdout, first);
    }
    let earlier = typed(&format!("jobs --until {between} --ids")).await;
    assert_eq!(earlier.stdout, "long\nlarge\nbusy\n");
    let later = typed(&format!("jobs --since {between} --all --ids")).await;
    assert_eq!(later.stdout.lines().count(), 1002);
    typed("jobs --until 1h").await.says("no job matches");
    // The same digits are an earlier time in a zone that is ahead of UTC, and a later one behind it.
    for (zone, count) in [("AHEAD-9", 0), ("BEHIND+9", 1)] {
        let mut jobs = cluster.command(&["jobs", "--ids", "--limit=1", "--until", &between[..19]]);
        jobs.env("TZ", zone);
        assert_eq!(
            Process::spawn(jobs)
                .wait()
                .await
                .code(0)
                .stdout
                .lines()
                .count(),
            count
        );
    }

    let csv = typed("jobs --state succeeded --sort cpu --csv")
        .await
        .stdout;
    let rows: Vec<Vec<_>> = csv.lines().map(|line| line.split(',').collect()).collect();
    let cell = |name| rows[1][rows[0].iter().position(|heading| *heading == name).unwrap()];
    assert_eq!((rows.len(), cell("id"), cell("kind")), (3, "busy", "'=1+1"));
    assert_eq!(
        cell("cpu_seconds"),
        format!("{:.3}", busy.usage.cpu_seconds)
    );
    assert_eq!(cell("peak_memory"), busy.usage.peak_memory.0.to_string());
    let table = typed("jobs --since 1h --state succeeded").await.stdout;
    assert!(
        table.contains(&format!(" {} ", busy.usage.peak_memory)),
        "{table}"
    );
}

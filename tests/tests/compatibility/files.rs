//! A released agent fetches only single files of other jobs.

use plimsoll_protocol::FinalState;
use plimsoll_tests::{Build, until};
use serde_json::json;

use crate::start;

#[tokio::test]
async fn a_job_that_takes_a_folder_waits_for_an_agent_that_can_fetch_it() {
    for release in Build::releases() {
        let cluster = start(1, |part| {
            if part == "n1" {
                release
            } else {
                Build::current()
            }
        })
        .await;
        let first = json!({"id": "first", "command": "mkdir d; touch d/a", "outputs": ["d"]});
        cluster.run(first).await;
        let taking = |source| json!({"command": "test -e in", "inputs": {"in": source}});
        let folder = cluster.submit(taking("job:first/d")).await;
        let file = cluster.run(taking("job:first/d/a")).await;
        assert_eq!(file.state, FinalState::Succeeded);
        until("it to wait for a newer agent", async || {
            let job = cluster.query("job.get", json!({"id": folder})).await;
            job["waiting"].to_string().contains("upgrade")
        })
        .await;
        cluster.add_node("new", &[]).await;
        assert_eq!(cluster.finished(&folder).await.state, FinalState::Succeeded);
    }
}

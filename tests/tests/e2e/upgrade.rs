//! The steps of a rolling upgrade, under load, restart no job.

use std::{cell::Cell, time::Duration};

use plimsoll_protocol::{FinalState, NodeChange};
use plimsoll_tests::{Cluster, until};
use serde_json::json;

#[tokio::test]
async fn a_rolling_upgrade_under_load_restarts_no_job() {
    let cluster = Cluster::builder()
        .nodes(2)
        .flags("agent", &["--cpus", "8"])
        .start()
        .await;
    let (runs, over) = (cluster.path("runs"), Cell::new(false));
    let note = format!("echo $PLIMSOLL_JOB_ID >>{}", runs.display());
    let latch = cluster.latch("latch");
    let load = async {
        let command = format!("{note}; sleep 0.5");
        let mut ids = Vec::new();
        while !over.get() {
            ids.push(cluster.submit(json!({"command": command})).await);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        ids
    };
    let upgrade = async {
        for node in ["n1", "n2"] {
            cluster.cli(&["drain", node, "--wait"]).await.code(0);
            cluster.terminate(node).await.code(0);
            cluster.restart(node);
            until("the node to be back", async || {
                let events = cluster.node_events().await.into_iter();
                let own = events.filter(|event| event.node.as_str() == node);
                own.filter(|event| matches!(event.change, NodeChange::Joined(_)))
                    .count()
                    == 2
            })
            .await;
            cluster.cli(&["drain", node, "--undo"]).await.code(0);
        }
        let command = format!("{note}; {}", latch.command());
        let mut long = Vec::new();
        for exclusive in [false, true] {
            let job = json!({"command": command, "exclusive": exclusive});
            long.push(cluster.submit(job).await);
        }
        latch.reached(long.len()).await;
        for service in ["monitor", "distributor"] {
            cluster.terminate(service).await.code(0);
            cluster.restart(service);
            cluster
                .process(service)
                .until_it_says("now the active")
                .await;
        }
        cluster.run(json!({"command": "true"})).await;
        latch.open();
        over.set(true);
        long
    };
    let (mut ids, long) = tokio::join!(load, upgrade);
    ids.extend(long);

    for id in &ids {
        let finished = cluster.finished(id).await;
        assert_eq!(
            (finished.state, finished.attempts),
            (FinalState::Succeeded, 1),
            "{id}"
        );
    }
    assert_eq!(
        std::fs::read_to_string(runs).unwrap().lines().count(),
        ids.len()
    );
}

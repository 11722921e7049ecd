//! The jobs stream loses its messages in a crash, and gives out their sequences again.

use std::fs;

use plimsoll_protocol::JobId;
use plimsoll_tests::{Cluster, Process, until};
use serde_json::json;

/// Kills NATS, and starts it again without the stream's messages.
async fn lose_the_tail(cluster: &Cluster) {
    cluster.kill("nats");
    let stream = cluster.path("nats/jetstream/$G/streams/PLIMSOLL_JOBS");
    fs::remove_dir_all(stream.join("msgs")).unwrap();
    cluster.restart("nats");
    cluster.process("nats").until_it_says("is ready").await;
    // A request that is sent sooner may be lost, or be sent twice.
    let flushed = async || {
        cluster
            .nats()
            .request("$JS.API.INFO", "".into())
            .await
            .is_ok()
    };
    until("the connection to be back", flushed).await;
}

async fn submit(cluster: &Cluster, name: &str, count: usize) -> Vec<(JobId, String)> {
    let mut jobs = Vec::new();
    for n in 0..count {
        let word = format!("{name}{n}");
        let job = json!({"command": ["printf", word], "batch": name});
        jobs.push((cluster.submit(job).await, word));
    }
    jobs
}

async fn assert_each_gives_its_own(cluster: &Cluster, jobs: &[(JobId, String)]) {
    for (id, word) in jobs {
        let job = cluster.query("job.wait", json!({"id": id})).await;
        assert_eq!(job["stdout"]["text"], *word, "{job}");
    }
}

async fn until_queued(cluster: &Cluster, jobs: u64) {
    let queued = async || cluster.query("status", json!({})).await["queued"] == jobs;
    until("the jobs to be queued", queued).await;
}

#[tokio::test]
async fn jobs_that_get_the_sequences_of_waiting_ones_run_and_so_do_those() {
    let cluster = Cluster::builder().nodes(1).without("n1").start().await;
    let waiter = Process::spawn(cluster.command(&["submit", "--print", "printf", "first"]));
    until_queued(&cluster, 1).await;
    let old = submit(&cluster, "old", 99).await;
    let follower = json!({"id": "follower", "command": "cat", "after": ["j1"]});
    cluster.submit(follower).await;
    // Once it is known, its record is stored.
    cluster.cli(&["cancel", "j2"]).await.code(0);
    until_queued(&cluster, 100).await;
    cluster.terminate("distributor").await;

    lose_the_tail(&cluster).await;
    let new = submit(&cluster, "new", 150).await;
    assert_eq!(new[0].0.as_str(), "j1");
    cluster.restart("distributor");
    until_queued(&cluster, 250).await;
    cluster.restart("n1");
    assert_each_gives_its_own(&cluster, &new).await;
    let renamed =
        |(id, word): &(JobId, String)| (format!("{id}-old").parse().unwrap(), word.clone());
    assert_each_gives_its_own(&cluster, &Vec::from_iter(old[1..].iter().map(renamed))).await;
    cluster.cli(&["wait", "follower", "j1-old"]).await.code(0);
    cluster
        .cli(&["wait", "--batch", "new"])
        .await
        .code(0)
        .says("150 of 150");
    let ended = waiter.wait().await.code(1).says("ask for j1-old");
    assert_eq!(ended.stdout, "", "it printed another job's output");
}

#[tokio::test]
async fn jobs_that_get_the_sequences_of_finished_ones_get_their_own_results() {
    let cluster = Cluster::start(1).await;
    let old = submit(&cluster, "old", 20).await;
    assert_each_gives_its_own(&cluster, &old).await;
    let jetstream = async_nats::jetstream::new(cluster.nats().clone());
    until("their records to be purged", async || {
        let bucket = jetstream.get_stream("KV_PLIMSOLL_QUEUE").await.unwrap();
        bucket.cached_info().state.messages == 1
    })
    .await;
    cluster.terminate("distributor").await;
    // A crash could bring the purged records back, and their jobs with them.
    cluster.terminate("nats").await;

    lose_the_tail(&cluster).await;
    let new = submit(&cluster, "new", 30).await;
    cluster.restart("distributor");
    assert_each_gives_its_own(&cluster, &new).await;
    assert_each_gives_its_own(&cluster, &submit(&cluster, "later", 3).await).await;
    let printed = cluster.cli(&["wait", "--batch", "old", "--print"]).await;
    assert_eq!(printed.code(1).says("no longer remembered").stdout, "");
}

#[tokio::test]
async fn a_distributor_that_sees_the_loss_moves_the_stream_past_every_id_in_use() {
    let cluster = Cluster::start(1).await;
    let old = submit(&cluster, "old", 20).await;
    assert_each_gives_its_own(&cluster, &old).await;
    lose_the_tail(&cluster).await;
    let distributor = cluster.process("distributor");
    distributor.until_it_says("takes submits again").await;
    let new = submit(&cluster, "new", 30).await;
    assert_each_gives_its_own(&cluster, &[old, new].concat()).await;
}

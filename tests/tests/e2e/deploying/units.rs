//! Versions of a warm service that want the same unit, as of one model on one GPU.

use plimsoll_protocol::api::{ListRequest, State};
use plimsoll_tests::{Cluster, Process, Web, until};
use serde_json::json;

use super::{add_gateway, deploy, write_folder};
use crate::work::{WORK, one_node};

fn service() -> String {
    format!(
        "[services.s]\ncommand = ['sh', '-c', '. ./start; exec {WORK} serve']\n\
         warm = true\nkeep_warm = 1\nresources.unit = 1\n\
         inputs.steps = {{ type = 'string', default = 'pid' }}"
    )
}

async fn start() -> (Cluster, Web) {
    let cluster = one_node(&["--resource=unit=1"]).await;
    let mut web = add_gateway(&cluster, "gateway").await;
    web.authorization = Some(cluster.add_key("ann").await);
    let files = [("services.toml", &*service()), ("start", "")];
    deploy(&cluster, &files).await.code(0);
    (cluster, web)
}

async fn queued(cluster: &Cluster) -> usize {
    let mut request = ListRequest::default();
    request.state = Some(State::Queued);
    cluster.client().jobs(&request).await.unwrap().jobs.len()
}

#[tokio::test]
async fn the_last_versions_kept_worker_does_not_hold_up_the_next_ones_jobs() {
    let (cluster, web) = start().await;
    let latch = cluster.latch("latch");
    let files = [("services.toml", &*service()), ("start", &*latch.command())];
    let meanwhile = async {
        latch.reached(1).await;
        let is_asked_for = async || queued(&cluster).await == 2;
        until("the old worker to be asked for again", is_asked_for).await;
        latch.open();
    };
    tokio::join!(deploy(&cluster, &files), meanwhile).0.code(0);
    for _ in 0..3 {
        let id = web.start("s", json!({})).await;
        web.until_job_is(&id, "successful").await;
    }
    assert_eq!(latch.runs().len(), 1);
    until("that request to lapse", async || {
        queued(&cluster).await == 0
    })
    .await;
}

#[tokio::test]
async fn a_deploy_that_is_killed_gives_the_unit_back() {
    let (cluster, web) = start().await;
    let latch = cluster.latch("latch");
    let folder = write_folder(&cluster, &[("start", &latch.command())]);
    let deploy = Process::spawn(cluster.command(&["deploy", folder.to_str().unwrap()]));
    deploy.until_it_says("to descriptor 4").await;
    latch.reached(1).await;
    deploy.kill();
    let id = web.start("s", json!({})).await;
    web.until_job_is(&id, "successful").await;
    assert_eq!(latch.runs().len(), 1);
}

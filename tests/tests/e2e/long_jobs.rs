//! Long jobs: time to save their state, that state on the next node, and a lease that runs out.

use std::fs;

use plimsoll_protocol::{FinalState, JobChange, JobId, RequeueReason};
use plimsoll_tests::{Cluster, is_frozen, until, until_some};
use serde_json::json;

use crate::{machine::until_gone, running::stdout};

/// A command that tells the test its process, once it has got that far.
fn announce(cluster: &Cluster) -> String {
    let folder = cluster.path("").display().to_string();
    format!("echo $$ >{folder}/$PLIMSOLL_JOB_ID.$PLIMSOLL_ATTEMPT")
}

async fn process_of(cluster: &Cluster, id: &JobId, attempt: u32) -> u32 {
    cluster.started(id, attempt).await;
    let path = cluster.path(format!("{id}.{attempt}"));
    let read = async || fs::read_to_string(&path).ok()?.trim().parse().ok();
    until_some("an attempt to be under way", read).await
}

async fn requeues(cluster: &Cluster, id: &JobId) -> Vec<RequeueReason> {
    let reason = |change| match change {
        JobChange::Requeued(requeued) => Some(requeued.reason),
        _ => None,
    };
    cluster
        .changes(id)
        .await
        .into_iter()
        .filter_map(reason)
        .collect()
}

/// Each node has a work folder of its own, and the state is in no other.
#[tokio::test]
async fn a_job_that_takes_five_seconds_to_save_goes_on_after_a_drain_and_after_a_shutdown() {
    let cluster = Cluster::start(1).await;
    let command = format!(
        r#"if [ $PLIMSOLL_ATTEMPT = 3 ]; then cat run/state/log; sha256sum -c run/state/sum; exit; fi
        mkdir -p run/state
        save() {{
            sleep $((PLIMSOLL_ATTEMPT == 1 ? 5 : 3))
            head -c 3000000 /dev/urandom >run/state/big; sha256sum run/state/big >run/state/sum
            echo saved on $PLIMSOLL_NODE >>run/state/log; exit
        }}
        trap save TERM; {}; while :; do sleep 0.1; done"#,
        announce(&cluster)
    );
    let seed = cluster.client().upload(&b"seed\n"[..]).await.unwrap();
    let job = json!({
        "command": command, "grace": 60, "checkpoint": "run/state", "inputs": {"run/state/log": seed},
    });
    let id = cluster.submit(job).await;
    process_of(&cluster, &id, 1).await;
    cluster.add_node("n2", &[]).await;
    cluster
        .query("node.drain", json!({"node": "n1", "now": true}))
        .await;
    process_of(&cluster, &id, 2).await;
    cluster.add_node("n3", &[]).await;
    cluster.terminate("n2").await.code(0);
    let done = cluster.finished(&id).await;
    assert_eq!(
        stdout(&done),
        "seed\nsaved on n1\nsaved on n2\nrun/state/big: OK\n"
    );
    assert_eq!(done.discarded_files, 0);
    let reasons = [RequeueReason::Drain, RequeueReason::Shutdown];
    assert_eq!(requeues(&cluster, &id).await, reasons);
}

#[tokio::test]
async fn a_failed_attempt_leaves_its_checkpoint_and_one_without_any_leaves_the_last() {
    let cluster = Cluster::start(1).await;
    let command = "cat state; case $PLIMSOLL_ATTEMPT in
        1) echo failed >state; exit 1;;
        2) rm state; exit 1;;
        3) ln -sf /etc/passwd state; exit 1;;
        4) echo killed >>state; kill -9 $$;;
    esac";
    let job = json!({"command": command, "checkpoint": "state", "retries": 4});
    let id = cluster.submit(job).await;
    assert_eq!(stdout(&cluster.finished(&id).await), "failed\nkilled\n");
    let changes = cluster.changes(&id).await.into_iter();
    let told = changes.filter_map(|change| match change {
        JobChange::Requeued(requeued) => requeued.message,
        _ => None,
    });
    let (told, causes) = (
        Vec::from_iter(told),
        ["did not write it", "symbolic link", "half written"],
    );
    assert!(
        told.len() == 3
            && told
                .iter()
                .zip(causes)
                .all(|(why, cause)| why.contains(cause)),
        "{told:?}"
    );
    let shown = cluster.cli(&["job", id.as_str()]).await.code(0).stdout;
    assert!(causes.iter().all(|cause| shown.contains(cause)), "{shown}");
}

#[tokio::test]
async fn a_worker_saves_its_jobs_state_within_its_grace() {
    let cluster = Cluster::start(1).await;
    let worker = format!(
        r#"echo '{{"ready": true}}' >&4; read -r line <&3
        id=${{line#*\"id\":\"}}; id=${{id%%\"*}}; dir=${{line#*\"dir\":\"}}; cd "${{dir%%\"*}}"
        answer() {{ echo "{{\"id\": \"$id\", \"stdout\": \"$(cat state)\"}}" >&4; exec sleep 600; }}
        [ -e state ] && answer
        trap 'sleep 2.5; echo half >state; answer' TERM
        PLIMSOLL_JOB_ID=$id PLIMSOLL_ATTEMPT=1; {}; while :; do sleep 0.1; done"#,
        announce(&cluster)
    );
    let job = json!({"command": worker, "warm": true, "checkpoint": "state", "grace": 600});
    let id = cluster.submit(job).await;
    let first = process_of(&cluster, &id, 1).await;
    cluster.add_node("n2", &[]).await;
    cluster
        .query("node.drain", json!({"node": "n1", "now": true}))
        .await;
    assert_eq!(stdout(&cluster.finished(&id).await), "half");
    until_gone(&[first]).await;
}

#[tokio::test]
async fn a_job_that_is_not_movable_outlasts_the_distributors_absence_frozen() {
    let cluster = Cluster::builder().nodes(1);
    let cluster = cluster
        .flags("distributor", &["--exclusive-lease=4s"])
        .start()
        .await;
    let (latch, woke) = (cluster.latch("latch"), cluster.path("woke"));
    let command = format!(
        "trap 'touch {}' TERM; {}; {}",
        woke.display(),
        announce(&cluster),
        latch.command()
    );
    let mut jobs = Vec::new();
    for movable in [true, false] {
        let job = json!({"command": command, "exclusive": true, "movable": movable, "max_losses": 1, "needs": {"cpus": 0.1}});
        let id = cluster.submit(job).await;
        jobs.push((process_of(&cluster, &id, 1).await, id));
    }
    let [(killed, movable), (frozen, pinned)] = &jobs[..] else {
        unreachable!()
    };
    cluster.kill("distributor");
    // The warden needs no agent for it.
    cluster.suspend("n1");
    until_gone(&[*killed]).await;
    until("the freeze", async || is_frozen(*frozen)).await;
    cluster.resume("n1");
    cluster.restart("distributor");
    until("the thaw", async || !is_frozen(*frozen)).await;
    process_of(&cluster, movable, 2).await;
    assert_eq!(
        requeues(&cluster, movable).await,
        [RequeueReason::LeaseLapsed]
    );
    assert_eq!(requeues(&cluster, pinned).await, []);

    // One that has been replaced never runs again, not even to handle a signal.
    cluster.cli(&["cancel", movable.as_str()]).await.code(0);
    cluster.finished(movable).await;
    fs::remove_file(&woke).unwrap();
    cluster.add_node("n2", &[]).await;
    cluster.suspend("n1");
    process_of(&cluster, pinned, 2).await;
    assert!(is_frozen(*frozen));
    cluster.resume("n1");
    until_gone(&[*frozen]).await;
    latch.open();
    let done = cluster.finished(pinned).await;
    assert_eq!((done.state, woke.exists()), (FinalState::Succeeded, false));
}

#[tokio::test]
async fn a_grace_ends_when_the_node_is_full_though_the_first_process_has_gone() {
    let cluster = Cluster::builder().nodes(1).flags("n1", &["--disk=20MiB"]);
    let cluster = cluster.start().await;
    let child = format!(
        "trap 'head -c 30000000 /dev/zero >big' TERM; {}; while :; do sleep 0.1; done",
        announce(&cluster)
    );
    let command = ["sh", "-c", r#"sh -c "$0"; true"#, &child];
    let id = cluster
        .submit(json!({"command": command, "grace": 3600}))
        .await;
    let child = process_of(&cluster, &id, 1).await;
    cluster.query("job.cancel", json!({"id": id})).await;
    until_gone(&[child]).await;
    assert_eq!(cluster.finished(&id).await.state, FinalState::Cancelled);
}

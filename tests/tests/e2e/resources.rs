//! Counted resources. The jobs prove it themselves, with locks that the kernel keeps while they live.

pub(crate) mod nvml;

use std::{collections::BTreeSet, fs};

use plimsoll_protocol::{FinalState, JobId, Size};
use plimsoll_tests::{Cluster, until, until_some};
use serde_json::{Value, json};

use self::nvml::StandIn;
use crate::{bundles::bundle, running::stdout};

const GIB: u64 = 1 << 30;

/// A job that runs `take` in the folder `locks`, and then keeps descriptor 9 for a while. A warm one
/// has it from its worker's start until after that was dismissed.
fn holder(cluster: &Cluster, take: &str, resources: Value, warm: bool) -> Value {
    let work = match warm {
        false => "sleep 0.2",
        true => {
            r#"echo '{"ready": true}' >&4
            while read -r line <&3; do
                id=${line#*\"id\":\"}; sleep 0.2; echo "{\"id\": \"${id%%\"*}\"}" >&4
            done; sleep 0.2"#
        }
    };
    let (locks, command) = (cluster.path("locks"), format!("{take}\n{work}"));
    fs::create_dir_all(&locks).unwrap();
    json!({"command": command, "cwd": locks, "exclusive": false, "resources": resources, "warm": warm})
}

/// Runs the jobs, kills these parts midway, and returns the names of the files in `locks`.
async fn run_through_kills(
    cluster: &Cluster,
    jobs: Vec<Value>,
    parts: &[&str],
) -> BTreeSet<String> {
    let mut ids = Vec::new();
    for job in jobs {
        ids.push(cluster.submit(job).await);
    }
    cluster.finished(&ids[ids.len() / 4]).await;
    parts.iter().for_each(|part| cluster.restart(part));
    for id in &ids {
        let done = cluster.finished(id).await;
        assert_eq!(done.state, FinalState::Succeeded, "{done:?}");
    }
    let locks = fs::read_dir(cluster.path("locks")).unwrap();
    (locks.map(|lock| lock.unwrap().file_name().into_string().unwrap())).collect()
}

#[tokio::test]
async fn forty_jobs_never_share_a_gpu_though_a_node_and_the_leader_are_killed() {
    let cluster = Cluster::builder().nodes(2);
    let flags = ["--resource=gpu=0,1", "--cpus=16"];
    let cluster = cluster.flags("agent", &flags).start().await;
    let take = "exec 9>$PLIMSOLL_NODE.$CUDA_VISIBLE_DEVICES; flock -n 9 || touch shared";
    let job = |n| holder(&cluster, take, json!({"gpu": 1}), n % 10 < 4);
    let used =
        run_through_kills(&cluster, (0..40).map(job).collect(), &["n1", "distributor"]).await;
    assert_eq!(Vec::from_iter(used), ["n1.0", "n1.1", "n2.0", "n2.1"]);
}

#[tokio::test]
async fn two_kinds_that_share_three_licences_never_hold_four() {
    let cluster = Cluster::builder().nodes(2);
    let cluster = cluster.flags("agent", &["--cpus=16"]).start().await;
    (cluster.cli(&["cap", "--resource", "licence", "3"]).await).code(0);
    let take = "exec 8>gate; flock 8; for n in 1 2 3 4; do exec 9>$n; flock -n 9 && break; done; exec 8>&-";
    let job = |n| holder(&cluster, take, json!({"licence": 1}), n % 2 == 0);
    let used = run_through_kills(&cluster, (0..24).map(job).collect(), &["distributor"]).await;
    assert_eq!(Vec::from_iter(used), ["1", "2", "3", "gate"]);
}

async fn node(cluster: &Cluster, name: &str) -> Value {
    let nodes = cluster.query("nodes", json!({})).await;
    let mut nodes = nodes["nodes"].as_array().unwrap().iter();
    nodes.find(|node| node["name"] == name).unwrap().clone()
}

#[tokio::test]
async fn a_job_sees_and_is_measured_on_only_its_own_gpus() {
    let gpus = |used, busy| {
        [
            ("T4", 16 * GIB, GIB, 100),
            ("T4", 16 * GIB, used, busy),
            ("T4", 16 * GIB, 0, 0),
        ]
    };
    let nvml = StandIn::new(&gpus(0, 0));
    let cluster = nvml
        .cluster()
        .env("CUDA_VISIBLE_DEVICES", "1,GPU-2")
        .nodes(2);
    let flags = ["--resource=gpu", "--resource=io-slots=4", "--label=n=1"];
    let cluster = cluster.flags("n1", &flags).flags("n2", &["--label=n=2"]);
    let cluster = cluster.start().await;
    cluster.process("n2").until_it_says("found GPUs (3)").await;

    let show =
        "echo ${CUDA_VISIBLE_DEVICES-unset}/$PLIMSOLL_RESOURCE_GPU/$PLIMSOLL_RESOURCE_IO_SLOTS";
    let set_up = bundle(&cluster, &[], Some(&format!("{show} >seen"))).await;
    let own = json!({"CUDA_VISIBLE_DEVICES": "0"});
    for (node, mut job, expected) in [
        (
            "1",
            json!({"resources": {"gpu": 2, "io-slots": 3}}),
            "1,GPU-2/1,GPU-2/3\n",
        ),
        ("1", json!({"env": own}), "//\n"),
        (
            "1",
            json!({"resources": {"gpu": 1}, "bundle": set_up, "env": own}),
            "1/1/\n//\n",
        ),
        ("2", json!({}), "unset//\n"),
    ] {
        job["command"] = format!("{show}; cat seen; true").into();
        job["requires"] = json!({"n": node});
        assert_eq!(stdout(&cluster.run(job).await), expected);
    }

    let latch = cluster.latch("latch");
    let job = json!({"command": latch.command(), "resources": {"gpu": 1}});
    let id = cluster.submit(job.clone()).await;
    cluster.started(&id, 1).await;
    nvml.set(&gpus(3 * GIB, 50));
    let seen = until_some("the GPU's figures", async || {
        Some(node(&cluster, "n1").await).filter(|node| node["gpus"][0]["busy"] == 0.5)
    });
    assert_eq!(
        seen.await["resources"]["gpu"],
        json!({"total": 2, "used": 1})
    );
    nvml.hang();
    latch.open();
    let usage = cluster.finished(&id).await.usage;
    assert_eq!(usage.peak_gpu_memory, Some(Size(3 * GIB)));
    assert!(usage.gpu_busy_seconds > Some(0.0), "{usage:?}");
    assert_eq!(cluster.run(job).await.state, FinalState::Succeeded);
    cluster.terminate("n1").await.code(0);

    for (flag, cause) in [
        ("gpu=0", "`gpu=0,`"),
        ("gpu=1", "`gpu=1,`"),
        ("gpu=0,1", "has only 1,GPU-2"),
    ] {
        nvml.set(&gpus(0, 0));
        let refused = cluster
            .cli(&[
                "agent",
                "--work-dir",
                cluster.path("n3").to_str().unwrap(),
                "--resource",
                flag,
            ])
            .await;
        assert!(!refused.says(cause).status.success());
    }
}

#[tokio::test]
async fn a_reserved_node_takes_only_the_jobs_that_it_is_for() {
    let flags = [
        "--resource=fpga=a",
        "--label=big=yes",
        "--reserved=fpga",
        "--reserved=big",
    ];
    let cluster = Cluster::builder()
        .nodes(1)
        .flags("n1", &flags)
        .start()
        .await;
    let plain: JobId = cluster.submit(json!({"command": "true"})).await;
    let show = "echo $PLIMSOLL_RESOURCE_FPGA";
    let done = cluster
        .run(json!({"command": show, "resources": {"fpga": 1}}))
        .await;
    assert_eq!(stdout(&done), "a\n");
    let done = cluster
        .run(json!({"command": show, "requires": {"big": "yes"}}))
        .await;
    assert_eq!(stdout(&done), "\n");
    until("a reason for the wait", async || {
        let job = cluster.query("job.get", json!({"id": plain})).await;
        assert_eq!(job["state"], "queued");
        job["waiting"].to_string().contains("reserved")
    })
    .await;
    cluster.add_node("n2", &[]).await;
    assert_eq!(cluster.started(&plain, 1).await, "n2");
}

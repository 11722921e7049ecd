//! Output and files through `run`, `logs` and `fetch`, in a shell.

use std::fs;

use plimsoll_protocol::FinalState;
use plimsoll_tests::{Cluster, status_of, until, warden_of};

use crate::guide::script;

#[tokio::test]
async fn a_long_binary_output_comes_back_whole_and_leaves_memory_flat() {
    let cluster = Cluster::start(1).await;
    let agent = cluster.process("n1").pid();
    let peaks = || [agent, warden_of(agent)].map(|pid| status_of(pid, "VmHWM:").unwrap());
    let warm_up = "head -c 2M /dev/urandom >data; plimsoll run -- cat <data | cmp - data";
    script(&cluster, warm_up).wait().await.code(0);
    let before = peaks();
    for step in [
        "head -c 100M /dev/urandom >data",
        "plimsoll run --id big -- cat <data | cmp - data",
        "plimsoll logs big | cmp - data",
    ] {
        script(&cluster, step).wait_long().await.code(0);
    }
    for (before, after) in before.into_iter().zip(peaks()) {
        assert!(after - before < 10 << 10, "from {before} to {after} KiB");
    }
}

#[tokio::test]
async fn run_prints_as_the_job_does_and_never_the_same_output_twice() {
    let cluster = Cluster::start(1).await;
    let latch = cluster.latch("latch");
    let job = format!(
        "echo same; echo try $PLIMSOLL_ATTEMPT >&2; {}; echo end",
        latch.command()
    );
    fs::write(cluster.path("job"), job).unwrap();
    let run = script(&cluster, "plimsoll run --input ../job -- sh job");
    run.until_it_says("try 1").await;
    until("the first line", async || run.stdout() == "same\n").await;
    cluster.restart("n1");
    run.until_it_says("try 2").await;
    latch.open();
    let ended = run.wait().await.code(0).says("its stderr so far was");
    assert_eq!(ended.stdout, "same\nend\n");
}

#[tokio::test]
async fn a_reader_that_leaves_cancels_the_job_and_a_limit_is_told() {
    let cluster = Cluster::builder().nodes(1);
    let cluster = cluster.flags("distributor", &["--max-log-size", "1MiB"]);
    let cluster = cluster.start().await;
    let endless = "plimsoll run --id y -- sh -c 'seq 100000; sleep 300' | head -n 1";
    assert_eq!(
        script(&cluster, endless).wait().await.code(141).stdout,
        "1\n"
    );
    let done = cluster.finished(&"y".parse().unwrap()).await;
    assert_eq!(done.state, FinalState::Cancelled);

    for command in ["run --id z --", "submit --print --"] {
        let long = format!("plimsoll {command} head -c 3M /dev/zero | wc -c");
        let ended = script(&cluster, &long).wait().await.code(0);
        assert_eq!(ended.says("1.0 MiB of 3.0 MiB").stdout, "1048576\n");
    }
}

#[tokio::test]
async fn files_go_out_and_come_back_under_their_names() {
    let cluster = Cluster::start(1).await;
    let sh = async |commands: &str| script(&cluster, commands).wait().await;
    sh(r#"mkdir -p d/e; echo a >'d/e/a=b'; echo b >b
          plimsoll run -i d/ -i "c=$PWD/b" -o out -- sh -c 'mkdir out; cat d/e/* c >out/x; cp /bin/true out'
          test "$(cat out/x)" = "$(echo a; echo b)"; out/true
          plimsoll submit --array 1-3 --id 'n{}' --batch n -o n --wait -- sh -c 'echo {} >n'
          plimsoll fetch --batch n --by-job --into all; test "$(cat all/n3/n)" = 3
          test "$(plimsoll run --after n2 -i job:n2/n -- cat n)" = 2
          plimsoll fetch n1 --remove; test "$(cat n)" = 1"#)
    .await
    .code(0);
    for (command, code, text) in [
        ("fetch --batch n", 1, "use --by-job"),
        ("fetch n1", 1, "has expired, or was removed"),
        ("submit --array 1-2 -i 'f{}' -- true", 1, "the input \"f1\""),
        ("run -o ../up -- true", 125, "would leave the job's folder"),
        ("run -o none -- true", 125, "did not write the output"),
        (
            "run -o b -- sh -c ': >b; exit 3' || grep b b",
            0,
            "kept your",
        ),
        ("logs nobody", 1, "no job has the id"),
    ] {
        sh(&format!("plimsoll {command}"))
            .await
            .code(code)
            .says(text);
    }
}

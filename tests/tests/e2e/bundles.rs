//! Bundles: a folder that travels once, is set up once on each node, and cannot be spoiled.

use std::{
    fs::{self, Permissions},
    io::Cursor,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
};

use plimsoll_protocol::{FinalState, FinishReason, JobId};
use plimsoll_tests::{Cluster, Process, Signal, is_alive, until, warden_of};
use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};

use crate::{
    cache::{Traffic, cache_of},
    files::{assert_failed, contents},
    logs::noise,
    machine::root_or_skip,
    running::stdout,
    work::{one_node, with},
};

/// Answers each job with its `word` file and its process.
pub(crate) const WORKER: &str = r#"echo '{"ready": true}' >&4
while read -r line <&3; do
    id=${line#*\"id\":\"}
    echo "{\"id\": \"${id%%\"*}\", \"stdout\": \"$(cat word) $$\"}" >&4
done"#;

fn tar(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o755);
        archive
            .append_data(&mut header, name, text.as_bytes())
            .unwrap();
    }
    archive.into_inner().unwrap()
}

pub(crate) async fn bundle(
    cluster: &Cluster,
    files: &[(&str, &str)],
    setup: Option<&str>,
) -> Value {
    let object = cluster.client().upload_shared(Cursor::new(tar(files)));
    json!({"object": object.await.unwrap(), "setup": setup})
}

fn folder(cluster: &Cluster, files: &[(&str, &[u8])]) -> PathBuf {
    let top = cluster.path("it's a folder");
    for (name, bytes) in files {
        fs::create_dir_all(top.join(name).parent().unwrap()).unwrap();
        fs::write(top.join(name), bytes).unwrap();
    }
    top
}

fn lines(cluster: &Cluster, name: &str) -> Vec<String> {
    let text = fs::read_to_string(cluster.path(name)).unwrap_or_default();
    text.lines().map(String::from).collect()
}

#[tokio::test]
async fn a_folder_travels_once_and_is_set_up_once_for_as_long_as_it_stays_the_same() {
    const SIZE: usize = 3 << 20;
    let cluster = one_node(&[]).await;
    let files = [("lib/word", &b"one"[..]), ("data", &noise(SIZE))];
    let top = folder(&cluster, &files);
    let log = format!("LOG={}", cluster.path("setups").display());
    let setup = r#"echo "$PWD" >>"$LOG"; tr a-z A-Z <lib/word >.built; echo noise"#;
    let flags = [
        "--bundle",
        top.to_str().unwrap(),
        "--setup",
        setup,
        "-e",
        &log,
    ];
    let submit = async |count: &str| {
        let job = [
            "--",
            "sh",
            "-c",
            "cat .built; echo \" $PLIMSOLL_BUNDLE\" # {}",
        ];
        let words = [&["submit", "--print", "--array", count], &flags[..], &job].concat();
        let ended = cluster.cli(&words).await.code(0);
        assert!(!ended.stderr.contains("scratch folder"), "{ended:?}");
        Vec::from_iter(ended.stdout.lines().map(String::from))
    };
    let mut traffic = Traffic::watch(&cluster).await;
    let printed = submit("1-40").await;
    let [path] = &lines(&cluster, "setups")[..] else {
        panic!("{:?}", lines(&cluster, "setups"));
    };
    assert_eq!(printed, vec![format!("ONE {path}"); 40]);
    assert_eq!(traffic.bytes(&cluster).await / SIZE, 1);

    let mut uploads = Traffic(cluster.subscribe("$O.PLIMSOLL_FILES.C.>".into()).await);
    folder(&cluster, &files);
    cluster.restart("n1");
    assert_eq!(submit("1").await, [format!("ONE {path}")]);
    assert_eq!(uploads.bytes(&cluster).await, 0);
    assert_eq!(traffic.bytes(&cluster).await / SIZE, 0);

    folder(&cluster, &[("lib/word", b"two")]);
    assert!(submit("1").await[0].starts_with("TWO"));
    assert_eq!(uploads.bytes(&cluster).await / SIZE, 1);
    assert_eq!(lines(&cluster, "setups").len(), 2);
}

#[tokio::test]
async fn no_job_changes_its_bundle_and_each_may_write_its_own_inputs_and_outputs() {
    let cluster = one_node(&[]).await;
    let files = [
        ("word", "kept"),
        ("lib/a", "a"),
        ("out/old", "old"),
        ("result", "stale"),
    ];
    let bundle = bundle(&cluster, &files, Some("echo made >lib/made")).await;
    let harm = "echo x >word; echo x >>lib/made; rm -f lib/a; touch lib/new; sed -i s/a/b/ lib/a";
    cluster
        .run(json!({"command": harm, "bundle": bundle}))
        .await;
    let show = json!({"command": "cat word lib/*", "bundle": bundle});
    assert_eq!(stdout(&cluster.run(show).await), "keptamade\n");

    let input = cluster.client().upload(&b"mine"[..]).await.unwrap();
    let job = json!({
        "command": "cat lib/* >result; ls out >out/new", "bundle": bundle,
        "inputs": {"lib/a": input}, "outputs": ["result", "out"],
    });
    let done = cluster.run(job).await;
    assert_eq!(
        (done.outputs.len(), done.discarded_files),
        (2, 0),
        "{done:?}"
    );
    assert_eq!(contents(&cluster, &done.outputs[0]).await, b"minemade\n");
    assert_eq!(contents(&cluster, &done.outputs[1]).await, b"new\n");
}

#[tokio::test]
async fn with_a_job_user_setup_runs_as_that_user_who_then_cannot_even_take_the_bundle_back() {
    if !root_or_skip("--job-user") {
        return;
    }
    let cluster = one_node(&["--job-user=nobody"]).await;
    fs::set_permissions(cluster.path(""), Permissions::from_mode(0o711)).unwrap();
    let setup = "umask 077; mkdir -m 777 new; id -un >new/user; echo more >>lib/a; ln lib/a twin";
    for (setup, expected) in [(Some(setup), "amore\nnobody\n"), (None, "a")] {
        let bundle = bundle(&cluster, &[("lib/a", "a")], setup).await;
        let harm = "cd $PLIMSOLL_BUNDLE; chmod -R a+w . ..; echo x >lib/a; rm -r * ../*; touch b";
        let done = cluster
            .run(json!({"command": harm, "bundle": bundle}))
            .await;
        assert_eq!(done.exit_code, Some(1));
        let show = json!({"command": "cat lib/a */user; true", "bundle": bundle});
        assert_eq!(stdout(&cluster.run(show).await), expected);
    }
}

#[tokio::test]
async fn a_node_on_which_setup_fails_is_passed_over_and_its_output_is_shown() {
    let cluster = one_node(&[]).await;
    let setup = "echo checking; test $PLIMSOLL_NODE = good || { echo no compiler >&2; exit 7; }";
    let bundle = bundle(&cluster, &[], Some(setup)).await;
    let job = json!({"command": "true", "bundle": bundle, "retries": 3});
    let done = cluster.run(job.clone()).await;
    let why = "its bundle's setup exited with code 7, after: checking | no compiler";
    assert_failed(&done, FinishReason::CannotStart, why);
    let id = JobId::from_seq(done.seq);
    let shown = cluster.cli(&["logs", id.as_str()]).await;
    assert_eq!(shown.stderr, "checking\nno compiler\n");

    let flags = ["--max-jobs", "1", "--label", "good=yes"];
    cluster.add_node("good", &flags).await;
    let latch = cluster.latch("latch");
    let blocker = json!({"command": latch.command(), "requires": {"good": "yes"}});
    cluster.submit(blocker).await;
    latch.reached(1).await;
    let id = cluster.submit(job).await;
    until("the job to say why it waits", async || {
        let waiting = cluster.query("job.get", json!({"id": id})).await["waiting"].to_string();
        waiting.contains(&format!("it could not start on n1: {why}"))
    })
    .await;
    latch.open();
    let done = cluster.finished(&id).await;
    assert_eq!((done.state, done.attempts), (FinalState::Succeeded, 1));
}

#[tokio::test]
async fn a_setup_outlasts_a_call_but_not_a_cancel_its_warden_or_the_nodes_memory() {
    let cluster = one_node(&["--memory=128MiB"]).await;
    let latch = cluster.latch("latch");
    let setup = format!("ls >>$LOG; touch half; echo $$ >>$LOG; {}", latch.command());
    let slow = bundle(&cluster, &[], Some(&setup)).await;
    let job = json!({"command": "ls", "bundle": slow, "env": {"LOG": cluster.path("log")}});
    let first = cluster.submit(job.clone()).await;
    latch.reached(1).await;
    let waiting = cluster.query("job.get", json!({"id": first})).await;
    assert!(
        waiting["waiting"].to_string().contains("set up"),
        "{waiting}"
    );
    cluster.query("job.cancel", json!({"id": first})).await;
    assert_eq!(cluster.finished(&first).await.state, FinalState::Cancelled);
    let pid = lines(&cluster, "log")[0].parse().unwrap();
    until("the setup to die", async || !is_alive(pid)).await;

    let hang_up = async {
        latch.reached(2).await;
        cluster.query("job.cancel", json!({"id": "caller"})).await;
    };
    let call = cluster.call(with(job.clone(), json!({"id": "caller"})));
    assert_eq!(tokio::join!(call, hang_up).0.state, FinalState::Cancelled);
    // The caller is answered before the node hears of it, and the node takes its orders in turn.
    cluster.run(json!({"command": "true"})).await;
    let pid = lines(&cluster, "log")[1].parse().unwrap();
    assert!(is_alive(pid));

    let warden = Pid::from_raw(warden_of(cluster.process("n1").pid()) as i32);
    kill_process(warden.unwrap(), Signal::KILL).unwrap();
    until("the setup to die", async || !is_alive(pid)).await;
    let second = cluster.submit(job).await;
    latch.open();
    assert_eq!(stdout(&cluster.finished(&second).await), "half\n");
    // No setup found anything of the one before.
    assert_eq!(lines(&cluster, "log").len(), 3);

    let hungry = format!("{} take=200 sleep=600", env!("CARGO_BIN_EXE_work"));
    let hungry = bundle(&cluster, &[], Some(&hungry)).await;
    let done = cluster
        .run(json!({"command": "true", "bundle": hungry}))
        .await;
    assert_failed(&done, FinishReason::TooLarge, "of memory");
}

#[tokio::test]
async fn workers_and_calls_get_their_bundle_and_a_new_one_gets_new_workers() {
    let cluster = one_node(&[]).await;
    let jetstream = async_nats::jetstream::new(cluster.nats().clone());
    let store = jetstream.get_object_store("PLIMSOLL_FILES").await.unwrap();
    let mut answers = Vec::new();
    for word in ["one", "two"] {
        let files = [("work", WORKER), ("word", word)];
        store.put("code.tar", &mut &tar(&files)[..]).await.unwrap();
        let by_name = json!({"object": "code.tar"});
        for bundle in [by_name, bundle(&cluster, &files, None).await] {
            let job = json!({"command": ["./work"], "warm": true, "bundle": bundle});
            let answer = stdout(&cluster.run(job.clone()).await).to_owned();
            assert_eq!(stdout(&cluster.call(job).await), answer);
            assert!(answer.starts_with(word) && !answers.contains(&answer));
            answers.push(answer);
        }
    }
}

#[tokio::test]
async fn a_bundle_outlives_the_stores_age_for_as_long_as_it_is_named() {
    let cluster = Cluster::builder().nodes(1);
    let cluster = cluster
        .flags("distributor", &["--files-age", "8s"])
        .start()
        .await;
    let job = async |word| {
        let bundle = bundle(&cluster, &[("work", WORKER), ("word", word)], None).await;
        json!({"command": ["./work"], "warm": true, "bundle": bundle})
    };
    let (mut waiting, kept, called) = (job("a").await, job("b").await, job("c").await);
    waiting["requires"] = json!({"no": "such"});
    cluster.submit(waiting.clone()).await;
    let unused = job("d").await;
    let is_stored = async |job: &Value| {
        let name = job["bundle"]["object"].as_str().unwrap();
        cluster.client().download(name).await.is_ok()
    };
    until("the youngest bundle to expire", async || {
        let keep = json!({"job": kept, "count": 1});
        let ready = cluster.query("workers.keep", keep).await["ready"] == 1;
        assert_eq!(cluster.call(called.clone()).await.exit_code, Some(0));
        ready && !is_stored(&unused).await
    })
    .await;
    for job in [&waiting, &kept, &called] {
        assert!(is_stored(job).await, "{job}");
    }
}

#[tokio::test]
async fn a_bad_archive_or_folder_is_refused_with_its_cause_and_leaves_nothing() {
    let cluster = one_node(&["--disk=8MiB"]).await;
    let whole = tar(&[("a", &"x".repeat(5000))]);
    let mut leaving = tar(&[("abcd", "")]);
    let header = tar::Header::from_byte_slice(&leaving[..512]).clone();
    leaving[..512].copy_from_slice(renamed(header, b"../x").as_bytes());
    for (archive, reason, why) in [
        (leaving, FinishReason::InputFailed, "would leave"),
        (noise(2000), FinishReason::InputFailed, "no sound tar"),
        (vec![0x1f, 0x8b, 8], FinishReason::InputFailed, "compressed"),
        (whole[..3000].into(), FinishReason::InputFailed, "cut short"),
        (whole[..5632].into(), FinishReason::InputFailed, "cut short"),
        (vec![0; 7 << 20], FinishReason::CannotStart, "can spare"),
    ] {
        let object = cluster.client().upload(&archive[..]).await.unwrap();
        let job = json!({"command": "true", "bundle": {"object": object}});
        assert_failed(&cluster.run(job).await, reason, why);
    }
    let missing = json!({"command": "true", "bundle": {"object": "nothing"}});
    assert_failed(
        &cluster.run(missing).await,
        FinishReason::InputFailed,
        "no object",
    );
    let left = fs::read_dir(cache_of(&cluster, "n1")).unwrap().flatten();
    let mut left = Vec::from_iter(left.map(|entry| entry.file_name()));
    left.sort();
    assert_eq!(left, ["files", "stamp"]);

    for (flags, why) in [
        (
            &["--bundle", "/no/such"][..],
            "cannot upload the bundle \"/no/such\"",
        ),
        (&["--bundle", "/dev/null"], "it is no folder"),
        (&["--setup", "make"], "--bundle"),
        (&["--bundle", ".", "--here"], "cannot be used with"),
    ] {
        let ended = cluster.cli(&[&["submit"], flags, &["true"]].concat()).await;
        assert!(!ended.says(why).status.success());
    }
}

fn renamed(mut header: tar::Header, name: &[u8; 4]) -> tar::Header {
    header.as_old_mut().name[..4].copy_from_slice(name);
    header.set_cksum();
    header
}

#[tokio::test]
async fn a_batch_whose_code_was_at_fault_is_resubmitted_with_the_mended_folder() {
    let cluster = one_node(&[]).await;
    let top = folder(&cluster, &[("job.sh", b"test $1 != 2")]);
    let cli = async |words: &str| {
        let mut command = cluster.command(&Vec::from_iter(words.split(' ')));
        command.current_dir(&top);
        Process::spawn(command).wait().await
    };
    let submit = "submit --wait --batch b --array 1-3 --bundle . -- sh job.sh {}";
    cli(submit).await.code(1);
    cli("resubmit b --wait").await.code(1);
    folder(&cluster, &[("job.sh", b"true")]);
    let mended = cli("resubmit b --wait --bundle .").await;
    mended.code(0).says("resubmitting 1 of 3");
    cli("wait --batch b").await.code(0);
}

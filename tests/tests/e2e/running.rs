//! What a job is given, and what comes back from it.

use std::path::Path;

use plimsoll_protocol::{FinalState, FinishReason, Finished};
use plimsoll_tests::{Cluster, until, warden_of};
use serde_json::json;

use crate::machine::{peak_resident, root_or_skip};

pub(crate) fn stdout(done: &Finished) -> &str {
    assert_eq!(done.state, FinalState::Succeeded, "{done:?}");
    done.stdout.text().unwrap()
}

#[tokio::test]
async fn a_job_inherits_nothing_but_what_is_documented() {
    let cluster = Cluster::start(1).await;
    let env = json!({"A": "b c", "HOME": "/h", "LANG": "C", "LOGNAME": "l", "OMP_NUM_THREADS": "7",
                     "TMPDIR": "/t", "USER": "u"});
    let done = cluster
        .run(json!({"id": "e", "command": ["env"], "env": env}))
        .await;
    let expected = format!(
        "A=b c\nHOME=/h\nLANG=C\nLOGNAME=l\nOMP_NUM_THREADS=7\nPATH={}\nPLIMSOLL_ATTEMPT=1\n\
         PLIMSOLL_CPUS=2\nPLIMSOLL_JOB_ID=e\nPLIMSOLL_MEMORY=1073741824\nPLIMSOLL_NODE=n1\n\
         TMPDIR=/t\nUSER=u\n",
        std::env::var("PATH").unwrap()
    );
    assert_eq!(stdout(&done), expected);

    let descriptors = cluster.run(json!({"command": "ls /proc/$$/fd; :"})).await;
    assert_eq!(stdout(&descriptors), "0\n1\n2\n");
    let masks = ["grep", "-cE", "^Sig(Blk|Ign):.0{16}", "/proc/self/status"];
    assert_eq!(stdout(&cluster.run(json!({"command": masks})).await), "2\n");
}

#[tokio::test]
async fn each_attempt_has_an_empty_folder_that_is_removed_after_it() {
    let cluster = Cluster::start(1).await;
    let mut ids = Vec::new();
    for n in 0..60 {
        let litter = if n % 3 == 0 { ": >a; : >.b" } else { "" };
        let command = format!("for f in * .[a-z]*; do test ! -e $f || exit 1; done; pwd; {litter}");
        ids.push(cluster.submit(json!({"command": command})).await);
    }
    let mut folders = std::collections::BTreeSet::new();
    for (n, id) in ids.iter().enumerate() {
        let done = cluster.finished(id).await;
        assert_eq!(done.discarded_files, if n % 3 == 0 { 2 } else { 0 });
        assert!(folders.insert(stdout(&done).trim().to_owned()));
    }
    let gone = async || !folders.iter().any(|folder| Path::new(folder).exists());
    until("the folders to go", gone).await;
}

#[tokio::test]
async fn a_job_with_a_folder_of_its_own_keeps_its_files() {
    let cluster = Cluster::start(1).await;
    let job =
        json!({"command": "cat >kept", "cwd": cluster.path(""), "stdin": "x".repeat(200_000)});
    assert_eq!(stdout(&cluster.run(job).await), "");
    assert_eq!(std::fs::read(cluster.path("kept")).unwrap().len(), 200_000);
}

#[tokio::test]
async fn bytes_codes_and_signals_come_back_as_they_were() {
    let cluster = Cluster::start(1).await;
    let job = json!({"command": "cat; echo oops >&2; exit 3", "stdin": {"base64": "/wCA"}});
    let done = cluster.run(job).await;
    assert_eq!((done.state, done.exit_code), (FinalState::Failed, Some(3)));
    assert_eq!(
        (&done.stdout.data[..], done.stderr.text()),
        (&[255, 0, 128][..], Some("oops\n"))
    );
    let done = cluster.run(json!({"command": "kill -USR1 $$"})).await;
    assert_eq!((done.exit_code, done.signal), (None, Some(10)));
}

#[tokio::test]
async fn what_cannot_start_says_why() {
    let cluster = Cluster::start(1).await;
    for (job, cause) in [
        (
            json!({"command": ["no-such-tool"]}),
            "\"no-such-tool\" was not found",
        ),
        (
            json!({"command": "no-such-tool --flag"}),
            "\"no-such-tool\" was not found",
        ),
        (
            json!({"command": ["env", "A=1", "nice", "no-such-tool"]}),
            "\"no-such-tool\" was not found",
        ),
        (
            json!({"command": ["ls"], "env": {"PATH": "/nowhere"}}),
            "\"ls\" was not found",
        ),
        (json!({"command": ["/etc/passwd"]}), "Permission denied"),
        (
            json!({"command": ["ls"], "cwd": "/nowhere"}),
            "folder \"/nowhere\"",
        ),
    ] {
        let done = cluster.run(job).await;
        assert_eq!(done.reason, Some(FinishReason::CannotStart), "{done:?}");
        assert!(done.message.as_ref().unwrap().contains(cause), "{done:?}");
    }
}

#[tokio::test]
async fn a_timeout_asks_first_and_then_kills() {
    let cluster = Cluster::start(1).await;
    let command = "trap 'echo asked' TERM; while :; do sleep 300; done";
    let done = cluster.run(json!({"command": command, "timeout": 2})).await;
    assert_eq!((done.state, done.signal), (FinalState::TimedOut, Some(9)));
    assert_eq!(done.stdout.text(), Some("asked\n"));
    assert!(done.usage.wall_seconds > 3.0);
}

#[tokio::test]
async fn usage_covers_the_whole_tree_and_nothing_of_the_agent() {
    let cluster = Cluster::start(1).await;
    let work = "dd if=/dev/zero of=/dev/null bs=64M count=8 status=none; :";
    let usage = cluster.run(json!({"command": work})).await.usage;
    assert!(
        (60 << 20..80 << 20).contains(&usage.peak_memory.0),
        "{usage:?}"
    );
    assert!(usage.cpu_seconds > 0.005, "{usage:?}");
    let usage = cluster.run(json!({"command": ["true"]})).await.usage;
    assert!((1..3 << 20).contains(&usage.peak_memory.0), "{usage:?}");
}

#[tokio::test]
async fn two_gibibytes_of_output_are_counted_and_not_kept() {
    let cluster = Cluster::start(1).await;
    let flood =
        |size| json!({"command": format!("echo first; head -c {size} /dev/zero; echo last")});
    cluster.run(flood("1M")).await;
    let agent = cluster.process("n1").pid();
    let peak = || peak_resident(agent) + peak_resident(warden_of(agent));
    let before = peak();
    let done = cluster.run(flood("2G")).await;
    assert!(stdout(&done).starts_with("first\n") && stdout(&done).ends_with("last\n"));
    let output = &done.stdout;
    assert_eq!(
        (output.bytes, output.data.len(), output.truncated),
        ((2 << 30) + 11, 64 << 10, true)
    );
    assert!(peak() < before + (16 << 20));
}

#[tokio::test]
async fn jobs_run_as_the_job_user_and_cannot_read_the_agent() {
    if !root_or_skip("--job-user") {
        return;
    }
    let cluster = Cluster::builder()
        .nodes(1)
        .flags("n1", &["--job-user", "nobody"]);
    let cluster = cluster.start().await;
    let agent = cluster.process("n1").pid();
    let command = format!(
        "id -un >name; cat name >/dev/stdout; id -G | grep -w 0; ! cat /proc/{agent}/environ"
    );
    let done = cluster.run(json!({"command": command})).await;
    assert_eq!((stdout(&done), done.discarded_files), ("nobody\n", 1));

    let file = cluster.client().upload(&b"mine\n"[..]).await.unwrap();
    let job = json!({
        "command": "cat /dev/stdin >>d/a && mv d/a d/b && ln -s /etc/shadow link",
        "inputs": {"d/a": file}, "stdin_file": file, "outputs": ["d/b", "link"],
    });
    let done = cluster.run(job).await;
    let kept: Vec<_> = done.outputs.iter().map(|f| (&*f.name, f.bytes.0)).collect();
    assert_eq!(kept, [("d/b", 10)], "{done:?}");
    assert!(done.message.unwrap().contains("symbolic link"));
}

#[tokio::test]
async fn bad_flags_are_refused_by_name() {
    let cluster = Cluster::builder().without("distributor").start().await;
    for (flags, code, cause) in [
        (["--memory", "512"], 2, "without a unit"),
        (["--cpus", "0"], 2, "above zero"),
        (["--label", "gpu"], 2, "KEY=VALUE"),
        (["--pause-at", "95"], 1, "must rise"),
        (["--job-user", "no-such-user"], 1, "no user"),
        (
            ["--work-dir", "/etc/passwd"],
            1,
            "cannot use the work folder",
        ),
    ] {
        cluster
            .cli(&["agent", flags[0], flags[1]])
            .await
            .code(code)
            .says(cause);
    }
}

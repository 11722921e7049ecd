//! What a job learns from its variables, and its `TMPDIR`.

use std::{
    collections::BTreeSet,
    fs::{self, Permissions},
    os::unix::{fs::PermissionsExt, net::SocketAddr},
    path::Path,
    process::Command,
};

use plimsoll_protocol::{FinalState, FinishReason};
use plimsoll_tests::{Cluster, until};
use serde_json::json;

use crate::{machine::root_or_skip, running::stdout};

#[tokio::test]
async fn a_job_knows_its_account_and_its_share_of_the_node() {
    let cluster = Cluster::builder().nodes(1).flags("n1", &["--cpus", "0.5"]);
    let cluster = cluster.start().await;
    let command = "echo $USER $LOGNAME $PLIMSOLL_CPUS $PLIMSOLL_MEMORY $OMP_NUM_THREADS";
    let name = Command::new("id").arg("-un").output().unwrap().stdout;
    let name = String::from_utf8(name).unwrap().trim().to_owned();
    let cores = rustix::thread::sched_getaffinity(None).unwrap().count();
    let threads = if cores > 1 { " 1" } else { "" };
    for (needs, share) in [
        (json!({}), "0.5 1073741824"),
        (json!({"cpus": 0.25}), "0.25 1073741824"),
        (json!({"memory": "1MiB"}), "0.5 1048576"),
    ] {
        let done = cluster
            .run(json!({"command": command, "needs": needs}))
            .await;
        assert_eq!(stdout(&done), format!("{name} {name} {share}{threads}\n"));
    }

    cluster
        .add_node(
            "whole",
            &["--cpus", &cores.to_string(), "--label=whole=yes"],
        )
        .await;
    let job = json!({"command": "echo ${OMP_NUM_THREADS-unset}", "needs": {"cpus": 1},
                     "requires": {"whole": "yes"}});
    assert_eq!(stdout(&cluster.run(job).await), "unset\n");
}

#[tokio::test]
async fn temporary_files_go_with_their_job_however_it_ends() {
    let cluster = Cluster::start(1).await;
    let input = cluster.client().upload(&b"x"[..]).await.unwrap();
    for job in [
        json!({"command": "mktemp"}),
        json!({"command": "mktemp; kill -9 $$"}),
        json!({"command": "mktemp; chmod 0 \"$TMPDIR\"", "cwd": cluster.path("")}),
        json!({"command": "mktemp", "inputs": {"in": input}}),
    ] {
        let done = cluster.run(job).await;
        let file = Path::new(done.stdout.text().unwrap().trim());
        assert!(
            file.is_absolute() && !file.parent().unwrap().exists(),
            "{done:?}"
        );
        assert_eq!(done.discarded_files, 0);
    }
}

#[tokio::test]
async fn temporary_files_count_as_the_jobs_disk() {
    let cluster = Cluster::builder()
        .nodes(1)
        .flags("n1", &["--disk", "16MiB"]);
    let cluster = cluster.start().await;
    let command = "head -c 32M /dev/urandom >\"${TMPDIR:?}/file\" && sleep 300";
    let done = cluster.run(json!({"command": command, "cwd": "/"})).await;
    assert_eq!(done.reason, Some(FinishReason::TooLarge), "{done:?}");
}

/// Short jobs that follow each other reuse folders.
#[tokio::test]
async fn no_job_finds_anything_of_anothers_in_or_beside_its_folders() {
    let cluster = Cluster::start(1).await;
    let look = "cd \"${TMPDIR:?}\"; echo \"$PWD\" * ../*";
    let litter = ["", ": >a", "", ": >../b", "", ": >../work/c", ""];
    let mut submissions = Vec::new();
    for litter in litter.iter().cycle().take(140) {
        let command = format!("{look} ../work/*; {litter}");
        submissions.push(
            cluster
                .submit(json!({"command": command, "kind": "k"}))
                .await,
        );
    }
    let mut folders = BTreeSet::new();
    for id in submissions {
        let done = cluster.finished(&id).await;
        let (folder, found) = stdout(&done).split_once(' ').unwrap();
        assert_eq!(found, "* ../tmp ../work ../work/*\n");
        assert!(folders.insert(folder.to_owned()));
    }
    let gone = async || !folders.iter().any(|folder| Path::new(folder).exists());
    until("the folders to go", gone).await;
}

#[tokio::test]
async fn a_socket_fits_in_it_whatever_the_nodes_name_and_work_folder() {
    let cluster = Cluster::start(0).await;
    for (name, work) in [("n".repeat(60), "w".into()), ("n".into(), "w".repeat(100))] {
        let work = cluster.path(work);
        cluster
            .add_node(&name, &["--work-dir", work.to_str().unwrap()])
            .await;
        let done = cluster
            .run(json!({"command": "echo \"${TMPDIR:?}\"; cd \"$TMPDIR\"; pwd -P"}))
            .await;
        let (short, real) = stdout(&done).split_once('\n').unwrap();
        assert!(Path::new(real).starts_with(work.canonicalize().unwrap()));
        // As Python's `multiprocessing` names one.
        SocketAddr::from_pathname(Path::new(short).join("pymp-12345678/listener-12345678"))
            .unwrap();
        cluster.terminate(&name).await.code(0);
        let link = Path::new(short).ancestors().nth(3).unwrap();
        assert!(!link.is_symlink());
    }
}

#[tokio::test]
async fn the_job_user_has_a_tmpdir_or_else_the_log_says_why_not() {
    if !root_or_skip("--job-user") {
        return;
    }
    let cluster = Cluster::builder()
        .nodes(1)
        .flags("n1", &["--job-user", "nobody"]);
    let cluster = cluster.start().await;
    let close = |mode| fs::set_permissions(cluster.path(""), Permissions::from_mode(mode));
    close(0o711).unwrap();
    let job = json!({"command": "echo $USER ${TMPDIR:+set}; rm \"$(mktemp)\""});
    assert_eq!(stdout(&cluster.run(job.clone()).await), "nobody set\n");
    close(0o700).unwrap();
    let done = cluster.run(job).await;
    assert_eq!(
        (done.state, done.stdout.text()),
        (FinalState::Succeeded, Some("nobody\n"))
    );
    cluster.process("n1").until_it_says("get no TMPDIR").await;
}

//! `--job-user-from-login`, on nodes that alone see the accounts which the test makes up.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, chown},
    process::Command,
};

use plimsoll_protocol::{FinishReason, Finished, JobSpec};
use plimsoll_tests::{Cluster, is_allowed};
use serde_json::{Value, json};

use crate::{
    bundles::bundle,
    files::{assert_failed, contents},
    machine::root_or_skip,
    running::stdout,
};

const PASSWD: &str = "root:x:0:0::/root:/bin/sh
printer:x:999:999::/:/bin/sh
nobody:x:65534:65534::/:/bin/sh
ann:x:4001:4001::HOME:/bin/sh
bob:x:4002:4002::/:/bin/sh
";
const GROUP: &str = "root:x:0:\nann:x:4001:\nbob:x:4002:\nlab:x:5000:ann\n";

/// Starts `n1` again, with those accounts and a umask that lets nobody else in.
async fn restart_with_accounts(cluster: &Cluster, flags: &[&str]) {
    cluster.terminate("n1").await;
    let (agent, folder) = (cluster.agent("n1", flags), cluster.path(""));
    cluster.add_command("n1", move || {
        let script =
            r#"for f in passwd group; do mount --bind $0/$f /etc/$f; done; umask 077; exec "$@""#;
        let (agent, mut command) = (agent(), Command::new("unshare"));
        command.args(["--mount", "sh", "-ec", script]).arg(&folder);
        command.arg(agent.get_program()).args(agent.get_args());
        command.envs(
            agent
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        command
    });
    cluster.process("n1").until_it_says("offers").await;
}

async fn run_as(cluster: &Cluster, login: &str, job: Value) -> Finished {
    let job = JobSpec::parse(job.to_string().as_bytes()).unwrap();
    let id = cluster.client_as(login).await.submit(&job).await.unwrap();
    cluster.finished(&id).await
}

#[tokio::test]
async fn a_job_runs_as_the_login_that_sent_it_and_as_nobody_elses_account() {
    if !root_or_skip("--job-user-from-login")
        || !is_allowed(Command::new("unshare").args(["--mount", "true"]))
    {
        return;
    }
    let logins = [
        "user-ann",
        "user-bob",
        "user-eve",
        "user-4001",
        "user-printer",
        "user-nobody",
        "admin-root",
    ];
    let cluster = Cluster::builder().nodes(1).logins(&logins).start().await;
    let home = cluster.path("home");
    fs::create_dir(&home).unwrap();
    chown(&home, Some(4001), Some(4001)).unwrap();
    for (folder, mode) in [(&cluster.path(""), 0o711), (&home, 0o700)] {
        fs::set_permissions(folder, Permissions::from_mode(mode)).unwrap();
    }
    fs::write(
        cluster.path("passwd"),
        PASSWD.replace("HOME", home.to_str().unwrap()),
    )
    .unwrap();
    fs::write(cluster.path("group"), GROUP).unwrap();
    restart_with_accounts(&cluster, &["--job-user-from-login"]).await;
    let claimed = json!({"command": "id -un", "owner": "ann"});
    let claimed = cluster.submit(claimed).await;

    let here = json!({"command": "touch mine; echo $USER $(id -G) $(ls $HOME)", "cwd": home});
    assert_eq!(
        stdout(&run_as(&cluster, "user-ann", here.clone()).await),
        "ann 4001 5000 mine\n"
    );
    let refused = run_as(&cluster, "user-bob", here).await;
    assert_failed(&refused, FinishReason::CannotStart, "cannot enter");
    for (login, why) in [
        ("user-eve", "has no account eve"),
        ("user-4001", "has no account 4001"),
        ("user-printer", "system account"),
        ("user-nobody", "system account"),
        ("admin-root", "never as root"),
    ] {
        let refused = run_as(&cluster, login, json!({"command": "true"})).await;
        assert_failed(&refused, FinishReason::CannotStart, why);
    }

    // The same archive and setup make a bundle for each, which the other cannot touch.
    let shared = bundle(&cluster, &[], Some("id -un >maker")).await;
    let harm = "cat maker; cd $PLIMSOLL_BUNDLE; chmod -R a+w . ..; echo x >maker; true";
    for user in ["ann", "bob", "ann"] {
        let job = json!({"command": harm, "bundle": shared});
        let done = run_as(&cluster, &format!("user-{user}"), job).await;
        assert_eq!(stdout(&done), format!("{user}\n"));
    }

    let ann = cluster.client_as("user-ann").await;
    let tool = ann
        .upload_executable(&b"stat -c '%U %a' tool state/file >out"[..])
        .await
        .unwrap();
    let command = "[ -e state ] && exec ./tool; mkdir state; touch state/file; exit 1";
    let job = json!({"command": command, "inputs": {"tool": tool}, "outputs": ["out"], "checkpoint": "state", "retries": 1});
    let done = run_as(&cluster, "user-ann", job).await;
    assert_eq!(
        contents(&cluster, &done.outputs[0]).await,
        b"ann 755\nann 644\n"
    );

    let worker = r#"echo '{"ready": true}' >/dev/fd/4; touch secret; while read -r line <&3; do
        id=${line#*\"id\":\"}; echo "{\"id\": \"${id%%\"*}\", \"stdout\": \"$(id -un) $PWD\"}" >&4; done"#;
    let done = run_as(
        &cluster,
        "user-ann",
        json!({"command": worker, "warm": true}),
    )
    .await;
    let folder = stdout(&done).strip_prefix("ann ").unwrap().to_owned();
    let look = json!({"command": format!("test -e {folder}/secret && echo seen; true")});
    assert_eq!(
        stdout(&run_as(&cluster, "user-ann", look.clone()).await),
        "seen\n"
    );
    assert_eq!(stdout(&run_as(&cluster, "user-bob", look).await), "");

    // A name that was only claimed has waited all along for a node with an account for it.
    assert_eq!(cluster.changes(&claimed).await, []);
    restart_with_accounts(&cluster, &["--job-user-from-login", "--job-user=nobody"]).await;
    assert_eq!(stdout(&cluster.finished(&claimed).await), "nobody\n");
    let request = json!({"command": "id -un", "service": {"name": "s"}});
    assert_eq!(
        stdout(&run_as(&cluster, "admin-root", request).await),
        "nobody\n"
    );
}

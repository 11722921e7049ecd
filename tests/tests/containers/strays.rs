//! No stray lives, even where `/proc` hides it from the agent.

use std::{path::Path, process::Command};

use plimsoll_tests::{Process, plimsoll_path};

/// The kernel hides a process whose program its user may not read, as it hides `ssh-agent`.
const SCRIPT: &str = r#"
    mount -o remount,hidepid=2 /proc
    cp /usr/bin/sleep /tmp/hidden
    chmod 111 /tmp/hidden
    setpriv --reuid 10001 --regid 10001 --clear-groups plimsoll dev --nodes 1 2>/tmp/log &
    until grep -qs ready: /tmp/log; do kill -0 $!; sleep 0.05; done
    plimsoll run -- sh -c '
        hide() { while test -e /proc/$1; do sleep 0.01; done; echo $1 >>/tmp/pids; }
        /tmp/hidden 300 & hide $!
        setsid /tmp/hidden 300 & hide $!'
    for pid in $(cat /tmp/pids); do test -e /proc/$pid && echo lives || echo gone; done"#;

/// The name of an image, and of its one container.
struct Name(String);

impl Drop for Name {
    fn drop(&mut self) {
        for command in [["rm", "--force"], ["image", "rm"]] {
            let _ = Command::new("docker").args(command).arg(&self.0).output();
        }
    }
}

#[tokio::test]
async fn a_hidden_stray_is_killed_with_its_job() {
    let name = Name(format!("plimsoll-test-{:08x}", fastrand::u32(..)));
    let mut build = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/image.sh"));
    build
        .env("TOOLS", "mount setpriv")
        .arg(&name.0)
        .arg(plimsoll_path());
    let built = build
        .arg(plimsoll_nats_server::locate().unwrap())
        .output()
        .unwrap();
    assert!(built.status.success(), "cannot build the image: {built:?}");

    let mut run = Command::new("docker");
    run.args(["run", "--network=none", "--user=0", "--entrypoint=sh"]);
    run.args(["--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined"]);
    run.args(["--name", &name.0, &name.0, "-ec", SCRIPT]);
    let ended = Process::spawn(run).wait().await.code(0);
    assert_eq!(ended.stdout, "gone\ngone\n");
    ended.says("left 2 processes running");
}

//! A Python script brings its own code and its requirements to a node that has only Python.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use plimsoll_tests::{Process, has_tool};
use testcontainers::bollard::models::{HostConfig, Mount, MountType};

use crate::site::Site;

const PACKAGE: &str = "humanize==4.12.3";

fn python(arguments: &[&str]) -> String {
    let output = Command::new("python3").args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// There is no image with Python to pull, so the node gets this machine's interpreter and libraries.
fn lend_python(host: &mut HostConfig) {
    let prefix = python(&["-c", "import sys; print(sys.base_prefix)"]);
    let own = ["bin", "lib"].map(|folder| format!("{prefix}/{folder}"));
    let folders = own
        .into_iter()
        .chain(["/usr/lib", "/usr/share"].map(String::from));
    let mount = |folder: String| Mount {
        typ: Some(MountType::BIND),
        source: Some(folder.clone()),
        target: Some(folder),
        read_only: Some(true),
        ..Mount::default()
    };
    let mounts = BTreeSet::from_iter(folders).into_iter().map(mount);
    host.mounts.get_or_insert_default().extend(mounts);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_script_runs_on_a_node_that_lacks_its_module_and_its_package() {
    if !has_tool("python3") {
        return;
    }
    let mut site = Site::new().await;
    let (tests, own) = (env!("CARGO_MANIFEST_DIR"), tempfile::tempdir().unwrap());
    let (packages, wheels) = (own.path().to_str().unwrap(), site.shared().join("wheels"));
    let ours = format!("{tests}/../python");
    python(&["-m", "pip", "install", "--target", packages, &ours, PACKAGE]);
    // The containers reach nothing outside, so this folder is their index.
    python(&[
        "-m",
        "pip",
        "download",
        "-d",
        wheels.to_str().unwrap(),
        PACKAGE,
    ]);

    let server = format!("--server {}", site.host("nats"));
    let nats = "nats-server --jetstream --store_dir /data";
    site.start("nats", nats, |_| {}).await;
    for service in ["monitor", "distributor"] {
        let command = format!("plimsoll {service} {server}");
        site.start(service, &command, |_| {}).await;
    }
    let agent = format!("plimsoll agent {server} --work-dir /data/work");
    site.start("bare", &agent, lend_python).await;
    site.connect(&["nats"]).await;

    let script = Path::new(tests).join("tests/containers/python/script.py");
    let address = site.addresses(&["nats"]).await.join(",");
    let run = async |requirement: &str| {
        let mut command = Command::new("python3");
        command.arg("-B").arg(&script).arg(requirement);
        command
            .env("PYTHONPATH", packages)
            .env("NATS_URL", &address);
        Process::spawn(command).wait().await
    };
    let ended = run(PACKAGE).await.code(0);
    let lines = Vec::from_iter(ended.stdout.lines());
    assert_eq!(
        (lines.len(), lines[1], lines[499]),
        (500, "2nd on bare", "500th on bare")
    );
    let setups = fs::read_to_string(site.shared().join("setups"));
    assert_eq!(setups.unwrap(), "bare\n");

    // Which also shows that the node does not have it.
    run("# nothing")
        .await
        .code(1)
        .says("No module named 'humanize'");
}

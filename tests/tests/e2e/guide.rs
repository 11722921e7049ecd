//! What a new user does: installs a package, and types the commands of the guide.

use std::{fs, path::Path, process::Command};

use plimsoll_tests::{Cluster, Port, Process, Signal, plimsoll_path};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// A shell that stops at the first failure, and finds `plimsoll` in `bin`.
pub(crate) fn shell(bin: &Path, url: &str, folder: &Path, script: &str) -> Command {
    let mut shell = Command::new("bash");
    let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());
    let passed_on = ["HOME", "XDG_CACHE_HOME", "PLIMSOLL_NATS_SERVER"];
    let passed_on = std::env::vars().filter(|(name, _)| passed_on.contains(&&**name));
    shell.env_clear().envs(passed_on);
    shell.env("PATH", path).env("NATS_URL", url);
    shell.args(["-eu", "-o", "pipefail", "-c", script]);
    shell.current_dir(folder);
    shell
}

/// Runs a script in the cluster's folder `home`.
pub(crate) fn script(cluster: &Cluster, script: &str) -> Process {
    let (bin, home) = (plimsoll_path().parent().unwrap(), cluster.path("home"));
    fs::create_dir_all(&home).unwrap();
    Process::spawn(shell(bin, &cluster.url(), &home, script))
}

#[tokio::test]
async fn the_guides_commands_do_what_it_says() {
    let cluster = Cluster::start(3).await;
    let guide = fs::read_to_string(format!("{ROOT}/docs/guide.md")).unwrap();
    let (mut stdout, mut stderr) = (String::new(), String::new());
    for block in guide.split("```sh\n").skip(1) {
        let commands = block.split_once("```").unwrap().0;
        let ended = script(&cluster, commands).wait().await.code(0);
        (stdout, stderr) = (stdout + &ended.stdout, stderr + &ended.stderr);
    }
    assert!(stdout.starts_with("hi\n100000\n"), "{stdout}");
    assert!(stdout.contains("some failed"), "{stdout}");
    assert_eq!(stdout.matches("iconv: illegal input sequence").count(), 3);
    assert!(stderr.contains("resubmitting 3 of 500"), "{stderr}");
    assert!(stdout.ends_with("\n500\n"), "{stdout}");
    let same = r#"test -s done.txt; for f in letters/*; do zcat "packed/$f.gz" | cmp - "$f"; done"#;
    script(&cluster, same).wait().await.code(0);
}

#[tokio::test]
async fn each_package_runs_a_job_outside_the_checkout() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, binary) = (folder.path(), plimsoll_path().display());
    let unpack = format!(
        "GZIP_LEVEL=1 '{ROOT}/deploy/dist.sh' '{binary}' .; sha256sum --check SHA256SUMS
         mkdir -p usr/local; tar -xf plimsoll-*.tar.gz -C usr/local --strip-components 1
         if command -v dpkg-deb; then dpkg-deb --extract plimsoll_*.deb .; fi"
    );
    let unpacking = Process::spawn(shell(folder, "", folder, &unpack));
    unpacking.wait_long().await.code(0);

    let has_deb = folder.join("usr/bin").exists();
    for prefix in ["usr/local"].into_iter().chain(has_deb.then_some("usr")) {
        let (root, port) = (folder.join(prefix), Port::free());
        let read = |path: &str| fs::read_to_string(root.join(path)).unwrap();
        let unit = read("lib/systemd/system/plimsoll-agent.service");
        assert!(
            unit.contains(&format!("=/{prefix}/bin/plimsoll ")),
            "{unit}"
        );
        assert!(read("share/doc/plimsoll/LICENSE").contains("Apache"));
        assert!(read("share/bash-completion/completions/plimsoll").contains("submit"));

        let run =
            |script: &str| Process::spawn(shell(&root.join("bin"), &port.url(), &root, script));
        let dev = run(&format!(
            "exec plimsoll dev --nodes 1 --port {port} --data-dir data"
        ));
        dev.until_it_says("ready").await;
        let hi = run("plimsoll run -- echo hi").wait().await.code(0);
        assert_eq!(hi.stdout, "hi\n");
        dev.signal(Signal::TERM);
        dev.wait().await.code(0);
    }
}

//! The `plimsoll` binary under test.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

/// The binary named by `PLIMSOLL_BIN`; otherwise the workspace's own, brought up to date.
pub fn plimsoll_path() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| match env::var_os("PLIMSOLL_BIN") {
        Some(path) => std::fs::canonicalize(path).expect("PLIMSOLL_BIN names a file"),
        None => build(),
    });
    &PATH
}

/// A command for that binary, which no setting of the caller's shell can point at a real cluster.
pub fn plimsoll() -> Command {
    let mut command = Command::new(plimsoll_path());
    let to_find_a_server = ["PLIMSOLL_NATS_SERVER", "PLIMSOLL_NATS_SUITE"];
    forget(&mut command, |name| {
        let ours = name.starts_with("PLIMSOLL_") && !to_find_a_server.contains(&name);
        ours || name.starts_with("NATS_")
    });
    // Nor a context of the `nats` tool.
    command.env("XDG_CONFIG_HOME", "/nonexistent");
    command
}

/// Cargo builds no other package's binary for a test, so ask it to.
fn build() -> PathBuf {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo.args(["build", "--workspace", "--bin=plimsoll"]);
    cargo.arg("--message-format=json-render-diagnostics");
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    forget_package(&mut cargo);
    let output = cargo.output().expect("cargo runs");
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "cannot build:\n{complaint}");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let executable = |message: serde_json::Value| message["executable"].as_str().map(Into::into);
    let path = messages.flatten().find_map(executable);
    path.expect("cargo names the binary")
}

/// Removes the variables that Cargo sets for a test. Build scripts watch these, and would run again
/// each time that they came or went.
pub(crate) fn forget_package(command: &mut Command) {
    forget(command, |name| {
        name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
    });
}

fn forget(command: &mut Command, unwanted: impl Fn(&str) -> bool) {
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(&unwanted) {
            command.env_remove(name);
        }
    }
}

//! The build under test and the released ones, for tests that mix them.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use tempfile::TempDir;

use crate::{Cluster, Ended, Process, binary::forget_package, plimsoll_path, tools::skip};

const COMMITS: &str = include_str!("../releases/commits");

/// One `plimsoll` binary, and the source that it was built from.
#[derive(Debug)]
pub struct Build {
    binary: PathBuf,
    source: PathBuf,
}

impl Build {
    pub fn current() -> &'static Self {
        static CURRENT: LazyLock<Build> = LazyLock::new(|| Build {
            binary: plimsoll_path().into(),
            source: workspace().into(),
        });
        &CURRENT
    }

    /// Builds the releases in `tests/releases/commits`. If the git history lacks one, this says
    /// that the test is skipped, also in CI.
    pub fn releases() -> Vec<&'static Self> {
        static BUILT: LazyLock<Vec<Option<Build>>> =
            LazyLock::new(|| COMMITS.lines().map(Build::from_history).collect());
        let built = COMMITS.lines().zip(&*BUILT).filter_map(|(commit, build)| {
            if build.is_none() {
                skip(&format!("the git history lacks the release {commit:.7}"));
            }
            build.as_ref()
        });
        built.collect()
    }

    fn from_history(commit: &str) -> Option<Self> {
        let mut git = Command::new("git");
        git.current_dir(workspace())
            .args(["cat-file", "-e", commit]);
        git.output().ok().filter(|found| found.status.success())?;

        let mut build = script("build.sh");
        build.arg(commit);
        build.args(cfg!(feature = "containers").then_some("--features=plimsoll-tests/containers"));
        succeed(build);
        let folder = target().join("releases").join(commit);
        Some(Self {
            binary: folder.join("plimsoll"),
            source: folder.join("source"),
        })
    }

    /// As its services report it. A release's ends in its commit.
    pub fn version(&self) -> String {
        let mut ask = Command::new(&self.binary);
        ask.arg("--version");
        succeed(ask).replace("plimsoll", "").trim().into()
    }

    /// A folder with rustdoc's JSON for each library, such as `plimsoll_client.json`.
    pub fn rustdoc(&self) -> TempDir {
        let folder = TempDir::new().expect("a temporary folder");
        let mut describe = script("api.sh");
        describe.arg(&self.source).arg(folder.path());
        succeed(describe);
        folder
    }

    /// The same arguments and variables, for this build's binary.
    pub fn command_like(&self, model: &Command) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(model.get_args());
        for (name, value) in model.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }
}

impl Cluster {
    /// Runs a build's `plimsoll` to its end, in the cluster's folder.
    pub async fn cli_of(&self, build: &Build, arguments: &[&str]) -> Ended {
        let mut command = build.command_like(&self.command(arguments));
        command.current_dir(self.path(""));
        Process::spawn(command).wait().await
    }
}

fn workspace() -> &'static Path {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    tests.parent().expect("the tests are in the workspace")
}

/// A test's own binary is `<target>/<profile>/deps/<name>`.
fn target() -> PathBuf {
    let test = env::current_exe().expect("a test has a path");
    test.ancestors().nth(3).expect("a target folder").into()
}

fn script(name: &str) -> Command {
    let mut script = Command::new(workspace().join("tests/releases").join(name));
    script.arg(target());
    forget_package(&mut script);
    script
}

fn succeed(mut command: Command) -> String {
    let output = command.output().expect("it starts");
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{complaint}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

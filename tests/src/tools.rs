//! Programs and packages that some tests need. In CI a missing one fails; elsewhere it skips.

use std::{io::Write, path::Path, process::Command};

fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}

fn present(is: bool, tool: &str) -> bool {
    assert!(is || std::env::var_os("CI").is_none(), "CI lacks {tool}");
    if !is {
        skip(&format!("there is no {tool}"));
    }
    is
}

pub(crate) fn skip(why: &str) {
    let test = std::thread::current();
    let note = format!("skipped {}: {why}\n", test.name().unwrap_or("a test"));
    // Past the capture of a test's output.
    std::io::stderr().write_all(note.as_bytes()).unwrap();
}

/// Whether the kernel permits what a command tries. If not, this says that the test is skipped.
pub fn is_allowed(command: &mut Command) -> bool {
    let allowed = succeeds(command);
    if !allowed {
        skip(&format!("this machine refuses {command:?}"));
    }
    allowed
}

/// Whether a program is installed. If not, this says that the test is skipped.
pub fn has_tool(program: &str) -> bool {
    present(succeeds(Command::new(program).arg("--version")), program)
}

/// Installs a requirements file into a folder, for `PYTHONPATH`. False if there is no pip.
pub fn has_packages(requirements: &Path, folder: &Path) -> bool {
    let (wanted, stamp) = (
        std::fs::read(requirements).unwrap(),
        folder.join("installed"),
    );
    let pip = || {
        let mut python = Command::new("python3");
        python.args(["-m", "pip"]);
        python
    };
    if std::fs::read(&stamp).is_ok_and(|installed| installed == wanted) {
        return true;
    }
    if !present(succeeds(pip().arg("--version")), "pip") {
        return false;
    }
    let mut install = pip();
    install
        .args(["install", "--upgrade", "--target"])
        .arg(folder);
    let output = install.arg("-r").arg(requirements).output().unwrap();
    assert!(output.status.success(), "pip cannot install: {output:?}");
    std::fs::write(stamp, wanted).unwrap();
    true
}

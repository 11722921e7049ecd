//! What `docs/switching.md` says of GNU parallel, beside the real one.

use std::{fs, path::Path};

use plimsoll_protocol::{Command, JobSpec};
use plimsoll_tests::{Process, has_tool, plimsoll_path};

use crate::guide::shell;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/switching.md");
/// Makes both programs only print their commands.
const DRY: &str = r#"
    parallel() { HOME=$PWD command parallel --dry-run --keep-order "$@"; }
    plimsoll() { command plimsoll "$1" --dry-run "${@:2}"; }"#;

/// Paths whose parts are easy to get wrong, and text that a shell would take for code.
const PATHS: &str = "a.txt\nin/b c.tar.gz\n/d\n/\n./e.f/g\n.rc\nh/.rc\ni.\nj//k/\n//l\n..\n\
                     it's \"$(m)\"; é.x\n{1} {f} {}.y\n";

fn files() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("in")).unwrap();
    for (name, text) in [
        ("files.txt", PATHS),
        ("commands.txt", "make all > log\necho 'a  b'\n"),
        (
            "samples.csv",
            "sample,r1,r2\nA,a_1.fq,a_2.fq\nB 2,b 1.fq,$b.fq\n",
        ),
        ("old.txt", "a\nb c\n"),
        ("new.txt", "x y\nz\n"),
        ("in/a.wav", ""),
        ("in/it's b.2.wav", ""),
        ("in/two\nlines", ""),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

async fn printed(folder: &Path, cell: &str) -> String {
    let line = cell.trim_matches(['`', ' ', '|']).replace("\\|", "|");
    let bin = plimsoll_path().parent().unwrap();
    let script = shell(bin, "", folder, &format!("{DRY}\n{line}"));
    Process::spawn(script).wait().await.code(0).stdout
}

/// The words of each command. A line break in quotes is part of one.
fn parallels(printed: &str) -> Vec<Vec<String>> {
    let (mut commands, mut command) = (Vec::new(), String::new());
    for line in printed.split_inclusive('\n') {
        command += line.split_once('\t').map_or(line, |(_tag, rest)| rest);
        if let Some(words) = shlex::split(&command) {
            commands.push(words);
            command.clear();
        }
    }
    commands
}

fn ours(line: &str) -> Vec<String> {
    match JobSpec::parse(line.as_bytes()).unwrap().command {
        Command::Shell(script) => shlex::split(&script).unwrap(),
        Command::Argv(words) if words[..2] == ["sh", "-c"] => shlex::split(&words[2]).unwrap(),
        Command::Argv(words) => words,
    }
}

#[tokio::test]
async fn each_command_of_gnu_parallel_and_its_equivalent_make_the_same_commands() {
    if !has_tool("parallel") {
        return;
    }
    let (page, folder) = (fs::read_to_string(PAGE).unwrap(), files());
    let section = page
        .split("\n## ")
        .find(|s| s.starts_with("From GNU parallel"));
    let rows = section
        .unwrap()
        .lines()
        .filter(|line| line.starts_with("| "));
    let rows: Vec<Vec<_>> = rows.skip(1).map(|row| row.split(" | ").collect()).collect();
    assert!(rows.len() >= 16, "{rows:?}");
    for row in rows {
        let expected = parallels(&printed(folder.path(), row[1]).await);
        let made: Vec<_> = printed(folder.path(), row[2])
            .await
            .lines()
            .map(ours)
            .collect();
        assert!(expected.len() > 1, "{row:?}");
        assert_eq!(made, expected, "{row:?}");
    }
}

//! Warnings about command lines that are valid, but seldom what was meant.

use std::{env, fs, os::unix::fs::MetadataExt};

use anyhow::ensure;
use clap::Args;

use super::submit;

/// GNU parallel's, other than `{}`.
const REPLACEMENTS: [&str; 6] = ["{.}", "{/}", "{//}", "{/.}", "{#}", "{%}"];

fn follows_dashes(command: &[String]) -> bool {
    env::args_os().rev().nth(command.len()) == Some("--".into())
}

/// Refuses a flag's second value that has become the program, as after `--each f=a b -- gzip {f}`. With a
/// `--dry-run` behind it, a job would be submitted that was only to be shown.
pub(super) fn check_program(command: &[String], has_values: bool) -> anyhow::Result<()> {
    let dashes = command.iter().position(|word| word == "--");
    let Some(early @ [program, ..]) = dashes
        .filter(|_| !follows_dashes(command))
        .map(|at| &command[..at])
    else {
        return Ok(());
    };
    ensure!(
        !has_values,
        "{program:?} is taken for the program: join the values of --each with commas"
    );
    let is_data = fs::metadata(program).is_ok_and(|file| file.mode() & 0o111 == 0);
    ensure!(
        !(is_data && early.iter().any(|word| word == "--dry-run")),
        "{program:?} is taken for the program: put a flag's pattern in quotes"
    );
    Ok(())
}

/// A flag of `submit` that the job will get, since it follows the program and no `--` was given.
pub(super) fn flag_for_the_job(command: &[String]) -> Option<String> {
    let ours = submit::Args::augment_args(clap::Command::new("submit"));
    let is_ours = |word: &&String| {
        let name = word.strip_prefix("--").and_then(|w| w.split('=').next());
        name.is_some() && ours.get_arguments().any(|flag| flag.get_long() == name)
    };
    let flag = command
        .iter()
        .find(is_ours)
        .filter(|_| !follows_dashes(command))?;
    Some(format!(
        "{flag} goes to the program: put Plimsoll's own flags first, and `--` before the program"
    ))
}

pub(super) fn unknown_replacement(command: &[String], has_names: bool) -> Option<String> {
    let is_used = |text: &&str| {
        let is_ours = |word: &String, at: usize| !word[..at].ends_with('$');
        (command.iter()).any(|word| word.match_indices(text).any(|(at, _)| is_ours(word, at)))
    };
    let unknown = REPLACEMENTS
        .into_iter()
        .filter(|text| !has_names || *text != "{#}");
    let text = { unknown }.find(is_used)?;
    let named = text.replace("{.", "{f.").replace("{/", "{f/");
    Some(match (text, has_names) {
        ("{%}", _) => "{%} stays as it is: for a GPU or a slot, see --resource".into(),
        (_, true) => format!("{text} stays as it is: put its source's name in it, as in {named}"),
        (_, false) => format!(
            "{text} stays as it is: only {{}} is replaced. Name the source, as in --each f=@FILE, \
             and write {{f}} and {named}"
        ),
    })
}

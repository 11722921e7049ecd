//! Keeping values out of the code that a shell or a worker runs.

use std::path::Path;

use anyhow::{anyhow, ensure};

use crate::{jobs::places::Values, show};

/// The script of something like `sh -c`.
pub(super) fn find(words: &[String]) -> Option<&String> {
    let shells = ["sh", "bash", "dash", "zsh", "ksh", "ash"];
    let is_shell = |word: &str| shells.iter().any(|shell| Path::new(word).ends_with(shell));
    let is_c = |word: &str| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let rest = words.iter().skip_while(|word| !is_shell(word));
    let mut rest = rest.skip_while(|word| !is_c(word));
    loop {
        let word = rest.next()?;
        if !word.starts_with(['-', '+']) {
            return Some(word);
        }
        // As in `-o pipefail`.
        if !word.starts_with("--") && word.ends_with(['o', 'O']) {
            rest.next();
        }
    }
}

/// Fails if the shell would take a value in its script for more than one word of text.
pub(super) fn check(script: &str, values: &Values) -> anyhow::Result<()> {
    for (range, value) in values.find(script) {
        let is_harmless = |c: char| c.is_alphanumeric() || "-_./:=,+@% ".contains(c);
        let place = &script[range.clone()];
        ensure!(
            value.chars().all(is_harmless),
            "the shell would read {} as code: pass it as an argument, as in \
             sh -c 'gzip \"$1\"' sh {place}",
            if place == "{}" {
                "this line".into()
            } else {
                format!("{value:?}")
            }
        );
        // A line may hold several arguments, as it could before there were names.
        let is_quoted = || shlex::split(&script[..range.start]).is_none();
        ensure!(
            !values.have_names() || !value.contains(' ') || is_quoted(),
            "the shell would split {value:?} into words: write \"{place}\" in its script"
        );
    }
    Ok(())
}

/// In a worker's code, braces are its own. Alone, in a path or as an option's value, they are meant
/// for us.
pub(super) fn is_no_code(word: &str) -> bool {
    let inside = |c: char| c.is_alphanumeric() || "-_./=#".contains(c);
    let mut pieces = word.split('}').map(|piece| piece.replacen('{', "", 1));
    pieces.all(|piece| piece.chars().all(inside))
}

/// The error for a place in what makes a worker.
pub(super) fn own_worker(word: &str, values: &Values) -> anyhow::Error {
    let advice = match values.have_names() {
        true => "write the places in --stdin",
        false => "the line or number is the job's stdin. For an empty object, write { }",
    };
    anyhow!(
        "\"{}\" in the command or in --env would give each job a worker of its own: \
         with --warm, {advice}",
        show::plain(word)
    )
}

//! The kind of a job that names none: what a person would call its command.

mod launch;
mod options;
mod programs;
mod released;
mod serials;
mod subcommands;
mod variety;
mod words;

use launch::Launch;
use plimsoll_protocol::Command;

use variety::Variety;
use words::{MAX_NESTING, code_name, join_programs};

use crate::logic::model::KindName;

/// Room for a pipeline of four programs with their subcommands.
const MAX_BYTES: usize = 120;

/// Names kinds. It remembers a little of earlier commands, to tell subcommands from data.
#[derive(Debug, Default)]
pub(super) struct Namer {
    /// For each program, the words that stood where a subcommand would.
    first_words: Variety,
    /// For each name without its digits, the names that had digits there.
    numberings: Variety,
}

impl Namer {
    pub(super) fn name(&mut self, command: &Command) -> KindName {
        let kind = match command {
            Command::Argv(words) => self.of_words(words, 0),
            Command::Shell(line) => self.of_line(line, 0),
        };
        let mut kind = kind.unwrap_or_else(|| "sh".into());
        let full_alias = released::full_name(command);
        let alias = released::shorten(&full_alias);
        // A name that would only get longer stays, and so does what was learned under it.
        if kind == full_alias {
            kind.truncate(alias.len());
        }
        kind.truncate(kind.floor_char_boundary(MAX_BYTES.max(alias.len())));
        KindName {
            alias: (alias != kind).then(|| alias.into()),
            name: kind.into(),
        }
    }

    fn of_line(&mut self, line: &str, nesting: usize) -> Option<String> {
        join_programs(line, |words| {
            self.of_words(&launch::without_redirections(words), nesting)
        })
    }

    fn of_words(&mut self, words: &[String], nesting: usize) -> Option<String> {
        Some(match launch::of(words)? {
            Launch::Alone(program) => program.into(),
            Launch::Code { interpreter, code } => code_name(interpreter, code),
            Launch::Line { shell, line } => (nesting < MAX_NESTING)
                .then(|| self.of_line(line, nesting + 1))
                .flatten()
                .unwrap_or_else(|| shell.into()),
            Launch::Program { name, arguments } => {
                let mut kind = serials::replace(name, &mut self.numberings);
                subcommands::append(&mut kind, name, arguments, &mut self.first_words);
                kind
            }
        })
    }
}

#[cfg(test)]
mod tests;

//! A command with places for inputs, and the places where a caller's text would become code.

use std::{path::Path, sync::LazyLock};

use regex::Regex;

/// Programs whose first operand is code, or names the code to run.
const INTERPRETERS: [&str; 18] = [
    "sh", "ash", "bash", "dash", "ksh", "zsh", "fish", "python", "perl", "ruby", "node", "php",
    "lua", "julia", "Rscript", "awk", "gawk", "sed",
];
/// Programs that run the command in their arguments.
const WRAPPERS: [&str; 13] = [
    "env", "nice", "ionice", "nohup", "setsid", "stdbuf", "time", "timeout", "busybox", "xargs",
    "sudo", "taskset", "flock",
];
/// Options of interpreters that take the next word, which is then not the first operand.
const WITH_VALUE: [&str; 7] = ["-o", "-euo", "-eo", "-F", "-v", "-W", "-X"];

#[derive(Debug, PartialEq)]
pub(super) enum Piece {
    Text(String),
    Input(String),
}

/// One argument. `{name}` is an input, `{{name}}` is the text `{name}`, and other braces are text.
#[derive(Debug)]
pub(super) struct Word(pub Vec<Piece>);

impl Word {
    pub(super) fn parse(text: &str) -> Self {
        static PLACE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\{(\{[A-Za-z][A-Za-z0-9_-]*\})\}|\{([A-Za-z][A-Za-z0-9_-]*)\}")
                .expect("a valid pattern")
        });
        let (mut pieces, mut done) = (Vec::new(), 0);
        for found in PLACE.captures_iter(text) {
            let place = found.get_match();
            pieces.push(Piece::Text(text[done..place.start()].into()));
            pieces.push(match found.get(1) {
                Some(escaped) => Piece::Text(escaped.as_str().into()),
                None => Piece::Input(found[2].into()),
            });
            done = place.end();
        }
        pieces.push(Piece::Text(text[done..].into()));
        pieces.retain(|piece| *piece != Piece::Text(String::new()));
        Self(pieces)
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Input(name) => Some(name.as_str()),
            Piece::Text(_) => None,
        })
    }

    /// The argument, if it has no input.
    pub(super) fn text(&self) -> String {
        let texts = self.0.iter().filter_map(|piece| match piece {
            Piece::Text(text) => Some(text.as_str()),
            Piece::Input(_) => None,
        });
        texts.collect()
    }

    /// The text before any input.
    pub(super) fn start(&self) -> &str {
        match self.0.first() {
            Some(Piece::Text(text)) => text,
            _ => "",
        }
    }

    /// Whether programs take what follows as operands, even if it begins with `-`.
    pub(super) fn ends_options(&self) -> bool {
        self.0.len() == 1 && self.start() == "--"
    }

    fn is_one_of(&self, programs: &[&str]) -> bool {
        let name = Path::new(self.start()).file_name().unwrap_or_default();
        let name = name.to_string_lossy();
        programs.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
    }
}

/// The first word that contains an input and would be run. It knows only the common interpreters.
pub(super) fn input_as_code(command: &[Word]) -> Option<usize> {
    let has_input = |word: &Word| word.inputs().next().is_some();
    let first = command.first()?;
    if has_input(first) {
        return Some(0);
    }
    let reach = match first.is_one_of(&WRAPPERS) {
        true => command.len(),
        false => 1,
    };
    let mut words = command.iter().enumerate();
    let mut programs = words.by_ref().take(reach);
    programs.find(|(_, word)| word.is_one_of(&INTERPRETERS))?;
    while let Some((index, word)) = words.next() {
        if has_input(word) {
            return Some(index);
        } else if WITH_VALUE.contains(&word.start()) {
            words.next();
        } else if !word.start().starts_with('-') {
            break;
        }
    }
    None
}

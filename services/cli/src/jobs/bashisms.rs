//! Finds what only bash understands in a line for `sh`, which on Debian and Ubuntu is dash. Dash
//! runs much of it without complaint, and does something else.

use std::{collections::BTreeMap, sync::LazyLock};

use plimsoll_protocol::{Command, JobSpec};
use regex::bytes::Regex;

use crate::show;

/// Stands for each byte that the shell takes as text.
const QUOTED: u8 = b'"';
/// What comes before a command's name.
const START: &str = r"(?:^|[;&|(`\n])\s*(?:(?:if|then|else|elif|do|while|until|!|\{)\s+)*";
/// Those that dash leaves empty.
const VARIABLES: &str =
    "RANDOM|SECONDS|PIPESTATUS|HOSTNAME|OSTYPE|E?UID|BASHPID|BASH_[A-Z]+|EPOCH[A-Z]+";

/// The one group of each alternative is the part to show.
static BASHISMS: LazyLock<Regex> = LazyLock::new(|| {
    let commands = r"\[\[|source|declare|typeset|let|shopt|pushd|popd|mapfile|readarray|function";
    let alternatives = [
        r"(?:^|[^&])(&>>?)",
        r"(\|&|<<<|[<>]\()",
        r"(>&)\s*[A-Za-z./]",
        r"(\$'|\$\[)",
        r#"(?:^|[^$])(\{[^\s{}"]*(?:,|\.\.)[^\s{}"]*\})"#,
        r"(\$\{(?:!\w|#?\w+\[|\w+(?:[/^,]|:[^-=?+])))",
        &format!(r"(?:\$\{{?|\$\(\([^)]*\b)(?<variable>{VARIABLES})\b"),
        &format!(r"{START}({commands}|echo\s+-n?[eE]n?)\s"),
        &format!(r"{START}(?:for\s*)?(\(\()[^()]*\)\)"),
        &format!(r"{START}(\w+(?:=\(|\+=))"),
        &format!(r"{START}(?:\[|test)\s[^;&|\]]*\s(==)\s"),
        &format!(r"{START}set\s[^;&|]*(pipefail)"),
    ];
    Regex::new(&format!("(?-u){}", alternatives.join("|"))).expect("a valid pattern")
});

/// The jobs of a list that give `sh` such a line.
#[derive(Default)]
pub(super) struct Bashisms {
    /// The job's number, and the part of its line.
    first: Option<(usize, String)>,
    count: usize,
}

impl Bashisms {
    pub(super) fn add(&mut self, number: usize, job: &JobSpec) {
        let line = match &job.command {
            Command::Shell(line) => line,
            Command::Argv(words) => match &words[..] {
                [sh, c, line, ..] if matches!(&**sh, "sh" | "/bin/sh") && c == "-c" => line,
                _ => return,
            },
        };
        if let Some(part) = find(line, &job.env) {
            self.first
                .get_or_insert_with(|| (number, show::plain(part).to_string()));
            self.count += 1;
        }
    }

    /// `unit` is what the numbers count.
    pub(super) fn warning(&self, unit: &str, advice: &str) -> Option<String> {
        let (number, part) = self.first.as_ref()?;
        let others = match self.count - 1 {
            0 => String::new(),
            more => format!(" (and {more} more)"),
        };
        Some(format!(
            "{unit} {number}{others} needs bash: where `sh` is dash, `{part}` fails or silently \
             does something else, so {advice}"
        ))
    }
}

/// The first such part of a line, which is to run with these variables.
fn find<'a>(line: &'a str, env: &BTreeMap<String, String>) -> Option<&'a str> {
    BASHISMS.captures_iter(&code(line)).find_map(|found| {
        let part = line.get(found.iter().skip(1).flatten().next()?.range())?;
        let is_set = || env.contains_key(part) || line.contains(&format!("{part}="));
        (found.name("variable").is_none() || !is_set()).then_some(part)
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Commands,
    Arithmetic,
    Comment,
    SingleQuotes,
    DoubleQuotes,
}

/// The line up to any here-document, byte for byte, with all but the shell's own syntax blanked.
fn code(line: &str) -> Vec<u8> {
    use Within::*;
    let (mut code, mut open) = (Vec::with_capacity(line.len()), Vec::new());
    loop {
        let within = open.last().copied().unwrap_or(Commands);
        let begins_word = code.last().is_none_or(|b| b" \t\n;&|(".contains(b));
        let rest = &line.as_bytes()[code.len()..];
        let mut then = |next: Option<Within>, step| {
            match next {
                Some(next) => open.push(next),
                None => _ = open.pop(),
            }
            step
        };
        // How many bytes to take, and whether they are syntax.
        let (length, is_syntax) = match (within, rest) {
            (_, []) => return code,
            (Comment, [b'\n', ..]) => then(None, (1, true)),
            (SingleQuotes, [b'\'', ..]) | (DoubleQuotes, [b'"', ..]) => then(None, (1, false)),
            (Comment | SingleQuotes, _) => (1, false),
            (_, [b'\\', _, ..]) => (2, false),
            (_, [b'$', b'(', b'(', ..]) => {
                open.extend([Arithmetic; 2]);
                (3, true)
            }
            (_, [b'$', b'(', ..]) => then(Some(Commands), (2, true)),
            (DoubleQuotes, [b'$', ..]) => (expansion(rest), true),
            (DoubleQuotes, _) => (1, false),
            (Commands, [b'(', ..]) => then(Some(Commands), (1, true)),
            (Arithmetic, [b'(', ..]) => then(Some(Arithmetic), (1, false)),
            (_, [b')', ..]) => then(None, (1, true)),
            (Arithmetic, [byte, ..]) => (1, byte.is_ascii_alphanumeric() || *byte == b'_'),
            (_, [b'$', b'\'', ..]) => then(Some(SingleQuotes), (2, true)),
            (_, [b'\'', ..]) => then(Some(SingleQuotes), (1, false)),
            (_, [b'"', ..]) => then(Some(DoubleQuotes), (1, false)),
            (_, [b'#', ..]) if begins_word => then(Some(Comment), (1, false)),
            (_, [b'<', b'<', b'<', ..]) => (3, true),
            (_, [b'<', b'<', ..]) => return code,
            _ => (1, true),
        };
        code.extend(
            rest[..length]
                .iter()
                .map(|b| if is_syntax { *b } else { QUOTED }),
        );
    }
}

/// The length of `$NAME`, or of `${NAME` and the operator that follows it.
fn expansion(text: &[u8]) -> usize {
    let run = |from: usize, most, is_in: fn(&u8) -> bool| {
        from + text[from..]
            .iter()
            .take(most)
            .take_while(|b| is_in(b))
            .count()
    };
    let name = |from| {
        run(from, usize::MAX, |b| {
            b.is_ascii_alphanumeric() || *b == b'_'
        })
    };
    match text.get(1) {
        Some(b'{') => {
            let end = name(run(2, 1, |b| b"#!".contains(b)));
            run(end, 2, |b| b":-=?+/^,[".contains(b))
        }
        _ => name(1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn any_line_can_be_searched(line in "[a \\\\'\"$(){}#:<&>é]{0,16}") {
            find(&line, &BTreeMap::new());
        }
    }
}

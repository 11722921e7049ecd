//! Reading a command line. The released names depend on all of this, so it must not change.

use crate::logic::model::fnv;

/// Words that may stand before a program in a shell line.
const KEYWORDS: &[&str] = &[
    "!", "{", "do", "elif", "else", "if", "then", "until", "while",
];
/// Shell commands that say nothing about the work.
pub(super) const TRIVIA: &[&str] = &[
    ".", ":", "[", "[[", "}", "case", "cd", "done", "esac", "exit", "export", "fi", "for", "set",
    "source", "test", "trap", "ulimit", "umask", "unset", "wait",
];
pub(super) const SHELLS: &[&str] = &["ash", "bash", "dash", "ksh", "sh", "zsh"];
/// The first few programs are enough to tell lines apart.
const MAX_PROGRAMS: usize = 4;
/// Of `sh -c` within `sh -c`. It bounds the recursion.
pub(super) const MAX_NESTING: usize = 4;

/// The names of a shell line's commands, joined by `+`. Each is there once.
pub(super) fn join_programs(
    line: &str,
    mut name_of: impl FnMut(Vec<String>) -> Option<String>,
) -> Option<String> {
    let mut programs = Vec::new();
    for command in simple_commands(line) {
        // What is left of `$((…))` has no program.
        let mut words = shlex::split(command)
            .filter(|_| !command.starts_with('('))
            .unwrap_or_default();
        let start = words
            .iter()
            .position(|word| !KEYWORDS.contains(&word.as_str()));
        let name = start.and_then(|start| {
            words.drain(..start);
            name_of(words)
        });
        programs.extend(
            name.filter(|name| !TRIVIA.contains(&name.as_str()) && !programs.contains(name)),
        );
        if programs.len() == MAX_PROGRAMS {
            break;
        }
    }
    (!programs.is_empty()).then(|| programs.join("+"))
}

/// Splits at `;`, `|`, `&`, brackets and line ends that are not quoted.
fn simple_commands(line: &str) -> impl Iterator<Item = &str> {
    let (mut quote, mut escaped, mut previous) = (None, false, ' ');
    let mut sum = 0_usize;
    line.split(move |c| {
        let before = std::mem::replace(&mut previous, c);
        match (quote, c) {
            _ if escaped => escaped = false,
            (None | Some('"'), '\\') => escaped = true,
            (Some(open), _) if c == open => quote = None,
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(c),
            (None, '(') if before == '(' || sum > 0 => sum += 1,
            (None, ')') if sum > 0 => sum -= 1,
            (None, _) if sum > 0 => {}
            (None, '&') => return !matches!(before, '>' | '<'),
            (None, _) => return matches!(c, ';' | '|' | '\n' | '(' | ')'),
        }
        false
    })
}

pub(super) fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// `python` for `python3.11`.
pub(super) fn unversioned(program: &str) -> &str {
    program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

/// Inline code is named by a hash. Its digits are left out, since they vary from job to job.
pub(super) fn code_name(interpreter: &str, code: &str) -> String {
    let code = code.bytes().filter(|byte| !byte.is_ascii_digit());
    format!("{interpreter}:{:08x}", fnv(code) >> 32)
}

//! Shell lines: the one program that a line or a wrapper needs, so that a node without it can say
//! so, and how to pass a line that is too long for one argument.

use std::borrow::Cow;

/// Linux's limit on one argument or variable, its final NUL included.
pub(super) const MAX_ARGUMENT: usize = 128 << 10;
const SHELLS: [&str; 7] = ["ash", "bash", "dash", "ksh", "mksh", "sh", "zsh"];

/// What some `sh` runs without looking for a program.
const BUILT_IN: &str = ". : alias bg bind break builtin caller case cd chdir command compgen \
    complete continue coproc declare dirs disown do done echo elif else enable esac eval exec \
    exit export false fc fg fi for function getopts hash help history if in jobs kill let local \
    logout mapfile popd print printf pushd pwd read readarray readonly return select set shift \
    shopt source suspend test then time times trap true type typeset ulimit umask unalias unset \
    until wait while";

/// The arguments as they are, unless they give a shell a line that is too long for one. That line
/// is then passed in pieces, which the shell joins and runs.
pub(super) fn fit_line<'a>(argv: &[&'a str]) -> Vec<Cow<'a, [u8]>> {
    let bytes = |word: &&'a str| Cow::from(word.as_bytes());
    let is_shell = |path: &str| SHELLS.contains(&path.rsplit('/').next().unwrap_or(path));
    match *argv {
        [shell, "-c", line] if line.len() >= MAX_ARGUMENT && is_shell(shell) => {
            let pieces = line.as_bytes().chunks(MAX_ARGUMENT - 1);
            let names = String::from_iter((1..=pieces.len()).map(|n| format!("${{{n}}}")));
            let join = format!("eval \"set --; {names}\"").into_bytes();
            let start = [bytes(&shell), bytes(&"-c"), join.into(), bytes(&shell)];
            start.into_iter().chain(pieces.map(Cow::from)).collect()
        }
        _ => argv.iter().map(bytes).collect(),
    }
}

/// The program, if the line is one simple command that plainly names it. When in doubt, `None`.
pub(super) fn sole_program(line: &str) -> Option<&str> {
    let line = line.trim_matches([' ', '\t', '\n']);
    let program = line.split([' ', '\t']).next()?;
    let plain = |c: char| c.is_ascii_alphanumeric() || "_-+./".contains(c);
    let named = !program.is_empty() && program.chars().all(plain);
    let built_in = BUILT_IN.split(' ').any(|word| word == program);
    (named && !built_in && is_one_command(line)).then_some(program)
}

/// The program behind plain uses of `env`, `nice`, `nohup` and `timeout`. When in doubt, `None`.
pub(super) fn wrapped_program(words: &[String]) -> Option<&str> {
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let mut rest = &words[..];
    loop {
        rest = match rest {
            ["env", after @ ..] => {
                let sets = |word: &&&str| word.contains('=') && !word.starts_with('-');
                let (variables, after) = after.split_at(after.iter().take_while(sets).count());
                let keeps_path = !variables.iter().any(|v| v.starts_with("PATH="));
                keeps_path.then_some(after)?
            }
            ["nice", "-n", _, after @ ..] | ["nice" | "nohup", after @ ..] => after,
            ["timeout", limit, after @ ..] if !limit.starts_with('-') => after,
            [program, ..] if rest.len() < words.len() && !program.starts_with('-') => {
                return Some(program);
            }
            _ => return None,
        };
    }
}

fn is_one_command(line: &str) -> bool {
    let mut chars = line.chars();
    let (mut quote, mut previous) = (None, ' ');
    while let Some(c) = chars.next() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => {
                chars.next();
            }
            (_, '`') => return false,
            (_, '(') if previous == '$' => return false,
            (Some(_), _) => {}
            (None, '\'' | '"') => quote = Some(c),
            (None, '&') if matches!(previous, '>' | '<') => {}
            (None, ';' | '&' | '|' | '(' | ')' | '\n') => return false,
            (None, _) => {}
        }
        previous = c;
    }
    quote.is_none()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_the_program_of_a_simple_command() {
        for line in [
            "tool",
            " tool -x $HOME >out 2>&1\n",
            r#"tool 'a; b' "c | d" \;"#,
        ] {
            assert_eq!(sole_program(line), Some("tool"), "{line}");
        }
    }

    #[test]
    fn leaves_everything_else_to_the_shell() {
        let lines = [
            "exit 3",
            "A=1 tool",
            "$TOOL",
            "tool || true",
            "f () { :; }",
            "tool \"$(x)\"",
        ];
        for line in lines {
            assert_eq!(sole_program(line), None, "{line}");
        }
    }

    #[test]
    fn looks_past_wrappers_that_leave_the_search_as_it_is() {
        for (line, program) in [
            ("env A=1 B=2 tool C=3", Some("tool")),
            ("nice -n 5 nohup timeout 1m tool", Some("tool")),
            ("tool nice", None),
            ("env", None),
            ("env PATH=/opt tool", None),
            ("env --chdir=/opt ./tool", None),
            ("timeout -k 5 10 tool", None),
        ] {
            let words = Vec::from_iter(line.split(' ').map(String::from));
            assert_eq!(wrapped_program(&words), program, "{line}");
        }
    }

    proptest! {
        #[test]
        fn a_second_command_is_never_missed(first in "[a-z $<>]{0,9}[a-z]", joint in "[;&|\n]", rest in "[a-z]\\PC{0,9}") {
            let line = format!("{first}{joint}{rest}");
            prop_assert_eq!(sole_program(&line), None);
        }

        #[test]
        fn the_program_is_the_start_of_the_line(line in "[a-c \t'\"\\\\$(é]{0,12}") {
            prop_assert!(sole_program(&line).is_none_or(|p| line.trim_start().starts_with(p)));
        }
    }
}

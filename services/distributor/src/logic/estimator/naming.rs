//! The kind of a job that names none: what its command would be called by a person.

use plimsoll_protocol::Command;

/// Programs that run the rest of their command line.
const WRAPPERS: &[&str] = &[
    "chrt", "command", "env", "exec", "ionice", "nice", "nohup", "setsid", "stdbuf", "taskset",
    "time", "timeout",
];
/// Words that may stand before a program in a shell line.
const KEYWORDS: &[&str] = &[
    "!", "{", "do", "elif", "else", "if", "then", "until", "while",
];
/// Shell commands that say nothing about the work.
const TRIVIA: &[&str] = &[
    ".", ":", "[", "[[", "}", "case", "cd", "done", "esac", "exit", "export", "fi", "for", "set",
    "source", "test", "trap", "ulimit", "umask", "unset", "wait",
];
const SHELLS: &[&str] = &["ash", "bash", "dash", "ksh", "sh", "zsh"];
/// Without their version, and with the flags that take inline code.
const INTERPRETERS: &[(&str, &[&str])] = &[
    ("python", &["-c"]),
    ("pypy", &["-c"]),
    ("perl", &["-e", "-E"]),
    ("ruby", &["-e"]),
    ("node", &["-e", "--eval", "-p"]),
    ("Rscript", &["-e"]),
    ("julia", &["-e"]),
    ("lua", &["-e"]),
    ("php", &["-r"]),
    ("java", &[]),
];
/// Interpreters' flags whose value is the next word.
const VALUE_FLAGS: &[&str] = &["-W", "-X", "-cp", "-classpath", "--class-path", "-o"];
const MAX_PROGRAMS: usize = 4;
const MAX_NESTING: usize = 4;
const MAX_CHARS: usize = 48;

pub(in crate::logic) fn default_kind(command: &Command) -> String {
    let name = match command {
        Command::Argv(words) => of_words(words, 0),
        Command::Shell(line) => of_line(line, 0),
    };
    name.unwrap_or_else(|| "sh".into())
        .chars()
        .take(MAX_CHARS)
        .collect()
}

/// The programs of a shell line, joined by `+`. Their arguments vary from job to job; they do not.
fn of_line(line: &str, nesting: usize) -> Option<String> {
    let mut programs = Vec::new();
    for command in simple_commands(line) {
        // What is left of `$((…))` holds no program.
        let words = shlex::split(command)
            .filter(|_| !command.starts_with('('))
            .unwrap_or_default();
        let start = words
            .iter()
            .position(|word| !KEYWORDS.contains(&word.as_str()));
        let name = start.and_then(|start| of_words(&words[start..], nesting));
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

fn of_words(words: &[String], nesting: usize) -> Option<String> {
    let (mut wrapped, mut skip) = (false, false);
    let start = words.iter().position(|word| {
        let option = word.starts_with('-') || word.starts_with(|c: char| c.is_ascii_digit());
        let setting = word.contains('=') || word.starts_with(['<', '>']) || wrapped && option;
        let program = !skip && !setting;
        skip = matches!(word.as_str(), "<" | ">" | ">>" | "-u" | "-s" | "-C");
        wrapped |= WRAPPERS.contains(&base_name(word));
        program && !WRAPPERS.contains(&base_name(word))
    });
    let Some(start) = start else {
        let wrapper = words
            .iter()
            .map(|word| base_name(word))
            .rfind(|name| WRAPPERS.contains(name));
        return wrapper.map(String::from);
    };
    let (program, arguments) = (base_name(&words[start]), &words[start + 1..]);
    let unversioned = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let name = if SHELLS.contains(&program) {
        let inline =
            |flag: &String| flag.starts_with('-') && !flag.starts_with("--") && flag.ends_with('c');
        match arguments
            .iter()
            .take_while(|word| word.starts_with('-'))
            .position(inline)
        {
            Some(flag) if nesting < MAX_NESTING => arguments
                .get(flag + 1)
                .and_then(|line| of_line(line, nesting + 1)),
            _ => script(program, arguments, &[]),
        }
    } else {
        let interpreter = INTERPRETERS.iter().find(|(name, _)| *name == unversioned);
        interpreter.and_then(|(_, inline)| script(program, arguments, inline))
    };
    name.or_else(|| (!program.is_empty()).then(|| program.into()))
}

/// An interpreter's script or module, or a hash of its inline code without the digits.
fn script(program: &str, arguments: &[String], inline: &[&str]) -> Option<String> {
    let mut arguments = arguments.iter();
    while let Some(word) = arguments.next() {
        if inline.contains(&word.as_str()) {
            let code = arguments
                .next()?
                .bytes()
                .filter(|byte| !byte.is_ascii_digit());
            return Some(format!("{program}:{:08x}", fnv(code) >> 32));
        } else if VALUE_FLAGS.contains(&word.as_str()) {
            arguments.next();
        } else if !word.starts_with('-') {
            return Some(base_name(word).to_owned()).filter(|name| !name.is_empty());
        }
    }
    None
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// FNV-1a: unlike the standard library's hash, it is the same in every release.
pub(crate) fn fnv(bytes: impl Iterator<Item = u8>) -> u64 {
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn of(line: &str) -> String {
        default_kind(&Command::shell(line))
    }

    #[test]
    fn names_the_program_past_wrappers() {
        assert_eq!(
            default_kind(&Command::argv(["/usr/bin/factor", "91"])),
            "factor"
        );
        assert_eq!(
            default_kind(&Command::argv(["sh", "-c", "gzip -9 a"])),
            "gzip"
        );
        assert_eq!(default_kind(&Command::argv(["env"])), "env");
        assert_eq!(
            of("env -u X A=1 nice -n 5 timeout 10s ./run --fast > log 2>&1"),
            "run"
        );
        assert_eq!(of("cd /data && bash -ec 'exec xz big'; exit 3"), "xz");
    }

    #[test]
    fn a_pipeline_is_its_programs_whatever_their_arguments() {
        assert_eq!(of("gzip -c 'a;b.txt' | sha256sum"), "gzip+sha256sum");
        assert_eq!(of("for i in 1 2; do sleep $((i * (2 + 1))); done"), "sleep");
        assert_eq!(of("exit 1"), "sh");
    }

    #[test]
    fn an_interpreter_is_named_after_its_code() {
        assert_eq!(
            of("python3.11 -u -W ignore tools/train.py --lr 0.1"),
            "train.py"
        );
        assert_eq!(of("python3 -m http.server"), "http.server");
        assert_eq!(of("java -Xmx2g -jar /opt/gatk.jar"), "gatk.jar");
        assert_eq!(of("bash job.sh -c 1"), "job.sh");
        assert_eq!(of("python3 -c 'work(1)'"), of("python3 -c 'work(250)'"));
        assert_ne!(of("python3 -c 'work(1)'"), of("python3 -c 'rest(1)'"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_line_has_a_short_name(line in r#"(sh|env|python|-c|[ ;|&()'"\\/=é$<>a1])*"#) {
            prop_assert!((1..=MAX_CHARS).contains(&of(&line).chars().count()));
        }
    }
}

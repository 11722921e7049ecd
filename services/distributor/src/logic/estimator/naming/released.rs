//! The names that release 0.1 gave. Users have caps and scripts that use them, so they never change.

use plimsoll_protocol::Command;

use super::words::{MAX_NESTING, SHELLS, base_name, code_name, join_programs, unversioned};

/// Programs that run the rest of their command line.
const WRAPPERS: &[&str] = &[
    "chrt", "command", "env", "exec", "ionice", "nice", "nohup", "setsid", "stdbuf", "taskset",
    "time", "timeout",
];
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
const MAX_CHARS: usize = 48;

#[cfg(test)]
pub(super) fn default_kind(command: &Command) -> String {
    shorten(&full_name(command))
}

pub(super) fn full_name(command: &Command) -> String {
    let name = match command {
        Command::Argv(words) => of_words(words, 0),
        Command::Shell(line) => of_line(line, 0),
    };
    name.unwrap_or_else(|| "sh".into())
}

pub(super) fn shorten(name: &str) -> String {
    name.chars().take(MAX_CHARS).collect()
}

fn of_line(line: &str, nesting: usize) -> Option<String> {
    join_programs(line, |words| of_words(&words, nesting))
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
        let interpreter = INTERPRETERS
            .iter()
            .find(|(name, _)| *name == unversioned(program));
        interpreter.and_then(|(_, inline)| script(program, arguments, inline))
    };
    name.or_else(|| (!program.is_empty()).then(|| program.into()))
}

/// An interpreter's script or module, or a hash of its inline code without the digits.
fn script(program: &str, arguments: &[String], inline: &[&str]) -> Option<String> {
    let mut arguments = arguments.iter();
    while let Some(word) = arguments.next() {
        if inline.contains(&word.as_str()) {
            return Some(code_name(program, arguments.next()?));
        } else if VALUE_FLAGS.contains(&word.as_str()) {
            arguments.next();
        } else if !word.starts_with('-') {
            return Some(base_name(word).to_owned()).filter(|name| !name.is_empty());
        }
    }
    None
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

    #[test]
    fn even_its_mistakes_stay() {
        assert_eq!(of("bash -euo pipefail -c 'xz big'"), "pipefail");
        assert_eq!(of("samtools sort a.bam"), "samtools");
        assert_eq!(of("sh step.map.10.sh"), "step.map.10.sh");
        assert_eq!(of("uv run train.py"), "uv");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_line_has_a_short_name(line in r#"(sh|env|python|-c|[ ;|&()'"\\/=é$<>a1])*"#) {
            prop_assert!((1..=MAX_CHARS).contains(&of(&line).chars().count()));
        }
    }
}

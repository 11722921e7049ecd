//! What a command runs in the end, behind its wrappers, shells and interpreters.

use super::{
    options::After,
    programs::{self, Operand, Wrapper},
    words::{SHELLS, base_name},
};

pub(super) enum Launch<'a> {
    /// A program, a script or a module.
    Program {
        name: &'a str,
        arguments: &'a [String],
    },
    /// A shell line, as after `sh -c`.
    Line { shell: &'a str, line: &'a str },
    /// Inline code, as after `python -c`.
    Code { interpreter: &'a str, code: &'a str },
    /// A wrapper, shell or interpreter that was given nothing to run, or reads it from stdin.
    Alone(&'a str),
}

/// `None` if the words name no program.
pub(super) fn of(mut words: &[String]) -> Option<Launch<'_>> {
    let mut wrapped_by = None;
    loop {
        let is_program = |word: &String| !word.contains('=') && word != "-";
        let Some(start) = words.iter().position(is_program) else {
            return wrapped_by.map(Launch::Alone);
        };
        let (name, arguments) = (base_name(&words[start]), &words[start + 1..]);
        if name.is_empty() {
            return wrapped_by.map(Launch::Alone);
        }
        if SHELLS.contains(&name) {
            return Some(of_shell(name, arguments));
        }
        if let Some(options) = programs::interpreter(name) {
            return Some(match options.skip(arguments) {
                After::Operands(operands) => of_script(name, operands),
                After::Code(code) => Launch::Code {
                    interpreter: name,
                    code,
                },
            });
        }
        let Some((wrapper, arguments)) = as_wrapper(name, arguments) else {
            return Some(Launch::Program { name, arguments });
        };
        let mut after = wrapper.options.skip(arguments);
        if let After::Operands([operand, rest @ ..]) = after {
            let runs_a_program = rest.first().map(|word| base_name(word));
            match wrapper.operand {
                Operand::None => {}
                Operand::Image if !runs_a_program.is_some_and(programs::is_known) => {
                    return Some(of_image(name, operand, rest));
                }
                Operand::One | Operand::Image => after = wrapper.options.skip(rest),
            }
        }
        match after {
            After::Operands(command) => (words, wrapped_by) = (command, Some(name)),
            After::Code(line) => return Some(Launch::Line { shell: name, line }),
        }
    }
}

/// The wrapper and the arguments after its verb, if this command line makes it run something.
fn as_wrapper<'a>(name: &str, arguments: &'a [String]) -> Option<(Wrapper, &'a [String])> {
    let wrapper = programs::wrapper(name, None)?;
    if wrapper.verb.is_none() {
        return Some((wrapper, arguments));
    }
    let After::Operands([verb, rest @ ..]) = wrapper.options.skip(arguments) else {
        return None;
    };
    let wrapper = programs::wrapper(name, Some(verb))?;
    (wrapper.verb == Some(verb)).then_some((wrapper, rest))
}

/// A shell's options differ from other programs': they may start with `+`, the value of `-o` is
/// always the next word, and `-c` has no value but makes the first operand the line to run.
fn of_shell<'a>(shell: &'a str, arguments: &'a [String]) -> Launch<'a> {
    let (mut rest, mut has_line, mut reads_stdin) = (arguments, false, false);
    while let [option, after @ ..] = rest
        && let Some(letters) = option.strip_prefix(['-', '+'])
    {
        rest = after;
        let values = match letters {
            "" | "-" => break,
            "-rcfile" | "-init-file" => 1,
            long if long.starts_with('-') => 0,
            letters => {
                has_line |= letters.contains('c');
                reads_stdin |= letters.contains('s');
                letters.matches(['o', 'O']).count()
            }
        };
        rest = rest.get(values..).unwrap_or_default();
    }
    match rest {
        [line, ..] if has_line => Launch::Line { shell, line },
        _ if reads_stdin => Launch::Alone(shell),
        operands => of_script(shell, operands),
    }
}

fn of_script<'a>(interpreter: &'a str, operands: &'a [String]) -> Launch<'a> {
    match operands.split_first().map(|(s, rest)| (base_name(s), rest)) {
        None | Some(("" | "-", _)) => Launch::Alone(interpreter),
        Some((name, arguments)) => Launch::Program { name, arguments },
    }
}

/// An image stands for its own program. Its registry and its tag are left out.
fn of_image<'a>(runner: &'a str, image: &'a str, arguments: &'a [String]) -> Launch<'a> {
    match base_name(image).split([':', '@']).next() {
        None | Some("") => Launch::Alone(runner),
        Some(name) => Launch::Program { name, arguments },
    }
}

/// Drops the likes of `> log`, `2>&1` and `<in` from a shell command's words.
pub(super) fn without_redirections(mut words: Vec<String>) -> Vec<String> {
    let mut is_target = false;
    words.retain(|word| {
        let operator = word.trim_start_matches(|c: char| c.is_ascii_digit());
        let redirects = operator.starts_with(['<', '>']);
        let is_bare = redirects && operator.trim_start_matches(['<', '>', '&']).is_empty();
        !std::mem::replace(&mut is_target, is_bare) && !redirects
    });
    words
}

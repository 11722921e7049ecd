//! Telling a subcommand, as in `samtools sort`, from data, as in `./greet alice`.

use super::{
    options::{After, is_option},
    programs,
    variety::Variety,
};

/// The longest of GATK's and Picard's tools have about 45 letters.
const MAX_LENGTH: usize = 48;

/// Adds the program's subcommand to `kind`, if it has one.
pub(super) fn append(kind: &mut String, program: &str, arguments: &[String], seen: &mut Variety) {
    if programs::has_no_subcommands(program) {
        return;
    }
    let Some(options) = programs::options_before_subcommand(program) else {
        return append_guess(kind, arguments, seen);
    };
    let After::Operands(operands) = options.skip(arguments) else {
        return;
    };
    // As in `cargo +nightly build`.
    let toolchains = operands.iter().take_while(|w| w.starts_with('+')).count();
    if let [word, rest @ ..] = &operands[toolchains..]
        && is_word(word)
    {
        kind.extend([" ", word]);
        if programs::has_two_levels(program) {
            append_guess(kind, rest, seen);
        }
    }
}

/// Takes the first operand for a subcommand, until the program has had too many different ones.
fn append_guess(kind: &mut String, arguments: &[String], seen: &mut Variety) {
    // `bam2fq` may be a subcommand, and `sample1` is not.
    let is_numbered = |word: &str| {
        word.ends_with(|c: char| c.is_ascii_digit()) || word.matches(char::is_numeric).count() > 1
    };
    if let Some(word) = first_operand(arguments)
        && is_word(word)
        && !is_numbered(word)
        && seen.is_one_of_few(kind, word)
    {
        kind.extend([" ", word]);
    }
}

/// Nothing is known of the options, so whatever follows one is taken for its value.
fn first_operand(arguments: &[String]) -> Option<&str> {
    let mut is_value = false;
    for word in arguments.iter().take_while(|word| *word != "--") {
        match (is_option(word), is_value) {
            (true, _) => is_value = !word.contains('='),
            // In `-v train data` it may be the subcommand, and then what follows is data.
            (false, true) if is_word(word) => return None,
            (false, true) => is_value = false,
            (false, false) => return Some(word),
        }
    }
    None
}

/// Not a path, a number or a setting.
fn is_word(word: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    (2..=MAX_LENGTH).contains(&word.len())
        && word.starts_with(|c: char| c.is_ascii_alphabetic())
        && word.bytes().all(is_allowed)
}

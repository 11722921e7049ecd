//! Taking the serial numbers and hashes out of generated scripts' names.

use super::variety::Variety;

/// What stands in their place.
const MARK: &str = "N";
/// Words that a number counts even if it follows them directly, as in `job17`.
const COUNTED: &[&str] = &[
    "batch", "chunk", "job", "part", "run", "sample", "script", "shard", "split", "step", "task",
    "tmp", "worker",
];
/// Programs' names end in up to three digits, as `x264` does.
const MAX_OWN_DIGITS: usize = 3;
/// Git's and Nextflow's short hashes have at least this many characters.
const MIN_HASH: usize = 6;
/// From this length on, no ordinary word has only the letters a to f.
const MIN_HASH_OF_LETTERS: usize = 8;

pub(super) fn replace(name: &str, seen: &mut Variety) -> String {
    if let Some(extension) = after_temporary_name(name) {
        return format!("tmp{MARK}{extension}");
    }
    let name = replace_evident(name);
    if !name.contains(|c: char| c.is_ascii_digit()) {
        return name;
    }
    // The digits of `bzip2` and of `align2.sh` look alike, but only a serial takes many values.
    let mut pattern = String::new();
    for run in name.split_inclusive(|c: char| !c.is_ascii_digit()) {
        let rest = run.trim_start_matches(|c: char| c.is_ascii_digit());
        pattern.extend([if rest.len() < run.len() { MARK } else { "" }, rest]);
    }
    match seen.is_one_of_few(&pattern, &name) {
        true => name,
        false => pattern,
    }
}

/// What follows a random name from `mktemp`, such as `tmp.Xk3vQ9zLpa`, or from Python's `tempfile`.
fn after_temporary_name(name: &str) -> Option<&str> {
    let (rest, length) = match name.strip_prefix("tmp.") {
        Some(rest) => (rest, 10),
        None => (name.strip_prefix("tmp")?, 8),
    };
    let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let (random, extension) = rest.split_at(end.unwrap_or(rest.len()));
    (random.len() == length).then_some(extension)
}

/// Looks at each part between punctuation. Serials in a row, as in a date or a UUID, become one.
fn replace_evident(name: &str) -> String {
    let (mut replaced, mut follows_serial) = (String::new(), false);
    let mut punctuation = "";
    for piece in name.split_inclusive(|c: char| !c.is_alphanumeric()) {
        let part = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
        let is_uuid_group = follows_serial && part.len() == 4 && is_hex(part);
        let stem = if is_uuid_group { Some("") } else { stem(part) };
        match stem {
            Some("") if follows_serial => {}
            Some(stem) => replaced.extend([punctuation, stem, MARK]),
            None => replaced.extend([punctuation, part]),
        }
        (follows_serial, punctuation) = (stem.is_some(), &piece[part.len()..]);
    }
    replaced + punctuation
}

/// What comes before the serial, if the part ends in one.
fn stem(part: &str) -> Option<&str> {
    let has_digit = part.contains(|c: char| c.is_ascii_digit());
    let shortest_hash = match has_digit {
        true => MIN_HASH,
        false => MIN_HASH_OF_LETTERS,
    };
    if part.len() >= shortest_hash && is_hex(part) {
        return Some("");
    }
    let stem = part.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = &part[stem.len()..];
    let is_counted = || COUNTED.iter().any(|word| word.eq_ignore_ascii_case(stem));
    let is_padded = digits.len() > 1 && digits.starts_with('0');
    let is_serial = !digits.is_empty()
        && (stem.is_empty() || digits.len() > MAX_OWN_DIGITS || is_padded || is_counted());
    is_serial.then_some(stem)
}

fn is_hex(part: &str) -> bool {
    part.bytes().all(|byte| byte.is_ascii_hexdigit())
}

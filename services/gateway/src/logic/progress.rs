//! What the end of a program's stderr tells its caller.

use std::sync::LazyLock;

use regex::Regex;

const MAX_CHARS: usize = 500;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// The last line that has any text. A progress bar ends its lines with a carriage return, and its
/// colours and cursor movements are left out.
pub(crate) fn last_line(stderr: &[u8]) -> Option<String> {
    static CONTROLS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\x1b\[[0-?]*[ -/]*[@-~]|[\p{Cc}&&[^\t]]"));
    stderr
        .rsplit(|byte| b"\r\n".contains(byte))
        .find_map(|line| {
            let line = String::from_utf8_lossy(line);
            let line = CONTROLS.replace_all(&line, "");
            Some(line.trim().chars().take(MAX_CHARS).collect())
                .filter(|line: &String| !line.is_empty())
        })
}

/// The first percentage in a line that is from 0 to 100, rounded down.
pub(crate) fn percentage(line: &str) -> Option<u8> {
    static PERCENT: LazyLock<Regex> = LazyLock::new(|| pattern(r"(-?[0-9]+)(?:[.,][0-9]+)?\s?%"));
    let mut numbers = PERCENT
        .captures_iter(line)
        .filter_map(|found| found[1].parse().ok());
    numbers.find(|number| *number <= 100)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_line_with_text_gives_the_message_and_the_progress() {
        for (stderr, line, percent) in [
            ("a\nstep 3, 42.9% done\n\n", "step 3, 42.9% done", Some(42)),
            ("\r 10%|#  |\r 20%|## |\x1b[A\r", "20%|## |", Some(20)),
            ("\x1b[32m100 %\x1b[0m\r\n", "100 %", Some(100)),
            ("50%\ncpu 250%, loss -3%", "cpu 250%, loss -3%", None),
        ] {
            assert_eq!(last_line(stderr.as_bytes()).unwrap(), line);
            assert_eq!(percentage(line), percent);
        }
        assert_eq!(last_line(b" \n\r\n"), None);
    }
}

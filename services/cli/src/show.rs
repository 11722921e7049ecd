//! Writing for people and for programs: results on stdout, remarks on stderr.

use std::{
    fmt::Display,
    io::{self, Write},
    time::Duration,
};

use serde::Serialize;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Unlike `println!`, this does not panic when the reader has gone.
pub(crate) fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout().lock(), "{text}")
}

/// One value, on one line.
pub(crate) fn json(value: &impl Serialize) -> io::Result<()> {
    line(serde_json::to_string(value)?)
}

/// A remark is never worth failing for.
pub(crate) fn remark(text: impl Display) {
    let _ = io::stderr().write_all(format!("plimsoll: {text}\n").as_bytes());
}

/// Text from a job or a node, with whatever could steer a terminal spelled out.
pub(crate) fn plain(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() || reorders(c) {
            true => shown.extend(c.escape_default()),
            false => shown.push(c),
        }
    }
    shown
}

/// Such as `1 job` or `2 jobs`.
pub(crate) fn count(n: u64, noun: &str) -> String {
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

pub(crate) fn seconds(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0}ms", seconds * 1000.0),
        ..60.0 => format!("{seconds:.1}s"),
        _ => humantime::format_duration(Duration::from_secs(seconds as u64)).to_string(),
    }
}

/// The columns and lines of the terminal, if stdout is one.
pub(crate) fn window() -> Option<(usize, usize)> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok()?;
    (size.ws_col > 0).then_some((size.ws_col.into(), size.ws_row.into()))
}

/// As much of a line as fits in some columns.
pub(crate) fn cut(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.into();
    }
    let mut used = 0;
    let start = text.chars().take_while(|c| {
        used += c.width().unwrap_or(0);
        used < columns
    });
    start.chain((columns > 0).then_some('…')).collect()
}

/// Lines cut to the terminal's width. A pipe gets them whole.
pub(crate) fn fit(lines: &str) -> String {
    let columns = window().map_or(usize::MAX, |(columns, _)| columns);
    let lines: Vec<_> = lines.lines().map(|line| cut(line, columns)).collect();
    lines.join("\n")
}

/// Rows in columns, which no cell's text can move. A column that is all blank takes no room.
pub(crate) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = std::iter::once(headings.map(String::from)).chain(rows);
    let rows: Vec<_> = rows.map(|row| row.map(|cell| plain(&cell))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let lines = rows.iter().map(|row| {
        let cells = row
            .iter()
            .zip(widths)
            .filter(|(_, width)| *width > 0)
            .map(|(c, w)| c.clone() + &" ".repeat(w - c.width() + 2));
        cells.collect::<String>().trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn wide_characters_keep_columns_in_line() {
        let table = super::table(["A", "B"], [["画像".into(), "x".into()]]);
        assert_eq!(table, "A     B\n画像  x");
        assert_eq!(super::cut("画像画像", 6), "画像…");
    }

    #[test]
    fn a_blank_column_takes_no_room() {
        let table = super::table(["A", "", "B"], [["a", "", "b"].map(String::from)]);
        assert_eq!(table, "A  B\na  b");
    }

    #[test]
    fn escape_codes_cannot_garble_a_table() {
        let rows = [["é\n".into(), "\x1b[2J\u{9b}\u{202e}x".into()]];
        let table = super::table(["A", "B"], rows);
        assert_eq!(table, "A    B\né\\n  \\u{1b}[2J\\u{9b}\\u{202e}x");
    }
}

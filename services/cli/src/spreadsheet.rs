//! CSV that is safe to open in a spreadsheet.

use std::{io, sync::LazyLock};

use regex::Regex;

use crate::show;

/// Where a formula could begin. In many languages a spreadsheet splits each line at `;`, and then
/// pays no heed to the quotes around a cell.
static FORMULA: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(^|;)([\s"]*[-=+@－＝＋＠])"#).expect("a valid pattern"));

/// Control characters are spelled out, and what would be a formula gets a `'` before it.
pub(crate) fn write<const N: usize>(
    to: impl io::Write,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let mut table = csv::Writer::from_writer(to);
    for row in std::iter::once(headings.map(String::from)).chain(rows) {
        let row = row.map(|cell| {
            FORMULA
                .replace_all(&show::plain(&cell), "$1'$2")
                .into_owned()
        });
        // As it is, so that a closed pipe is known for one.
        table
            .write_record(row)
            .map_err(|error| match error.into_kind() {
                csv::ErrorKind::Io(error) => error,
                other => io::Error::other(format!("{other:?}")),
            })?;
    }
    table.flush()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cell_stays_text() {
        for (cell, written) in [
            ("=SUM(1,\"2\")", r#""'=SUM(1,""2"")""#),
            (" +1", "' +1"),
            ("-x", "'-x"),
            ("@a", "'@a"),
            ("\t=1\r\n", r"\t=1\r\n"),
            ("a;=1; b", "a;'=1; b"),
            ("ls -l a=b", "ls -l a=b"),
        ] {
            let mut text = Vec::new();
            super::write(&mut text, ["a", "n"], [[cell.into(), "0.5".into()]]).unwrap();
            assert_eq!(text, format!("a,n\n{written},0.5\n").as_bytes(), "{cell}");
        }
    }
}

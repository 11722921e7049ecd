//! A table as a spreadsheet saves it. The names that the command asks for tell which row is the
//! header and what separates the cells, so neither is guessed.

use std::{cmp::Reverse, io::Read, sync::LazyLock};

use anyhow::{Context, bail, ensure};
use csv::StringRecord;
use regex::Regex;

use super::source::Source;
use crate::jobs::places::{Places, resembles};

/// The first is in no text. It keeps the commas in a table of one column, which is saved without
/// quotes where they are not the separator.
const SEPARATORS: [u8; 5] = [0xff, b',', b';', b'\t', b'|'];
/// The header is looked for in so many rows.
const HEAD: usize = 100;
/// Read after the text. Only a quote that is never closed can keep it from being a row.
const END: &str = "\n\0";

static DECIMAL_COMMA: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?-u)^[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?$";
    Regex::new(pattern).expect("a valid pattern")
});

/// The rows that are not empty, each with the line that it starts on.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = anyhow::Result<(usize, StringRecord)>> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader
        .has_headers(false)
        .flexible(true)
        .delimiter(separator);
    let rows = reader.from_reader(text.as_bytes().chain(END.as_bytes()));
    let placed = rows.into_records().map(|row| {
        let row = row?;
        let start = row.position().context("a row has no position")?;
        // That position is before any blank lines.
        let rest = text.bytes().skip(start.byte() as usize);
        let line = start.line() as usize + rest.take_while(|byte| *byte == b'\n').count();
        ensure!(
            !row.as_slice().ends_with(END),
            "line {line} opens a quote that is never closed"
        );
        Ok((line, row))
    });
    let is_blank = |row: &StringRecord| ["", "\0"].contains(&row.as_slice().trim());
    placed.filter(move |row| !row.as_ref().is_ok_and(|(_, row)| is_blank(row)))
}

/// What Excel's first line `sep=;` names.
fn declared_separator(text: &str) -> Option<u8> {
    let rest = text.trim_start_matches('"').strip_prefix("sep=")?;
    rest.bytes().next().filter(u8::is_ascii)
}

/// The separator, and the header with its line: the first of the rows that have most of the names.
fn header(text: &str, places: &Places) -> Option<(u8, usize, StringRecord)> {
    let declared = declared_separator(text);
    let separators = declared.map_or(SEPARATORS.into(), |separator| vec![separator]);
    let candidates = separators.into_iter().flat_map(|separator| {
        let head = rows(text, separator).take(HEAD).map_while(Result::ok);
        let head = head.skip(declared.iter().len());
        head.map(move |(line, row)| (separator, line, row))
    });
    candidates.min_by_key(|(_, line, row)| {
        let names = || row.iter().map(str::trim).filter(|name| !name.is_empty());
        let asked = names().filter(|name| places.have(name)).count();
        // These only choose the row that an error will show.
        let is_near = |name: &&str| places.without(&[]).any(|inside| resembles(inside, name));
        let near = asked == 0 && names().any(|name| is_near(&name));
        (Reverse((asked, near, names().count())), *line)
    })
}

pub(super) fn read(text: &str, places: &Places, decimal_comma: bool) -> anyhow::Result<Source> {
    ensure!(
        !text.contains('\0'),
        "this is not text: save the table as CSV, in UTF-8"
    );
    let Some((separator, header_line, header)) = header(text, places) else {
        rows(text, b',').try_for_each(|row| row.map(drop))?;
        bail!("the table is empty: it needs a header, and a row for each job");
    };
    let named = (header.iter().map(str::trim).enumerate()).filter(|(_, name)| !name.is_empty());
    let (columns, names): (Vec<_>, Vec<_>) = named.map(|(at, name)| (at, name.into())).unzip();
    let mut table = Source::new("line", names);
    let used: Vec<_> = table.names.iter().map(|name| places.have(name)).collect();
    let is_position =
        |name: &&String| name.len() == 1 && name.parse::<u8>().is_ok() && places.have(name);
    if let Some(digit) = table.names.iter().find(is_position) {
        bail!(
            "{{{digit}}} would take line {header_line} for the header: columns go by the names in a header row, not by their positions"
        );
    }
    if !used.contains(&true) {
        return Ok(table);
    }
    let width = columns.last().map_or(0, |last| last + 1);
    // As in `sample, reads`, typed by hand.
    let is_padded = header.iter().any(|name| name.trim() != name);
    let (mut above, mut comma) = (0, None);
    for row in rows(text, separator) {
        let (line, row) = row?;
        above += usize::from(line < header_line);
        // Tables that were joined with `cat` have the header again.
        if line <= header_line || (columns.len() > 1 && row == header) {
            continue;
        }
        let has = crate::show::count(row.len() as u64, "cell");
        ensure!(
            row.len() >= width,
            "line {line} has {has}, and the header on line {header_line} has {width}: \
             complete the row, or remove it"
        );
        ensure!(
            (row.iter().skip(header.len())).all(|cell| cell.trim().is_empty()),
            "line {line} has {has}, and the header on line {header_line} has {width}: \
             put a cell in double quotes if it has a {:?} in it",
            separator as char
        );
        let mut cells = Vec::new();
        for (column, is_used) in columns.iter().zip(&used) {
            let cell = &row[*column];
            ensure!(
                !(*is_used && cell.starts_with(' ') && cell.trim_start().starts_with('"')),
                "line {line} has a space before a quote, which then quotes nothing: remove the space"
            );
            let mut cell = if is_padded { cell.trim() } else { cell }.to_owned();
            if *is_used && cell.contains(',') && DECIMAL_COMMA.is_match(&cell) {
                match decimal_comma {
                    true => cell = cell.replace('.', "").replace(',', "."),
                    false => _ = comma.get_or_insert_with(|| (line, cell.clone())),
                }
            }
            cells.push(cell);
        }
        table.push(line, cells);
    }
    if above > declared_separator(text).iter().len() {
        let remark = format!("line {header_line} is the header, and what is above it is left out");
        table.remarks.push(remark);
    }
    table.remarks.extend(comma.map(|(line, cell)| {
        format!("line {line} has {cell}, which keeps its comma: --decimal-comma makes that a point")
    }));
    table.remarks.extend(footer(&table).map(|line| {
        format!(
            "line {line} looks like a total or a note, and gets a job too: remove it if it is one"
        )
    }));
    Ok(table)
}

/// The last line, if it is seldom meant as a job.
fn footer(table: &Source) -> Option<usize> {
    let filled = |row| table.row(row).filter(|cell| !cell.trim().is_empty());
    let last = table.len().checked_sub(1).filter(|last| *last > 0)?;
    let first_cell = filled(last).next()?.to_lowercase();
    let is_total =
        ["total", "totals", "grand total", "sum"].contains(&first_cell.trim_matches([' ', ':']));
    let is_note = filled(last).count() == 1 && (0..last).all(|row| filled(row).count() > 1);
    (is_total || is_note).then(|| table.line(last))
}

//! Nextflow's trace file: a row for each task, in whichever columns and units were configured.

use super::{
    Record, Remark, Unreadable, quantity,
    table::{Header, Row, is_missing},
};

pub(super) const COLUMNS: [&str; 3] = [SOURCES[0][0].name, SOURCES[1][0].name, SOURCES[2][0].name];
const KINDS: [&str; 2] = ["process", "name"];
const STATUSES: [&str; 7] = [
    "NEW",
    "SUBMITTED",
    "RUNNING",
    "COMPLETED",
    "CACHED",
    "FAILED",
    "ABORTED",
];
/// What spreadsheets call the rows that they add.
const SUMMARIES: [&str; 9] = [
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "mean",
    "average",
    "min",
    "max",
];

#[derive(Clone, Copy)]
struct Source {
    name: &'static str,
    read: fn(&str) -> Option<f64>,
    example: &'static str,
}

/// For each measurement, its column and the one that may stand in for it.
const SOURCES: [[Source; 2]; 3] = {
    const fn source(
        name: &'static str,
        read: fn(&str) -> Option<f64>,
        example: &'static str,
    ) -> Source {
        Source {
            name,
            read,
            example,
        }
    }
    let (time, size) = ("63000 or \"1m 3s\"", "3018752 or \"1.2 GB\"");
    [
        [
            source("realtime", quantity::seconds, time),
            source("duration", quantity::seconds, time),
        ],
        [
            source("%cpu", quantity::cpus, "98.5 or \"98.5%\""),
            source("cpus", quantity::number, "4"),
        ],
        [
            source("peak_rss", quantity::bytes, size),
            source("rss", quantity::bytes, size),
        ],
    ]
};

pub(super) fn read(text: &str, remarks: &mut Vec<Remark>) -> Result<Vec<Record>, Unreadable> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut lines: Vec<&str> = text.lines().collect();
    let known = SOURCES.as_flattened().iter().map(|source| source.name);
    let known: Vec<_> = known.chain(KINDS).collect();
    let header = Header::find(&lines, &known).ok_or(Unreadable::Empty)?;
    let kind = kind_column(&header)?;
    for (text, line) in lines.iter_mut().zip(1..).skip(header.line) {
        if let Some(label) = summary_label(&header, text) {
            let label = label.into();
            remarks.push(Remark::Summary { line, label });
            *text = "";
        }
    }
    let rows = header.rows(&lines, &known, is_part_of_a_row)?;
    let columns = SOURCES.map(|sources| {
        let has_values = |at: &usize| rows.iter().any(|row| !is_missing(&row.fields[*at]));
        let column =
            |source: Source| Some((source, header.position(source.name).filter(has_values)?));
        let (source, at) = sources.into_iter().find_map(column)?;
        let (missing, used) = (sources[0].name, source.name);
        remarks.extend((used != missing).then_some(Remark::StandIn { missing, used }));
        Some((source, at))
    });
    let record = |row: &Row| record(row, kind, columns).map_err(|cause| row.fault(cause));
    rows.iter().map(record).collect()
}

/// Also checks that there is a column of times.
fn kind_column(header: &Header) -> Result<usize, Unreadable> {
    let kind = KINDS.iter().find_map(|name| header.position(name));
    let time = SOURCES[0].iter().find_map(|it| header.position(it.name));
    let needed = [(kind, "`process` or `name`"), (time, "`realtime`")];
    let missing = needed.into_iter().filter(|(at, _)| at.is_none());
    let missing = || Unreadable::Columns(missing.map(|(_, name)| name).collect());
    time.and(kind).ok_or_else(missing)
}

fn summary_label<'a>(header: &Header, line: &'a str) -> Option<&'a str> {
    let fields = header.split(line);
    let label = *fields.iter().find(|field| !is_missing(field))?;
    let word = label.trim_end_matches(':').to_lowercase();
    // A process may be called `SUM` too, but then its row has what only a task has.
    let has = |name: &str| {
        let field = header.position(name).and_then(|at| fields.get(at));
        field.is_some_and(|field| !is_missing(field) && *field != label)
    };
    let is_task = ["status", "hash", "workdir"].into_iter().any(has);
    (SUMMARIES.contains(&&*word) && !is_task && !header.may_be_free_text(&fields)).then_some(label)
}

/// Whether these are the fields of these columns, and not a line of a script, if they can tell.
fn is_part_of_a_row(columns: &[String], fields: &[&str]) -> Option<bool> {
    let field = |name: &str| {
        let at = columns.iter().position(|column| column == name)?;
        Some(fields.get(at).copied().unwrap_or_default())
    };
    if let Some(status) = field("status") {
        return Some(STATUSES.iter().any(|it| it.eq_ignore_ascii_case(status)));
    }
    let suits = |source: &Source| {
        let text = field(source.name)?;
        Some(text == "-" || (!text.is_empty() && (source.read)(text).is_some()))
    };
    SOURCES.as_flattened().iter().filter_map(suits).max()
}

fn record(row: &Row, kind: usize, columns: [Option<(Source, usize)>; 3]) -> Result<Record, String> {
    let name = row.fields[kind].as_str();
    if name.is_empty() {
        return Err("it names no process".into());
    }
    let mut measured = [None; 3];
    for (value, column) in measured.iter_mut().zip(columns) {
        let Some((source, at)) = column else { continue };
        let (text, column, example) = (&row.fields[at], source.name, source.example);
        let unreadable = || format!("`{column}` is {text:.40?}, not a value such as {example}");
        if !is_missing(text) {
            *value = Some((source.read)(text).ok_or_else(unreadable)?);
        }
    }
    // A task's name is its process, and its tag in brackets.
    let kind = name.split_once(" (").map_or(name, |(process, _)| process);
    let record = Record {
        kind: kind.into(),
        measured,
        parents: Vec::new(),
    };
    record.check().map_err(|cause| format!("the job {cause}"))?;
    Ok(record)
}

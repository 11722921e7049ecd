//! A trace's rows. Nextflow quotes nothing, so a field may hold separators, and even whole lines.

use std::{cmp::Reverse, ops::RangeInclusive};

use super::Unreadable;

const SEPARATORS: [char; 4] = ['\t', ';', ',', '|'];
/// How far down the header is looked for, past titles and comments.
const HEADER_LINES: usize = 20;
/// The columns that hold any text at all.
const FREE_TEXT: [&str; 2] = ["script", "env"];

pub(super) struct Header {
    names: Vec<String>,
    separator: char,
    /// Its own, from 1.
    pub line: usize,
}

/// Whether some fields suit their columns, if those columns can tell.
type Suits = fn(&[String], &[&str]) -> Option<bool>;

pub(super) struct Row {
    pub line: usize,
    pub fields: Vec<String>,
}

impl Row {
    pub(super) fn fault(&self, cause: String) -> Unreadable {
        let line = self.line as u64;
        Unreadable::Line { line, cause }
    }
}

pub(super) fn is_missing(field: &str) -> bool {
    let words = ["", "-", "NA", "N/A", "NaN", "null"];
    words.iter().any(|word| word.eq_ignore_ascii_case(field))
}

fn unquoted(field: &str) -> &str {
    field.trim().trim_matches('"').trim()
}

fn column_name(field: &str) -> String {
    unquoted(field).to_lowercase().replace(' ', "_")
}

impl Header {
    /// The line, and the separator, that give the most of the `known` columns.
    pub(super) fn find(lines: &[&str], known: &[&str]) -> Option<Self> {
        let lines = lines.iter().take(HEADER_LINES).zip(1..);
        let readings = lines.flat_map(|(text, line)| {
            SEPARATORS.map(|separator| Self {
                names: (text.split(separator).map(column_name)).collect(),
                separator,
                line,
            })
        });
        let count = |header: &Self| known.iter().filter_map(|it| header.position(it)).count();
        readings.min_by_key(|header| Reverse(count(header)))
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|column| column == name)
    }

    pub(super) fn split<'a>(&self, line: &'a str) -> Vec<&'a str> {
        line.split(self.separator).map(unquoted).collect()
    }

    pub(super) fn may_be_free_text(&self, fields: &[&str]) -> bool {
        self.free_text().is_some() && fields.len() != self.names.len()
    }

    /// The rows below it that are not empty, with one field for each column.
    pub(super) fn rows(
        &self,
        lines: &[&str],
        known: &[&str],
        suits: Suits,
    ) -> Result<Vec<Row>, Unreadable> {
        let body = &lines[self.line..];
        let mut rows = self.as_csv(body)?;
        let is_regular = rows.iter().all(|row| row.fields.len() == self.names.len());
        if let Some(free) = self.free_text().filter(|_| !is_regular) {
            self.check_not_hidden(known, free.clone())?;
            rows = self.around_free_text(body, free, suits);
        }
        rows.into_iter().map(|row| self.align(row)).collect()
    }

    fn check_not_hidden(
        &self,
        known: &[&str],
        free: RangeInclusive<usize>,
    ) -> Result<(), Unreadable> {
        let mut hidden = self.names[free].iter();
        if let Some(name) = hidden.find(|name| known.contains(&name.as_str())) {
            let cause = format!(
                "`{name}` lies between `script` and `env`, where it cannot be told from their text: \
                 put those two last in `trace.fields`"
            );
            let line = self.line as u64;
            return Err(Unreadable::Line { line, cause });
        }
        Ok(())
    }

    fn free_text(&self) -> Option<RangeInclusive<usize>> {
        let places = || FREE_TEXT.iter().filter_map(|name| self.position(name));
        Some(places().min()?..=places().max()?)
    }

    /// The header comes again where traces were joined.
    fn is_nothing(&self, fields: &[impl AsRef<str>]) -> bool {
        let fields = || fields.iter().map(AsRef::as_ref);
        let is_name = |(field, name): (&str, &String)| column_name(field) == *name;
        fields().all(str::is_empty)
            || (fields().count() > 1 && fields().zip(&self.names).all(is_name))
    }

    fn as_csv(&self, body: &[&str]) -> Result<Vec<Row>, Unreadable> {
        let text = body.join("\n");
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(self.separator as u8)
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .from_reader(text.as_bytes());
        let mut rows = Vec::new();
        for record in reader.records() {
            let record = record.map_err(std::io::Error::from)?;
            let line = self.line + record.position().map_or(0, |at| at.line() as usize);
            let fields: Vec<_> = record.iter().map(String::from).collect();
            if !self.is_nothing(&fields) {
                rows.push(Row { line, fields });
            }
        }
        Ok(rows)
    }

    /// The columns before the free text are on a row's first line, and those after it on its last.
    /// The text itself is dropped.
    fn around_free_text(
        &self,
        body: &[&str],
        free: RangeInclusive<usize>,
        suits: Suits,
    ) -> Vec<Row> {
        let (before, after) = (&self.names[..*free.start()], &self.names[free.end() + 1..]);
        let is_first =
            |fields: &[&str]| fields.len() > before.len() && suits(before, fields) == Some(true);
        let tail = |fields: &[&str]| fields.len().checked_sub(after.len()).filter(|at| *at > 0);
        let is_last = |fields: &[&str]| {
            tail(fields).is_some_and(|at| suits(after, &fields[at..]) == Some(true))
        };
        let goes_by_first = suits(before, &[]).is_some();

        let lines = body.iter().map(|text| self.split(text));
        let lines = lines.zip(self.line + 1..);
        let lines: Vec<(Vec<&str>, usize)> = lines.collect();
        let lines: Vec<_> = lines.iter().filter(|it| !self.is_nothing(&it.0)).collect();
        let rows = lines.chunk_by(|(this, _), (next, _)| match goes_by_first {
            true => !is_first(next),
            false => !is_last(this),
        });
        let row = |lines: &[&(Vec<&str>, usize)]| {
            let ((first, line), (last, _)) = (lines[0], lines[lines.len() - 1]);
            let head = first.get(..before.len());
            let fields = match head.zip(tail(last)) {
                Some((head, at)) => [head, &vec![""; free.clone().count()], &last[at..]].concat(),
                None => first.clone(),
            };
            Row {
                line: *line,
                fields: fields.into_iter().map(String::from).collect(),
            }
        };
        rows.map(row).collect()
    }

    /// Gives a row one field for each column. A separator in a task's tag splits `tag` and `name`.
    fn align(&self, row: Row) -> Result<Row, Unreadable> {
        let (found, expected) = (row.fields.len(), self.names.len());
        let cause = || format!("it has {found} fields, and the header has {expected}");
        let fields = self
            .aligned(&row.fields)
            .ok_or_else(|| row.fault(cause()))?;
        Ok(Row { fields, ..row })
    }

    fn aligned(&self, row: &[String]) -> Option<Vec<String>> {
        let has_tag = |name: &&String| *name == "tag" || *name == "name";
        let extra = row.len().checked_sub(self.names.len())?;
        let each = extra.checked_div(self.names.iter().filter(has_tag).count());
        let mut fields = row.iter();
        let mut aligned = Vec::new();
        for name in &self.names {
            let field = fields.next()?;
            let pieces = each.filter(|_| has_tag(&name)).unwrap_or(0);
            let last = fields.by_ref().take(pieces).last();
            if name == "name" && last.is_some_and(|last| !last.ends_with(')')) {
                return None;
            }
            aligned.push(field.clone());
        }
        fields.all(String::is_empty).then_some(aligned)
    }
}

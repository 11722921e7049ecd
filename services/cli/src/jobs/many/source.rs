//! The values that a sweep takes one after another: a list, or the rows of a table.

use csv::StringRecord;

use crate::{jobs::places::Places, show};

#[derive(Debug)]
pub(super) struct Source {
    /// The file that it was read from, as a message names it.
    pub file: Option<String>,
    /// What the numbers in `lines` count.
    unit: &'static str,
    /// One for each column. The empty name is that of `{}`.
    pub names: Vec<String>,
    /// Row after row, in one allocation.
    cells: StringRecord,
    lines: Vec<usize>,
    pub remarks: Vec<String>,
}

impl Source {
    pub(super) fn new(unit: &'static str, names: Vec<String>) -> Self {
        Self {
            file: None,
            unit,
            names,
            cells: StringRecord::new(),
            lines: Vec::new(),
            remarks: Vec::new(),
        }
    }

    pub(super) fn list(
        unit: &'static str,
        name: &str,
        values: impl Iterator<Item = (usize, impl AsRef<str>)>,
    ) -> Self {
        let mut list = Self::new(unit, vec![name.into()]);
        values.for_each(|(line, value)| list.push(line, [value]));
        list
    }

    pub(super) fn push(&mut self, line: usize, row: impl IntoIterator<Item = impl AsRef<str>>) {
        self.lines.push(line);
        self.cells.extend(row);
    }

    pub(super) fn len(&self) -> usize {
        self.lines.len()
    }

    pub(super) fn row(&self, row: usize) -> impl Iterator<Item = &str> {
        let width = self.names.len();
        (row * width..(row + 1) * width).map(|cell| &self.cells[cell])
    }

    pub(super) fn line(&self, row: usize) -> usize {
        self.lines[row]
    }

    pub(super) fn has_names(&self) -> bool {
        self.names != [""]
    }

    /// How a message refers to the source.
    pub(super) fn title(&self) -> String {
        match (&self.file, &self.names[..]) {
            (Some(file), _) => file.clone(),
            (None, [name]) if !name.is_empty() => format!("--each {name}"),
            (None, _) => "--array".into(),
        }
    }

    /// How it refers to a row, once the file is known.
    pub(super) fn label(&self, row: usize) -> String {
        match self.file.is_none() && self.has_names() {
            true => show::plain(&format!("{}={}", self.names[0], &self.cells[row])),
            false => format!("{} {}", self.unit, self.lines[row]),
        }
    }

    /// What a user should know of how it was read, and of values that are seldom meant.
    pub(super) fn remarks(&self, places: &Places) -> impl Iterator<Item = String> {
        let first = |is_odd: fn(&str) -> bool, what: &str| {
            let width = self.names.len();
            let is_used = |name: &String| width == 1 || places.have(name);
            let used: Vec<_> = self.names.iter().map(is_used).collect();
            let mut cells = self.cells.iter().enumerate();
            let (at, _) = cells.find(|(at, cell)| used[at % width] && is_odd(cell))?;
            let (unit, line) = (self.unit, self.lines[at / width]);
            Some(match width {
                1 => format!("{unit} {line} {what}"),
                _ => format!("{:?} on {unit} {line} {what}", self.names[at % width]),
            })
        };
        let odd = [
            first(
                |cell| cell.trim() != cell,
                "starts or ends with white space, which is kept",
            ),
            first(str::is_empty, "is empty, and is filled in as that"),
        ];
        let all = self
            .remarks
            .iter()
            .cloned()
            .chain(odd.into_iter().flatten());
        all.map(|remark| format!("{}: {remark}", self.title()))
    }
}

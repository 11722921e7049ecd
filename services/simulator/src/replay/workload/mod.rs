//! The jobs of a recorded run, and what each was measured to use.

mod nextflow;
mod quantity;
mod table;
#[cfg(test)]
mod tests;
mod wfformat;

use std::{collections::BTreeMap, fmt};

/// A trace gives short jobs as lasting no time at all.
const SHORTEST: f64 = 0.1;
/// Bytes a second: about what one core can fault in.
const FASTEST_GROWTH: f64 = (2u64 << 30) as f64;
/// Anything beyond these is a misread column, and would take for ever to replay.
const LONGEST: f64 = 90.0 * 86_400.0;
const MOST_CPUS: f64 = 10_000.0;
/// For a figure that no job has, in the order of [`Record::measured`]. Time cannot be made up.
const ASSUMED: [Option<(f64, &str)>; 3] = [
    None,
    Some((1.0, "each uses one CPU")),
    Some((0.0, "memory plays no part")),
];

/// Why a file is no workload.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("it lists no jobs")]
    Empty,
    #[error(
        "it has no column {}; a Nextflow trace needs `process` or `name`, and `realtime`, in `trace.fields`, and WfFormat begins with `{{`",
        .0.join(", no ")
    )]
    Columns(Vec<&'static str>),
    #[error("no job in it has a value for `{0}`")]
    NeverMeasured(&'static str),
    #[error("line {line}: {cause}")]
    Line { line: u64, cause: String },
    #[error("it is not WfFormat 1.5: {0}")]
    Json(serde_json::Error),
    #[error("task {id:?} {cause}")]
    Task { id: String, cause: String },
}

/// Where a replay departs from its file.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Remark {
    Assumed {
        missing: &'static str,
        so: &'static str,
    },
    StandIn {
        missing: &'static str,
        used: &'static str,
    },
    Summary {
        line: usize,
        label: String,
    },
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Assumed { missing, so } => write!(f, "no job has `{missing}`, so {so}"),
            Self::StandIn { missing, used } => {
                write!(f, "no job has `{missing}`, so `{used}` stands in for it")
            }
            Self::Summary { line, label } => {
                write!(f, "line {line}, {label:?}, is a summary and no job")
            }
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Job {
    pub kind: String,
    /// With all the CPUs that it wants.
    pub seconds: f64,
    pub cpus: f64,
    pub peak_memory: f64,
    /// Indexes of the jobs that must finish first.
    pub parents: Vec<usize>,
}

impl Job {
    /// Bytes a second, until the peak.
    pub(super) fn growth(&self) -> f64 {
        (2.0 * self.peak_memory / self.seconds).min(FASTEST_GROWTH)
    }

    /// Its memory when it has done this many seconds of its work.
    pub(super) fn memory_after(&self, seconds: f64) -> f64 {
        (self.growth() * seconds).min(self.peak_memory)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Workload {
    pub jobs: Vec<Job>,
    /// The jobs that lack a measurement, and were given their kind's mean.
    pub filled_in: usize,
    pub remarks: Vec<Remark>,
}

/// A job as a file gives it.
#[derive(Debug)]
struct Record {
    kind: String,
    /// Seconds, CPUs and bytes.
    measured: [Option<f64>; 3],
    parents: Vec<usize>,
}

impl Record {
    fn check(&self) -> Result<(), &'static str> {
        match self.measured.map(Option::unwrap_or_default) {
            values if values.iter().any(|value| *value < 0.0) => Err("has a negative measurement"),
            [seconds, ..] if seconds > LONGEST => Err("lasts more than 90 days"),
            [_, cpus, _] if cpus > MOST_CPUS => Err("uses more than 10,000 CPUs"),
            _ => Ok(()),
        }
    }
}

impl Workload {
    /// Tells the format by the content, since traces go by any name.
    pub(super) fn parse(file: &[u8]) -> Result<Self, Unreadable> {
        // A byte that is not text can garble only a name.
        let (text, ..) = encoding_rs::UTF_8.decode(file);
        let mut remarks = Vec::new();
        let (records, names) = match &*text {
            text if text.trim().is_empty() => return Err(Unreadable::Empty),
            text if text.trim_start().starts_with('{') => {
                (wfformat::read(text, &mut remarks)?, wfformat::FIELDS)
            }
            text => (nextflow::read(text, &mut remarks)?, nextflow::COLUMNS),
        };
        Self::complete(records, names, remarks)
    }

    /// Gives a missing measurement the mean of its kind or, failing that, of all jobs.
    fn complete(
        mut records: Vec<Record>,
        names: [&'static str; 3],
        mut remarks: Vec<Remark>,
    ) -> Result<Self, Unreadable> {
        if records.is_empty() {
            return Err(Unreadable::Empty);
        }
        for (index, missing) in names.into_iter().enumerate() {
            if records.iter().all(|it| it.measured[index].is_none()) {
                let (value, so) = ASSUMED[index].ok_or(Unreadable::NeverMeasured(missing))?;
                (records.iter_mut()).for_each(|it| it.measured[index] = Some(value));
                remarks.push(Remark::Assumed { missing, so });
            }
        }
        let mut sums: BTreeMap<(Option<&str>, usize), (f64, f64)> = BTreeMap::new();
        for record in &records {
            for (index, value) in record.measured.into_iter().enumerate() {
                let Some(value) = value else { continue };
                for kind in [Some(record.kind.as_str()), None] {
                    let (sum, count) = sums.entry((kind, index)).or_default();
                    (*sum, *count) = (*sum + value, *count + 1.0);
                }
            }
        }
        let complete = |record: &Record| {
            let mean = |kind, index| sums.get(&(kind, index)).map(|(sum, count)| sum / count);
            let value = |index: usize| {
                record.measured[index]
                    .or_else(|| mean(Some(record.kind.as_str()), index))
                    .or_else(|| mean(None, index))
                    .expect("some job has each figure by now")
            };
            Job {
                kind: record.kind.clone(),
                seconds: value(0).max(SHORTEST),
                cpus: value(1),
                peak_memory: value(2),
                parents: record.parents.clone(),
            }
        };
        let incomplete = records.iter().filter(|r| r.measured.contains(&None));
        Ok(Self {
            jobs: records.iter().map(complete).collect(),
            filled_in: incomplete.count(),
            remarks,
        })
    }
}

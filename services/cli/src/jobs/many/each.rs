//! The flags that name a sweep's sources.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, bail, ensure};
use clap::{ArgMatches, Args, FromArgMatches};

use super::{MAX_JOBS, source::Source, table};
use crate::jobs::{
    input::{self, Ending},
    places::Places,
};

#[derive(Debug, Args)]
#[command(about = None, next_help_heading = "Sweep")]
struct Flags {
    /// Submit a job for each value, or with NAME=@FILE for each line, which fills `{NAME}`;
    /// repeatable
    #[arg(long, value_name = "NAME=A,B,C", conflicts_with_all = ["file", "commands"])]
    each: Vec<Each>,
    /// Submit a job for each row of a CSV or TSV table, whose header has the names; repeatable
    #[arg(long, value_name = "FILE", conflicts_with_all = ["file", "commands"])]
    each_row: Vec<PathBuf>,
    /// Submit a job for each line, which takes the place of `{}` or else comes last
    #[arg(long, group = "many", value_name = "FILE")]
    each_line: Option<PathBuf>,
    /// Submit a job for each number, such as 1-100, which takes the place of `{}`
    #[arg(long, group = "many", value_name = "RANGES")]
    array: Option<Array>,
    /// The items of a list end with NUL, as from `find -print0`, and not with the line
    #[arg(long, short = '0')]
    null: bool,
    /// Take a table's 0,5 for 0.5
    #[arg(long, requires = "each_row")]
    decimal_comma: bool,
}

#[derive(Debug, Clone)]
enum Each {
    Values(String, String),
    Lines(String, PathBuf),
    Rows(PathBuf),
    Numbers(Array),
}

impl FromStr for Each {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (name, values) = (text.split_once('=')).context("write NAME=A,B,C or NAME=@FILE")?;
        let is_plain = |c: char| c.is_alphanumeric() || "_-".contains(c);
        ensure!(
            !name.is_empty() && name.chars().all(is_plain),
            "a name has only letters, digits, `_` and `-`"
        );
        ensure!(!["", "@"].contains(&values), "{name} has no values");
        Ok(match values.strip_prefix('@') {
            Some(path) => Self::Lines(name.into(), path.into()),
            None => Self::Values(name.into(), values.into()),
        })
    }
}

/// Numbers as Slurm writes them: `1-100`, `0-30:10` or `1,5,7-9`.
#[derive(Debug, Clone)]
pub(super) struct Array(pub Vec<u64>);

impl FromStr for Array {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let usage = "write numbers and rising ranges, such as 1-100, 0-30:10 or 1,5,7-9";
        if let Some((ranges, limit)) = text.split_once('%') {
            bail!("write --array {ranges} --max-running {limit}");
        }
        let mut numbers = Vec::new();
        for part in text.split(',') {
            let (range, step) = part.split_once(':').unwrap_or((part, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let [Ok(first), Ok(last), Ok(step @ 1..)] =
                [first, last, step].map(|number| number.trim().parse::<u64>())
            else {
                bail!(usage)
            };
            ensure!(first <= last, usage);
            let room = (MAX_JOBS - numbers.len()) as u64;
            ensure!((last - first) / step < room, "that is over {MAX_JOBS} jobs");
            numbers.extend((first..=last).step_by(step as usize));
        }
        Ok(Self(numbers))
    }
}

/// The sources in the order of the command line, which a derived parser would not keep.
#[derive(Debug)]
pub(in crate::jobs) struct Sources {
    all: Vec<Each>,
    pub ending: Ending,
    decimal_comma: bool,
}

impl Args for Sources {
    fn augment_args(command: clap::Command) -> clap::Command {
        Flags::augment_args(command)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Flags::augment_args_for_update(command)
    }
}

impl FromArgMatches for Sources {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let flags = Flags::from_arg_matches(matches)?;
        let at = |id| matches.indices_of(id).into_iter().flatten();
        let lines = flags.each_line.map(|path| Each::Lines("".into(), path));
        let mut all: Vec<_> = (at("each").zip(flags.each))
            .chain(at("each_row").zip(flags.each_row.into_iter().map(Each::Rows)))
            .chain(at("each_line").zip(lines))
            .chain(at("array").zip(flags.array.map(Each::Numbers)))
            .collect();
        all.sort_by_key(|(at, _)| *at);
        Ok(Self {
            all: all.into_iter().map(|(_, each)| each).collect(),
            ending: if flags.null {
                Ending::Nul
            } else {
                Ending::Line
            },
            decimal_comma: flags.decimal_comma,
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|sources| *self = sources)
    }
}

impl Sources {
    pub(in crate::jobs) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub(in crate::jobs) fn have_values(&self) -> bool {
        self.all.iter().any(|each| matches!(each, Each::Values(..)))
    }

    pub(in crate::jobs) fn have_a_list_file(&self) -> bool {
        self.all.iter().any(|each| matches!(each, Each::Lines(..)))
    }

    pub(super) fn read(&self, places: &Places) -> anyhow::Result<Vec<Source>> {
        let is_stdin = |each: &&Each| matches!(each, Each::Lines(_, p) | Each::Rows(p) if p == "-");
        ensure!(
            self.all.iter().filter(is_stdin).count() < 2,
            "only one source can be stdin: put the others in files"
        );
        let from = |path: &Path, mut source: Source| {
            source.file = Some(input::name(path));
            source
        };
        let read = |each: &Each| {
            Ok(match each {
                Each::Values(name, values) => {
                    let mut list = Source::list("value", name, (1..).zip(values.split(',')));
                    let pattern = format!(
                        "`*` is only a character: for files, pipe `ls` to --each {name}=@-"
                    );
                    list.remarks
                        .extend((list.len() == 1 && values.contains('*')).then_some(pattern));
                    list
                }
                Each::Numbers(Array(numbers)) => Source::list(
                    "number",
                    "",
                    numbers.iter().map(|n| (*n as usize, n.to_string())),
                ),
                Each::Lines(name, path) => {
                    let (text, unit) = (self.ending.read(path)?, self.ending.unit());
                    from(path, Source::list(unit, name, self.ending.items(&text)))
                }
                Each::Rows(path) => {
                    let table = table::read(&input::text(path)?, places, self.decimal_comma);
                    from(path, table.with_context(|| input::name(path))?)
                }
            })
        };
        self.all.iter().map(read).collect()
    }
}

//! Many jobs from one command line. All are checked before any is submitted.

mod each;
mod names;
mod script;
mod source;
mod sweep;
mod table;

use std::{collections::HashMap, ops::Range};

use anyhow::{Context, bail};
use plimsoll_protocol::{Command, JobSpec};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

pub(super) use self::{each::Sources, sweep::sweep};
use super::{flags::JobFlags, input::Ending, places::Values, results::Tags};

/// As many as a cluster's queue takes by default; more is usually a typing mistake.
const MAX_JOBS: usize = 1_000_000;

/// Jobs that have passed their checks. They are made one at a time, since a parsed job takes
/// several times the memory of its JSON.
pub(super) struct List<'a> {
    len: usize,
    job: Box<dyn Fn(usize) -> JobSpec + Send + Sync + 'a>,
    /// What a user should know of how the list was read.
    pub remarks: Vec<String>,
    pub tags: Option<Tags>,
}

/// How messages tell a list's jobs apart.
struct Numbering<'a> {
    /// Such as `line 3`, for a job's index.
    label: &'a dyn Fn(usize) -> String,
    /// The place that differs for each job.
    place: &'static str,
}

impl<'a> List<'a> {
    fn new(len: usize, job: impl Fn(usize) -> JobSpec + Send + Sync + 'a) -> Self {
        Self {
            len,
            job: Box::new(job),
            remarks: Vec::new(),
            tags: None,
        }
    }

    /// With `keep` the jobs are kept whole, since they might not come out the same twice.
    fn checked(
        len: usize,
        job: impl Fn(usize) -> anyhow::Result<JobSpec> + Send + Sync + 'a,
        numbering: Numbering,
        keep: bool,
    ) -> anyhow::Result<Self> {
        if keep {
            return checked(numbering, (0..len).map(job)).collect();
        }
        checked(numbering, (0..len).map(&job)).try_for_each(|job| job.map(drop))?;
        Ok(Self::new(len, move |index| {
            job(index).expect("the same values made a job when they were checked")
        }))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Each pass may make the jobs again.
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = JobSpec> + DoubleEndedIterator {
        (0..self.len).map(&self.job)
    }

    fn are_alike(&self) -> bool {
        let mut jobs = self.iter();
        let first = jobs.next().filter(|_| self.len > 1);
        first.is_some_and(|first| jobs.all(|job| job == first))
    }
}

impl FromIterator<JobSpec> for List<'_> {
    fn from_iter<I: IntoIterator<Item = JobSpec>>(jobs: I) -> Self {
        let jobs = Vec::from_iter(jobs);
        Self::new(jobs.len(), move |index| jobs[index].clone())
    }
}

/// The commands that are no comment, with their numbers.
pub(super) fn command_lines(text: &str, ending: Ending) -> impl Iterator<Item = (usize, &str)> {
    (ending.items(text)).filter(|(_, line)| !line.trim_start().starts_with('#'))
}

/// One job for each command, which `shell` runs, or else the node's `sh`.
pub(super) fn commands<'a>(
    flags: &'a JobFlags,
    shell: Option<&'a str>,
    text: &str,
    ending: Ending,
) -> anyhow::Result<List<'a>> {
    let template = flags.job(Command::shell(""))?;
    let lines = command_lines(text, ending).map(|(number, line)| (number, line.to_owned()));
    let lines: std::sync::Arc<[_]> = lines.collect();
    let job = {
        let lines = lines.clone();
        move |index: usize| {
            let ((number, line), mut job) = (&lines[index], template.clone());
            job.command = match shell {
                Some(shell) => Command::argv([shell, "-c", line]),
                None => Command::shell(line),
            };
            let pairs = &[("", &*number.to_string())];
            flags.name(
                &mut job,
                &Values {
                    pairs,
                    number: None,
                },
            )?;
            Ok(job)
        }
    };
    let numbering = Numbering {
        label: &|index| format!("{} {}", ending.unit(), lines[index].0),
        place: "{}",
    };
    let mut jobs = List::checked(lines.len(), job, numbering, flags.look_at_files())?;
    jobs.tags = Some(Box::new(move |index| lines[index].1.clone()));
    Ok(jobs)
}

/// JSON jobs, one after another or in an array. The flags give what a job leaves out.
pub(super) fn file(flags: &JobFlags, text: String) -> anyhow::Result<List<'static>> {
    let mut defaults = flags.job(Command::shell(""))?;
    flags.name(&mut defaults, &Values::default())?;
    let defaults = json!(defaults);
    let job = move |object: &str| {
        let mut job = defaults.clone();
        lay_over(&mut job, serde_json::from_str(object)?, true);
        anyhow::Ok(serde_json::from_value(job)?)
    };
    let strictly = |object: &str| {
        JobSpec::parse(object.as_bytes()).map_err(unplaced)?;
        job(object)
    };
    let objects = split_json(&text)?;
    let jobs = (objects.iter()).map(|(_, bytes)| strictly(&text[bytes.clone()]));
    let numbering = Numbering {
        label: &|index| format!("line {}", objects[index].0),
        place: "{}",
    };
    checked(numbering, jobs).try_for_each(|job| job.map(drop))?;
    Ok(List::new(objects.len(), move |index| {
        let (_, bytes) = &objects[index];
        job(&text[bytes.clone()]).expect("the same text was a job when it was checked")
    }))
}

/// Without the JSON reader's position, which counts from the job's start and not from the file's.
fn unplaced(error: impl ToString) -> anyhow::Error {
    let text = error.to_string();
    let is_place = |end: &str| end.split(" column ").all(|n| n.parse::<u64>().is_ok());
    match text.rsplit_once(" at line ") {
        Some((cause, end)) if is_place(end) => anyhow::anyhow!("{cause}"),
        _ => anyhow::anyhow!(text),
    }
}

fn lay_over(below: &mut Value, above: Value, is_job: bool) {
    let given = above.as_object().into_iter().flatten();
    for (name, value) in given.filter(|(_, value)| !value.is_null()) {
        let is_map = ["env", "needs", "requires", "resources"].contains(&&**name);
        match is_job && is_map && below[name].is_object() {
            true => lay_over(&mut below[name], value.clone(), false),
            false => below[name] = value.clone(),
        }
    }
}

/// The line that each job starts on, and its bytes in the text.
fn split_json(text: &str) -> anyhow::Result<Vec<(usize, Range<usize>)>> {
    let in_array = text.trim_start().starts_with('[');
    let (mut rest, mut line, mut objects) = (text, 1, Vec::new());
    if in_array {
        serde_json::from_str::<IgnoredAny>(text).context("not a valid JSON array")?;
        let (before, inside) = text.split_once('[').unwrap_or_default();
        line += before.matches('\n').count();
        rest = inside.trim_end().strip_suffix(']').unwrap_or(inside);
    }
    loop {
        let start = rest.trim_start_matches(|c: char| c.is_whitespace() || (in_array && c == ','));
        line += rest[..rest.len() - start.len()].matches('\n').count();
        let mut values = serde_json::Deserializer::from_str(start).into_iter::<IgnoredAny>();
        let Some(value) = values.next() else {
            return Ok(objects);
        };
        let invalid = || format!("line {line}: the job that starts here is not valid JSON");
        value.map_err(unplaced).with_context(invalid)?;
        let (object, after) = start.split_at(values.byte_offset());
        let offset = object.as_ptr().addr() - text.as_ptr().addr();
        objects.push((line, offset..offset + object.len()));
        line += object.matches('\n').count();
        rest = after;
    }
}

fn checked(
    Numbering { label, place }: Numbering,
    jobs: impl Iterator<Item = anyhow::Result<JobSpec>>,
) -> impl Iterator<Item = anyhow::Result<JobSpec>> {
    let (mut taken, mut awaited) = (HashMap::new(), HashMap::new());
    let mut check = move |number, job: JobSpec| {
        job.validate()?;
        if let Some(id) = &job.id
            && let Some(first) = taken.insert(id.clone(), number)
        {
            let first = label(first);
            bail!("{first} has the id {id} too: give each its own, as in --id 'run-{place}'");
        }
        if let Some((id, first)) = job.id.as_ref().and_then(|id| awaited.get_key_value(id)) {
            let first = label(*first);
            bail!("{first} waits for {id}: put a job before those that wait for it");
        }
        for id in job.after.iter().filter(|id| !taken.contains_key(*id)) {
            awaited.entry(id.clone()).or_insert(number);
        }
        Ok(job)
    };
    jobs.enumerate().map(move |(number, job)| {
        let job = job.and_then(|job| check(number, job));
        job.with_context(|| label(number))
    })
}

#[cfg(test)]
mod sweep_tests;
#[cfg(test)]
mod tests;

//! Many jobs from one command line. All are checked before any is submitted.

use std::{collections::HashMap, ops::Range, path::Path, str::FromStr};

use anyhow::{Context, bail, ensure};
use plimsoll_protocol::{Command, JobSpec};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{flags::JobFlags, input};

/// As many as a cluster's queue takes by default; more is usually a typing mistake.
const MAX_ARRAY: u64 = 1_000_000;

/// Jobs that have passed their checks. They are made one at a time, since a parsed job takes
/// several times the memory of its JSON.
pub(super) struct List {
    len: usize,
    job: Box<dyn Fn(usize) -> JobSpec + Send + Sync>,
}

impl List {
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Each pass over a file's jobs parses them again.
    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = JobSpec> + DoubleEndedIterator {
        (0..self.len).map(&self.job)
    }
}

/// Keeps the jobs whole, for those that might not come out the same twice: a flag can name a file.
impl FromIterator<JobSpec> for List {
    fn from_iter<I: IntoIterator<Item = JobSpec>>(jobs: I) -> Self {
        let jobs = Vec::from_iter(jobs);
        Self {
            len: jobs.len(),
            job: Box::new(move |index| jobs[index].clone()),
        }
    }
}

/// Numbers as Slurm writes them: `1-100`, `0-30:10` or `1,5,7-9`.
#[derive(Debug, Clone)]
pub(super) struct Array(Vec<u64>);

impl FromStr for Array {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let usage = "write numbers and rising ranges, such as 1-100, 0-30:10 or 1,5,7-9";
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
            let room = MAX_ARRAY - numbers.len() as u64;
            ensure!(
                (last - first) / step < room,
                "that is over {MAX_ARRAY} jobs"
            );
            numbers.extend((first..=last).step_by(step as usize));
        }
        Ok(Self(numbers))
    }
}

/// One job for each number.
pub(super) fn array(flags: &JobFlags, words: &[String], array: &Array) -> anyhow::Result<List> {
    let template = template(flags, words)?;
    let job = |number: &u64| fill(&template, flags, words, &number.to_string());
    checked("number", array.0.iter().map(|n| (*n as usize, job(n)))).collect()
}

/// One job for each line. If no `{}` passes the line to the job, it becomes the last argument,
/// or for a warm job its stdin.
pub(super) fn each_line(flags: &JobFlags, words: &[String], text: &str) -> anyhow::Result<List> {
    let mut words = words.to_vec();
    if !flags.warm && !words.iter().any(|word| word.contains("{}")) && !flags.carry_the_item() {
        words.push("{}".into());
    }
    let template = template(flags, &words)?;
    let in_script = !flags.warm && fills_a_script(&words);
    let job = |line: &str| {
        let harmless = |c: char| c.is_alphanumeric() || "-_./:=,+@% ".contains(c);
        ensure!(
            !in_script || line.chars().all(harmless),
            "the shell would read this line as code: pass it as an argument, as in \
             sh -c 'gzip \"$1\"' sh {{}}"
        );
        fill(&template, flags, &words, line)
    };
    checked("line", input::lines(text).map(|(n, line)| (n, job(line)))).collect()
}

/// What the jobs of a list share.
fn template(flags: &JobFlags, words: &[String]) -> anyhow::Result<JobSpec> {
    let job = flags.job(Command::argv(words))?;
    // In a worker's code, `{}` is its own. Alone, in a path or as an option's value, it is meant for us.
    let is_plain = |c: char| c.is_alphanumeric() || "-_./=".contains(c);
    let is_place =
        |word: &&String| word.contains("{}") && word.replace("{}", "").chars().all(is_plain);
    let mut places = words
        .iter()
        .filter(is_place)
        .chain(job.env.values().filter(|v| *v == "{}"));
    if let Some(word) = places.next().filter(|_| job.warm) {
        bail!(
            "{word:?} in the command or in --env would give each job a worker of its own: \
             with --warm, the line or number is the job's stdin. For an empty object, write {{ }}"
        );
    }
    Ok(job)
}

/// Whether a `{}` is inside the script of something like `sh -c`.
fn fills_a_script(words: &[String]) -> bool {
    let shells = ["sh", "bash", "dash", "zsh", "ksh", "ash"];
    let is_shell = |word: &str| shells.iter().any(|shell| Path::new(word).ends_with(shell));
    let is_c = |word: &str| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let rest = words.iter().skip_while(|word| !is_shell(word));
    let mut rest = rest.skip_while(|word| !is_c(word));
    let script = rest.find(|word| !word.starts_with('-'));
    script.is_some_and(|script| script.contains("{}"))
}

fn fill(
    template: &JobSpec,
    flags: &JobFlags,
    words: &[String],
    item: &str,
) -> anyhow::Result<JobSpec> {
    let mut job = template.clone();
    if job.warm {
        job.stdin = flags.warm_stdin(item);
    } else {
        job.command = Command::argv(words.iter().map(|word| word.replace("{}", item)));
        let places = job.env.values_mut().filter(|value| *value == "{}");
        places.for_each(|value| *value = item.into());
    }
    flags.name(&mut job, item)?;
    Ok(job)
}

/// The lines that are no comment, with their numbers.
pub(super) fn command_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    input::lines(text).filter(|(_, line)| !line.trim_start().starts_with('#'))
}

/// One job for each command, which `shell` runs, or else the node's `sh`.
pub(super) fn commands(flags: &JobFlags, shell: Option<&str>, text: &str) -> anyhow::Result<List> {
    let template = flags.job(Command::shell(""))?;
    let job = |number: usize, line| {
        let mut job = template.clone();
        job.command = match shell {
            Some(shell) => Command::argv([shell, "-c", line]),
            None => Command::shell(line),
        };
        flags.name(&mut job, &number.to_string())?;
        Ok(job)
    };
    checked(
        "line",
        command_lines(text).map(|(n, line)| (n, job(n, line))),
    )
    .collect()
}

/// JSON jobs, one after another or in an array. The flags give what a job leaves out.
pub(super) fn file(flags: &JobFlags, text: String) -> anyhow::Result<List> {
    let mut defaults = flags.job(Command::shell(""))?;
    flags.name(&mut defaults, "{}")?;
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
    let jobs = (objects.iter()).map(|(line, bytes)| (*line, strictly(&text[bytes.clone()])));
    checked("line", jobs).try_for_each(|job| job.map(drop))?;
    Ok(List {
        len: objects.len(),
        job: Box::new(move |index| {
            let (_, bytes) = &objects[index];
            job(&text[bytes.clone()]).expect("the same text was a job when it was checked")
        }),
    })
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

/// `place` says what the numbers count.
fn checked(
    place: &str,
    jobs: impl Iterator<Item = (usize, anyhow::Result<JobSpec>)>,
) -> impl Iterator<Item = anyhow::Result<JobSpec>> {
    let (mut taken, mut awaited) = (HashMap::new(), HashMap::new());
    let mut check = move |number, job: JobSpec| {
        job.validate()?;
        if let Some(id) = &job.id
            && let Some(first) = taken.insert(id.clone(), number)
        {
            bail!("{place} {first} has the id {id} too: give each its own, as in --id 'run-{{}}'");
        }
        if let Some((id, first)) = job.id.as_ref().and_then(|id| awaited.get_key_value(id)) {
            bail!("{place} {first} waits for {id}: put a job before those that wait for it");
        }
        for id in job.after.iter().filter(|id| !taken.contains_key(*id)) {
            awaited.entry(id.clone()).or_insert(number);
        }
        Ok(job)
    };
    jobs.map(move |(number, job)| {
        let job = job.and_then(|job| check(number, job));
        job.with_context(|| format!("{place} {number}"))
    })
}

#[cfg(test)]
mod tests;

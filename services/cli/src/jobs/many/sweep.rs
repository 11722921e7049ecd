//! A job for each combination of some sources' values.

use std::sync::Arc;

use anyhow::{Context, ensure};
use plimsoll_protocol::{Command, Data, JobSpec};

use super::{List, MAX_JOBS, Numbering, each::Sources, names, script, source::Source};
use crate::jobs::{
    flags::JobFlags,
    labels,
    places::{Places, Values},
    warnings,
};

/// The sources' rows in every combination, of which the last varies fastest.
struct Product {
    sources: Vec<Source>,
    len: usize,
}

impl Product {
    fn of(sources: Vec<Source>) -> anyhow::Result<Self> {
        let lengths = || sources.iter().map(Source::len);
        let len = lengths().fold(1, usize::saturating_mul);
        ensure!(
            sources.len() == 1 || len <= MAX_JOBS,
            "{} values make over {MAX_JOBS} jobs: submit them in parts",
            Vec::from_iter(lengths().map(|length| length.to_string())).join(" × ")
        );
        Ok(Self { sources, len })
    }

    /// Each source, with its row in a combination.
    fn rows(&self, index: usize) -> impl Iterator<Item = (&Source, usize)> {
        let mut stride = self.len;
        self.sources.iter().map(move |source| {
            stride /= source.len();
            (source, index / stride % source.len())
        })
    }

    fn cells(&self, index: usize) -> impl Iterator<Item = &str> {
        self.rows(index).flat_map(|(source, row)| source.row(row))
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        (self.sources.iter()).flat_map(|source| source.names.iter().map(String::as_str))
    }

    /// How a message refers to a combination.
    fn label(&self, index: usize) -> String {
        if let [only] = &self.sources[..] {
            return only.label(index);
        }
        let part = |(source, row): (&Source, usize)| match &source.file {
            Some(file) => format!("{} of {file}", source.label(row)),
            None => source.label(row),
        };
        let parts: Vec<_> = self.rows(index).map(part).collect();
        format!("job {} ({})", index + 1, parts.join(", "))
    }
}

struct Sweep<'a> {
    product: Arc<Product>,
    flags: &'a JobFlags,
    words: Vec<String>,
    /// What the jobs share.
    template: JobSpec,
    has_names: bool,
    /// For each column of each source, whether a job keeps its value: if it fills a place, or is a
    /// table's first, which usually says what the row is.
    kept: Vec<bool>,
}

impl Sweep<'_> {
    fn job(&self, index: usize) -> anyhow::Result<JobSpec> {
        let pairs = self.product.names().zip(self.product.cells(index));
        let pairs = pairs.zip(&self.kept).filter(|(_, is_kept)| **is_kept);
        let pairs: Vec<_> = pairs.map(|(pair, _)| pair).collect();
        let values = Values {
            pairs: &pairs,
            number: self.has_names.then_some(index + 1),
        };
        let mut job = self.template.clone();
        self.flags.fill(&mut job, &values)?;
        if job.warm {
            let plain = self.words.iter().filter(|word| script::is_no_code(word));
            let mut words = plain.chain(self.flags.variables(&values));
            if let Some(word) = words.find(|word| values.find(word).next().is_some()) {
                return Err(script::own_worker(word, &values));
            }
            if let Some(value) = stdin_source(self.flags, &self.product.sources) {
                job.stdin = Data(values.get(value).unwrap_or_default().into());
            }
        } else {
            script::find(&self.words).map_or(Ok(()), |script| script::check(script, &values))?;
            job.command = Command::argv(self.words.iter().map(|word| values.fill(word)));
        }
        if self.has_names {
            labels::keep(&mut job, &values);
        }
        Ok(job)
    }
}

/// The name whose value is a warm job's stdin, if no flag gives it one.
fn stdin_source<'a>(flags: &JobFlags, sources: &'a [Source]) -> Option<&'a str> {
    let name = match sources {
        [only] if only.names.len() == 1 => &only.names[0],
        _ => sources.iter().find(|s| !s.has_names()).map(|_| "")?,
    };
    (flags.warm && !flags.has_stdin()).then_some(name)
}

fn places<'a>(flags: &'a JobFlags, words: &'a [String], more: Option<&'a String>) -> Places {
    let words = words
        .iter()
        .filter(|w| !flags.warm || script::is_no_code(w));
    Places::of(words.chain(flags.templates()).chain(more))
}

pub(in crate::jobs) fn sweep<'a>(
    flags: &'a JobFlags,
    words: &[String],
    sources: &Sources,
) -> anyhow::Result<List<'a>> {
    over(flags, words, sources.read(&places(flags, words, None))?)
}

pub(super) fn over<'a>(
    flags: &'a JobFlags,
    words: &[String],
    sources: Vec<Source>,
) -> anyhow::Result<List<'a>> {
    let mut words = words.to_vec();
    let has_names = sources.iter().any(Source::has_names);
    let has_lines = sources.iter().any(|s| !s.has_names() && s.file.is_some());
    // If no `{}` passes the line to the job, it becomes the last argument.
    let is_passed = words.iter().any(|word| word.contains("{}")) || flags.carry_the_item(has_names);
    if has_lines && !flags.warm && !is_passed {
        words.push("{}".into());
    }
    let stdin = stdin_source(flags, &sources).map(|name| format!("{{{name}}}"));
    let places = places(flags, &words, stdin.as_ref());
    let mut remarks = match has_names {
        true => names::check(&sources, &places, &words, flags.warm)?,
        false => Vec::new(),
    };
    remarks.extend(sources.iter().flat_map(|source| source.remarks(&places)));
    remarks.extend(warnings::unknown_replacement(&words, has_names).filter(|_| !flags.warm));
    let columns = sources.iter().flat_map(|s| s.names.iter().enumerate());
    let kept = columns
        .map(|(at, name)| at == 0 || places.have(name))
        .collect();
    let product = Arc::new(Product::of(sources)?);
    let sweep = Sweep {
        product: product.clone(),
        template: flags.job(Command::argv(&words))?,
        flags,
        words,
        has_names,
        kept,
    };
    let numbering = Numbering {
        label: &|index| product.label(index),
        place: if has_names { "{#}" } else { "{}" },
    };
    let job = move |index| sweep.job(index);
    let jobs = List::checked(product.len, job, numbering, flags.look_at_files());
    let mut jobs = match &product.sources[..] {
        [
            Source {
                file: Some(file), ..
            },
        ] => jobs.with_context(|| file.clone())?,
        _ => jobs?,
    };
    // Only a worker's stdin and an array can do without their `{}`.
    let may_be_alike = !has_names
        && if flags.warm {
            flags.has_stdin()
        } else {
            !has_lines
        };
    if may_be_alike && jobs.are_alike() {
        let advice = if flags.warm {
            "in --stdin"
        } else {
            "where the number should go"
        };
        remarks.push(format!("these jobs are all alike: write {{}} {advice}"));
    }
    jobs.remarks = remarks;
    jobs.tags = Some(Box::new(move |index| {
        Vec::from_iter(product.cells(index)).join(" ")
    }));
    Ok(jobs)
}

//! The flags that name a job's files. Until they are uploaded, the caller's own are `file:<path>`.

use std::{
    collections::BTreeMap,
    path::{Component, Path},
};

use anyhow::ensure;
use plimsoll_protocol::{
    Bundle, Command, JobSpec, MAX_FILES, archive_named_by, batch_named_by, check_file_name,
    output_named_by,
};
use plimsoll_wire::paths::{FOLDER_MARK, Selector, escape, is_pattern, join};

use super::{
    local::{self, EVERYTHING},
    places::Values,
};

pub(super) const LOCAL: &str = "file:";
/// What the mark of an empty folder is read from.
const NOTHING: &str = "/dev/null";

#[derive(Debug, Default, clap::Args)]
#[command(about = None)]
pub(super) struct FileFlags {
    /// Give the job this file of yours as its input; `-` is stdin
    #[arg(long, value_name = "FILE", group = "input")]
    pub stdin_file: Option<String>,
    /// Copy a file, folder or 'pattern' of yours into the job's folder. job:ID/PATH takes another job's
    /// outputs, and batch:NAME a whole batch's, and waits for them; repeatable
    #[arg(long = "input", short, alias = "inputs", value_name = "[NAME=]PATH")]
    #[arg(conflicts_with_all = ["cwd", "here"])]
    inputs: Vec<String>,
    /// Keep this file, folder or 'pattern' from the job's folder; repeatable
    #[arg(long = "output", short, alias = "outputs", value_name = "NAME")]
    #[arg(conflicts_with_all = ["cwd", "here"])]
    outputs: Vec<String>,
    /// Send this folder of code or data to each node once, and link its entries into the job's folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["cwd", "here"])]
    bundle: Option<String>,
    /// A shell command that each node runs once in the bundle's folder, before its first job
    #[arg(long, value_name = "CMD", requires = "bundle")]
    setup: Option<String>,
}

impl FileFlags {
    /// Whether `{}` chooses a file that the command finds without being told its name.
    pub(super) fn carry_the_item(&self) -> bool {
        let renamed = self.inputs.iter().filter_map(|input| input.split_once('='));
        let mut paths = renamed.filter_map(|(name, path)| (!name.contains("{}")).then_some(path));
        paths.any(|path| path.contains("{}")) || self.stdin_file.iter().any(|p| p.contains("{}"))
    }

    /// The texts that [`Self::apply`] fills.
    pub(super) fn templates(&self) -> impl Iterator<Item = &String> {
        let lists = self.inputs.iter().chain(&self.outputs);
        lists.chain(&self.stdin_file).chain(&self.bundle)
    }

    /// Whether [`Self::apply`] may look at this machine's files, and so not do the same twice.
    pub(super) fn look_at_files(&self) -> bool {
        !self.inputs.is_empty() || self.stdin_file.is_some()
    }

    pub(super) fn apply(&self, job: &mut JobSpec, values: &Values) -> anyhow::Result<()> {
        let fill = |template: &str| values.fill(template);
        job.stdin_file = self
            .stdin_file
            .as_deref()
            .map(|p| LOCAL.to_owned() + &fill(p));
        job.outputs = (self.outputs.iter())
            .map(|name| tidy(&fill_pattern(name, values)))
            .collect();
        job.bundle = self.bundle.as_deref().map(|folder| {
            let mut bundle = Bundle::new(LOCAL.to_owned() + &fill(folder));
            bundle.setup = self.setup.as_ref().map(Command::shell);
            bundle.into()
        });
        for input in &self.inputs {
            // Before `{}` is replaced, so that an `=` in a line is only a character.
            let pair = input.split_once('=').filter(|_| !Path::new(input).exists());
            let template = pair.map_or(input.as_str(), |(_, path)| path);
            let (path, pattern) = (fill(template), tidy(&fill_pattern(template, values)));
            let name = pair.map(|(name, _)| tidy(&fill(name)));
            let exists = Path::new(&path).exists();
            if let Some((id, output)) = output_named_by(&pattern).filter(|_| !exists) {
                let name = name.unwrap_or_else(|| match Selector::new(output, false) {
                    _ if output.is_empty() => id.to_string(),
                    from if from.is_plain() => from.base().into(),
                    _ => output.into(),
                });
                insert(&mut job.inputs, name, pattern)?;
            } else if let Some(batch) = path.strip_prefix("batch:").filter(|_| !exists) {
                let name = name.unwrap_or_else(|| name_for(batch));
                insert(&mut job.inputs, name, format!("job:{path}"))?;
            } else if exists || !is_pattern(template) {
                let name = name.unwrap_or_else(|| name_for(&path));
                add_local(&mut job.inputs, name, &Selector::new(&path, true), &path)?;
            } else {
                let from = Selector::new(&pattern, false);
                let name = name.unwrap_or_else(|| match is_below(&pattern) {
                    true => pattern.clone(),
                    false => from.wildcards(),
                });
                add_local(&mut job.inputs, name, &from, &pattern)?;
            }
        }
        Ok(())
    }
}

/// Only the wildcards of the template itself count. Those in a value are made text.
fn fill_pattern(template: &str, values: &Values) -> String {
    let text = values.fill(template);
    if !is_pattern(template) {
        return if is_pattern(&text) {
            escape(&text)
        } else {
            text
        };
    }
    let is_wildcard = |c| "*?[]".contains(c);
    let piece = |piece: &str| {
        let text = piece.trim_end_matches(is_wildcard);
        escape(&values.fill(text)) + &piece[text.len()..]
    };
    template.split_inclusive(is_wildcard).map(piece).collect()
}

/// Without the `./` that `find` prints, or the `/` that completion adds.
fn tidy(path: &str) -> String {
    let parts: Vec<_> = path.split('/').filter(|p| !["", "."].contains(p)).collect();
    let root = if path.starts_with('/') { "/" } else { "" };
    root.to_owned() + &parts.join("/")
}

fn is_below(path: &str) -> bool {
    let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    Path::new(path).components().all(stays)
}

/// A path below the current folder stays as it is, so the job's command can use the same words.
fn name_for(path: &str) -> String {
    match is_below(path) {
        true => tidy(path),
        false => tidy(path).rsplit('/').next().unwrap_or_default().into(),
    }
}

fn insert(inputs: &mut BTreeMap<String, String>, name: String, from: String) -> anyhow::Result<()> {
    let clash = inputs
        .get(&name)
        .is_some_and(|other| tidy(other) != tidy(&from));
    ensure!(!clash, "two inputs are named {name:?}: write NAME=PATH");
    inputs.insert(name, from);
    Ok(())
}

/// A few files go one by one, so that a node's cache can keep each. More are packed when they are sent.
fn add_local(
    inputs: &mut BTreeMap<String, String>,
    name: String,
    from: &Selector,
    path: &str,
) -> anyhow::Result<()> {
    let Some(entries) = local::list(&name, from, MAX_FILES)? else {
        let name = if name.is_empty() {
            EVERYTHING.into()
        } else {
            name
        };
        return insert(inputs, name, LOCAL.to_owned() + path);
    };
    entries.into_iter().try_for_each(|entry| match entry.bytes {
        Some(_) => insert(inputs, entry.name, LOCAL.to_owned() + &entry.path),
        None => insert(
            inputs,
            join(&entry.name, FOLDER_MARK),
            LOCAL.to_owned() + NOTHING,
        ),
    })
}

/// Whether a source is still on the caller's machine.
pub(super) fn is_local(source: &str) -> bool {
    source.starts_with(LOCAL)
}

/// The checksum of each uploaded input that jobs have had, by its name.
#[derive(Default)]
pub(super) struct Origins(BTreeMap<String, String>);

impl Origins {
    /// Refuses a name that stood for several files, as after `--input NAME={}`. One file would replace them all.
    pub(super) fn check(&mut self, job: &JobSpec) -> anyhow::Result<()> {
        for (name, source) in &job.inputs {
            if let Some(checksum) = plimsoll_wire::depot::upload_checksum(source) {
                let first = self
                    .0
                    .entry(name.clone())
                    .or_insert_with(|| checksum.into());
                ensure!(
                    first == checksum,
                    "the input {name:?} was another file in each job, so --reupload cannot find it: \
                     submit the failed jobs to the batch again"
                );
            }
        }
        Ok(())
    }
}

/// Has a job that ran before take its inputs anew from the files of the same names here.
pub(super) fn renew(job: &mut JobSpec) -> anyhow::Result<()> {
    for (name, source) in &mut job.inputs {
        let is_from_jobs = output_named_by(source).is_some() || batch_named_by(source).is_some();
        if is_from_jobs || check_file_name(name).is_err() {
            continue;
        }
        *source = if archive_named_by(source).is_some() {
            LOCAL.to_owned() + if name == EVERYTHING { "." } else { name }
        } else if Path::new(name).ends_with(FOLDER_MARK) {
            LOCAL.to_owned() + NOTHING
        } else {
            ensure!(
                Path::new(name).is_file(),
                "there is no file {name:?} here: go to the folder that the batch came from. If it came \
                 by --input NAME=PATH, submit its job to the batch again"
            );
            LOCAL.to_owned() + name
        };
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_value_is_never_a_pattern() {
        for (template, value, expected) in [
            ("{}.gz", "photo [1]", "photo [1].gz"),
            ("{}.gz", "[a]*", "[[]a[]][*].gz"),
            ("{}-[12]*", "a[1]", "a[[]1[]]-[12]*"),
        ] {
            let pairs = &[("", value)];
            let values = super::Values {
                pairs,
                number: None,
            };
            assert_eq!(super::fill_pattern(template, &values), expected);
        }
    }

    #[test]
    fn an_input_keeps_its_path_unless_that_would_leave_the_folder() {
        for (path, name) in [
            ("./a//b.txt", "a/b.txt"),
            ("data/", "data"),
            ("/srv/a=b", "a=b"),
            ("../up/x", "x"),
            (".", ""),
        ] {
            assert_eq!(super::name_for(path), name);
        }
    }
}

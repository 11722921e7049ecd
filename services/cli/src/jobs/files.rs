//! The flags that name a job's files. Until they are uploaded, the caller's own are `file:<path>`.

use std::{
    collections::BTreeMap,
    fs,
    path::{Component, Path},
};

use anyhow::{Context, ensure};
use plimsoll_protocol::{Bundle, Command, JobSpec, MAX_FILES, check_file_name, output_named_by};

use super::places::Values;

pub(super) const LOCAL: &str = "file:";

#[derive(Debug, Default, clap::Args)]
#[command(about = None)]
pub(super) struct FileFlags {
    /// Give the job this file of yours as its input; `-` is stdin
    #[arg(long, value_name = "FILE", group = "input")]
    pub stdin_file: Option<String>,
    /// Copy a file or folder of yours into the job's folder, or job:ID/NAME from another job;
    /// repeatable
    #[arg(long = "input", short, alias = "inputs", value_name = "[NAME=]PATH")]
    #[arg(conflicts_with_all = ["cwd", "here"])]
    inputs: Vec<String>,
    /// Keep this file or folder from the job's folder; repeatable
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
        job.outputs = self.outputs.iter().map(|name| tidy(&fill(name))).collect();
        job.bundle = self.bundle.as_deref().map(|folder| {
            let mut bundle = Bundle::new(LOCAL.to_owned() + &fill(folder));
            bundle.setup = self.setup.as_ref().map(Command::shell);
            bundle.into()
        });
        for input in &self.inputs {
            // Before `{}` is replaced, so that an `=` in a line is only a character.
            let pair = input.split_once('=').filter(|_| !Path::new(input).exists());
            let path = fill(pair.map_or(input, |(_, path)| path));
            let name = pair.map(|(name, _)| tidy(&fill(name)));
            match output_named_by(&path).filter(|_| !Path::new(&path).exists()) {
                Some((_, output)) => {
                    let name = name.unwrap_or_else(|| output.into());
                    insert(&mut job.inputs, name, path)?;
                }
                None => {
                    let name = name.unwrap_or_else(|| name_for(&path));
                    add_local(&mut job.inputs, &name, &path)?;
                }
            }
        }
        Ok(())
    }
}

/// Without the `./` that `find` prints, or the `/` that completion adds.
fn tidy(path: &str) -> String {
    let parts: Vec<_> = path.split('/').filter(|p| !["", "."].contains(p)).collect();
    let root = if path.starts_with('/') { "/" } else { "" };
    root.to_owned() + &parts.join("/")
}

/// A path below the current folder stays as it is, so the job's command can use the same words.
fn name_for(path: &str) -> String {
    let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    match Path::new(path).components().all(stays) {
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
    ensure!(
        inputs.len() <= MAX_FILES,
        "the inputs are over {MAX_FILES} files: pack them in an archive"
    );
    Ok(())
}

fn add_local(inputs: &mut BTreeMap<String, String>, name: &str, path: &str) -> anyhow::Result<()> {
    let unreadable = || format!("cannot read the input {path:?}");
    if !fs::metadata(path).with_context(unreadable)?.is_dir() {
        return insert(inputs, name.into(), LOCAL.to_owned() + path);
    }
    for entry in fs::read_dir(path).with_context(unreadable)? {
        let entry = entry.with_context(unreadable)?.file_name();
        let not_text = || format!("{entry:?} in {path:?} is not named in UTF-8");
        let entry = entry.to_str().with_context(not_text)?;
        let inside = format!("{name}/{entry}");
        add_local(
            inputs,
            inside.trim_start_matches('/'),
            &format!("{path}/{entry}"),
        )?;
    }
    Ok(())
}

/// Has a job that ran before take its inputs anew from the files of the same names here.
pub(super) fn renew(job: &mut JobSpec) -> anyhow::Result<()> {
    for (name, source) in &mut job.inputs {
        if output_named_by(source).is_none() && check_file_name(name).is_ok() {
            ensure!(
                Path::new(name).is_file(),
                "there is no file {name:?} here: go to the folder that the batch came from"
            );
            *source = LOCAL.to_owned() + name;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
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

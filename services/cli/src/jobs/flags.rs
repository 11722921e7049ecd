//! A flag for each field of a job.

use std::env;

use anyhow::{Context, ensure};
use plimsoll_protocol::{
    Command, Data, GPU, JobSpec, OwnerName, Seconds, Size, check_resource_name,
};

use super::{
    files::FileFlags,
    places::{Fillable, Values},
};

#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Job")]
pub(super) struct JobFlags {
    /// Name the job, which makes it safe to submit again: the first one wins
    #[arg(long)]
    id: Option<String>,
    /// Jobs of one kind share what is learned about their needs [default: from the command]
    #[arg(long)]
    kind: Option<String>,
    /// A number that grows with the work, such as input bytes
    #[arg(long, value_name = "NUMBER")]
    size: Option<Fillable<f64>>,
    /// Count on at least this many CPUs [default: learned]
    #[arg(long, value_name = "NUMBER")]
    cpus: Option<Fillable<f64>>,
    /// Count on at least this much memory, such as 512MiB [default: learned]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Fillable<Size>>,
    /// Count on at least this much disk [default: learned]
    #[arg(long, value_name = "SIZE")]
    disk: Option<Fillable<Size>>,
    /// Hold this many GPUs while it runs, as with --resource gpu=N
    #[arg(long, value_name = "N")]
    gpus: Option<Fillable<u32>>,
    /// Hold so many of a counted resource while it runs, such as licence=1; repeatable
    #[arg(long, value_name = "NAME=N", value_parser = count)]
    resource: Vec<(String, u32)>,
    /// Run only on a node with this label; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    requires: Vec<(String, String)>,
    /// Higher goes first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<Fillable<i32>>,
    /// Someone is waiting: ordinary jobs give way to it
    #[arg(long)]
    urgent: bool,
    /// The command is a worker, which stays for the next job
    #[arg(long)]
    pub warm: bool,
    /// Set a variable, or with a name alone pass on yours; repeatable
    #[arg(long, short, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<Variable>,
    /// Run in this folder of the node [default: an empty scratch folder]
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Run in the current folder and with your PATH, on nodes that share them. Such a job is
    /// killed if no distributor is heard for a whole lease; with `--movable false` it survives
    #[arg(long, conflicts_with = "cwd")]
    here: bool,
    /// Give the job this text as its input
    #[arg(long, value_name = "TEXT", group = "input")]
    stdin: Option<String>,
    #[command(flatten)]
    files: FileFlags,
    /// Stop an attempt after this long, such as 90s or 5m
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Fillable<Seconds>>,
    /// Give up this long after submission, waiting included
    #[arg(long, value_name = "DURATION")]
    deadline: Option<Seconds>,
    /// Further attempts after the job fails or times out [default: 0]
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// The wait before each retry [default: 0, 1, 2, 4, 4... s]
    #[arg(long, value_name = "DURATION")]
    retry_delay: Option<Seconds>,
    /// The time from SIGTERM to SIGKILL when an attempt is stopped [default: 2s]
    #[arg(long, value_name = "DURATION")]
    grace: Option<Seconds>,
    /// Keep this file or folder when an attempt is stopped or fails, for the next one
    #[arg(long, value_name = "PATH")]
    checkpoint: Option<String>,
    /// With `false`, stop it to start elsewhere only as a last resort [default: true]
    // Without `require_equals`, or `--movable false` would run the program `false`.
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    movable: Option<bool>,
    /// Restarts allowed after a node dies under the job [default: 5]
    #[arg(long, value_name = "N")]
    max_losses: Option<u32>,
    /// Never let two attempts overlap [default: true with --cwd or --here]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", hide_possible_values = true)]
    exclusive: Option<bool>,
    /// Put the job in this batch [default for many jobs: a new one]
    #[arg(long, value_name = "NAME")]
    batch: Option<String>,
    /// Take the place in the batch of a failed job with this name [default: from the command, its
    /// variables and its files]
    #[arg(long, value_name = "NAME")]
    work: Option<String>,
    /// Start only once these jobs have succeeded, and fail if one does not
    #[arg(long, value_name = "ID,...", value_delimiter = ',')]
    after: Vec<String>,
    /// The same, for the jobs that this batch has so far
    #[arg(long, value_name = "NAME")]
    after_batch: Option<String>,
    /// Start once those jobs have ended, however they ended
    #[arg(long)]
    always: bool,
    /// Whose job it is, unless you have a user's login [default: your user name]
    #[arg(long, value_name = "NAME")]
    owner: Option<OwnerName>,
    /// Up to 1 KiB of your own JSON, echoed in the job's events
    #[arg(long, value_name = "JSON", value_parser = json)]
    meta: Option<serde_json::Value>,
}

#[derive(Debug, Clone)]
struct Variable {
    name: String,
    value: String,
    /// One that is passed on is the user's data, in which braces are no places.
    is_written: bool,
}

impl JobFlags {
    pub(super) fn has_stdin(&self) -> bool {
        self.stdin.is_some() || self.files.stdin_file.is_some()
    }

    /// Whether a job learns its line or number without an argument.
    pub(super) fn carry_the_item(&self, has_names: bool) -> bool {
        let written = self.env.iter().filter(|variable| variable.is_written);
        let mut texts = written
            .map(|variable| &variable.value)
            .chain(self.stdin.iter().filter(|_| has_names));
        texts.any(|text| text == "{}" || has_names && text.contains("{}"))
            || self.files.carry_the_item()
    }

    pub(super) fn look_at_files(&self) -> bool {
        self.files.look_at_files()
    }

    /// The texts that a sweep with names fills.
    pub(super) fn templates(&self) -> impl Iterator<Item = &String> {
        let texts = [
            &self.id,
            &self.work,
            &self.kind,
            &self.stdin,
            &self.cwd,
            &self.checkpoint,
            &self.batch,
            &self.after_batch,
        ];
        let others = [
            Fillable::template(&self.size),
            Fillable::template(&self.cpus),
            Fillable::template(&self.memory),
            Fillable::template(&self.disk),
            Fillable::template(&self.gpus),
            Fillable::template(&self.priority),
            Fillable::template(&self.timeout),
        ];
        let written = self.env.iter().filter(|variable| variable.is_written);
        (texts.into_iter().flatten())
            .chain(others.into_iter().flatten())
            .chain(&self.after)
            .chain(self.requires.iter().map(|(_, value)| value))
            .chain(written.map(|variable| &variable.value))
            .chain(self.files.templates())
    }

    /// The values of `--env` that these values may fill.
    pub(super) fn variables(&self, values: &Values) -> impl Iterator<Item = &String> {
        let all = self.env.iter().filter(|variable| variable.takes(values));
        all.map(|variable| &variable.value)
    }

    /// A job with every field but those that may be templates. It has not been validated.
    pub(super) fn job(&self, command: Command) -> anyhow::Result<JobSpec> {
        let mut job = JobSpec::new(command);
        job.kind.clone_from(&self.kind);
        for (name, count) in &self.resource {
            hold(&mut job, name, *count)?;
        }
        job.requires.extend(self.requires.clone());
        job.urgent = self.urgent.then_some(true);
        job.warm = self.warm;
        job.cwd.clone_from(&self.cwd);
        if self.here {
            let here = env::current_dir().context("--here cannot tell the current folder")?;
            let here = here
                .to_str()
                .context("--here needs a folder named in UTF-8")?;
            job.cwd = Some(here.into());
            job.env
                .extend(env::var("PATH").map(|path| ("PATH".into(), path)));
        }
        job.env
            .extend(self.env.iter().map(|v| (v.name.clone(), v.value.clone())));
        job.stdin = Data(self.stdin.clone().unwrap_or_default().into());
        job.deadline = self.deadline;
        job.retries = self.retries.unwrap_or_default();
        (job.retry_delay, job.always) = (self.retry_delay, self.always);
        job.grace = self.grace;
        job.checkpoint.clone_from(&self.checkpoint);
        job.movable = self.movable;
        job.max_losses = self.max_losses;
        job.exclusive = self.exclusive;
        job.batch.clone_from(&self.batch);
        job.after_batch.clone_from(&self.after_batch);
        job.owner.clone_from(&self.owner);
        job.meta.clone_from(&self.meta);
        Ok(job)
    }

    /// Sets the fields that [`Self::job`] leaves out: its names, its amounts and its files.
    pub(super) fn name(&self, job: &mut JobSpec, values: &Values) -> anyhow::Result<()> {
        let id = |template: &String| values.fill(template).parse();
        job.id = self.id.as_ref().map(id).transpose()?;
        job.work = self.work.as_ref().map(|name| values.fill(name));
        job.after = self.after.iter().map(id).collect::<Result<_, _>>()?;
        job.size = Fillable::fill(&self.size, "--size", values)?;
        job.needs.cpus = Fillable::fill(&self.cpus, "--cpus", values)?;
        job.needs.memory = Fillable::fill(&self.memory, "--memory", values)?;
        job.needs.disk = Fillable::fill(&self.disk, "--disk", values)?;
        job.priority = Fillable::fill(&self.priority, "--priority", values)?.unwrap_or_default();
        job.timeout = Fillable::fill(&self.timeout, "--timeout", values)?;
        if let Some(count) = Fillable::fill(&self.gpus, "--gpus", values)? {
            hold(job, GPU, count)?;
        }
        self.files.apply(job, values)
    }

    /// For a job of a sweep: [`Self::name`], and the places in its other flags. Without a named
    /// source, `{}` is text in most of them.
    pub(super) fn fill(&self, job: &mut JobSpec, values: &Values) -> anyhow::Result<()> {
        for variable in &self.env {
            let Variable { name, value, .. } = variable;
            let filled = variable.takes(values).then(|| values.fill(value));
            job.env
                .insert(name.clone(), filled.unwrap_or_else(|| value.clone()));
        }
        if let Some(stdin) = (self.stdin.as_ref()).filter(|_| self.warm || values.have_names()) {
            job.stdin = Data(values.fill(stdin).into());
        }
        if values.have_names() {
            let cwd = job.cwd.iter_mut().filter(|_| !self.here);
            let texts = [
                &mut job.kind,
                &mut job.checkpoint,
                &mut job.batch,
                &mut job.after_batch,
            ];
            for text in texts
                .into_iter()
                .flatten()
                .chain(cwd)
                .chain(job.requires.values_mut())
            {
                *text = values.fill(text);
            }
        }
        self.name(job, values)
    }

    /// The one job of a command line.
    pub(super) fn single(&self, words: &[String]) -> anyhow::Result<JobSpec> {
        let mut job = self.job(Command::argv(words))?;
        self.name(&mut job, &Values::default())?;
        job.validate()?;
        Ok(job)
    }
}

impl Variable {
    fn takes(&self, values: &Values) -> bool {
        self.is_written && (values.have_names() || self.value == "{}")
    }
}

fn hold(job: &mut JobSpec, name: &str, count: u32) -> anyhow::Result<()> {
    let first = *job.resources.entry(name.into()).or_insert(count);
    ensure!(
        first == count,
        "the flags ask for both {first} and {count} of {name}"
    );
    Ok(())
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    let (key, value) = pair.ok_or("write a label as KEY=VALUE, such as gpu=yes")?;
    Ok((key.into(), value.into()))
}

fn count(text: &str) -> Result<(String, u32), String> {
    let pair = text.split_once('=');
    let pair = pair.and_then(|(name, count)| Some((name, count.parse().ok()?)));
    let (name, count) = pair.ok_or("write NAME=N with a whole number, such as licence=1")?;
    check_resource_name(name).map_err(|why| why.to_string())?;
    Ok((name.into(), count))
}

fn variable(text: &str) -> Result<Variable, String> {
    let (name, value) = match text.split_once('=') {
        Some((name, value)) => (name, Ok(value.into())),
        None => (text, env::var(text)),
    };
    Ok(Variable {
        name: name.into(),
        value: value.map_err(|cause| format!("{cause}: write NAME=VALUE"))?,
        is_written: name != text,
    })
}

fn json(text: &str) -> Result<serde_json::Value, String> {
    serde_json::from_str(text).map_err(|_| r#"write JSON, such as '{"user": 7}'"#.into())
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};
    use serde_json::json;

    use super::*;

    #[test]
    fn each_flag_sets_the_field_of_its_name() {
        let line = "x --id a --kind k --size 3 --cpus 0.5 --memory 1KiB --disk 2kB --requires g=1 \
                    --priority -2 -e A=b=c --cwd /w --stdin hi --timeout 1m --deadline 90 \
                    --retries 1 --max-losses 0 --exclusive=false --meta [1] \
                    --batch b --work w --after x,y --after z --after-batch c --warm --urgent";
        let parser = JobFlags::augment_args(clap::Command::new("x"));
        let flags = JobFlags::from_arg_matches(&parser.get_matches_from(line.split_whitespace()));
        let job = flags.unwrap().single(&["true".into()]).unwrap();
        let expected = json!({
            "command": ["true"], "id": "a", "kind": "k", "size": 3.0, "requires": {"g": "1"},
            "needs": {"cpus": 0.5, "memory": 1024, "disk": 2000}, "priority": -2,
            "env": {"A": "b=c"}, "cwd": "/w", "stdin": "hi", "timeout": 60.0, "deadline": 90.0,
            "retries": 1, "max_losses": 0, "exclusive": false, "meta": [1],
            "batch": "b", "work": "w", "after": ["x", "y", "z"], "after_batch": "c",
            "warm": true, "urgent": true,
        });
        assert_eq!(json!(job), expected);
    }

    fn job_of(line: &str) -> anyhow::Result<serde_json::Value> {
        let parser = JobFlags::augment_args(clap::Command::new("x").no_binary_name(true));
        let flags = JobFlags::from_arg_matches(&parser.try_get_matches_from(line.split(' '))?)?;
        Ok(json!(flags.single(&["true".into()])?))
    }

    #[test]
    fn resources_owners_and_long_jobs_have_flags() {
        let line = "--gpus 2 --resource licence=1 --grace 1m --checkpoint state --movable false \
                    --owner a.b";
        let expected = json!({
            "command": ["true"], "resources": {"gpu": 2, "licence": 1}, "grace": 60.0,
            "checkpoint": "state", "movable": false, "owner": "a.b",
        });
        assert_eq!(job_of(line).unwrap(), expected);
        assert_eq!(job_of("--movable=false").unwrap()["movable"], false);
        for (line, why) in [
            ("--gpus 1 --resource gpu=2", "both 2 and 1 of gpu"),
            ("--resource gpu=0,1", "with a whole number"),
            ("--resource GPU=1", "lower-case"),
            ("--owner a/b", "owner"),
        ] {
            let error = job_of(line).unwrap_err().to_string();
            assert!(error.contains(why), "{line}: {error}");
        }
    }
}

//! A flag for each field of a job.

use std::env;

use anyhow::{Context, ensure};
use plimsoll_protocol::{
    Command, Data, GPU, JobSpec, OwnerName, Seconds, Size, check_resource_name,
};

use super::{files::FileFlags, places::Values};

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
    size: Option<f64>,
    /// Count on at least this many CPUs [default: learned]
    #[arg(long, value_name = "NUMBER")]
    cpus: Option<f64>,
    /// Count on at least this much memory, such as 512MiB [default: learned]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Count on at least this much disk [default: learned]
    #[arg(long, value_name = "SIZE")]
    disk: Option<Size>,
    /// Hold this many GPUs while it runs, as with --resource gpu=N
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// Hold so many of a counted resource while it runs, such as licence=1; repeatable
    #[arg(long, value_name = "NAME=N", value_parser = count)]
    resource: Vec<(String, u32)>,
    /// Run only on a node with this label; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    requires: Vec<(String, String)>,
    /// Higher goes first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Someone is waiting: ordinary jobs give way to it
    #[arg(long)]
    urgent: bool,
    /// The command is a worker, which stays for the next job
    #[arg(long)]
    pub warm: bool,
    /// Set a variable, or with a name alone pass on yours; repeatable
    #[arg(long, short, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, String)>,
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
    timeout: Option<Seconds>,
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

impl JobFlags {
    pub(super) fn has_stdin(&self) -> bool {
        self.stdin.is_some() || self.files.stdin_file.is_some()
    }

    /// Whether a job learns its line or number without an argument.
    pub(super) fn carry_the_item(&self) -> bool {
        self.env.iter().any(|(_, value)| value == "{}") || self.files.carry_the_item()
    }

    /// A warm job's input: `--stdin` with `item` in the place of `{}`, or by default the item.
    pub(super) fn warm_stdin(&self, item: &str) -> Data {
        Data(match &self.stdin {
            Some(template) => template.replace("{}", item).into(),
            None if self.has_stdin() => Vec::new(),
            None => item.into(),
        })
    }

    /// A job with every field but those that may be templates. It has not been validated.
    pub(super) fn job(&self, command: Command) -> anyhow::Result<JobSpec> {
        let mut job = JobSpec::new(command);
        job.kind.clone_from(&self.kind);
        job.size = self.size;
        job.needs.cpus = self.cpus;
        job.needs.memory = self.memory;
        job.needs.disk = self.disk;
        let gpus = self.gpus.map(|count| (GPU.into(), count));
        for (name, count) in self.resource.iter().cloned().chain(gpus) {
            let first = *job.resources.entry(name.clone()).or_insert(count);
            ensure!(
                first == count,
                "the flags ask for both {first} and {count} of {name}"
            );
        }
        job.requires.extend(self.requires.clone());
        job.priority = self.priority.unwrap_or_default();
        job.urgent = self.urgent.then_some(true);
        job.warm = self.warm;
        job.cwd.clone_from(&self.cwd);
        if self.here {
            let here = env::current_dir().context("--here cannot tell the current folder")?;
            let here = here
                .to_str()
                .context("--here needs a folder named in UTF-8")?;
            job.cwd = Some(here.into());
            job.env.extend(variable("PATH"));
        }
        job.env.extend(self.env.clone());
        job.stdin = Data(self.stdin.clone().unwrap_or_default().into());
        job.timeout = self.timeout;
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

    /// Sets `id`, `work`, `after` and its files, with `item` in the place of `{}`.
    pub(super) fn name(&self, job: &mut JobSpec, item: &str) -> anyhow::Result<()> {
        let id = |template: &String| template.replace("{}", item).parse();
        job.id = self.id.as_ref().map(id).transpose()?;
        job.work = self.work.as_ref().map(|name| name.replace("{}", item));
        job.after = self.after.iter().map(id).collect::<Result<_, _>>()?;
        self.files.apply(job, &Values::item(item))
    }

    /// The one job of a command line.
    pub(super) fn single(&self, words: &[String]) -> anyhow::Result<JobSpec> {
        let mut job = self.job(Command::argv(words))?;
        self.name(&mut job, "{}")?;
        job.validate()?;
        Ok(job)
    }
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

fn variable(text: &str) -> Result<(String, String), String> {
    let passed_on = || env::var(text).map(|value| (text.into(), value));
    let pair = text.split_once('=');
    pair.map_or_else(passed_on, |(name, value)| Ok((name.into(), value.into())))
        .map_err(|cause| format!("{cause}: write NAME=VALUE"))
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

//! A job as its caller submits it, and the checks that it must pass.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Bundle, Command, Counts, Data, JobId, Labels, OwnerName, Seconds, ServiceRef, Size,
    check_resource_name,
    extensible::is_default,
    lenient::{object_or_default, or_default, whole, whole_or_default},
    output_named_by,
};

/// The default limit on one job message. Larger input travels as a file.
pub const MAX_JOB_BYTES: usize = 256 * 1024;
/// `meta` is repeated in every event.
const MAX_META_BYTES: usize = 1024;
/// The name of a kind or of a batch is kept in memory for as long as anything is known about it.
pub(crate) const MAX_NAME_BYTES: usize = 200;
/// Each dependency takes memory while its job waits. A batch has no such limit.
const MAX_AFTER: usize = 10_000;
/// Requirements are kept in memory while a job waits.
const MAX_REQUIRES_BYTES: usize = 1024;
/// So are the resources that it would hold.
const MAX_RESOURCES: usize = 16;
/// A drain, a cancel and an agent's shutdown all wait for it.
const MAX_GRACE: Duration = Duration::from_secs(3600);
/// An error may quote the caller's text, which can be as long as the message.
const MAX_MESSAGE_CHARS: usize = 600;

/// Lower bounds for Plimsoll's estimate of what a job needs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(
    deny_unknown_fields,
    expecting = "an object with `cpus`, `memory` or `disk`"
)]
#[non_exhaustive]
pub struct Needs {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<Size>,
}

/// One job. Only `command` is required; `docs/protocol.md` gives each field's meaning.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a JSON object with a `command`")]
#[non_exhaustive]
pub struct JobSpec {
    pub command: Command,
    /// Makes it safe to submit the job again: the first body wins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<JobId>,
    /// Jobs of one kind share what is learned about their needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Any number that grows with the work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<f64>,
    #[serde(
        default,
        deserialize_with = "object_or_default",
        skip_serializing_if = "is_default"
    )]
    pub needs: Needs,
    /// Labels that the node must have.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_default"
    )]
    pub requires: Labels,
    /// Higher goes first.
    #[serde(
        default,
        deserialize_with = "whole_or_default",
        skip_serializing_if = "is_default"
    )]
    pub priority: i32,
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_default"
    )]
    pub env: BTreeMap<String, String>,
    /// A folder on the node. Without it, each attempt gets an empty scratch folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_default"
    )]
    pub stdin: Data,
    /// Input of any size: an object, as in `inputs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin_file: Option<String>,
    /// Files to place in the job's folder: each path, and the name of its object in the store, or
    /// `job:<id>/<path>` for outputs of another job, `job:batch:<name>` for those of a batch, or
    /// `job:tar:<object>` for an archive to unpack.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_default"
    )]
    pub inputs: BTreeMap<String, String>,
    /// Files, folders and patterns to keep from the job's folder.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_default"
    )]
    pub outputs: Vec<String>,
    /// Per attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Seconds>,
    /// From submission, waiting included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Seconds>,
    /// Further attempts after the job itself failed or timed out.
    #[serde(
        default,
        deserialize_with = "whole_or_default",
        skip_serializing_if = "is_default"
    )]
    pub retries: u32,
    /// Restarts allowed after a node died under the job; 5 if unset.
    #[serde(
        default,
        deserialize_with = "whole",
        skip_serializing_if = "Option::is_none"
    )]
    pub max_losses: Option<u32>,
    /// Whether two attempts must never overlap; if unset, whether `cwd` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exclusive: Option<bool>,
    /// A name for a group of jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<String>,
    /// Within a batch, a job replaces a failed job that has the same `work`. If unset, it is
    /// derived from the job's command, folder, variables, input and files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work: Option<String>,
    /// Earlier jobs that must succeed first.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_default"
    )]
    pub after: Vec<JobId>,
    /// A batch whose earlier jobs must succeed first, each by its latest run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after_batch: Option<String>,
    /// Up to 1 KiB of the caller's JSON, echoed in the job's events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta: Option<Value>,
    /// `command` is a worker, which stays for the next job.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_default"
    )]
    pub warm: bool,
    /// Someone is waiting, so ordinary jobs give way to it. If unset, only a call is urgent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub urgent: Option<bool>,
    /// A folder whose entries appear in the job's own, as links.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<Box<Bundle>>,
    /// Counted things that it holds while it runs, such as GPUs or licences.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_default"
    )]
    pub resources: Counts,
    /// From SIGTERM to SIGKILL; 2 s if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace: Option<Seconds>,
    /// A file or folder that is kept when an attempt is stopped or fails, for the next one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<String>,
    /// Whether it may be stopped to start again elsewhere; true if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub movable: Option<bool>,
    /// Whose job it is. It overrides the header, and a user's login overrides both.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<OwnerName>,
    /// The gateway's service that it is a request to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<Box<ServiceRef>>,
    /// The wait before each retry. If unset: none before the first, and then 1, 2 and 4 s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_delay: Option<Seconds>,
    /// It runs once the jobs that it waits for have ended, however they ended.
    #[serde(
        default,
        deserialize_with = "or_default",
        skip_serializing_if = "is_default"
    )]
    pub always: bool,
}

/// Why a message is not a job. The text names the field and the cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidJob(String);

impl InvalidJob {
    fn new(message: impl fmt::Display) -> Self {
        let text = message.to_string();
        Self(text.chars().take(MAX_MESSAGE_CHARS).collect())
    }
}

impl JobSpec {
    pub fn new(command: Command) -> Self {
        Self {
            command,
            id: None,
            kind: None,
            size: None,
            needs: Needs::default(),
            requires: Labels::new(),
            priority: 0,
            env: BTreeMap::new(),
            cwd: None,
            stdin: Data::default(),
            stdin_file: None,
            inputs: BTreeMap::new(),
            outputs: Vec::new(),
            timeout: None,
            deadline: None,
            retries: 0,
            max_losses: None,
            exclusive: None,
            batch: None,
            work: None,
            after: Vec::new(),
            after_batch: None,
            meta: None,
            warm: false,
            urgent: None,
            bundle: None,
            resources: Counts::new(),
            grace: None,
            checkpoint: None,
            movable: None,
            owner: None,
            service: None,
            retry_delay: None,
            always: false,
        }
    }

    /// Reads and checks one job message.
    pub fn parse(json: &[u8]) -> Result<Self, InvalidJob> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        // Left to itself, serde would fill a struct from an array.
        if !json.trim_ascii_start().starts_with(b"{") {
            let example = r#"{"command": ["echo", "hi"]}"#;
            return Err(InvalidJob(format!(
                "a job must be a JSON object, such as {example}"
            )));
        }
        let spec: Self = serde_json::from_slice(json).map_err(|cause| explain(json, cause))?;
        spec.validate()?;
        Ok(spec)
    }

    /// Checks what the types cannot.
    pub fn validate(&self) -> Result<(), InvalidJob> {
        let check = |ok: bool, field: &str, rule: &str| match ok {
            true => Ok(()),
            false => Err(InvalidJob(format!("`{field}` {rule}"))),
        };
        let no_nul = "must not contain a NUL character";
        let setup = self.bundle.iter().flat_map(|bundle| &bundle.setup);
        let setup = setup.map(|command| ("bundle.setup", command));
        for (field, command) in [("command", &self.command)].into_iter().chain(setup) {
            let words = command.words();
            let named = words.first().is_some_and(|w| !w.trim().is_empty());
            check(named, field, "is empty: name a program to run")?;
            check(!words.iter().any(|w| w.contains('\0')), field, no_nul)?;
        }

        let reserved = self.id.as_ref().is_some_and(JobId::is_reserved);
        check(
            !reserved,
            "id",
            "must not be `j` plus digits: those ids are given out by Plimsoll",
        )?;
        let sound = |name: &String| (1..=MAX_NAME_BYTES).contains(&name.len());
        for (field, name) in [
            ("kind", &self.kind),
            ("batch", &self.batch),
            ("work", &self.work),
            ("after_batch", &self.after_batch),
        ] {
            check(name.iter().all(sound), field, "must be 1 to 200 bytes long")?;
        }
        check(
            self.after.len() <= MAX_AFTER,
            "after",
            "names over 10,000 jobs: put them in a batch, and use `after_batch`",
        )?;
        check(
            !self.id.iter().any(|id| self.after.contains(id)),
            "after",
            "names the job itself",
        )?;
        let amount = |n: &f64| n.is_finite() && *n >= 0.0;
        check(self.size.iter().all(amount), "size", "must be zero or more")?;
        check(
            self.needs.cpus.iter().all(amount),
            "needs.cpus",
            "must be zero or more",
        )?;
        let required: usize = self
            .requires
            .iter()
            .map(|(k, v)| k.len() + v.len() + 1)
            .sum();
        check(
            required <= MAX_REQUIRES_BYTES,
            "requires",
            "is larger than 1 KiB",
        )?;

        check(
            self.resources.len() <= MAX_RESOURCES,
            "resources",
            "names over 16 resources",
        )?;
        for name in self.resources.keys() {
            check_resource_name(name)
                .map_err(|why| InvalidJob::new(format!("`resources`: {why}")))?;
        }
        check(
            self.grace.is_none_or(|grace| grace.0 <= MAX_GRACE),
            "grace",
            "must be at most an hour",
        )?;

        for (name, value) in &self.env {
            let sound = !name.is_empty() && !name.contains(['=', '\0']);
            check(
                sound,
                "env",
                "has a name that is empty, or contains `=` or a NUL character",
            )?;
            check(!value.contains('\0'), "env", no_nul)?;
        }
        if let Some(cwd) = &self.cwd {
            check(cwd.starts_with('/'), "cwd", "must be an absolute path")?;
            check(!cwd.contains('\0'), "cwd", no_nul)?;
        }
        self.check_files().map_err(InvalidJob::new)?;
        if let Some(service) = &self.service {
            (service.check(self.bundle.is_some())).map_err(InvalidJob::new)?;
        }
        for (field, limit) in [("timeout", self.timeout), ("deadline", self.deadline)] {
            let positive = limit.is_none_or(|l| !l.0.is_zero());
            check(
                positive,
                field,
                "must be more than zero: leave it out for no limit",
            )?;
        }
        if let Some(meta) = &self.meta {
            check(
                meta.to_string().len() <= MAX_META_BYTES,
                "meta",
                "is larger than 1 KiB",
            )?;
            check(
                depth(meta) <= MAX_META_DEPTH,
                "meta",
                "is nested more than 32 deep",
            )?;
        }
        Ok(())
    }

    /// The id and `meta` of a message that is no valid job, as far as they are usable.
    pub fn salvage(json: &[u8]) -> (Option<JobId>, Option<Value>) {
        let Ok(Value::Object(mut fields)) = serde_json::from_slice(json) else {
            return (None, None);
        };
        let id = fields.get("id").and_then(|id| JobId::deserialize(id).ok());
        let fits = |m: &Value| m.to_string().len() <= MAX_META_BYTES && depth(m) <= MAX_META_DEPTH;
        (
            id.filter(|id| !id.is_reserved()),
            fields.remove("meta").filter(fits),
        )
    }

    /// `work`, or else a default that every release derives alike. The default ignores limits such
    /// as `timeout`, since a resubmission may raise them.
    pub fn work_name(&self) -> String {
        self.work.clone().unwrap_or_else(|| {
            let input = (&self.stdin, &self.stdin_file, &self.inputs);
            let work = (&self.command, &self.cwd, &self.env, input, &self.outputs);
            self.hash_of(&work)
        })
    }

    /// A job that sets no later field has the hash that the first release gave it.
    fn hash_of(&self, work: &impl Serialize) -> String {
        let mut json = serde_json::to_vec(work).unwrap_or_default();
        if self.warm {
            json.extend(b"warm");
        }
        if let Some(Bundle { object, setup }) = self.bundle.as_deref() {
            json.extend(serde_json::to_vec(&(content_of(object), setup)).unwrap_or_default());
        }
        format!("{:016x}", fnv(&json))
    }

    /// A hash of [`Self::work_name`]. Every release gives the same.
    pub fn digest(&self) -> u64 {
        fnv(self.work_name().as_bytes())
    }

    /// Tells whether two jobs with one id would give the same result. It covers what
    /// [`Self::work_name`] does by default, but a file that was uploaded twice counts as one.
    pub fn fingerprint(&self) -> String {
        let sources: Vec<_> = self.sources().map(content_of).collect();
        let input = (&self.stdin, self.inputs.keys().collect::<Vec<_>>(), sources);
        let work = (&self.command, &self.cwd, &self.env, input, &self.outputs);
        self.hash_of(&work)
    }

    /// `exclusive`, with its default applied.
    pub fn is_exclusive(&self) -> bool {
        self.exclusive.unwrap_or(self.cwd.is_some())
    }

    /// `movable`, with its default applied.
    pub fn is_movable(&self) -> bool {
        self.movable != Some(false)
    }

    /// `resources`, without those of which it asks for none.
    pub fn held(&self) -> Counts {
        let mut held = self.resources.clone();
        held.retain(|_, count| *count > 0);
        held
    }

    /// The jobs whose outputs it takes. It waits for those that are unfinished when it is submitted.
    #[doc(hidden)]
    pub fn source_jobs(&self) -> impl Iterator<Item = JobId> {
        (self.sources().filter_map(output_named_by)).map(|(id, _)| id)
    }

    /// Its `after_batch`, and the batches whose outputs it takes. One may come twice.
    #[doc(hidden)]
    pub fn awaited_batches(&self) -> impl Iterator<Item = &str> {
        let taken = self
            .inputs
            .values()
            .filter_map(|s| crate::batch_named_by(s));
        self.after_batch.as_deref().into_iter().chain(taken)
    }

    /// `max_losses`, with its default applied.
    pub fn losses_allowed(&self) -> u32 {
        self.max_losses.unwrap_or(5)
    }
}

/// An upload is named `in/<random>=<checksum>`. Any other object is known only by its name.
fn content_of(source: &str) -> &str {
    let upload = (crate::archive_named_by(source).unwrap_or(source))
        .strip_prefix("in/")
        .and_then(|name| name.split_once('='));
    upload.map_or(source, |(_, checksum)| checksum)
}

fn fnv(bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

/// Records and events nest `meta` further, and JSON readers refuse to go very deep.
const MAX_META_DEPTH: usize = 32;

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Reads a bad message again, more slowly, to learn which field is at fault.
fn explain(json: &[u8], cause: serde_json::Error) -> InvalidJob {
    if !cause.is_data() {
        return InvalidJob::new(format_args!("not valid JSON: {cause}"));
    }
    let reader = &mut serde_json::Deserializer::from_slice(json);
    match serde_path_to_error::deserialize::<_, JobSpec>(reader) {
        Err(error) if error.path().iter().next().is_some() => {
            InvalidJob::new(format_args!("`{}`: {cause}", error.path()))
        }
        _ => InvalidJob::new(cause),
    }
}

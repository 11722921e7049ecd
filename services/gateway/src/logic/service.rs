//! A service, and the job that one request to it makes.

use std::collections::BTreeMap;

use plimsoll_protocol::{Command, Data, JobSpec};
use serde::{Deserialize, Serialize};

use super::{
    input::{Given, Input, Stored},
    kept::{Kept, Place},
    template::{Piece, Word},
    ticket::{Mode, Ticket},
    warm,
};

/// The output that every service has.
pub(super) const STDOUT: &str = "stdout";
/// All arguments, as JSON. With stdin, which JSON may double, a job then fits in its message.
const MAX_ARGUMENTS: usize = 96 << 10;
/// More travels as a file.
const MAX_INLINE_STDIN: usize = 64 << 10;

#[derive(Debug)]
pub(crate) struct Service {
    pub name: String,
    /// Its own `version`.
    pub label: Option<String>,
    /// The number of its version, if it was deployed.
    pub deployed: Option<u32>,
    pub description: Option<String>,
    pub inputs: BTreeMap<String, Input>,
    pub outputs: Outputs,
    /// The outputs of a request that names none. None stands for all.
    pub returns: Vec<String>,
    pub conduct: Conduct,
    pub(super) command: Vec<Word>,
    /// The input whose value, or else length, is the job's `size`.
    pub(super) size: Option<String>,
    /// What all its jobs share.
    pub base: JobSpec,
    pub keep_warm: u32,
    pub(super) record: bool,
    pub(super) urgent: Option<bool>,
    /// For a warm service: how much of a job's message its inputs may take.
    pub(super) room_for_stdin: usize,
}

pub(crate) type Outputs = BTreeMap<String, Output>;

/// What a service's callers are told of its stderr.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Conduct {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub progress: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub caller_errors: Vec<i32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hide_stderr: bool,
}

/// Whether a job is urgent, and on whose word.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Urgency {
    None,
    /// Since its caller waits.
    Assumed,
    /// By the service's `urgent = true`.
    Asked,
}

#[derive(Debug, Clone)]
pub(crate) struct Output {
    pub description: Option<String>,
    /// `None` for stdout.
    pub file: Option<String>,
    pub media_type: String,
}

impl Output {
    /// The media type without its parameters.
    pub(crate) fn essence(&self) -> &str {
        self.media_type.split(';').next().unwrap_or_default().trim()
    }

    pub(crate) fn is_json(&self) -> bool {
        self.essence() == "application/json" || self.essence().ends_with("+json")
    }

    pub(crate) fn is_text(&self) -> bool {
        self.essence().starts_with("text/") || self.essence().ends_with("xml")
    }
}

/// A job, and the inputs to store before it is submitted.
#[derive(Debug)]
pub(crate) struct Order {
    pub job: JobSpec,
    pub uploads: Vec<Upload>,
    /// Each input's start, and where the job has the whole.
    pub kept: BTreeMap<String, Kept>,
}

impl Order {
    /// About how much of the request is in the job itself.
    pub(crate) fn inline_bytes(&self) -> usize {
        let arguments = match &self.job.command {
            Command::Argv(words) => words.iter().map(String::len).sum(),
            Command::Shell(line) => line.len(),
        };
        arguments + self.job.stdin.0.len()
    }
}

#[derive(Debug)]
pub(crate) struct Upload {
    /// `None` for a warm service's object, which has many.
    pub input: Option<String>,
    /// `None` for stdin.
    pub file: Option<String>,
    pub bytes: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
#[error("the input `{input}` {rule}")]
pub(crate) struct BadInput {
    pub input: String,
    rule: String,
}

impl BadInput {
    pub(crate) fn new(input: &str, rule: impl Into<String>) -> Self {
        Self {
            // An unknown name is the caller's text, and can be as long as the request.
            input: input.chars().take(80).collect(),
            rule: rule.into(),
        }
    }
}

type Values<'a> = BTreeMap<&'a str, Vec<u8>>;

impl Service {
    pub(crate) fn version(&self) -> String {
        let number = || self.deployed.map(|number| number.to_string());
        (self.label.clone().or_else(number)).unwrap_or_else(|| "1.0.0".into())
    }

    /// Whether a long value of this input can go to the file store as it arrives.
    pub(crate) fn streams(&self, input: &Input) -> bool {
        input.is_unchecked() && (input.file.is_some() || (input.stdin && !self.base.warm))
    }

    /// Whether an input is in the command, and if so whether it must not begin with `-`.
    pub(crate) fn argument_rule(&self, name: &str) -> Option<bool> {
        let is_it = |piece: &Piece| matches!(piece, Piece::Input(input) if input == name);
        let mut options = self.command.iter().take_while(|word| !word.ends_options());
        let leads = options.any(|word| word.0.first().is_some_and(is_it));
        let is_placed = self.command.iter().any(|word| word.0.iter().any(is_it));
        is_placed.then(|| leads && !self.inputs[name].expects_dash())
    }

    pub(crate) fn input(&self, name: &str) -> Result<&Input, BadInput> {
        self.inputs.get(name).ok_or_else(|| {
            let known: Vec<_> = self.inputs.keys().collect();
            BadInput::new(name, format!("is unknown: the inputs are {known:?}"))
        })
    }

    pub(crate) fn order(&self, mut given: BTreeMap<String, Given>) -> Result<Order, BadInput> {
        given.keys().try_for_each(|n| self.input(n).map(drop))?;
        let (mut values, mut stored) = (Values::new(), BTreeMap::<&str, Stored>::new());
        for (name, input) in &self.inputs {
            let default = || Some(Given::Json(input.default.as_ref()?.to_string()));
            let value = given.remove(name).or_else(default);
            let value = value.ok_or_else(|| BadInput::new(name, "is required"))?;
            match value {
                Given::Stored(file) if self.streams(input) => drop(stored.insert(name, file)),
                value => {
                    let value = input.accept(value);
                    values.insert(name, value.map_err(|rule| BadInput::new(name, rule))?);
                }
            }
        }

        let (mut job, mut uploads) = (self.base.clone(), Vec::new());
        let (mut kept, mut places) = (BTreeMap::new(), BTreeMap::new());
        job.size = (self.size.as_deref()).map(|name| match stored.get(name) {
            Some(file) => file.bytes as f64,
            None => self.measure(name, &values),
        });
        if job.warm {
            let bytes = self.object(&values);
            match warm::escaped_bytes(&bytes) <= self.room_for_stdin {
                true => job.stdin = Data(bytes),
                false => uploads.push(Upload {
                    input: None,
                    file: None,
                    bytes,
                }),
            }
        } else {
            job.command = Command::Argv(self.arguments(&values, &mut places)?);
        }
        for (name, Stored { object, bytes }) in stored {
            let file = self.inputs[name].file.clone();
            let at = file.clone().map_or(Place::Stdin, Place::File);
            kept.insert(name.into(), Kept::without_text(bytes, at));
            match file {
                Some(file) => job.inputs.insert(file, object),
                None => job.stdin_file.replace(object),
            };
        }
        for (name, bytes) in values {
            let input @ Input { file, stdin, .. } = &self.inputs[name];
            let is_stdin = *stdin && !job.warm;
            let at = file.clone().map(Place::File).or(places.remove(name));
            let at = at.unwrap_or(if is_stdin { Place::Stdin } else { Place::Field });
            kept.insert(name.into(), Kept::new(input, &bytes, at));
            if is_stdin && bytes.len() <= MAX_INLINE_STDIN {
                job.stdin = Data(bytes);
            } else if is_stdin || file.is_some() {
                let (input, file) = (Some(name.into()), file.clone());
                uploads.push(Upload { input, file, bytes });
            }
        }
        Ok(Order { job, uploads, kept })
    }

    /// Whether a request that waits must be a durable job, and cannot be a call.
    pub(crate) fn needs_record(&self, order: &Order, ticket: &Ticket) -> bool {
        let is_kept = |(_, o, mode): (_, &Output, _)| o.file.is_some() || mode == Mode::Reference;
        !self.base.warm
            || self.record
            || !(order.uploads.is_empty() && order.job.inputs.is_empty())
            || ticket.wanted(&self.outputs).any(is_kept)
    }

    pub(crate) fn urgency(&self, caller_waits: bool) -> Urgency {
        match self.urgent {
            Some(true) => Urgency::Asked,
            None if caller_waits && self.base.priority >= 0 => Urgency::Assumed,
            _ => Urgency::None,
        }
    }

    fn object(&self, values: &Values) -> Vec<u8> {
        let inline = self.inputs.iter().filter(|(_, input)| input.file.is_none());
        warm::object(inline.map(|(name, input)| (&**name, input.of, &*values[&**name])))
    }

    /// Each value is put in once and never read again, so `{n}` in a value stays text.
    fn arguments<'a>(
        &'a self,
        values: &Values,
        places: &mut BTreeMap<&'a str, Place>,
    ) -> Result<Vec<String>, BadInput> {
        let (mut arguments, mut options, mut bytes) = (Vec::new(), true, 0);
        for word in &self.command {
            let mut argument = String::new();
            for piece in &word.0 {
                argument += match piece {
                    Piece::Text(text) => text,
                    Piece::Input(name) => {
                        let leads = options && argument.is_empty();
                        let text = self.as_argument(name, &values[name.as_str()], leads)?;
                        places.insert(name, Place::Argument(arguments.len(), argument.len()));
                        bytes += serde_json::to_vec(text).map_or(0, |json| json.len());
                        if bytes > MAX_ARGUMENTS {
                            let rule = "is too long: arguments may take 96 KiB together";
                            return Err(BadInput::new(name, rule));
                        }
                        text
                    }
                };
            }
            // As `{a}-{b}` would, if `a` were empty.
            if let Some(Piece::Input(name)) = word.0.first()
                && (options && argument.starts_with('-'))
                && (values[name.as_str()].is_empty() && !self.inputs[name].expects_dash())
            {
                let rule = "must not be empty, or its argument would begin with `-`";
                return Err(BadInput::new(name, rule));
            }
            let is_flag = |name| self.inputs[name].flag.is_some();
            if !(argument.is_empty() && word.inputs().any(is_flag)) {
                arguments.push(argument);
            }
            options &= !word.ends_options();
        }
        Ok(arguments)
    }

    fn as_argument<'a>(
        &'a self,
        name: &str,
        value: &'a [u8],
        leads: bool,
    ) -> Result<&'a str, BadInput> {
        let input = &self.inputs[name];
        let refuse = |rule: &str| Err(BadInput::new(name, rule));
        match (&input.flag, str::from_utf8(value)) {
            (Some(flag), text) => Ok(if text == Ok("true") { flag } else { "" }),
            _ if leads && value.starts_with(b"-") && !input.expects_dash() => {
                refuse("must not begin with `-`, which the program would take for an option")
            }
            (_, Ok(text)) if !text.contains('\0') => Ok(text),
            _ => refuse("must be text without a NUL character"),
        }
    }

    fn measure(&self, name: &str, values: &Values) -> f64 {
        let value = &values[name];
        let number = || str::from_utf8(value).ok()?.parse::<f64>().ok();
        let number = self.inputs[name].is_numeric().then(number).flatten();
        number.map_or(value.len() as f64, f64::abs)
    }
}

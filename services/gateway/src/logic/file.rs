//! Reading the services file. Every mistake is found here, with its line, and not by a caller.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use plimsoll_protocol::{
    Bundle, Command, Counts, JobSpec, Labels, Needs, OwnerName, Seconds, ServiceRef,
    check_file_name,
};
use serde::Deserialize;
use toml::Spanned;

use super::{
    Catalog,
    input::{Input, Type},
    service::{Conduct, Output, STDOUT, Service},
    template::{Word, input_as_code},
    warm,
};

/// A job's id contains its service's name, and its `meta` the names of its outputs.
const MAX_NAME: usize = 40;
const MAX_OUTPUTS: usize = 16;
const OUTLIVES: &str = "since a worker outlives the request";
const ONLY_DEPLOYED: &str = "is only for a deployed folder: use `plimsoll deploy DIR`";
const IN_STDIN: &str = "read the input from the JSON object in each request's `stdin`";

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {message}")]
pub(crate) struct Mistake {
    line: usize,
    message: String,
}

type Named<T> = BTreeMap<Spanned<String>, T>;
/// Where in the file, in bytes, and what.
type Fault = (usize, String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    setup: Option<Spanned<Command>>,
    #[serde(default)]
    services: Named<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `command`")]
struct Entry {
    description: Option<String>,
    version: Option<String>,
    command: Spanned<Words>,
    #[serde(default)]
    inputs: Named<Input>,
    #[serde(default)]
    outputs: Named<OutputEntry>,
    #[serde(default)]
    returns: Words,
    size: Option<Spanned<String>>,
    timeout: Option<Spanned<Seconds>>,
    deadline: Option<Spanned<Seconds>>,
    needs: Option<Spanned<Needs>>,
    requires: Option<Spanned<Labels>>,
    resources: Option<Spanned<Counts>>,
    env: Option<Spanned<BTreeMap<String, String>>>,
    retry_delay: Option<Spanned<Seconds>>,
    grace: Option<Spanned<Seconds>>,
    checkpoint: Option<Spanned<String>>,
    movable: Option<bool>,
    owner: Option<OwnerName>,
    #[serde(default)]
    retries: u32,
    #[serde(default)]
    priority: i32,
    #[serde(default)]
    warm: bool,
    #[serde(default)]
    record: bool,
    keep_warm: Option<Spanned<u32>>,
    urgent: Option<bool>,
    #[serde(default)]
    progress: bool,
    caller_errors: Option<Spanned<Vec<i32>>>,
    #[serde(default)]
    hide_stderr: bool,
    secrets: Option<Spanned<Vec<String>>>,
}

type Words = Vec<Spanned<String>>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `file`")]
struct OutputEntry {
    description: Option<String>,
    file: Option<String>,
    media_type: Option<String>,
}

/// A gateway's own file.
pub(crate) fn parse(bytes: &[u8]) -> Result<Catalog, Mistake> {
    parse_in(bytes, None)
}

/// The file of a deployed folder, given the folder's object in the store.
pub(crate) fn parse_in(bytes: &[u8], bundle: Option<&str>) -> Result<Catalog, Mistake> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let catalog = match text.find(char::REPLACEMENT_CHARACTER) {
        Some(at) if is_malformed => Err((at, "save the file as UTF-8".into())),
        _ => read(&text, bundle),
    };
    catalog.map_err(|(at, message)| Mistake {
        line: 1 + text.bytes().take(at).filter(|b| *b == b'\n').count(),
        message,
    })
}

fn read(text: &str, bundle: Option<&str>) -> Result<Catalog, Fault> {
    let file: File = toml::from_str(text).map_err(|cause| {
        let at = cause.span().map_or(0, |span| span.start);
        // Text that is copied from a page often has a space or a quote that only looks right.
        let odd = text
            .get(at..)
            .and_then(|rest| rest.split(['\n', '"', '\'', '#']).next());
        let odd = odd.and_then(|rest| rest.chars().find(|c| !c.is_ascii()));
        let odd = odd.map(|c| format!(" (the line has the character U+{:04X})", u32::from(c)));
        let message = match cause.message().trim() {
            text if text.starts_with("unknown field `setup`") => {
                "`setup` belongs at the top of the file, before any service"
            }
            text => text,
        };
        (at, message.to_owned() + &odd.unwrap_or_default())
    })?;
    if file.services.is_empty() {
        return Err((
            0,
            "there is no service: begin one with [services.NAME]".into(),
        ));
    }
    let mut bundle = bundle.map(|object| Bundle::new(object.into()));
    if let Some(setup) = &file.setup {
        let bundle =
            (bundle.as_mut()).ok_or_else(|| at(setup, format!("`setup` {ONLY_DEPLOYED}")))?;
        JobSpec::new(setup.get_ref().clone())
            .validate()
            .map_err(|cause| at(setup, cause.to_string().replace("`command`", "`setup`")))?;
        bundle.setup = Some(setup.get_ref().clone());
    }
    let services = file.services.into_iter().map(|(name, entry)| {
        let named = |(at, fault)| (at, format!("service `{name}`: {fault}"));
        let service = service(&name, entry, bundle.as_ref()).map_err(named)?;
        Ok((name.to_string(), Arc::new(service)))
    });
    services.collect()
}

fn at<T>(place: &Spanned<T>, message: impl ToString) -> Fault {
    (place.span().start, message.to_string())
}

fn check_name(name: &Spanned<String>) -> Result<(), Fault> {
    let text = name.get_ref();
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let begins = text.starts_with(|c: char| c.is_ascii_alphabetic());
    if begins && text.len() <= MAX_NAME && text.chars().all(allowed) {
        return Ok(());
    }
    let rule = format!("begin with a letter, and use up to {MAX_NAME} letters, digits, `_` or `-`");
    Err(at(name, format!("{text:?} is not a valid name: {rule}")))
}

fn service(
    name: &Spanned<String>,
    mut entry: Entry,
    bundle: Option<&Bundle>,
) -> Result<Service, Fault> {
    check_name(name)?;
    let command = command(&entry)?;
    for (name, input) in &mut entry.inputs {
        (input.complete()).map_err(|fault| at(name, format!("input `{name}`: {fault}")))?;
    }
    check_inputs(&entry, &command)?;
    if let Some(size) = &entry.size
        && !entry.inputs.contains_key(size.get_ref().as_str())
    {
        return Err(at(
            size,
            format!("`size`: {:?} is no input", size.get_ref()),
        ));
    }
    if let Some(count) = entry.keep_warm.as_ref().filter(|_| !entry.warm) {
        let advice = "add `warm = true`, if the command is a worker";
        return Err(at(count, format!("`keep_warm` keeps workers: {advice}")));
    }
    let mut base = base(&entry)?;
    if entry.warm {
        base.command = Command::argv(command.iter().map(Word::text));
    }
    base.kind = Some(name.to_string());
    base.bundle = bundle.cloned().map(Box::new);
    let mut own = ServiceRef::new(name.to_string());
    if let Some(secrets) = &entry.secrets {
        bundle.ok_or_else(|| at(secrets, format!("`secrets` {ONLY_DEPLOYED}")))?;
        own.secrets.clone_from(secrets.get_ref());
    }
    // Other jobs go without, since the first release does not know the field.
    base.service = (entry.warm || bundle.is_some()).then(|| Box::new(own));
    if let Some(secrets) = &entry.secrets {
        base.validate().map_err(|cause| at(secrets, cause))?;
    }
    if let Some(codes) = &entry.caller_errors
        && !codes.get_ref().iter().all(|code| (1..=255).contains(code))
    {
        return Err(at(codes, "`caller_errors` are exit codes, from 1 to 255"));
    }
    let conduct = Conduct {
        progress: entry.progress,
        caller_errors: entry
            .caller_errors
            .map_or_else(Vec::new, Spanned::into_inner),
        hide_stderr: entry.hide_stderr,
    };
    let outputs = outputs(entry.outputs)?;
    if let Some(name) = entry
        .returns
        .iter()
        .find(|it| !outputs.contains_key(it.get_ref()))
    {
        return Err(at(
            name,
            format!("`returns`: {:?} is no output", name.get_ref()),
        ));
    }
    // Two files can be sound alone and not together, as `a` and `a/b` are.
    let mut whole = base.clone();
    let files = entry.inputs.values().filter_map(|input| input.file.clone());
    whole.inputs = files.map(|file| (file.clone(), "object".into())).collect();
    whole.outputs = outputs.values().filter_map(|o| o.file.clone()).collect();
    whole.validate().map_err(|cause| at(name, cause))?;
    let inputs = entry.inputs.into_iter();
    Ok(Service {
        name: name.to_string(),
        label: entry.version,
        deployed: None,
        conduct,
        description: entry.description,
        inputs: inputs.map(|(n, input)| (n.into_inner(), input)).collect(),
        outputs,
        returns: entry.returns.into_iter().map(Spanned::into_inner).collect(),
        size: entry.size.map(Spanned::into_inner),
        keep_warm: entry.keep_warm.map_or(0, Spanned::into_inner),
        record: entry.record,
        urgent: entry.urgent,
        room_for_stdin: warm::room_for_stdin(&whole),
        command,
        base,
    })
}

/// Each field is checked as it is set, by the protocol's own rules, so that a fault has a line.
fn base(entry: &Entry) -> Result<JobSpec, Fault> {
    fn set<T: Clone>(
        job: &mut JobSpec,
        field: &Option<Spanned<T>>,
        put: fn(&mut JobSpec, T),
    ) -> Result<(), Fault> {
        let Some(field) = field else { return Ok(()) };
        put(job, field.get_ref().clone());
        job.validate().map_err(|cause| at(field, cause))
    }
    let words = entry.command.get_ref().iter().map(Spanned::get_ref);
    let mut job = JobSpec::new(Command::argv(words));
    job.validate().map_err(|cause| at(&entry.command, cause))?;
    (job.retries, job.priority, job.warm) = (entry.retries, entry.priority, entry.warm);
    set(&mut job, &entry.timeout, |j, v| j.timeout = Some(v))?;
    set(&mut job, &entry.deadline, |j, v| j.deadline = Some(v))?;
    set(&mut job, &entry.needs, |j, v| j.needs = v)?;
    set(&mut job, &entry.requires, |j, v| j.requires = v)?;
    set(&mut job, &entry.resources, |j, v| j.resources = v)?;
    set(&mut job, &entry.env, |j, v| j.env = v)?;
    set(&mut job, &entry.retry_delay, |j, v| j.retry_delay = Some(v))?;
    set(&mut job, &entry.grace, |j, v| j.grace = Some(v))?;
    set(&mut job, &entry.checkpoint, |j, v| j.checkpoint = Some(v))?;
    (job.movable, job.owner) = (entry.movable, entry.owner.clone());
    Ok(job)
}

fn command(entry: &Entry) -> Result<Vec<Word>, Fault> {
    let written = entry.command.get_ref();
    let command: Vec<_> = written.iter().map(|w| Word::parse(w.get_ref())).collect();
    for (word, place) in command.iter().zip(written) {
        if let Some(name) = word.inputs().next().filter(|_| entry.warm) {
            let fault = format!("{{{name}}} cannot be an argument, {OUTLIVES}");
            let advice = format!("{IN_STDIN}. For the text, write {{{{{name}}}}}");
            return Err(at(place, format!("{fault}: {advice}")));
        }
        if let Some(name) = word.inputs().find(|n| !entry.inputs.contains_key(*n)) {
            let advice = format!("declare `inputs.{name}`, or write {{{{{name}}}}} for the text");
            return Err(at(place, format!("{{{name}}} is no input: {advice}")));
        }
    }
    match input_as_code(&command) {
        None => Ok(command),
        Some(index) => Err(at(
            &written[index],
            r#"an input here would let callers run their own code: pass it as an argument, as in ["sh", "-c", "echo \"$1\"", "sh", "{x}"]"#,
        )),
    }
}

fn check_inputs(entry: &Entry, command: &[Word]) -> Result<(), Fault> {
    let (mut stdin_taken, mut files) = (false, Vec::new());
    for (name, input) in &entry.inputs {
        check_name(name)?;
        let fault = |fault: &str| at(name, format!("input `{name}`: {fault}"));
        let placed = (command.iter().flat_map(Word::inputs)).any(|used| used == name.get_ref());
        let places = [placed, input.stdin, input.file.is_some()];
        let places = places.iter().filter(|place| **place).count();
        if entry.warm && input.flag.is_some() {
            return Err(fault(&format!(
                "it cannot have a `flag`, {OUTLIVES}: {IN_STDIN}"
            )));
        }
        if entry.warm && places > 1 {
            return Err(fault("it has a `file`, so leave out `stdin`"));
        }
        if !entry.warm && places != 1 {
            let places = format!("{{{name}}} in `command`, `stdin = true`, or a `file`");
            return Err(fault(&format!("give it exactly one place: {places}")));
        }
        if placed && input.of == Type::Binary {
            return Err(fault("an argument cannot be binary: use `stdin` or `file`"));
        }
        if input.stdin && !entry.warm && std::mem::replace(&mut stdin_taken, true) {
            return Err(fault("another input already fills stdin"));
        }
        if let Some(file) = input.file.as_deref() {
            check_file(file).map_err(|why| fault(&why))?;
            if files.contains(&file) {
                return Err(fault("another input already fills that file"));
            }
            files.push(file);
        }
    }
    Ok(())
}

fn check_file(path: &str) -> Result<(), String> {
    check_file_name(path).map_err(|why| format!("its `file` {why}"))
}

fn outputs(mut entries: Named<OutputEntry>) -> Result<BTreeMap<String, Output>, Fault> {
    let stdout = Spanned::new(0..0, STDOUT.to_owned());
    entries.entry(stdout).or_default();
    let mut outputs = BTreeMap::new();
    for (name, entry) in entries {
        check_name(&name)?;
        let fault = |fault: &str| at(&name, format!("output `{name}`: {fault}"));
        match (&entry.file, name.get_ref() == STDOUT) {
            (Some(file), false) => check_file(file).map_err(|why| fault(&why))?,
            (Some(_), true) => return Err(fault("it cannot have a `file`")),
            (None, false) => return Err(fault("it needs a `file`")),
            (None, true) => {}
        }
        let usual = || usual_media_type(entry.file.as_deref()).into();
        let media_type = entry.media_type.unwrap_or_else(usual);
        if !media_type.contains('/') || !media_type.chars().all(|c| matches!(c, ' '..='~')) {
            return Err(fault("`media_type` must be like \"image/png\""));
        }
        if entry.file.is_some() && outputs.len() >= MAX_OUTPUTS {
            return Err(fault(&format!("a service has at most {MAX_OUTPUTS}")));
        }
        let output = Output {
            description: entry.description,
            file: entry.file,
            media_type,
        };
        outputs.insert(name.into_inner(), output);
    }
    Ok(outputs)
}

/// Stored tickets rely on this, so an extension that has a type here keeps it.
pub(super) fn usual_media_type(file: Option<&str>) -> &'static str {
    let extension = file.map(|file| Path::new(file).extension().unwrap_or_default());
    match extension.map_or(Some("txt"), |e| e.to_str()) {
        Some("txt" | "log") => "text/plain; charset=utf-8",
        Some("csv") => "text/csv; charset=utf-8",
        Some("json") => "application/json",
        Some("png") => "image/png",
        _ => "application/octet-stream",
    }
}

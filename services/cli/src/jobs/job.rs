//! `plimsoll job`: one job's state and result.

use std::io;

use plimsoll_bus::Settings;
use plimsoll_protocol::{
    JobId, Output, Size, Usage,
    api::{AttemptRecord, JobState, JobSummary},
};

use super::outcome;
use crate::{connect, show};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  plimsoll job j42
  plimsoll job --json j42 | jq .usage
  plimsoll job --json j42 | jq '.submitted_as | del(.id, .batch, .env)' | plimsoll submit --file -")]
pub(crate) struct Args {
    /// The id that `submit` printed
    id: JobId,
    /// Print it as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<()> {
    let job = connect::client(connect)
        .await?
        .job_with_history(&args.id)
        .await?;
    if args.json {
        return Ok(show::json(&job)?);
    }
    field("id", job.id.as_str())?;
    field("state", &outcome::describe(&job))?;
    let about = JobSummary::of(job.clone())
        .map(|job| job.about)
        .unwrap_or_default();
    let submitted = about.submitted.map(|time| time.to_string());
    for (name, value) in [
        ("command", about.command),
        ("kind", about.kind),
        ("batch", about.batch),
        ("owner", about.owner.map(|owner| owner.to_string())),
        ("submitted", submitted),
    ] {
        value.map_or(Ok(()), |value| field(name, &value))?;
    }
    if let Some(time) = job.time {
        field("ended", &time.to_string())?;
    }
    if let Some(meta) = &job.meta {
        field("meta", &meta.to_string())?;
    }
    for record in &job.history {
        field(&format!("attempt {}", record.attempt), &attempt(record))?;
    }
    if let JobState::Running(at) = &job.state
        && let Some(usage) = &at.usage
    {
        field("so far", &used(usage))?;
    }
    if let JobState::Finished(done) = &job.state {
        if let Some(fields) = &done.submitted_as {
            field("job", &fields.to_string())?;
        }
        // A call came by no stream.
        let is_call = done.seq == 0;
        if is_call {
            field(
                "call",
                "its caller waited for it, and only this outcome is kept",
            )?;
        }
        if let Some(attempt) = done.attempt.filter(|attempt| *attempt < done.attempts) {
            field(
                "result",
                &format!("that of attempt {attempt}, whose node came back"),
            )?;
        }
        if done.attempts > 0 {
            field("used", &used(&done.usage))?;
        }
        if let Some(warning) = outcome::leftovers(&job) {
            field("leftovers", &warning)?;
        }
        if let Some(warning) = outcome::discarded(done.discarded_files) {
            field("files", &warning)?;
        }
        for file in &done.outputs {
            field("output", &format!("{} ({})", file.name, file.bytes))?;
        }
        output("stdout", &done.stdout, !is_call)?;
        output("stderr", &done.stderr, !is_call)?;
    }
    Ok(())
}

fn used(usage: &Usage) -> String {
    let [wall, cpu] = [usage.wall_seconds, usage.cpu_seconds].map(show::seconds);
    let mut used = format!("{wall}, {cpu} of CPU, {} of memory", usage.peak_memory);
    if let Some(busy) = usage.gpu_busy_seconds {
        used += &format!(", {} of GPU", show::seconds(busy));
    }
    if let Some(memory) = usage.peak_gpu_memory {
        used += &format!(", {memory} of GPU memory");
    }
    used
}

fn attempt(record: &AttemptRecord) -> String {
    let mut text = format!("on {}", record.node);
    if let Some(started) = record.started {
        text += &format!(" at {started}");
    }
    if let Some(usage) = record.ended.and(record.usage) {
        text += &format!(" for {}", used(&usage));
    } else if let Some((started, ended)) = record.started.zip(record.ended) {
        text += &format!(" for {}", show::seconds(ended.since(started).as_secs_f64()));
    }
    text.extend(record.exit_code.map(|code| format!(", exit code {code}")));
    text.extend(record.signal.map(|signal| format!(", signal {signal}")));
    if let Some(reason) = record.requeued {
        text += &format!(", then requeued: {reason}");
    }
    if let Some(message) = &record.message {
        text += &format!("; {message}");
    }
    text
}

fn field(name: &str, value: &str) -> io::Result<()> {
    show::line(format_args!("{name:10} {}", show::plain(value)))
}

fn output(mut name: &str, output: &Output, has_log: bool) -> io::Result<()> {
    let size = Size(output.bytes);
    let (instead, more) = match has_log {
        true => ("`plimsoll logs`", "; `plimsoll logs` has more"),
        false => ("--json", ""),
    };
    let Some(text) = output.text() else {
        return field(name, &format!("{size} that is not text: use {instead}"));
    };
    if output.truncated {
        field(
            std::mem::take(&mut name),
            &format!("(the start and the end of {size}{more})"),
        )?;
    }
    let mut lines = text.lines();
    lines.try_for_each(|line| field(std::mem::take(&mut name), &line.replace('\t', "    ")))
}

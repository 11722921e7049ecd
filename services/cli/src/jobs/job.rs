//! `plimsoll job`: one job's state and result.

use std::io;

use plimsoll_bus::Settings;
use plimsoll_protocol::{
    JobId, Output, Size,
    api::{AttemptRecord, JobState, JobSummary},
};

use super::outcome;
use crate::{connect, show};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  plimsoll job j42
  plimsoll job --json j42 | jq .usage")]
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
    if let JobState::Finished(done) = &job.state {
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
            let [wall, cpu] = [done.usage.wall_seconds, done.usage.cpu_seconds].map(show::seconds);
            let memory = done.usage.peak_memory;
            let mut used = format!("{wall}, {cpu} of CPU, {memory} of memory");
            if let Some(busy) = done.usage.gpu_busy_seconds {
                used += &format!(", {} of GPU", show::seconds(busy));
            }
            if let Some(memory) = done.usage.peak_gpu_memory {
                used += &format!(", {memory} of GPU memory");
            }
            field("used", &used)?;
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

fn attempt(record: &AttemptRecord) -> String {
    let mut text = format!("on {}", record.node);
    if let Some(started) = record.started {
        text += &format!(" at {started}");
    }
    if let Some((started, ended)) = record.started.zip(record.ended) {
        text += &format!(" for {}", show::seconds(ended.since(started).as_secs_f64()));
    }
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

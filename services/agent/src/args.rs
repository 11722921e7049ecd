//! The agent's flags.

use std::path::PathBuf;

use plimsoll_protocol::{NodeName, Size};
use plimsoll_wire::Watermarks;

use crate::{Error, measure::Budget, resources::Offered};

/// Labels are repeated in every heartbeat.
const MAX_LABEL_BYTES: usize = 256;

#[derive(Debug, Clone, clap::Args)]
#[group(id = "agent")]
pub struct Args {
    /// The node's name [default: the host name]
    #[arg(long, value_name = "NAME")]
    pub name: Option<NodeName>,
    /// CPUs to offer [default: all that the machine or container has]
    #[arg(long, value_name = "COUNT", value_parser = cpus)]
    pub cpus: Option<f64>,
    /// Memory to offer, such as 8GiB [default: all that the machine or container has]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory: Option<Size>,
    /// Disk to offer for scratch folders [default: all that is free in the work folder]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub disk: Option<Size>,
    /// A ceiling on running jobs, never a target
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_jobs: Option<u32>,
    /// Where scratch folders go [default: plimsoll-<uid> in $TMPDIR or /var/tmp]
    #[arg(long, value_name = "DIR")]
    pub work_dir: Option<PathBuf>,
    /// A label that jobs can require; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    pub labels: Vec<(String, String)>,
    /// Something that jobs hold while they run: a count (slots=4), named units (gpu=0,1), or `gpu`
    /// for all of NVIDIA's; may be repeated
    #[arg(long = "resource", value_name = "NAME[=COUNT|=UNIT,...]")]
    pub resources: Vec<Offered>,
    /// Take only jobs that require this label or hold this resource; may be repeated
    #[arg(long, value_name = "KEY", value_parser = key)]
    pub reserved: Vec<String>,
    /// Run jobs as this user: a name, a number or UID:GID. The agent must be root
    #[arg(long, value_name = "USER")]
    pub job_user: Option<String>,
    /// Run each job as the account that has the name of the login that sent it. Any other job runs
    /// as --job-user, or not on this node. The agent must be root
    #[arg(long)]
    pub job_user_from_login: bool,
    /// A folder with a file for each secret that deployed services may name. They get its text as a
    /// variable of the file's name
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub secrets_dir: Option<PathBuf>,
    /// Percent of memory or disk above which the node is sent work more cautiously
    #[arg(long, value_name = "PERCENT", value_parser = percent, default_value_t = 100.0 * Watermarks::default().mark)]
    pub mark_at: f64,
    /// Percent of memory or disk above which the node starts nothing new
    #[arg(long, value_name = "PERCENT", value_parser = percent, default_value_t = 100.0 * Watermarks::default().pause)]
    pub pause_at: f64,
    /// Percent of memory or disk above which jobs are frozen and evicted
    #[arg(long, value_name = "PERCENT", value_parser = percent, default_value_t = 100.0 * Watermarks::default().overload)]
    pub overload_at: f64,
}

impl Args {
    pub(crate) fn budget(&self) -> Budget {
        Budget {
            cpus: self.cpus,
            memory: self.memory.map(|size| size.0),
            disk: self.disk.map(|size| size.0),
        }
    }

    pub(crate) fn watermarks(&self) -> Result<Watermarks, Error> {
        let percents = [self.mark_at, self.pause_at, self.overload_at];
        let [mark, pause, overload] = percents.map(|percent| percent / 100.0);
        let marks = Watermarks {
            mark,
            pause,
            overload,
        };
        let ordered = mark <= pause && pause < overload;
        ordered.then_some(marks).ok_or(Error::Watermarks(percents))
    }
}

fn cpus(text: &str) -> Result<f64, &'static str> {
    let cpus = text.parse().ok().filter(|n| (0.01..=1e6).contains(n));
    cpus.ok_or("give a number above zero, such as 4 or 0.5")
}

fn size(text: &str) -> Result<Size, String> {
    match text.parse::<Size>().map_err(|cause| cause.to_string())? {
        Size(..0x10_0000) => Err("give at least 1MiB; a number without a unit is bytes".into()),
        size => Ok(size),
    }
}

/// Links are left as they are, since secrets may be rotated by changing one.
fn folder(text: &str) -> std::io::Result<PathBuf> {
    std::fs::metadata(std::path::Path::new(text).join("."))?;
    std::path::absolute(text)
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    let percent = percent.filter(|p| (1.0..=100.0).contains(p));
    percent.ok_or("give a percentage from 1 to 100")
}

fn key(text: &str) -> Result<String, &'static str> {
    let is_key = (1..=MAX_LABEL_BYTES).contains(&text.len()) && !text.contains('=');
    (is_key.then(|| text.into())).ok_or("give a label's key or a resource's name, such as gpu")
}

fn label(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        _ if text.len() > MAX_LABEL_BYTES => Err(format!("use at most {MAX_LABEL_BYTES} bytes")),
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("write it as KEY=VALUE, such as gpu=a100".into()),
    }
}

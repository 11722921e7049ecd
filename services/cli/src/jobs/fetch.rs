//! `plimsoll fetch`: brings jobs' output files to this machine.

use std::{
    cell::RefCell,
    collections::HashMap,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::bail;
use futures_util::{StreamExt, stream};
use plimsoll_bus::Settings;
use plimsoll_client::Client;
use plimsoll_protocol::{FinalState, JobId, OUTPUT_ARCHIVE, OutputFile, Size, api::JobState};
use serde_json::json;

use super::{
    batch, input, labels, outcome,
    save::{self, Destination},
};
use crate::{connect, show};

const AT_ONCE: usize = 8;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Each file keeps its path within the job's folder, and takes the place of a file that has it here. Of a \
batch, only the jobs that succeeded are fetched. The exit code is 1 if anything is left out, or cannot be removed.

Examples:
  plimsoll fetch j42
  plimsoll fetch --batch photos --into thumbnails --remove
  plimsoll fetch --batch sims --by-job
  plimsoll fetch --batch aligned --by-job='{sample}'")]
pub(crate) struct Args {
    /// The ids that `submit` printed; `-` reads them from stdin
    #[arg(required_unless_present = "batch", conflicts_with = "batch")]
    ids: Vec<JobId>,
    /// Fetch the outputs of a whole batch
    #[arg(long, value_name = "NAME")]
    batch: Option<String>,
    /// The folder to put them in
    #[arg(long, value_name = "DIR", default_value = ".")]
    into: PathBuf,
    /// Give each job a folder of its own, named by its id, or by its values as in --by-job='{sample}'
    #[arg(long, value_name = "FOLDER", require_equals = true)]
    by_job: Option<Option<String>>,
    /// Remove each file from the store once it is safely here
    #[arg(long)]
    remove: bool,
    /// Print a JSON object a line for each file, in place of its path
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(connect: Settings, args: Args) -> anyhow::Result<ExitCode> {
    let client = connect::client(connect).await?;
    let mut ids: Vec<_> = match &args.batch {
        Some(name) => (batch::members(&client, name)
            .await?
            .into_iter()
            .map(|job| job.id))
        .collect(),
        None => input::ids(args.ids.clone())?,
    };
    let mut seen = std::collections::HashSet::new();
    ids.retain(|id| seen.insert(id.clone()));
    let (plan, mut complete) = plan(&client, &args, &ids).await?;
    for (folder, name) in &plan.empty_folders {
        save::empty_folder(folder, name)?;
    }

    let one = async |(id, file, folder): &(JobId, OutputFile, PathBuf)| {
        let (client, sync) = (&client, args.remove);
        let to = Destination {
            client,
            folder,
            sync,
        };
        let saved = to
            .save(file, |name, path| plan.take(id, name, path).map(|()| true))
            .await?;
        let removal = match args.remove {
            true => client.remove_file(&file.object).await,
            false => Ok(()),
        };
        Ok::<_, anyhow::Error>((saved, removal))
    };
    let mut saving = stream::iter(&plan.files).map(one).buffered(AT_ONCE);
    let (mut count, mut bytes, mut printed) = (0, 0, Ok(()));
    for (id, file, _) in &plan.files {
        match saving.next().await.expect("an outcome for each file") {
            Ok((saved, removal)) => {
                if let Err(error) = removal {
                    let name = &file.name;
                    show::remark(format!("{name:?} is fetched, but not removed: {error}"));
                    complete = false;
                }
                for (path, size) in saved {
                    (count, bytes) = (count + 1, bytes + size);
                    let path = path.to_string_lossy();
                    // `| head` must not decide how many files are fetched.
                    printed = printed.and_then(|()| match args.json {
                        true => show::json(&json!({"id": id, "path": path, "bytes": Size(size)})),
                        false => show::line(show::plain(&path)),
                    });
                }
            }
            Err(error) => {
                show::remark(format!("{error:#}"));
                complete = false;
            }
        }
    }
    printed?;
    let files = show::count(count, "file");
    show::remark(format!("fetched {files}, {}", Size(bytes)));
    Ok(ExitCode::from(u8::from(!complete)))
}

#[derive(Default)]
struct Plan {
    /// Each with its job's folder here.
    files: Vec<(JobId, OutputFile, PathBuf)>,
    empty_folders: Vec<(PathBuf, String)>,
    /// Whose file each path is. What an archive holds is known only once it is here.
    taken: RefCell<HashMap<PathBuf, JobId>>,
}

impl Plan {
    fn take(&self, id: &JobId, name: &str, path: &Path) -> anyhow::Result<()> {
        let mut taken = self.taken.borrow_mut();
        let first = taken.entry(path.into()).or_insert_with(|| id.clone());
        if first != id {
            bail!("{first} and {id} both have {name:?}: use --by-job");
        }
        Ok(())
    }
}

/// Where each file is to go, and whether that is all of them.
async fn plan(client: &Client, args: &Args, ids: &[JobId]) -> anyhow::Result<(Plan, bool)> {
    let (mut plan, mut left_out) = (Plan::default(), Vec::new());
    let mut folders = labels::Folders::default();
    let mut jobs = stream::iter(ids).map(|id| client.job(id)).buffered(AT_ONCE);
    while let Some(job) = jobs.next().await.transpose()? {
        let done = match &job.state {
            JobState::Finished(done) if done.state == FinalState::Succeeded => done,
            JobState::Finished(done) if args.batch.is_none() && !done.outputs.is_empty() => {
                show::remark(format!(
                    "{} did not succeed, so its files may be incomplete",
                    job.id
                ));
                done
            }
            _ => {
                left_out.push(format!("{} ({})", job.id, outcome::state(&job)));
                continue;
            }
        };
        let folder = match &args.by_job {
            Some(Some(template)) => args.into.join(folders.name(template, &job)?),
            Some(None) => args.into.join(job.id.as_str()),
            None => args.into.clone(),
        };
        for file in &done.outputs {
            if file.name != OUTPUT_ARCHIVE {
                plan.take(&job.id, &file.name, &save::place(&folder, &file.name)?)?;
            }
            plan.files
                .push((job.id.clone(), file.clone(), folder.clone()));
        }
        let empty = done.empty_folders.iter().cloned();
        (plan.empty_folders).extend(empty.map(|name| (folder.clone(), name)));
    }
    if !left_out.is_empty() {
        let count = show::count(left_out.len() as u64, "job");
        let first = left_out[..left_out.len().min(5)].join(", ");
        let more = if left_out.len() > 5 { ", …" } else { "" };
        show::remark(format!("leaving out {count}: {first}{more}"));
    }
    Ok((plan, left_out.is_empty()))
}

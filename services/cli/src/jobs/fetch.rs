//! `plimsoll fetch`: brings jobs' output files to this machine.

use std::{
    collections::HashMap,
    fs::{self, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, anyhow, bail};
use futures_util::{StreamExt, stream};
use plimsoll_bus::Settings;
use plimsoll_client::Client;
use plimsoll_protocol::{FinalState, JobId, OutputFile, Size, api::JobState, check_file_name};
use serde_json::json;

use super::{batch, input, outcome};
use crate::{connect, show};

const AT_ONCE: usize = 8;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Each file keeps its path within the job's folder, and takes the place of a file that has it here. Of a \
batch, only the jobs that succeeded are fetched. The exit code is 1 if anything is left out, or cannot be removed.

Examples:
  plimsoll fetch j42
  plimsoll fetch --batch photos --into thumbnails --remove
  plimsoll fetch --batch sims --by-job")]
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
    /// Give each job a folder of its own, named by its id
    #[arg(long)]
    by_job: bool,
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
    let (files, mut complete) = plan(&client, &args, &ids).await?;

    let one = async |(id, file, path): &(JobId, OutputFile, PathBuf)| {
        save(&client, file, path, args.remove).await?;
        let removal = match args.remove {
            true => client.remove_file(&file.object).await,
            false => Ok(()),
        };
        let saved = json!({"id": id, "path": path.to_string_lossy(), "bytes": file.bytes});
        Ok::<_, anyhow::Error>((saved, removal))
    };
    let mut saving = stream::iter(&files).map(one).buffered(AT_ONCE);
    let (mut count, mut bytes, mut printed) = (0, 0, Ok(()));
    for (_, file, path) in &files {
        match saving.next().await.expect("an outcome for each file") {
            Ok((saved, removal)) => {
                if let Err(error) = removal {
                    let name = &file.name;
                    show::remark(format!("{name:?} is fetched, but not removed: {error}"));
                    complete = false;
                }
                (count, bytes) = (count + 1, bytes + file.bytes.0);
                // `| head` must not decide how many files are fetched.
                printed = printed.and_then(|()| match args.json {
                    true => show::json(&saved),
                    false => show::line(show::plain(&path.to_string_lossy())),
                });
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

/// Where each file is to go, and whether that is all of them.
async fn plan(
    client: &Client,
    args: &Args,
    ids: &[JobId],
) -> anyhow::Result<(Vec<(JobId, OutputFile, PathBuf)>, bool)> {
    let (mut files, mut taken, mut left_out) = (Vec::new(), HashMap::new(), Vec::new());
    let mut jobs = stream::iter(ids).map(|id| client.job(id)).buffered(AT_ONCE);
    while let Some(job) = jobs.next().await.transpose()? {
        let outputs = match &job.state {
            JobState::Finished(done) if done.state == FinalState::Succeeded => &done.outputs,
            JobState::Finished(done) if args.batch.is_none() && !done.outputs.is_empty() => {
                &done.outputs
            }
            _ => {
                left_out.push(format!("{} ({})", job.id, outcome::state(&job)));
                continue;
            }
        };
        let folder = match args.by_job {
            true => args.into.join(job.id.as_str()),
            false => args.into.clone(),
        };
        for file in outputs {
            let path = place(&folder, file)?;
            if let Some(other) = taken.insert(path.clone(), job.id.clone()) {
                bail!(
                    "{other} and {} both have {:?}: use --by-job",
                    job.id,
                    file.name
                );
            }
            files.push((job.id.clone(), file.clone(), path));
        }
    }
    if !left_out.is_empty() {
        let count = show::count(left_out.len() as u64, "job");
        let first = left_out[..left_out.len().min(5)].join(", ");
        let more = if left_out.len() > 5 { ", …" } else { "" };
        show::remark(format!("leaving out {count}: {first}{more}"));
    }
    Ok((files, left_out.is_empty()))
}

/// The name comes from a node, so it is checked again here.
pub(super) fn place(folder: &Path, file: &OutputFile) -> anyhow::Result<PathBuf> {
    check_file_name(&file.name).map_err(|why| anyhow!("the output {:?} {why}", file.name))?;
    let folder = folder.strip_prefix(".").unwrap_or(folder);
    Ok(folder.join(&file.name))
}

/// The file appears whole or not at all. With `sync`, it is on the disk by then.
pub(super) async fn save(
    client: &Client,
    file: &OutputFile,
    path: &Path,
    sync: bool,
) -> anyhow::Result<()> {
    let saving = async {
        let mut download = client.download(&file.object).await?;
        let folder = Path::new(".").join(path.parent().unwrap_or(path));
        fs::create_dir_all(&folder)?;
        let mode = if download.is_executable() {
            0o777
        } else {
            0o666
        };
        let mut options = tempfile::Builder::new();
        let options = options.permissions(Permissions::from_mode(mode));
        let mut partial = options.prefix(".plimsoll-").tempfile_in(folder)?;
        while let Some(chunk) = download.next().await? {
            partial.write_all(&chunk)?;
        }
        let whole = partial.persist(path)?;
        if sync {
            tokio::fs::File::from_std(whole).sync_all().await?;
        }
        Ok::<_, anyhow::Error>(())
    };
    let saved = saving.await;
    saved.with_context(|| format!("cannot fetch {:?}", file.name))
}

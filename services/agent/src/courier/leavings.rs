//! What an attempt leaves when its processes are gone: stored if it is wanted, and then removed.

use std::{collections::HashSet, fs, path::PathBuf, sync::Arc, time::Duration};

use plimsoll_protocol::api::Stream;
use plimsoll_wire::{AttemptId, Launch};
use tracing::warn;

use super::{
    Load, Site, blocking, checkpoint, clear_beside, folder::Folder, inputs::Brought, outputs,
};
use crate::{
    logic::{End, Exit},
    warden::{self, Places},
};

/// How long a failed attempt's output gets to reach the depot. Its result has that output too, but
/// the result is dropped if another attempt follows.
const FAILED_OUTPUT_WAIT: Duration = Duration::from_millis(250);

pub(super) async fn collect(
    site: Arc<Site>,
    places: Places,
    id: AttemptId,
    load: Load,
    mut exit: Exit,
) -> Exit {
    let Load {
        assignment,
        mut logs,
        brought,
        lengths,
        ..
    } = load;
    // No more output will come.
    drop(lengths);
    exit.logged = !logs.is_empty();
    let line = &site.line;
    let folder = Folder {
        path: places.work(id),
        owner: brought.user.as_ref().map(|user| user.uid),
    };
    if exit.stdout.truncated || exit.stderr.truncated {
        logs.join_all().await;
    } else if !exit.is_success() {
        let _ = tokio::time::timeout(FAILED_OUTPUT_WAIT, logs.join_all()).await;
    } else {
        logs.shutdown().await;
    }
    let mut kept = Vec::new();
    if let Some(assignment) = assignment.as_ref().filter(|_| exit.end == End::ByItself) {
        kept = outputs::keep(line, &folder, assignment, &brought.links, &mut exit).await;
    }
    if id.is_call() && exit.stdout.truncated && exit.end == End::ByItself {
        outputs::keep_stdout(line, id, places.spool(id, Stream::Stdout), &mut exit).await;
    }
    let has_run = !load.fetching && !matches!(exit.end, End::CannotStart(_) | End::WorkerLeft);
    // A worker's answer to a stop is no result.
    let is_done = exit.is_success() && !(load.is_stopped && load.worker.is_some());
    if let Some((job, unwanted)) = assignment.as_ref().zip(load.checkpoint)
        && let Some(name) = job
            .launch
            .checkpoint
            .as_ref()
            .filter(|_| has_run && !is_done)
    {
        exit.checkpoint = tokio::select! {
            biased;
            _ = unwanted => None,
            kept = checkpoint::keep(line, id, &folder, name) => kept,
        };
        if let Some(Err(why)) = &exit.checkpoint {
            warn!("job {}: {}", job.id, why.escape_debug());
        }
    }
    blocking(move || {
        let save = |(path, file): &(PathBuf, _)| {
            let open = || match path.strip_prefix(&folder.path) {
                Ok(name) => Some(folder.open(name.to_str()?).ok()?.0),
                // Its stdin, which lies in a folder of the agent's.
                Err(_) => fs::File::open(path).ok(),
            };
            site.cache.save_copy(*file, open)
        };
        let saved = Vec::from_iter(brought.copies.iter().filter_map(save));
        if let Some(assignment) = assignment {
            let safe = count_safe(&folder, &assignment.launch, &kept, &brought);
            let removed = warden::remove_scratch(&places.scratch(id));
            exit.discarded_files += removed.files.saturating_sub(safe as u64);
            exit.used.disk = exit.used.disk.max(removed.bytes);
        }
        clear_beside(&places, id);
        saved.into_iter().for_each(|copy| site.cache.offer(copy));
        drop(brought);
        exit
    })
    .await
}

/// The files that do not count as discarded: inputs, links, stored outputs and the checkpoint.
fn count_safe(folder: &Folder, launch: &Launch, kept: &[PathBuf], brought: &Brought) -> usize {
    let state = launch.checkpoint.as_ref();
    let is_state = |path: &PathBuf| state.is_some_and(|it| path.starts_with(folder.path.join(it)));
    let is_there = |path: &PathBuf| fs::symlink_metadata(path).is_ok_and(|found| !found.is_dir());
    let links = brought.links.iter().filter(|link| link.is_symlink());
    let files = brought.files.iter().chain(kept);
    let files = files.filter(|path| !is_state(path) && is_there(path));
    let safe: HashSet<_> = files.chain(links).collect();
    safe.len() + state.map_or(0, |name| checkpoint::count_files(folder, name))
}

//! Adds up the input files of the jobs that the logic wants weighed.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use plimsoll_bus::StoreError;
use plimsoll_protocol::{
    Finished, JobId, JobSpec, OUTPUT_ARCHIVE, archive_named_by, batch_named_by, output_named_by,
};
use plimsoll_wire::{Seq, depot::upload_checksum, paths::Selector};
use tokio::task::JoinSet;
use tracing::debug;

use super::Depot;
use crate::logic::{Input, Record, Weight};

/// Jobs that are weighed at once, and the reads that each has under way.
const JOBS: usize = 32;
const READS: usize = 8;
const MAX_UPLOADS: usize = 10_000;

/// The sizes of uploads, which never change. Many jobs of a sweep name the same ones.
type Uploads = Mutex<HashMap<String, u64>>;

pub(super) async fn run(depot: Arc<Depot>) {
    let (mut tasks, uploads) = (JoinSet::new(), Arc::new(Uploads::default()));
    loop {
        while tasks.try_join_next().is_some() {}
        if tasks.len() >= JOBS {
            tasks.join_next().await;
        }
        let room = JOBS - tasks.len();
        let due = depot.visit(move |core| core.logic.take_jobs_to_weigh(room));
        let due = due.await.unwrap_or_default();
        if due.is_empty() {
            depot.weighing_wanted.notified().await;
        }
        for (seq, id, spec) in due {
            let (depot, uploads) = (depot.clone(), uploads.clone());
            tasks.spawn(async move {
                if let Err(error) = depot.weigh((seq, &id), spec, &uploads).await {
                    debug!("could not weigh the inputs of {id}: {error}");
                }
            });
        }
    }
}

/// A part of an archive counts as all of it, since the node fetches that.
fn weight_of(done: &Finished, path: &str) -> Weight {
    let names = || done.outputs.iter().map(|file| file.name.as_str());
    let is_one_file = names().any(|name| name == path);
    let selector = Selector::among(path, names());
    let is_taken = |name: &str| selector.covers(name) || name == OUTPUT_ARCHIVE && !is_one_file;
    let taken = done.outputs.iter().filter(|file| is_taken(&file.name));
    let mut folders = done.empty_folders.iter();
    let has_any = taken.clone().next().is_some() || folders.any(|name| is_taken(name));
    Weight {
        bytes: taken.fold(0, |sum, file| file.bytes.0.saturating_add(sum)),
        has_folder: has_any && !is_one_file,
    }
}

impl Depot {
    pub(in crate::driver) fn weigh_jobs(&self) {
        self.weighing_wanted.notify_one();
    }

    /// What is missing weighs nothing. The job's node will say so.
    async fn weigh(
        &self,
        (seq, id): (Seq, &JobId),
        spec: Option<Arc<JobSpec>>,
        uploads: &Uploads,
    ) -> Result<(), StoreError> {
        let stored = match spec {
            Some(_) => None,
            None => self.stored_record(seq).await?,
        };
        let Some(job) = spec.as_deref().or(stored.as_ref().and_then(Record::spec)) else {
            return Ok(());
        };
        let mut sources = Vec::new();
        for source in job.inputs.values().chain(&job.stdin_file) {
            match batch_named_by(source) {
                Some(batch) => {
                    let members = self.members(batch, (seq, id)).await?.jobs;
                    sources.extend(members.iter().map(|(_, id, _)| format!("job:{id}")));
                }
                None => sources.push(source.clone()),
            }
        }
        let weights = stream::iter(sources).map(|source| self.weigh_source(source, uploads));
        let add = async |sum: Weight, one: Weight| {
            Ok(Weight {
                bytes: sum.bytes.saturating_add(one.bytes),
                has_folder: sum.has_folder || one.has_folder,
            })
        };
        let weights = weights.buffer_unordered(READS);
        let weight = weights.try_fold(Weight::default(), add).await?;
        self.visit(move |core| core.handle(Input::Weighed(seq, weight)))
            .await
    }

    async fn weigh_source(&self, source: String, uploads: &Uploads) -> Result<Weight, StoreError> {
        if let Some((id, path)) = output_named_by(&source) {
            let done = self.finished(&id).await?;
            return Ok(done.map_or_else(Weight::default, |done| weight_of(&done, path)));
        }
        let name = archive_named_by(&source).unwrap_or(&source);
        let uploads = || uploads.lock().expect("no holder panics");
        let mut bytes = uploads().get(name).copied();
        if bytes.is_none() {
            bytes = self.bus.object(name).await?.map(|object| object.size);
            let mut uploads = uploads();
            if uploads.len() >= MAX_UPLOADS {
                uploads.clear();
            }
            uploads.extend(
                upload_checksum(name)
                    .and(bytes)
                    .map(|size| (name.into(), size)),
            );
        }
        Ok(Weight {
            bytes: bytes.unwrap_or(0),
            has_folder: false,
        })
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_protocol::{FinalState, OutputFile, Size};

    use super::*;

    #[test]
    fn only_what_a_path_stands_for_is_weighed() {
        let mut done = Finished::new(1, "kind".into(), FinalState::Succeeded);
        let file =
            |(name, bytes): (&str, u64)| OutputFile::new(name.into(), "o".into(), Size(bytes));
        done.outputs = [("a.txt", 1), ("idx/b", 10), ("idx/c.txt", 100)]
            .map(file)
            .into();
        for (path, bytes, has_folder) in [
            ("a.txt", 1, false),
            ("idx", 110, true),
            ("**/*.txt", 101, true),
            ("", 111, true),
            ("none", 0, false),
        ] {
            assert_eq!(
                weight_of(&done, path),
                Weight { bytes, has_folder },
                "{path}"
            );
        }
    }
}

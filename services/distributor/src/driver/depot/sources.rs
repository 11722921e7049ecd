//! What an input that names another job, or a batch, stands for.

use plimsoll_bus::StoreError;
use plimsoll_protocol::{
    Finished, JobChange, JobId, JobSpec, api::ListRequest, archive_named_by, batch_named_by,
    output_named_by,
};
use plimsoll_wire::{
    Seq,
    depot::{KeptFile, Receipt},
};

use super::{
    Depot,
    transfers::{Declined, refused},
};
use crate::{driver::requests::last_event, logic::views};

/// A pair of the longest ids, in a JSON list.
const ID_BYTES: usize = 2 * (64 + 3) + 2;

fn names_batch(job: &JobSpec, batch: &str) -> bool {
    job.sources().any(|it| batch_named_by(it) == Some(batch))
}

fn not_among_inputs() -> Declined {
    refused("it is not among the job's inputs")
}

fn not_remembered(id: &JobId) -> Declined {
    refused(format!("{id} has not finished, or is no longer remembered"))
}

/// The jobs of a batch that came before another, each by its latest run.
pub(super) struct Members {
    /// Each one's place, its id, and whether it has ended.
    pub jobs: Vec<(Seq, JobId, bool)>,
    forgotten: u64,
}

impl Depot {
    pub(super) async fn finished(&self, id: &JobId) -> Result<Option<Finished>, StoreError> {
        let event = last_event(&self.bus, id, "finished").await?;
        Ok(event.and_then(|event| match event.change {
            JobChange::Finished(done) => Some(*done),
            _ => None,
        }))
    }

    /// As [`Self::finished`], if `job` names that job or its batch.
    async fn finished_for(&self, job: &JobSpec, id: &JobId) -> Result<Option<Finished>, Declined> {
        let mut named = job.sources().filter_map(output_named_by);
        let is_named = named.any(|(named, _)| named == *id);
        let done = self.finished(id).await?;
        let is_allowed = |done: &Finished| done.batch.iter().any(|it| names_batch(job, it));
        match is_named || done.iter().all(is_allowed) {
            true => Ok(done),
            false => Err(not_among_inputs()),
        }
    }

    /// The object that `job` gets for one file.
    pub(super) async fn object_for(&self, job: &JobSpec, source: &str) -> Result<String, Declined> {
        let Some((id, name)) = output_named_by(source) else {
            let is_named = |named: &str| archive_named_by(named).unwrap_or(named) == source;
            let is_named = job.sources().any(is_named);
            return is_named.then(|| source.into()).ok_or_else(not_among_inputs);
        };
        let done = self.finished_for(job, &id).await?;
        let outputs = done.ok_or_else(|| not_remembered(&id))?.outputs;
        let file = outputs.into_iter().find(|file| file.name == name);
        let missing = || refused(format!("{id} has no output {name:?}"));
        file.map(|file| file.object).ok_or_else(missing)
    }

    pub(super) async fn list_outputs(
        &self,
        job: &JobSpec,
        id: &JobId,
    ) -> Result<Receipt, Declined> {
        let (outputs, empty_folders) = match self.finished_for(job, id).await? {
            Some(done) => (done.outputs, done.empty_folders),
            None if job.always => Default::default(),
            None => return Err(not_remembered(id)),
        };
        let mut files = Vec::new();
        for file in outputs {
            if !job.always || self.bus.object(&file.object).await?.is_some() {
                let (name, bytes) = (file.name, file.bytes.0);
                files.push(KeptFile { name, bytes });
            }
        }
        Ok(Receipt::Outputs {
            files,
            empty_folders,
        })
    }

    /// A job that runs again in the batch that it names has the place of its first run.
    pub(super) async fn members(
        &self,
        batch: &str,
        (seq, id): (Seq, &JobId),
    ) -> Result<Members, StoreError> {
        let list = |logic: &_, name: &_| {
            views::list_batch(logic, &ListRequest::default(), name)
                .filter(|_| views::has_loaded(logic))
        };
        let listed = self.visitor.with_log(batch, list).await?;
        let earlier = (listed.jobs.into_iter()).take_while(|it| it.place.0 < seq && it.id != *id);
        Ok(Members {
            jobs: Vec::from_iter(earlier.map(|it| (it.place.0, it.id, it.ended.is_some()))),
            forgotten: listed.forgotten.0,
        })
    }

    /// One page of those that follow the place `after`.
    pub(super) async fn list_members(
        &self,
        job: &JobSpec,
        asker: (Seq, &JobId),
        batch: &str,
        after: Seq,
    ) -> Result<Receipt, Declined> {
        if !names_batch(job, batch) {
            return Err(not_among_inputs());
        }
        let Members {
            mut jobs,
            forgotten,
        } = self.members(batch, asker).await?;
        if job.always {
            jobs.retain(|(.., has_ended)| *has_ended);
        } else if forgotten > 0 {
            let why = format!("{forgotten} of the batch's jobs are no longer remembered");
            return Err(refused(why));
        } else if jobs.is_empty() {
            return Err(refused("no earlier job is known in the batch"));
        }
        let rest = &jobs[jobs.partition_point(|(place, ..)| *place <= after)..];
        let page = &rest[..rest.len().min(self.bus.chunk_bytes() / ID_BYTES)];
        let last = page.last().filter(|_| page.len() < rest.len());
        let after = last.map(|(place, ..)| *place);
        let (batch, page) = (batch.to_owned(), page.to_vec());
        let ids = self.visit(move |core| {
            let with_first = |(place, id, _): (Seq, JobId, bool)| {
                let first = views::id_in_log(&core.logic, &batch, place);
                (first.unwrap_or_else(|| id.clone()), id)
            };
            page.into_iter().map(with_first).collect()
        });
        Ok(Receipt::Members {
            ids: ids.await?,
            after,
        })
    }
}

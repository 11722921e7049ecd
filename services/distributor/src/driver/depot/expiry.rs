//! Removing files that are old and that no unfinished job names, and counting what users hold.
//!
//! The stream's own age limit could not do it: it would take the inputs of a job that still waits.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use plimsoll_bus::{FileLimits, Object, Store, StoreError, clock};
use plimsoll_protocol::{JobId, JobSpec, archive_named_by, batch_named_by, output_named_by};
use plimsoll_wire::ContentId;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info};

use super::{
    Depot,
    holdings::Description,
    quotas::{Amount, Holding},
};
use crate::logic::views;

/// How often to look at how full the store is. A full one is swept as often.
const LOOK: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// A write that was refused waits for a sweep only if the last one took less, as even on a busy
/// machine all but a huge store's do. It may wait for two, and a client waits 10 s for room.
const QUICK: Duration = Duration::from_secs(4);
/// An upload is left this long to be completed, and in a crowded store to be named by a job.
const GRACE: Duration = Duration::from_secs(3600);
/// Jobs that are asked of the logic in one visit, and records that are read at once.
const PAGE: usize = 1024;
const READS: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct LastSweep {
    began: Instant,
    took: Duration,
}

impl LastSweep {
    pub(super) fn since(began: Instant) -> Self {
        let took = began.elapsed();
        Self { began, took }
    }
}

pub(super) async fn run(depot: Arc<Depot>) {
    loop {
        let first = !*depot.counted.borrow();
        tokio::select! {
            () = sleep(LOOK) => {}
            () = depot.count_wanted.notified(), if first => {}
        }
        let Ok(limits) = depot.bus.file_limits().await else {
            continue;
        };
        depot.note_use(&limits);
        let mut last = depot.last_sweep.lock().await;
        let pause = match is_crowded(&limits) || depot.quotas().wants_sweep() {
            // Sweeping takes a tenth of the time at most.
            true => 10 * last.took,
            false => (limits.age / 4).min(LONGEST_PAUSE),
        };
        if limits.used == 0 {
            depot.counted.send_replace(true);
        } else if first || last.began.elapsed() >= last.took + pause {
            *last = depot.timed_sweep(&limits).await;
        }
        drop(last);
        if let Err(error) = depot.remove_spent_checkpoints().await {
            debug!("could not remove checkpoints: {error}");
        }
    }
}

/// What the store has beyond half of its bytes, and of its messages.
pub(super) fn surplus(limits: &FileLimits) -> Amount {
    Amount {
        bytes: limits.used.saturating_sub(limits.room / 2),
        messages: limits.messages.saturating_sub(limits.max_messages / 2),
    }
}

/// Inputs then go as soon as their jobs have finished. So do those of a user who has half of what
/// it may hold.
pub(super) fn is_crowded(limits: &FileLimits) -> bool {
    surplus(limits) != Amount::default()
}

/// The job whose output an object is.
pub(super) fn maker(object: &Object) -> Option<&str> {
    object.name.strip_prefix("out/")?.split('/').next()
}

/// An object that is to go, and the message that described it.
pub(super) struct Due {
    pub object: Object,
    pub subject: String,
    pub seq: u64,
}

impl Depot {
    /// Writes that wait together share one sweep.
    pub(super) async fn sweep_if_quick(&self) -> Result<(), StoreError> {
        let asked = Instant::now();
        if let Ok(mut last) = timeout(QUICK, self.last_sweep.lock()).await
            && last.took < QUICK
            && last.began < asked
        {
            *last = self.timed_sweep(&self.bus.file_limits().await?).await;
        }
        Ok(())
    }

    async fn timed_sweep(&self, limits: &FileLimits) -> LastSweep {
        let began = Instant::now();
        match self.sweep(limits).await {
            Ok(0) => {}
            Ok(removed) => info!("removed {removed} files that no job needs"),
            Err(error) => debug!("could not sweep the files: {error}"),
        }
        LastSweep::since(began)
    }

    async fn sweep(&self, limits: &FileLimits) -> Result<usize, StoreError> {
        self.quotas().begin_count();
        // First, so that an upload which is completed meanwhile is seen with its description.
        let mut undescribed = self.chunk_subjects().await?;
        undescribed.keys().for_each(|it| self.quotas().seen(it));
        self.measure_free_room().await?;
        let (mut due, mut present, mut from) = (Vec::new(), HashSet::new(), 1);
        let (all, bundles) = (self.bus.all_objects(), self.consult(views::named_bundles));
        let bundles = bundles.await?;
        // Without the list, any bundle may be a service's.
        let deployed = self.registry.bundles().await.ok();
        while let Some(found) = self.bus.read_matching(Store::Files, &all, from).await? {
            from = found.seq + 1;
            let age = clock::wall().since(found.time);
            let Some(object) = Object::decode(&found.payload) else {
                if age > limits.age {
                    self.bus.purge(Store::Files, &found.subject).await?;
                }
                continue;
            };
            let (chunks, description) = (
                self.bus.chunks_of(&object.nuid),
                Description::renewal(&found),
            );
            let user = description.chunks.as_ref().map(|it| it.user.clone());
            self.count(&description, &chunks, undescribed.remove(&chunks))
                .await?;
            present.insert(object.nuid.clone());
            if self.note_checkpoint(&object) {
                continue;
            }
            let is_shared = ContentId::named_by(&object.name).is_some();
            let named = match &deployed {
                Some(all) if all.contains(&object.name) => Some(clock::wall()),
                None if is_shared => continue,
                _ => bundles.last_named(&object.name),
            };
            if is_shared && named > Some(found.time) && age > GRACE.min(limits.age / 4) {
                // So that the next leader knows too. In a full store it fails, and is tried again.
                let _ = self.store_description(description).await;
            }
            let age = named.map_or(age, |time| age.min(clock::wall().since(time)));
            let was_used = !is_shared && named.is_none() && self.used().contains(&object.nuid);
            // A result that was not delivered is never given up for room: better that a new job fails,
            // and says why.
            let spent = maker(&object).is_none() && (age > GRACE || was_used);
            let is_short = is_crowded(limits) || user.is_some_and(|u| self.quotas().is_crowded(&u));
            if age > limits.age || (spent && is_short) {
                due.push(Due {
                    object,
                    subject: found.subject.to_string(),
                    seq: found.seq,
                });
            }
        }
        self.used().retain(|nuid| present.contains(nuid));

        for (subject, chunks) in &undescribed {
            let last = self.bus.read_last(Store::Files, subject).await?;
            let Some(last) = last else { continue };
            if clock::wall().since(last.time) > GRACE.min(limits.age) {
                self.purge_chunks(subject, *chunks).await?;
            } else if let Some(holding) = Holding::of(&last) {
                self.quotas().found(subject, holding);
            }
        }
        self.quotas().end_count();
        self.counted.send_replace(true);
        self.spare_the_needed(&mut due).await?;
        let mut removed = 0;
        for due in &due {
            removed += usize::from(self.remove_unless_renewed(due).await?);
        }
        Ok(removed)
    }

    /// Someone may have renewed it since it was read, or stored a new file under its name.
    pub(super) async fn remove_unless_renewed(&self, due: &Due) -> Result<bool, StoreError> {
        let last = self.bus.read_last(Store::Files, &due.subject).await?;
        let is_same = last.is_some_and(|last| last.seq == due.seq);
        if is_same {
            self.remove(&due.object).await?;
        }
        Ok(is_same)
    }

    /// Counts a user's object, given how many chunks it has.
    async fn count(
        &self,
        description: &Description,
        chunks: &str,
        listed: Option<u64>,
    ) -> Result<(), StoreError> {
        if let Some(holding) = description.holding() {
            self.quotas().found(&description.subject, holding);
        }
        let held = match description.chunks.clone().zip(listed) {
            // Some were added after it was described.
            Some((held, listed)) if listed > held.amount.messages => {
                let last = self.bus.read_last(Store::Files, chunks).await?;
                last.as_ref().and_then(Holding::of).or(Some(held))
            }
            described => described.map(|(held, _)| held),
        };
        if let Some(held) = held {
            self.quotas().found(chunks, held);
        }
        Ok(())
    }

    /// Each with the number of its messages. NATS lists 100,000 at a time.
    async fn chunk_subjects(&self) -> Result<HashMap<String, u64>, StoreError> {
        #[derive(Deserialize)]
        struct Info {
            #[serde(default)]
            total: usize,
            state: State,
        }
        #[derive(Deserialize)]
        struct State {
            #[serde(default)]
            subjects: HashMap<String, u64>,
        }
        let api = format!("STREAM.INFO.{}", Store::Files.stream(self.bus.namespace()));
        let (mut all, mut offset) = (HashMap::new(), 0);
        loop {
            let page = json!({"subjects_filter": self.bus.chunks_of("*"), "offset": offset});
            let Info { total, state } = self.bus.api(&api, page).await?;
            offset += state.subjects.len();
            let is_last = state.subjects.is_empty() || offset >= total;
            all.extend(state.subjects);
            if is_last {
                return Ok(all);
            }
        }
    }

    /// Takes out and returns those that an unfinished job names. A job moves from the jobs stream to
    /// the queue, so it is sought in that order.
    pub(super) async fn spare_the_needed(
        &self,
        due: &mut Vec<Due>,
    ) -> Result<Vec<Due>, StoreError> {
        if due.is_empty() {
            return Ok(Vec::new());
        }
        let objects = || due.iter().map(|due| &due.object);
        let mut names: HashSet<_> = objects().map(|object| object.name.clone()).collect();
        let mut makers: HashSet<_> = objects().filter_map(maker).map(String::from).collect();
        let mut batches = HashSet::new();
        let mut spare = |job: &JobSpec| {
            for source in job.sources() {
                batches.extend(batch_named_by(source).map(String::from));
                match output_named_by(source) {
                    Some((id, _)) => makers.remove(id.as_str()),
                    None => names.remove(archive_named_by(source).unwrap_or(source)),
                };
            }
        };
        let last = self.bus.extent(Store::Jobs).await?;
        let mut from = 1;
        while from <= last.last_seq
            && let Some(found) = self.bus.read_from(Store::Jobs, from).await?
        {
            JobSpec::parse(&found.payload).iter().for_each(&mut spare);
            from = found.seq + 1;
        }
        from = 0;
        loop {
            let page = self.consult(move |logic| views::unfinished(logic, from, PAGE));
            let (page, mut stored) = (page.await?, Vec::new());
            for (seq, spec) in &page {
                match spec {
                    Some(spec) => spare(spec),
                    None => stored.push(*seq),
                }
                from = seq + 1;
            }
            let records = stream::iter(stored).map(|seq| self.stored_record(seq));
            let mut records = records.buffer_unordered(READS);
            while let Some(record) = records.try_next().await? {
                record.iter().filter_map(|r| r.spec()).for_each(&mut spare);
            }
            if page.len() < PAGE {
                break;
            }
        }
        if !batches.is_empty() {
            let ids = Vec::from_iter(makers.iter().filter_map(|id| id.parse::<JobId>().ok()));
            let read = |id| async move { self.finished(&id).await.map(|done| (id, done)) };
            let mut ends = stream::iter(ids).map(read).buffer_unordered(READS);
            while let Some((id, done)) = ends.try_next().await? {
                if (done.and_then(|done| done.batch)).is_some_and(|name| batches.contains(&name)) {
                    makers.remove(id.as_str());
                }
            }
        }
        let is_needed = |Due { object, .. }: &mut Due| {
            !names.contains(&object.name) || maker(object).is_some_and(|id| !makers.contains(id))
        };
        Ok(due.extract_if(.., is_needed).collect())
    }
}

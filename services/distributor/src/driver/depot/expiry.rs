//! Removing files that are old and that no unfinished job names.
//!
//! The stream's own age limit could not do it: it would take the inputs of a job that still waits.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use plimsoll_bus::{FileLimits, Object, Store, StoreError, clock};
use plimsoll_protocol::{JobSpec, output_named_by};
use plimsoll_wire::ContentId;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::{debug, info};

use super::Depot;
use crate::logic::views;

/// How often to look at how full the store is. A full one is swept as often.
const LOOK: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// Above this share of the store, inputs go as soon as their jobs have finished.
const CROWDED: f64 = 0.5;
/// An upload is left this long to be completed, and in a crowded store to be named by a job.
const GRACE: Duration = Duration::from_secs(3600);
/// Jobs that are asked of the logic in one visit, and records that are read at once.
const PAGE: usize = 1024;
const READS: usize = 8;

pub(super) async fn run(depot: Arc<Depot>) {
    let (mut swept, mut took) = (Instant::now(), Duration::ZERO);
    let mut first = true;
    loop {
        sleep(LOOK).await;
        let Ok(limits) = depot.bus.file_limits().await else {
            continue;
        };
        let pause = match is_crowded(&limits) {
            // Sweeping takes a tenth of the time at most.
            true => 10 * took,
            false => (limits.age / 4).min(LONGEST_PAUSE),
        };
        if limits.used > 0 && (first || swept.elapsed() >= pause) {
            let began = Instant::now();
            match depot.sweep(&limits).await {
                Ok(0) => {}
                Ok(removed) => info!("removed {removed} files that no job needs"),
                Err(error) => debug!("could not sweep the files: {error}"),
            }
            (swept, took, first) = (Instant::now(), began.elapsed(), false);
        }
    }
}

fn is_crowded(limits: &FileLimits) -> bool {
    limits.used as f64 > CROWDED * limits.room as f64
}

/// The job whose output an object is.
fn maker(object: &Object) -> Option<&str> {
    object.name.strip_prefix("out/")?.split('/').next()
}

/// An object that is to go, and the message that described it.
struct Due {
    object: Object,
    subject: String,
    seq: u64,
}

impl Depot {
    async fn sweep(&self, limits: &FileLimits) -> Result<usize, StoreError> {
        // First, so that an upload which is completed meanwhile is seen with its description.
        let mut undescribed = self.chunk_subjects().await?;
        let (mut due, mut present, mut from) = (Vec::new(), HashSet::new(), 1);
        let (all, bundles) = (self.bus.all_objects(), self.consult(views::named_bundles));
        let bundles = bundles.await?;
        while let Some(found) = self.bus.read_matching(Store::Files, &all, from).await? {
            from = found.seq + 1;
            let age = clock::wall().since(found.time);
            let Some(object) = Object::decode(&found.payload) else {
                if age > limits.age {
                    self.bus.purge(Store::Files, &found.subject).await?;
                }
                continue;
            };
            undescribed.remove(&self.bus.chunks_of(&object.nuid));
            present.insert(object.nuid.clone());
            let named = bundles.last_named(&object.name);
            let is_shared = ContentId::named_by(&object.name).is_some();
            if is_shared && named > Some(found.time) && age > GRACE.min(limits.age / 4) {
                // So that the next leader knows too. In a full store it fails, and is tried again.
                let _ = self.bus.seal(&object).await;
            }
            let age = named.map_or(age, |time| age.min(clock::wall().since(time)));
            let was_used = !is_shared && named.is_none() && self.used().contains(&object.nuid);
            // A result is never given up for room: better that a new job fails, and says why.
            let spent = maker(&object).is_none() && (age > GRACE || was_used);
            if age > limits.age || (spent && is_crowded(limits)) {
                due.push(Due {
                    object,
                    subject: found.subject.to_string(),
                    seq: found.seq,
                });
            }
        }
        self.used().retain(|nuid| present.contains(nuid));

        for subject in undescribed.keys() {
            let last = self.bus.read_last(Store::Files, subject).await?;
            if last.is_some_and(|last| clock::wall().since(last.time) > GRACE.min(limits.age)) {
                self.bus.purge(Store::Files, subject).await?;
            }
        }
        if due.is_empty() {
            return Ok(0);
        }
        self.spare_the_needed(&mut due).await?;
        let mut removed = 0;
        for due in &due {
            // Someone may have renewed it since, or stored a new file under its name.
            let last = self.bus.read_last(Store::Files, &due.subject).await?;
            if last.is_some_and(|last| last.seq == due.seq) {
                self.bus.remove_object(&due.object).await?;
                removed += 1;
            }
        }
        Ok(removed)
    }

    /// NATS lists the first 100,000. The others have their turn when those are gone.
    async fn chunk_subjects(&self) -> Result<HashMap<String, u64>, StoreError> {
        #[derive(Deserialize)]
        struct Info {
            state: State,
        }
        #[derive(Deserialize)]
        struct State {
            #[serde(default)]
            subjects: HashMap<String, u64>,
        }
        let api = format!("STREAM.INFO.{}", Store::Files.stream(self.bus.namespace()));
        let filter = json!({"subjects_filter": self.bus.chunks_of("*")});
        Ok(self.bus.api::<Info>(&api, filter).await?.state.subjects)
    }

    /// A job moves from the jobs stream to the queue, so it is sought in that order.
    async fn spare_the_needed(&self, due: &mut Vec<Due>) -> Result<(), StoreError> {
        let objects = || due.iter().map(|due| &due.object);
        let mut names: HashSet<_> = objects().map(|object| object.name.clone()).collect();
        let mut makers: HashSet<_> = objects().filter_map(maker).map(String::from).collect();
        let mut spare = |job: &JobSpec| {
            for source in job.sources() {
                match output_named_by(source) {
                    Some((id, _)) => makers.remove(id.as_str()),
                    None => names.remove(source),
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
        due.retain(|Due { object, .. }| {
            names.contains(&object.name) && maker(object).is_none_or(|id| makers.contains(id))
        });
        Ok(())
    }
}

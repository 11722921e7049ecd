//! Submits many jobs, and checks that each of them succeeds once.

use std::{
    collections::{HashMap, HashSet},
    time::Instant,
};

use async_nats::Subscriber;
use futures_util::StreamExt;
use plimsoll_protocol::{Command, JobSpec};
use plimsoll_tests::{Cluster, within};

pub(crate) fn job(words: &[&str]) -> JobSpec {
    JobSpec::new(Command::argv(words.iter().copied()))
}

pub(crate) async fn submit(cluster: &Cluster, job: &JobSpec, count: usize) {
    let jobs = std::iter::repeat_n(job.clone(), count);
    let mut submissions = cluster.client().submit_all(jobs);
    while let Some(id) = submissions.next().await {
        id.unwrap();
    }
}

/// The `finished` events from now on.
pub(crate) struct Results {
    events: Subscriber,
    seen: HashSet<u64>,
    /// How many each node has finished.
    pub(crate) nodes: HashMap<String, usize>,
}

impl Results {
    pub(crate) async fn listen(cluster: &Cluster) -> Self {
        let subject = format!("{}.events.job.*.finished", cluster.namespace());
        let events = cluster.subscribe(subject).await;
        Self {
            events,
            seen: HashSet::new(),
            nodes: HashMap::new(),
        }
    }

    /// Waits until `count` more jobs have succeeded.
    pub(crate) async fn take(&mut self, count: usize) {
        #[derive(serde::Deserialize)]
        struct Finished<'a> {
            seq: u64,
            state: &'a str,
            node: &'a str,
        }
        for _ in 0..count {
            let event = within("a job to finish", self.events.next()).await.unwrap();
            let done: Finished = serde_json::from_slice(&event.payload).unwrap();
            assert!(done.state == "succeeded" && self.seen.insert(done.seq));
            *self.nodes.entry(done.node.into()).or_default() += 1;
        }
    }

    /// Jobs a second, from the first submit to the last `finished`.
    pub(crate) async fn rate(&mut self, cluster: &Cluster, job: &JobSpec, count: usize) -> f64 {
        let began = Instant::now();
        tokio::join!(submit(cluster, job, count), self.take(count));
        count as f64 / began.elapsed().as_secs_f64()
    }
}

//! What one careless or hostile client can do, while another sends a steady flow of small jobs.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use async_nats::{Client, Request};
use futures_util::{StreamExt, stream};
use plimsoll_protocol::Namespace;
use serde_json::{Value, json};
use tokio::{runtime, task::spawn_blocking, time::sleep};

use crate::{Cluster, until, until_some};

const BETWEEN_JOBS: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy)]
pub enum Hostility {
    /// So many jobs that each follow the one before.
    Chain(usize),
    /// So many jobs that each follow the same so many.
    FanIn(usize, usize),
    /// A job of 9 MiB.
    HugeJob,
    /// 20,000 waits of an hour, whose client then disconnects.
    AbandonedWaits,
    /// A program name of 120 KB, to be sought in a `PATH` of 120,000 colons.
    LongSearch,
}

impl Hostility {
    /// A cluster of one node, whose NATS carries messages of 16 MiB.
    pub async fn target() -> Cluster {
        let config = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&config, "max_payload: 16MB").unwrap();
        let flags = ["--config", config.path().to_str().unwrap()];
        let builder = Cluster::builder().nodes(1).flags("nats", &flags);
        builder.start().await
    }

    /// Does it from a thread and a connection of its own, and returns once the cluster has dealt
    /// with it. Each `round` has other ids.
    pub async fn commit(self, cluster: &Cluster, round: usize) {
        let url = cluster.url();
        let act = move || {
            let runtime = runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                let nats = async_nats::connect(url).await.unwrap();
                self.act(&nats, round).await;
            });
        };
        spawn_blocking(act).await.unwrap();
    }

    async fn act(self, nats: &Client, round: usize) {
        match self {
            Self::Chain(length) => {
                let id = |n| format!("link-{round}-{n}");
                let link = |n: usize| stuck(id(n), json!(Vec::from_iter(n.checked_sub(1).map(id))));
                submit(nats, (0..length).map(link)).await;
                until_state(nats, &id(length - 1), "queued").await;
            }
            Self::FanIn(followers, sources) => {
                let ids = Vec::from_iter((0..sources).map(|n| format!("s{round}-{n}")));
                submit(nats, ids.iter().map(|id| stuck(id.clone(), json!([])))).await;
                let id = |n| format!("follower-{round}-{n}");
                submit(nats, (0..followers).map(|n| stuck(id(n), json!(ids)))).await;
                until_state(nats, &id(followers - 1), "queued").await;
            }
            Self::HugeJob => {
                let job = format!(
                    r#"{{"command": "cat", "stdin": "{}"}}"#,
                    "x".repeat(9 << 20)
                );
                let seq = &ask(nats, Namespace::default().submit(), job).await.unwrap()["seq"];
                until_state(nats, &format!("j{seq}"), "rejected").await;
            }
            Self::AbandonedWaits => {
                let id = format!("awaited-{round}");
                submit(nats, [stuck(id.clone(), json!([]))].into_iter()).await;
                until_state(nats, &id, "queued").await;
                let (subject, inbox) = (Namespace::default().api("job.wait"), nats.new_inbox());
                let wait = json!({"id": id, "timeout": "1h"}).to_string();
                for n in 0..20_000 {
                    let (reply, wait) = (format!("{inbox}.{n}"), wait.clone().into());
                    let sent = nats.publish_with_reply(subject.clone(), reply, wait);
                    sent.await.unwrap();
                }
                // A client's queries start in their order, so this one tells that the waits have.
                let status = async || {
                    let request = Request::new().inbox(format!("{inbox}.last"));
                    nats.send_request(Namespace::default().api("status"), request)
                        .await
                        .ok()
                };
                until_some("an answer to `status`", status).await;
            }
            Self::LongSearch => {
                let (id, path) = (format!("search-{round}"), ":".repeat(120_000));
                let job =
                    json!({"id": id, "command": ["x".repeat(120_000)], "env": {"PATH": path}});
                submit(nats, [job].into_iter()).await;
                until_state(nats, &id, "failed").await;
            }
        }
    }
}

/// A job that waits for ever, since no node has its label.
fn stuck(id: String, after: Value) -> Value {
    json!({"id": id, "command": ["true"], "requires": {"absent": "yes"}, "after": after})
}

async fn ask(nats: &Client, subject: String, request: String) -> Option<Value> {
    let reply = nats.request(subject, request.into()).await.ok()?;
    serde_json::from_slice(&reply.payload).ok()
}

async fn submit(nats: &Client, jobs: impl Iterator<Item = Value>) {
    let submit = |job: Value| ask(nats, Namespace::default().submit(), job.to_string());
    // Unconstrained, or a job that yields would be overtaken by one that follows it.
    let sent = stream::iter(jobs).map(|job| tokio::task::unconstrained(submit(job)));
    let check = async |reply: Option<Value>| assert!(reply.unwrap()["error"].is_null());
    sent.buffered(64).for_each(check).await;
}

async fn until_state(nats: &Client, id: &str, state: &str) {
    let get = || {
        ask(
            nats,
            Namespace::default().api("job.get"),
            json!({"id": id}).to_string(),
        )
    };
    let has_it = async || get().await.is_some_and(|job| job["state"] == state);
    until(&format!("{id} to be {state}"), has_it).await;
}

impl Cluster {
    /// Runs small jobs, one after another, until `other` is done. Returns the seconds that each
    /// took, and panics if one fails or restarts.
    pub async fn steady_flow(&self, other: impl Future<Output = ()>) -> Vec<f64> {
        let (mut seconds, is_over) = (Vec::new(), Cell::new(false));
        let flow = async {
            while !is_over.get() {
                sleep(BETWEEN_JOBS).await;
                let began = Instant::now();
                let id = self.submit(json!({"command": ["true"]})).await;
                let job = self
                    .query("job.wait", json!({"id": id, "timeout": "1m"}))
                    .await;
                seconds.push(began.elapsed().as_secs_f64());
                assert!(job["state"] == "succeeded" && job["attempts"] == 1, "{job}");
            }
        };
        tokio::join!(flow, async {
            other.await;
            is_over.set(true);
        });
        seconds
    }
}

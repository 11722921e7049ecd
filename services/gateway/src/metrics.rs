//! `/metrics` for Prometheus, and `/healthz` for load balancers.

use std::{
    collections::BTreeMap,
    fmt::Display,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use plimsoll_protocol::api::{
    Capacity, Counters, FinishedCounts, Gpu, Histogram, Node, Queue, Status, Trouble,
};
use plimsoll_wire::Tally;
use serde_json::json;

use crate::{
    Gateway, Shared,
    console::refuse_strangers,
    problem::{Problem, reply},
    routes::Visit,
};

/// A part that takes longer counts as down, well within Prometheus's usual 10 s.
const ANSWER: Duration = Duration::from_secs(4);
/// The bounds of this gateway's histograms, from a warm call to `--max-wait`.
const BOUNDS: [f64; 16] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0,
];

/// This gateway's calls, by service.
#[derive(Default)]
pub(crate) struct Calls(Mutex<Counts>);

type Counts = BTreeMap<String, Answered>;

#[derive(Clone)]
struct Answered {
    codes: BTreeMap<u16, u64>,
    took: Tally,
}

impl Calls {
    pub(crate) fn count(&self, service: &str, status: StatusCode, elapsed: Duration) {
        let mut counts = self.counts();
        let its = match counts.get_mut(service) {
            Some(its) => its,
            None => counts.entry(service.into()).or_insert(Answered {
                codes: BTreeMap::new(),
                took: Tally::new(&BOUNDS),
            }),
        };
        *its.codes.entry(status.as_u16()).or_default() += 1;
        its.took.add(elapsed);
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn routes() -> Router<Arc<Gateway>> {
    let routes = Router::new().route("/healthz", get(health));
    routes.route("/metrics", get(metrics))
}

/// Asks nothing of the other services: their trouble is no reason to prefer another gateway.
async fn health(State(gateway): Shared) -> Result<Response, Problem> {
    gateway.client().map(|_| reply(&json!({"status": "ok"})))
}

/// A query's answer, if it comes soon.
pub(crate) async fn soon<T, E>(query: impl Future<Output = Result<T, E>>) -> Option<T> {
    tokio::time::timeout(ANSWER, query).await.ok()?.ok()
}

async fn metrics(
    Visit {
        gateway, caller, ..
    }: Visit,
) -> Result<Response, Problem> {
    refuse_strangers(&caller)?;
    let client = gateway.client().ok();
    let (status, queue, counters, nodes, troubles) = match client {
        Some(client) => tokio::join!(
            soon(client.status()),
            soon(client.queue()),
            soon(client.counters()),
            soon(client.nodes()),
            soon(client.troubles())
        ),
        None => Default::default(),
    };
    let mut page = Page::default();
    page.gauge("up", "Whether a part of the cluster answers this gateway");
    page.sample(&[("part", &"nats")], u8::from(client.is_some()));
    page.sample(&[("part", &"distributor")], u8::from(status.is_some()));
    page.sample(&[("part", &"monitor")], u8::from(nodes.is_some()));
    // What is unknown is left out: a zero would be a false figure.
    status.inspect(|status| page.status(status));
    queue.inspect(|queue| page.queue(queue));
    counters.inspect(|counters| page.counters(counters));
    nodes.inspect(|nodes| page.nodes(nodes));
    troubles.inspect(|troubles| page.troubles(troubles));
    page.own(&gateway);
    let media_type = "text/plain; version=0.0.4; charset=utf-8";
    Ok(([(header::CONTENT_TYPE, media_type)], page.text).into_response())
}

type Labels<'a> = [(&'a str, &'a dyn Display)];

#[derive(Default)]
struct Page {
    text: String,
    /// The name of the samples that follow.
    name: String,
}

impl Page {
    fn family(&mut self, of: &str, name: &str, help: &str) -> &mut Self {
        self.name = format!("plimsoll_{name}");
        self.text += &format!("# HELP {0} {help}.\n# TYPE {0} {of}\n", self.name);
        self
    }

    fn gauge(&mut self, name: &str, help: &str) -> &mut Self {
        self.family("gauge", name, help)
    }

    fn counter(&mut self, name: &str, help: &str) -> &mut Self {
        self.family("counter", &format!("{name}_total"), help)
    }

    fn sample(&mut self, labels: &Labels, value: impl Display) {
        self.text += &self.name;
        for (index, (name, text)) in labels.iter().enumerate() {
            let text = text.to_string().replace('\\', r"\\");
            let text = text.replace('"', "\\\"").replace('\n', r"\n");
            self.text += &format!("{}{name}=\"{text}\"", if index == 0 { '{' } else { ',' });
        }
        self.text += &format!("{} {value}\n", if labels.is_empty() { "" } else { "}" });
    }

    fn status(&mut self, status: &Status) {
        self.gauge("jobs", "Unfinished jobs");
        self.sample(&[("state", &"queued")], status.queued);
        self.sample(&[("state", &"running")], status.running);
        self.gauge("nodes", "Nodes that are present");
        self.sample(&[], status.nodes);
        self.gauge("queue_full", "Whether new jobs wait in the submit buffer");
        self.sample(&[], u8::from(status.full));
    }

    fn troubles(&mut self, troubles: &[Trouble]) {
        self.gauge(
            "troubles",
            "Requests to NATS that keep failing, and recent losses",
        );
        for (state, mended) in [("failing", false), ("mended", true)] {
            let count = troubles.iter().filter(|t| t.mended == mended).count();
            self.sample(&[("state", &state)], count);
        }
        self.gauge("trouble_seconds", "Since each of them began");
        for Trouble {
            process,
            what,
            seconds,
            ..
        } in troubles
        {
            self.sample(&[("process", process), ("what", what)], seconds);
        }
    }

    fn queue(&mut self, queue: &Queue) {
        self.gauge("kind_jobs_running", "Running jobs of the largest kinds");
        for kind in &queue.kinds {
            self.sample(&[("kind", &kind.kind)], kind.running);
        }
        self.gauge("kind_jobs_queued", "Why jobs of the largest kinds wait");
        for kind in &queue.kinds {
            let mut reasons = BTreeMap::<_, u64>::new();
            for group in &kind.waiting {
                *reasons.entry(group.reason).or_default() += group.jobs;
            }
            for (reason, jobs) in reasons {
                self.sample(&[("kind", &kind.kind), ("reason", &reason)], jobs);
            }
        }
    }

    fn counters(&mut self, counters: &Counters) {
        self.counter("placements", "Attempts that were given to a node");
        self.sample(&[], counters.placements);
        self.counter("evictions", "Attempts that were stopped to relieve a node");
        self.sample(&[], counters.evictions);
        self.counter("retransmissions", "Orders that were sent to a node again");
        self.sample(&[], counters.retransmissions);
        self.counter("jobs_finished", "Jobs by their outcome");
        self.outcomes(&[], counters.finished);
        let help = "From submission to the first start";
        self.family("histogram", "job_waiting_seconds", help);
        self.histogram(&[], &counters.waiting_seconds);

        self.counter(
            "service_jobs_finished",
            "A service's jobs and calls, by their outcome",
        );
        for (service, its) in &counters.services {
            self.outcomes(&[("service", service)], its.finished);
        }
        let help = "From the submission of a service's job or call to its outcome";
        self.family("histogram", "service_job_seconds", help);
        for (service, its) in &counters.services {
            self.histogram(&[("service", service)], &its.seconds);
        }
    }

    fn outcomes(&mut self, labels: &Labels, finished: FinishedCounts) {
        for (state, count) in [
            ("succeeded", finished.succeeded),
            ("failed", finished.failed),
            ("cancelled", finished.cancelled),
            ("timed_out", finished.timed_out),
        ] {
            self.sample(&[labels, &[("state", &state)]].concat(), count);
        }
    }

    fn histogram(&mut self, labels: &Labels, histogram: &Histogram) {
        let family = self.name.clone();
        self.name = format!("{family}_bucket");
        for bucket in &histogram.buckets {
            self.sample(&[labels, &[("le", &bucket.le)]].concat(), bucket.count);
        }
        self.sample(&[labels, &[("le", &"+Inf")]].concat(), histogram.count);
        self.name = format!("{family}_sum");
        self.sample(labels, histogram.sum);
        self.name = format!("{family}_count");
        self.sample(labels, histogram.count);
        self.name = family;
    }

    fn nodes(&mut self, nodes: &[Node]) {
        self.gauge("node_state", "1 for the state that a node is in");
        for node in nodes {
            self.sample(&[("node", &node.name), ("state", &node.state)], 1);
        }
        let mut each = |name: &str, help, read: fn(&Node) -> f64| {
            self.gauge(&format!("node_{name}"), help);
            for node in nodes {
                self.sample(&[("node", &node.name)], read(node));
            }
        };
        each("jobs", "Running jobs", |n| n.jobs as f64);
        each("cpus", "CPUs on offer", |n| n.cpus.total);
        each("cpus_used", "CPUs in use", |n| n.cpus.used);
        each("memory_bytes", "Memory on offer", |n| {
            n.memory.total.0 as f64
        });
        each("memory_used_bytes", "Memory in use", |n| {
            n.memory.used.0 as f64
        });
        each("disk_bytes", "Disk on offer", |n| n.disk.total.0 as f64);
        each("disk_used_bytes", "Disk in use", |n| n.disk.used.0 as f64);
        self.workers(nodes);
        self.resources(nodes);
        self.gpus(nodes);
    }

    fn resources(&mut self, nodes: &[Node]) {
        let mut each = |name, help, read: fn(&Capacity<u32>) -> u32| {
            self.gauge(name, help);
            for node in nodes {
                for (resource, count) in &node.resources {
                    self.sample(&[("node", &node.name), ("resource", resource)], read(count));
                }
            }
        };
        each("node_resources", "Counted resources on offer", |c| c.total);
        each("node_resources_used", "Those that are held", |c| c.used);
    }

    fn gpus(&mut self, nodes: &[Node]) {
        let mut each = |name: &str, help, read: fn(&Gpu) -> f64| {
            self.gauge(&format!("node_gpu_{name}"), help);
            for node in nodes {
                for gpu @ Gpu { unit, model, .. } in &node.gpus {
                    let node = &node.name;
                    self.sample(
                        &[("node", node), ("gpu", unit), ("model", model)],
                        read(gpu),
                    );
                }
            }
        };
        each("memory_bytes", "A GPU's memory", |g| {
            g.memory.total.0 as f64
        });
        each("memory_used_bytes", "Its memory in use", |g| {
            g.memory.used.0 as f64
        });
        each(
            "busy_ratio",
            "The share of time in which it computes",
            |g| g.busy,
        );
    }

    fn workers(&mut self, nodes: &[Node]) {
        let nodes = nodes
            .iter()
            .filter_map(|n| Some((&n.name, n.workers.as_ref()?)));
        self.gauge("node_workers", "Workers, by what they are doing");
        for (node, its) in nodes.clone() {
            for (state, count) in [
                ("starting", its.starting),
                ("busy", its.busy),
                ("idle", its.idle),
            ] {
                self.sample(&[("node", node), ("state", &state)], count);
            }
        }
        self.gauge(
            "node_idle_worker_memory_bytes",
            "Memory that any job may take from workers",
        );
        for (node, its) in nodes.clone() {
            self.sample(&[("node", node)], its.idle_memory.0);
        }
        self.counter(
            "node_worker_starts",
            "Workers that the node's agent has started",
        );
        for (node, its) in nodes {
            self.sample(&[("node", node)], its.starts);
        }
    }

    fn own(&mut self, gateway: &Gateway) {
        self.gauge("gateway_calls_waiting", "Calls that wait at this gateway");
        self.sample(&[], gateway.waiting.count());
        self.counter("gateway_calls", "Calls that this gateway answered");
        // A copy, so that no call waits while the page is written.
        let counts = gateway.calls.counts().clone();
        for (service, its) in &counts {
            for (code, calls) in &its.codes {
                self.sample(&[("service", service), ("code", code)], calls);
            }
        }
        let help = "From a call's headers to those of this gateway's answer";
        self.family("histogram", "gateway_call_seconds", help);
        for (service, its) in &counts {
            self.histogram(&[("service", service)], &its.took.describe());
        }
    }
}

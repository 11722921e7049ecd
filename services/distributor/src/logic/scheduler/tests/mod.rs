//! The scheduler alone, with made-up facts. Jobs are numbered from 1, and `"3@a"` is job 3 on node a.

mod caches;
mod checks;
mod moves;
mod order;
mod owners;
mod resources;
mod urgent;
mod warm;

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_protocol::{Command, Counts, JobSpec, NodeName, Resource, Size, Timestamp};
use plimsoll_wire::{AttemptId, ClassId, Gauge, Offer, Resources, Seq, SourceId};

use super::Capped;
use super::{
    Facts, Scheduler,
    checks::{Candidate, Refusal},
    waiting::Waiting,
};
use crate::logic::model::{
    Amount, Body, ClassKey, Closed, Forecast, KindName, Machine, PerResource,
};

const GB: u64 = 1 << 30;
/// Seconds that a worker takes to start.
const START: f64 = 1.0;

#[derive(Default)]
struct FakeNode {
    offer: Offer,
    gauge: Gauge,
    closed: Option<Closed>,
    window: Option<usize>,
    /// For the kind "failing".
    backs_off_until: Option<Moment>,
}

#[derive(Default)]
struct FakeFacts {
    now: Moment,
    nodes: BTreeMap<NodeName, FakeNode>,
    round_trip: Duration,
    is_congested: bool,
    pools: Counts,
    /// Of every job.
    sources: Vec<SourceId>,
}

impl Facts for FakeFacts {
    fn now(&self) -> Moment {
        self.now
    }

    fn machine(&self, name: &NodeName) -> Machine<'_> {
        let FakeNode { offer, gauge, .. } = &self.nodes[name];
        let pools = &self.pools;
        Machine {
            offer,
            gauge,
            pools,
        }
    }

    fn pools(&self) -> &Counts {
        &self.pools
    }

    /// A job uses what it declares. Its kind's name says what else is known of it.
    fn forecast(&self, key: &ClassKey, _: Machine) -> Forecast {
        let mut job = Forecast::default();
        job.demand.amounts = PerResource::from_fn(|r| Amount::exactly(key.floor(r)));
        match &*key.kind.name {
            "quick" => job.seconds = Some(0.1),
            "slow" => job.seconds = Some(100.0),
            new if new.starts_with("new") => job.demand.guessed = key.floor(Resource::Memory),
            _ => {}
        }
        (job.urgent, job.pool) = (key.urgent, key.served_by());
        job.start_seconds = key.pool.and(job.seconds).map(|_| START);
        job
    }

    fn sources(&self, _: Seq) -> Vec<SourceId> {
        self.sources.clone()
    }

    fn closed(&self, name: &NodeName) -> Option<Closed> {
        self.nodes[name].closed
    }

    fn is_restricted(&self, name: &NodeName) -> bool {
        matches!(self.closed(name), Some(Closed::Restricted(_)))
    }

    fn backs_off_until(&self, kind: &str, name: &NodeName) -> Option<Moment> {
        self.nodes[name]
            .backs_off_until
            .filter(|_| kind == "failing")
    }

    fn window(&self, name: &NodeName) -> usize {
        self.nodes[name].window.unwrap_or(usize::MAX)
    }

    fn round_trip(&self, _: &NodeName) -> Duration {
        self.round_trip
    }

    fn is_congested(&self) -> bool {
        self.is_congested
    }
}

fn name(name: &str) -> NodeName {
    name.parse().unwrap()
}

fn attempt(seq: Seq) -> AttemptId {
    AttemptId(seq, 1)
}

/// A job that needs this much memory, and nothing else.
fn job(kind: &str, gigabytes: u64) -> ClassKey {
    job_with(kind, |body| {
        Arc::make_mut(&mut body.job).needs.memory = Some(Size(gigabytes * GB));
    })
}

fn body(kind: &str) -> Body {
    let (spec, kind) = (JobSpec::new(Command::argv(["true"])), KindName::plain(kind));
    Body::new(spec, Default::default(), kind, Timestamp::default(), 0)
}

fn job_with(kind: &str, edit: impl FnOnce(&mut Body)) -> ClassKey {
    let mut body = body(kind);
    edit(&mut body);
    ClassKey::of(&body)
}

fn preferred(mut job: ClassKey) -> ClassKey {
    job.priority = 1;
    job
}

fn on_gpu(mut job: ClassKey) -> ClassKey {
    job.constraints.requires.insert("gpu".into(), "yes".into());
    job
}

impl FakeNode {
    fn add_gpu(&mut self) {
        self.offer.labels.insert("gpu".into(), "yes".into());
    }
}

#[derive(Default)]
struct Fixture {
    scheduler: Scheduler,
    facts: FakeFacts,
    changed: Vec<NodeName>,
    classes: BTreeMap<Seq, ClassId>,
    placed: BTreeMap<Seq, NodeName>,
    /// What the last pass asked back.
    recalls: Vec<(NodeName, AttemptId)>,
}

impl Fixture {
    fn with_nodes(nodes: &[(&str, u64)]) -> Self {
        let mut fixture = Self::default();
        for (node, gigabytes) in nodes {
            fixture.add_node(node, *gigabytes);
        }
        fixture
    }

    /// A node whose jobs may take all of its memory.
    fn add_node(&mut self, node: &str, gigabytes: u64) -> &mut FakeNode {
        self.scheduler.add_node(&name(node));
        let node = self.node(node);
        (node.offer.watermarks.pause, node.offer.watermarks.overload) = (1.0, 1.0);
        node.offer.level = plimsoll_wire::LEVEL;
        node.gauge.total = Resources {
            cpus: 64.0,
            memory: gigabytes * GB,
            disk: GB,
        };
        node
    }

    /// The next pass is told that this node has changed.
    fn node(&mut self, node: &str) -> &mut FakeNode {
        self.changed.push(name(node));
        self.facts.nodes.entry(name(node)).or_default()
    }

    /// As in the distributor's review, every node then counts as changed.
    fn wait(&mut self, millis: u64) {
        self.facts.now = self.facts.now + Duration::from_millis(millis);
        self.changed.extend(self.facts.nodes.keys().cloned());
    }

    fn submit(&mut self, count: usize, job: ClassKey) {
        self.submit_as("default", count, job);
    }

    fn submit_as(&mut self, owner: &str, count: usize, job: ClassKey) {
        let mut owned = body("x");
        owned.owner.name = owner.parse().unwrap();
        for _ in 0..count {
            let seq = self.classes.len() as Seq + 1;
            let (class, _) = self.scheduler.join_class(job.clone());
            self.scheduler.count_for_owner(seq, &owned, false);
            self.scheduler.enqueue(class, seq);
            self.classes.insert(seq, class);
        }
    }

    /// Runs a pass, and sends what it has placed.
    fn send(&mut self) -> String {
        let Self {
            scheduler, facts, ..
        } = self;
        let mut sent = Vec::new();
        scheduler.review_limits(|seq| self.placed.contains_key(&seq));
        self.recalls.clear();
        if let Some(mut pass) =
            scheduler.begin_pass(mem::take(&mut self.changed).into_iter(), facts)
        {
            while let Some((seq, node)) = pass.place_next(scheduler, facts) {
                scheduler.assign(&node, attempt(seq), self.classes[&seq]);
                scheduler.send(&node, attempt(seq), facts).unwrap();
                sent.push(format!("{seq}@{node}"));
                self.placed.insert(seq, node);
            }
            self.recalls = scheduler.end_pass(pass, facts);
        }
        scheduler.check_invariants(facts).unwrap();
        sent.join(" ")
    }

    /// As [`Self::send`], and then every job that is on a node starts.
    fn place(&mut self) -> String {
        let sent = self.send();
        for (seq, node) in &self.placed {
            self.scheduler
                .on_started(self.facts.now, node, attempt(*seq));
        }
        sent
    }

    /// A job finishes, or is cancelled while it waits.
    fn end(&mut self, seq: Seq) {
        if let Some(node) = self.placed.remove(&seq) {
            self.scheduler.release(&node, attempt(seq));
        }
        self.scheduler.leave(Some(self.classes[&seq]), seq);
    }

    fn cap(&mut self, kind: &str, max_running: Option<u32>) {
        let queue = self.scheduler.queue();
        let of_kind = |seq: &Seq| queue.key(self.classes[seq]).unwrap().kind.is(kind);
        let placed = self.placed.keys().copied().filter(of_kind).collect();
        self.scheduler
            .set_cap(Capped::Kind(kind.into()), max_running, placed);
    }

    fn refusal(&self, seq: Seq, node: &str) -> Refusal {
        let (class, node) = (self.classes[&seq], name(node));
        let candidate = Candidate::new(&self.scheduler, &self.facts, class, seq, &node);
        candidate.check().unwrap_err()
    }

    fn why(&self, seq: Seq) -> Waiting {
        self.scheduler.explain(self.classes[&seq], seq, &self.facts)
    }
}

#[test]
fn the_invariants_catch_a_corrupted_state() {
    let complaint = |corrupt: fn(&mut Scheduler, ClassId)| {
        let mut f = Fixture::with_nodes(&[("a", 1)]);
        f.submit(2, job("x", 1));
        f.place();
        corrupt(&mut f.scheduler, f.classes[&2]);
        f.scheduler.check_invariants(&f.facts).unwrap_err()
    };
    assert!(complaint(|s, _| s.nodes.clear()).contains("has left"));
    assert!(
        complaint(|s, _| s.set_cap(Capped::Kind("x".into()), Some(1), [].into()))
            .contains("escapes its cap")
    );
    let park = |s: &mut Scheduler, class| {
        s.queue
            .park(class, &super::LineKey::Capped(Capped::Kind("x".into())))
    };
    assert!(complaint(park).contains("parked for nothing"));
    let unfinished_pass = |s: &mut Scheduler, _| drop(s.queue.lines_mut().advance());
    assert!(complaint(unfinished_pass).contains("would miss"));
}

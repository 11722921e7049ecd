//! The cluster as a whole. These walk classes, attempts and retries, never the whole queue.

use std::{cmp::Reverse, collections::BTreeMap};

use plimsoll_protocol::{
    NodeName, NodeState,
    api::{self, Queue, QueuedKind, WaitReason, WaitingGroup},
};
use plimsoll_wire::{ClassId, Seq};

use super::job::why_held;
use crate::logic::{Distributor, model::Capped};

/// Keeps a page far below the size of one message.
const KINDS_PER_PAGE: usize = 500;
const MAX_QUEUED_KINDS: usize = 100;
/// Explaining a class visits every node. So only this many of a kind's are explained, and
/// each stands for the others that wait for the same thing.
const CLASSES_EXPLAINED: usize = 8;

/// All but `leader` and `version`, which are the driver's to know.
pub fn status(d: &Distributor) -> api::Status {
    let current = d
        .scheduler
        .allocations()
        .filter(|(_, one)| one.class.is_some());
    let running = current.filter(|(_, one)| one.phase.has_started()).count();
    let mut status = api::Status::default();
    status.running = running as u64;
    status.queued = d.jobs.len().saturating_sub(running) as u64;
    status.full = d.is_full();
    status.nodes = d.cluster.len() as u64;
    status.monitor = d.cluster.monitor(d.now).map(String::from);
    status
}

pub(crate) fn counters(d: &Distributor) -> api::Counters {
    let mut counters = d.counters.describe(d.settings.max_result_bytes);
    counters.retransmissions = d.cluster.links().retransmissions();
    counters
}

/// `None` for a name that has not been seen lately.
pub(crate) fn drained(d: &Distributor, name: &NodeName) -> Option<api::Drained> {
    let (known, node) = (d.cluster.registry(), d.scheduler.node(name));
    let otherwise = node.map_or(NodeState::Left, |_| NodeState::Ready);
    let state = known.restriction(d.now, name).unwrap_or(otherwise);
    let jobs = node.map_or(0, |node| node.len() as u64);
    (known.contains(name)).then(|| api::Drained::new(name.clone(), state, jobs))
}

pub(crate) fn knows_kind(d: &Distributor, name: &str) -> bool {
    d.estimator.knows(name)
}

pub(crate) fn capped_kinds(d: &Distributor) -> impl Iterator<Item = &str> {
    d.scheduler.caps().of_kinds().map(|(kind, _)| kind)
}

pub(crate) fn kinds(d: &Distributor, cursor: Option<&str>) -> api::Kinds {
    let learned = d.estimator.list(cursor).take(KINDS_PER_PAGE);
    let mut kinds: BTreeMap<_, _> = learned.map(|kind| (kind.kind.clone(), kind)).collect();
    for (name, cap) in d
        .scheduler
        .caps()
        .of_kinds()
        .filter(|(name, _)| Some(*name) > cursor)
    {
        let kind = kinds.entry(name.to_string()).or_default();
        (kind.kind, kind.max_running) = (name.to_string(), Some(cap));
    }
    let kinds: Vec<_> = kinds.into_values().take(KINDS_PER_PAGE).collect();
    let last = kinds.last().filter(|_| kinds.len() == KINDS_PER_PAGE);
    let cursor = last.map(|last| last.kind.clone());
    api::Kinds::new(kinds, cursor)
}

#[derive(Default)]
struct Tally {
    running: u64,
    starting: u64,
    held: u64,
    delayed: u64,
    /// How many of each class wait, and the first of them.
    classes: Vec<(u64, ClassId, Seq)>,
}

impl Tally {
    fn queued(&self) -> u64 {
        self.starting
            + self.held
            + self.delayed
            + self.classes.iter().map(|(jobs, ..)| jobs).sum::<u64>()
    }
}

/// The queue by kind, and by why its jobs wait.
pub(crate) fn queue(d: &Distributor) -> Queue {
    let mut kinds: BTreeMap<&str, Tally> = BTreeMap::new();
    let mut count = |class, add: &dyn Fn(&mut Tally)| {
        if let Some(key) = d.scheduler.queue().key(class) {
            add(kinds.entry(&key.kind.name).or_default());
        }
    };
    for (class, first, jobs) in d.scheduler.queue().waiting_classes() {
        count(class, &|kind| {
            kind.classes.push((jobs as u64, class, first))
        });
    }
    for (class, jobs) in d.jobs.dependencies().by_class() {
        count(class, &|kind| kind.held += jobs);
    }
    for (job, class) in d.jobs.delayed().filter_map(|job| Some((job, job.class()?))) {
        match job.is_being_weighed() {
            true => count(class, &|kind| kind.starting += 1),
            false => count(class, &|kind| kind.delayed += 1),
        }
    }
    for (_, allocation) in d.scheduler.allocations() {
        match (allocation.class, allocation.phase.has_started()) {
            (Some(class), true) => count(class, &|kind| kind.running += 1),
            (Some(class), false) => count(class, &|kind| kind.starting += 1),
            (None, _) => {}
        }
    }
    let mut kinds: Vec<_> = kinds.into_iter().collect();
    kinds.sort_by_cached_key(|(_, tally)| Reverse(tally.running + tally.queued()));
    let mut queue = Queue::default();
    queue.other_kinds = kinds.len().saturating_sub(MAX_QUEUED_KINDS) as u64;
    let largest = kinds.into_iter().take(MAX_QUEUED_KINDS);
    queue.kinds = largest
        .map(|(name, tally)| explain(d, name, tally))
        .collect();
    queue
}

fn explain(d: &Distributor, name: &str, mut tally: Tally) -> QueuedKind {
    let mut kind = QueuedKind::default();
    kind.kind = name.into();
    (kind.running, kind.queued) = (tally.running, tally.queued());
    kind.max_running = d.scheduler.caps().get(&Capped::Kind(name.into()));
    let groups = &mut kind.waiting;
    tally.classes.sort_by_key(|(jobs, ..)| Reverse(*jobs));
    let mut explained: Vec<(ClassId, WaitReason)> = Vec::new();
    for (jobs, class, first) in tally.classes {
        let alike = explained
            .iter()
            .find(|(other, _)| d.scheduler.queue().wait_alike(class, *other));
        let known = alike
            .or(explained.get(CLASSES_EXPLAINED - 1))
            .map(|(_, reason)| *reason);
        if let Some(group) = groups.iter_mut().find(|group| Some(group.reason) == known) {
            group.jobs += jobs;
            continue;
        }
        let why = d.scheduler.explain(class, first, &d.facts());
        explained.push((class, why.reason()));
        match groups.iter_mut().find(|group| group.reason == why.reason()) {
            Some(group) => group.jobs += jobs,
            None => groups.push(WaitingGroup::new(why.reason(), jobs, why.to_string())),
        }
    }
    for (reason, jobs, sentence) in [
        (WaitReason::Dependency, tally.held, why_held(d, 0, None)),
        (
            WaitReason::RetryDelay,
            tally.delayed,
            "it has failed, and waits for its retry".into(),
        ),
        (
            WaitReason::Starting,
            tally.starting,
            "it is about to start".into(),
        ),
    ] {
        groups.extend((jobs > 0).then(|| WaitingGroup::new(reason, jobs, sentence)));
    }
    groups.sort_by_key(|group| Reverse(group.jobs));
    kind
}

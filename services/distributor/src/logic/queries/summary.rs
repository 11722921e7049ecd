//! The queue by kind and by why its jobs wait. It walks classes and attempts, never waiting jobs.

use std::{cmp::Reverse, collections::BTreeMap};

use plimsoll_protocol::api::{Queue, QueuedKind, WaitReason, WaitingGroup};
use plimsoll_wire::{ClassId, Seq};

use crate::logic::{Distributor, placement::Waiting};

const MAX_KINDS: usize = 100;
/// Explaining a class visits every node. A kind's further classes share its largest one's reason.
const CLASSES_EXPLAINED: usize = 8;

#[derive(Default)]
struct Tally {
    running: u64,
    starting: u64,
    held: u64,
    /// How many of each class wait, and the first of them.
    classes: Vec<(u64, ClassId, Seq)>,
}

impl Tally {
    fn queued(&self) -> u64 {
        self.starting + self.held + self.classes.iter().map(|(jobs, ..)| jobs).sum::<u64>()
    }
}

impl Distributor {
    pub fn queue(&self) -> Queue {
        let mut kinds: BTreeMap<&str, Tally> = BTreeMap::new();
        let mut count = |lane, add: &dyn Fn(&mut Tally)| {
            if let Some(key) = self.queue.key(lane) {
                add(kinds.entry(&key.kind).or_default());
            }
        };
        for (lane, first, jobs) in self.queue.waiting_classes() {
            count(lane, &|kind| kind.classes.push((jobs as u64, lane, first)));
        }
        for (lane, jobs) in self.gates.by_lane() {
            count(lane, &|kind| kind.held += jobs);
        }
        for (_, tenant) in self
            .nodes
            .present
            .values()
            .flat_map(|node| node.tenants.iter())
        {
            match (tenant.lane, tenant.phase.has_started()) {
                (Some(lane), true) => count(lane, &|kind| kind.running += 1),
                (Some(lane), false) => count(lane, &|kind| kind.starting += 1),
                (None, _) => {}
            }
        }
        let mut kinds: Vec<_> = kinds.into_iter().collect();
        kinds.sort_by_cached_key(|(_, tally)| Reverse(tally.running + tally.queued()));
        let mut queue = Queue::default();
        queue.other_kinds = kinds.len().saturating_sub(MAX_KINDS) as u64;
        let largest = kinds.into_iter().take(MAX_KINDS);
        queue.kinds = largest
            .map(|(name, tally)| self.explain(name, tally))
            .collect();
        queue
    }

    fn explain(&self, name: &str, mut tally: Tally) -> QueuedKind {
        let mut kind = QueuedKind::default();
        kind.kind = name.into();
        (kind.running, kind.queued) = (tally.running, tally.queued());
        kind.max_running = self.caps.get(name).map(|cap| cap.max_running);
        let groups = &mut kind.waiting;
        tally.classes.sort_by_key(|(jobs, ..)| Reverse(*jobs));
        for (index, (jobs, lane, first)) in tally.classes.into_iter().enumerate() {
            if index >= CLASSES_EXPLAINED {
                groups[0].jobs += jobs;
                continue;
            }
            let (reason, sentence) = self.why_unplaced(first, lane);
            match groups.iter_mut().find(|group| group.reason == reason) {
                Some(group) => group.jobs += jobs,
                None => groups.push(WaitingGroup::new(reason, jobs, sentence)),
            }
        }
        for (reason, jobs, sentence) in [
            (WaitReason::Dependency, tally.held, self.why_held(0, None)),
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

    pub(super) fn why_unplaced(&self, seq: Seq, lane: ClassId) -> (WaitReason, String) {
        if let Some(cap) = self.cap_reached(lane) {
            let sentence = format!("its kind is at its cap of {cap} running: see `plimsoll cap`");
            return (WaitReason::Capped, sentence);
        }
        let why = self.why_queued(seq, lane);
        let reason = match why {
            Waiting::NoNodes => WaitReason::NoNodes,
            Waiting::NoLabels(_) => WaitReason::NoLabels,
            Waiting::NoneSuits => WaitReason::NoneSuits,
            _ => WaitReason::NoRoom,
        };
        (reason, why.to_string())
    }
}

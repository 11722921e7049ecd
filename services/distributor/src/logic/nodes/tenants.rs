//! The attempts that take room on one node, or are about to.

use std::collections::BTreeMap;

use plimsoll_flow::Moment;
use plimsoll_wire::{AttemptId, AttemptUse, ClassId, Seq};

use crate::logic::estimator::Growth;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::logic) enum Phase {
    /// Placed here. The node hears of it once that is durable.
    Writing,
    Sent,
    /// Asked back, unless it has started.
    Recalled,
    Running,
    /// A stored record puts it here, and the node has not said yet whether it started.
    Presumed,
}

impl Phase {
    pub(in crate::logic) fn has_started(self) -> bool {
        matches!(self, Self::Running | Self::Presumed)
    }
}

#[derive(Debug, Clone)]
pub(in crate::logic) struct Tenant {
    /// Set for a job's current attempt. Any other counts only as what it is measured to use.
    pub lane: Option<ClassId>,
    pub phase: Phase,
    pub placed: Moment,
    /// When it entered its phase.
    pub since: Moment,
    pub stopping: bool,
    /// Its `started` may not have been published.
    pub adopted: bool,
    pub usage: Option<AttemptUse>,
    pub growth: Growth,
}

impl Tenant {
    pub(in crate::logic) fn new(lane: Option<ClassId>, phase: Phase, now: Moment) -> Self {
        let adopted = phase.has_started();
        Self {
            lane,
            phase,
            placed: now,
            since: now,
            stopping: false,
            adopted,
            usage: None,
            growth: Growth::default(),
        }
    }

    /// Seconds that it has run.
    pub(in crate::logic) fn age(&self, now: Moment) -> f64 {
        match self.phase.has_started() {
            true => now
                .since(self.since)
                .as_secs_f64()
                .max(self.usage.map_or(0.0, |u| u.age)),
            false => 0.0,
        }
    }
}

/// Stands for a job whose room is reserved while its record is fetched. Real assignments count from 1.
pub(in crate::logic) fn reservation(seq: Seq) -> AttemptId {
    AttemptId(seq, 0)
}

#[derive(Debug, Default)]
pub(in crate::logic) struct Tenants {
    all: BTreeMap<AttemptId, Tenant>,
    /// How many of each lane may run at once. The rest of the lane's tenants are the backlog.
    pub slots: BTreeMap<ClassId, u32>,
}

impl Tenants {
    pub(in crate::logic) fn len(&self) -> usize {
        self.all.len()
    }

    pub(in crate::logic) fn contains(&self, attempt: AttemptId) -> bool {
        self.all.contains_key(&attempt)
    }

    pub(in crate::logic) fn get(&self, attempt: AttemptId) -> Option<&Tenant> {
        self.all.get(&attempt)
    }

    pub(super) fn get_mut(&mut self, attempt: AttemptId) -> Option<&mut Tenant> {
        self.all.get_mut(&attempt)
    }

    pub(in crate::logic) fn iter(&self) -> impl DoubleEndedIterator<Item = (AttemptId, &Tenant)> {
        self.all.iter().map(|(attempt, tenant)| (*attempt, tenant))
    }

    /// The attempts that `wanted` picks.
    pub(super) fn select(&self, wanted: impl Fn(AttemptId, &Tenant) -> bool) -> Vec<AttemptId> {
        self.iter()
            .filter(|(attempt, tenant)| wanted(*attempt, tenant))
            .map(|(a, _)| a)
            .collect()
    }

    pub(in crate::logic) fn insert(&mut self, attempt: AttemptId, tenant: Tenant) {
        self.all.insert(attempt, tenant);
    }

    pub(super) fn remove(&mut self, attempt: AttemptId) -> Option<Tenant> {
        self.all.remove(&attempt)
    }

    pub(super) fn remove_job(&mut self, seq: Seq) {
        self.all.retain(|attempt, _| attempt.job() != seq);
    }

    pub(in crate::logic) fn rename(&mut self, from: AttemptId, to: AttemptId, lane: ClassId) {
        if let Some(tenant) = self.all.remove(&from) {
            self.all.insert(
                to,
                Tenant {
                    lane: Some(lane),
                    ..tenant
                },
            );
        }
    }
}

//! One node's allocations, and the room that they leave.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_flow::Moment;
use plimsoll_wire::{
    AttemptId, AttemptUse, ClassId, InventoryItem, PoolId, PoolUse, Seq, WorkerUse,
};

use super::{
    allocation::{Allocation, Phase, provisional},
    room::Room,
};
use crate::logic::model::{Demand, Forecast, Machine, PerResource, RESOURCES, Trial};

/// One class's allocations on one node.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Share {
    /// How many may run at once. The rest are the backlog.
    pub slots: u32,
    pub allocations: u32,
    /// Set if each slot takes a worker.
    pub pool: Option<PoolId>,
}

/// So many workers of a pool that ordinary jobs or primers must leave room for, and their mean memory.
#[derive(Debug, Clone, Copy)]
struct Spared {
    pool: PoolId,
    held: (u32, f64),
    kept: (u32, f64),
}

#[derive(Debug, Default)]
pub(crate) struct Node {
    allocations: BTreeMap<AttemptId, Allocation>,
    /// These three follow from the allocations, as of the last [`Self::measure`].
    shares: BTreeMap<ClassId, Share>,
    room: Room,
    /// What the node's window counts: ordinary jobs, and apart from them urgent ones.
    unstarted: [usize; 2],
    /// Its workers, as of the gauge with this serial.
    pools: (u64, Vec<PoolUse>),
    spared: Vec<Spared>,
    /// Its size and its level when it was last compared with the classes that no node suits.
    size: (PerResource<f64>, u32),
    /// The last job that was placed here, if that began with a trial.
    pub(super) tried: Option<(Seq, Trial)>,
}

impl Node {
    pub(crate) fn len(&self) -> usize {
        self.allocations.len()
    }

    pub(crate) fn get(&self, attempt: AttemptId) -> Option<&Allocation> {
        self.allocations.get(&attempt)
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (AttemptId, &Allocation)> {
        self.allocations.iter().map(|(id, one)| (*id, one))
    }

    pub(super) fn has_attempt_of(&self, seq: Seq) -> bool {
        let mut attempts = (self.allocations).range(provisional(seq)..=AttemptId(seq, u32::MAX));
        attempts.next().is_some()
    }

    /// Whether a job's trial is going on. It is timed by the node, so it never ends on a dead one.
    pub(super) fn holds_trial(&self) -> bool {
        self.tried.is_some_and(|(seq, trial)| {
            let attempts = provisional(seq)..=AttemptId(seq, u32::MAX);
            let is_young = |one: &Allocation| one.measured_age() < trial.seconds();
            (self.allocations.range(attempts)).any(|(_, one)| is_young(one))
        })
    }

    /// For a job that began with a trial: whether another has been placed here since.
    pub(crate) fn has_followed(&self, seq: Seq) -> bool {
        self.tried.is_none_or(|(last, _)| last != seq)
    }

    pub(super) fn room(&self) -> &Room {
        &self.room
    }

    pub(super) fn unstarted(&self, urgent: bool) -> usize {
        self.unstarted[usize::from(urgent)]
    }

    pub(crate) fn pools(&self) -> &[PoolUse] {
        &self.pools.1
    }

    /// Takes in its workers. Returns what they replace, unless they are stale.
    pub(super) fn set_pools(&mut self, serial: u64, pools: Vec<PoolUse>) -> Option<Vec<PoolUse>> {
        (serial > self.pools.0).then_some(())?;
        let spared = pools.iter().map(|listed| {
            let tally = |counts: fn(&&WorkerUse) -> bool| {
                let workers = listed.workers.iter().filter(counts);
                let count = workers.clone().count();
                let memory: f64 = workers.map(|worker| worker.memory as f64).sum();
                (count as u32, memory / count.max(1) as f64)
            };
            Spared {
                pool: listed.pool,
                held: tally(|worker| worker.held),
                kept: tally(|worker| worker.kept),
            }
        });
        self.spared = spared.filter(|s| s.held.0 + s.kept.0 > 0).collect();
        Some(std::mem::replace(&mut self.pools, (serial, pools)).1)
    }

    /// How many of a pool's workers its jobs take.
    pub(super) fn slots_of(&self, pool: PoolId) -> u32 {
        let shares = self.shares().filter(|share| share.pool == Some(pool));
        shares.map(|share| share.slots).sum()
    }

    pub(super) fn shares(&self) -> impl Iterator<Item = Share> {
        self.shares.values().copied()
    }

    pub(super) fn share(&self, class: ClassId) -> Option<Share> {
        self.shares.get(&class).copied()
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = (ClassId, u32)> {
        (self.shares.iter()).map(|(class, share)| (*class, share.slots))
    }

    pub(super) fn has_backlog(&self) -> bool {
        (self.shares.values()).any(|share| share.slots != share.allocations)
    }

    pub(super) fn note_size(&mut self, machine: Machine) {
        self.size = (
            PerResource::from_fn(|r| machine.gauge.total.get(r)),
            machine.level(),
        );
    }

    /// Whether it may now suit a job that it did not at [`Self::note_size`].
    pub(super) fn has_grown(&self, machine: Machine) -> bool {
        let (total, level) = self.size;
        machine.level() > level
            || RESOURCES
                .iter()
                .any(|r| machine.gauge.total.get(*r) > total[*r])
    }

    /// Allocates room for a job: a slot, or else a place in the backlog. Returns what that adds.
    pub(super) fn allocate(
        &mut self,
        now: Moment,
        seq: Seq,
        class: ClassId,
        job: &Forecast,
        is_slot: bool,
    ) -> Share {
        let allocation = Allocation::new(now, Some(class), Phase::Writing);
        self.allocations.insert(provisional(seq), allocation);
        self.unstarted[usize::from(job.urgent)] += 1;
        let added = Share {
            slots: is_slot.into(),
            allocations: 1,
            pool: job.pool,
        };
        let share = self.shares.entry(class).or_default();
        (share.slots, share.allocations) = (share.slots + added.slots, share.allocations + 1);
        share.pool = job.pool;
        if is_slot {
            self.room.add(job, None);
        }
        added
    }

    /// Whether room is allocated for a job that has yet to be assigned.
    pub(crate) fn expects(&self, seq: Seq) -> bool {
        self.allocations.contains_key(&provisional(seq))
    }

    /// Gives a job's provisional allocation to its attempt.
    pub(super) fn confirm(&mut self, attempt: AttemptId, class: ClassId) {
        let allocation = self.allocations.remove(&provisional(attempt.job()));
        let mut allocation = allocation.expect("room is allocated before a job is assigned");
        allocation.class = Some(class);
        self.allocations.insert(attempt, allocation);
    }

    /// Enters an attempt that a stored record puts here. Returns whether it is new.
    pub(super) fn presume(&mut self, now: Moment, attempt: AttemptId, class: ClassId) -> bool {
        let is_new = self.get(attempt).is_none();
        let presumed = Allocation::new(now, None, Phase::Presumed);
        self.allocations.entry(attempt).or_insert(presumed).class = Some(class);
        is_new
    }

    pub(super) fn get_mut(&mut self, attempt: AttemptId) -> Option<&mut Allocation> {
        self.allocations.get_mut(&attempt)
    }

    pub(super) fn remove(&mut self, attempt: AttemptId) -> Option<Allocation> {
        self.allocations.remove(&attempt)
    }

    pub(super) fn remove_job(&mut self, seq: Seq) {
        self.allocations.retain(|attempt, _| attempt.job() != seq);
    }

    /// Returns whether the attempt was in another phase.
    pub(super) fn set_phase(&mut self, now: Moment, attempt: AttemptId, phase: Phase) -> bool {
        let other = self.get_mut(attempt).filter(|one| one.phase != phase);
        other
            .map(|one| (one.phase, one.since) = (phase, now))
            .is_some()
    }

    /// Returns whether the node is to be asked for the attempt back.
    pub(super) fn recall(&mut self, attempt: AttemptId) -> bool {
        let sent = self.get_mut(attempt).filter(|one| one.phase == Phase::Sent);
        sent.map(|one| one.phase = Phase::Recalled).is_some()
    }

    /// Takes in a sample. Returns the attempt's class, if its kind may learn from the sample.
    pub(super) fn observe(&mut self, used: &AttemptUse, slowdown: f64) -> Option<ClassId> {
        let allocation = self.get_mut(used.attempt)?;
        // Nothing says how an attempt fared before its first sample.
        let since = (allocation.usage).map_or(used.age, |last| (used.age - last.age) / slowdown);
        (allocation.progress, allocation.slowdown) =
            (allocation.progress + since.max(0.0), slowdown);
        allocation.usage = Some(*used);
        allocation.growth.observe(used);
        allocation.class.filter(|_| !allocation.stopping)
    }

    /// Makes the allocations match the node's inventory. Returns those that it does not list.
    pub(super) fn reconcile(
        &mut self,
        now: Moment,
        inventory: &[InventoryItem],
    ) -> Vec<(AttemptId, Phase)> {
        let listed: BTreeSet<_> = inventory.iter().map(|item| item.attempt).collect();
        let missing = self
            .allocations
            .extract_if(.., |id, _| !listed.contains(id));
        let missing = missing.map(|(id, one)| (id, one.phase)).collect();
        for item in inventory {
            let unknown = || Allocation::new(now, None, Phase::Sent);
            let one = self.allocations.entry(item.attempt).or_insert_with(unknown);
            one.adopted |= one.phase != Phase::Running;
            one.phase = if item.started {
                Phase::Running
            } else {
                Phase::Sent
            };
            one.stopping = item.ending;
        }
        missing
    }

    /// Works out the room afresh, and gives up the slots that no job is there to use.
    pub(super) fn measure(&mut self, machine: Machine, forecast: impl Fn(ClassId) -> Forecast) {
        struct Tally {
            forecast: Forecast,
            allocations: u32,
            started: u32,
        }
        (self.room, self.unstarted) = (Room::of(machine), [0; 2]);
        let mut classes: BTreeMap<ClassId, Tally> = BTreeMap::new();
        for one in self.allocations.values() {
            let used = one.usage.map(|used| used.now);
            let Some(class) = one.class else {
                self.unstarted[0] += usize::from(!one.phase.has_started() && !one.hangs());
                let job = Forecast {
                    demand: used.map(Demand::exactly).unwrap_or_default(),
                    ..Forecast::default()
                };
                self.room.add(&job, used);
                continue;
            };
            let tally = classes.entry(class).or_insert_with(|| Tally {
                forecast: forecast(class),
                allocations: 0,
                started: 0,
            });
            tally.allocations += 1;
            let job = &tally.forecast;
            // A warm job is measured while its worker starts, which may take minutes.
            let demand = if one.phase.has_started() || job.pool.is_some() && used.is_some() {
                one.charge(job, machine)
            } else if one.hangs() {
                Demand::default()
            } else {
                self.unstarted[usize::from(job.urgent)] += 1;
                continue;
            };
            tally.started += 1;
            self.room.add(&Forecast { demand, ..*job }, used);
        }
        self.shares.retain(|class, _| classes.contains_key(class));
        for (class, tally) in classes {
            let share = self.shares.entry(class).or_default();
            (share.allocations, share.pool) = (tally.allocations, tally.forecast.pool);
            share.slots = share.slots.clamp(tally.started.max(1), tally.allocations);
            (tally.started..share.slots).for_each(|_| self.room.add(&tally.forecast, None));
        }
        for spared in &self.spared {
            let busy = self.slots_of(spared.pool);
            let idle = |(count, each): (u32, f64)| f64::from(count.saturating_sub(busy)) * each;
            self.room.add_idle(idle(spared.held), idle(spared.kept));
        }
    }
}

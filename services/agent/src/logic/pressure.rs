//! The three watermarks, and what the agent does by itself to protect its node.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_protocol::Resource;
use plimsoll_wire::{AttemptId, Cause, Consumer, Resources, StopReason, Watermarks, victims};

use super::{
    Agent, Sample, Signal,
    attempt::{Freeze, State},
};

/// How far under the mark or the pause mark use must fall, so that the level does not flap.
const HYSTERESIS: f64 = 0.02;
/// How long the distributor has to relieve an overload before the agent evicts by itself.
const SELF_EVICTION: Duration = Duration::from_secs(2);
/// Memory that the agent, the warden and the kernel use in a container, and that is no job's.
const OVERHEAD: f64 = (32 << 20) as f64;
/// A job with no more than this share of a node is never worth stopping for another's sake.
const NEGLIGIBLE: f64 = 0.01;
/// What a dying job has not freed yet passes for foreign load, for up to this long.
const DYING: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    #[default]
    Normal,
    Marked,
    Paused,
    Overloaded,
}

impl Level {
    fn next(self, share: f64, marks: Watermarks, hysteresis: f64) -> Self {
        let above = |level, mark| share > mark - if self >= level { hysteresis } else { 0.0 };
        if share > marks.overload || (self == Self::Overloaded && share >= marks.pause) {
            Self::Overloaded
        } else if above(Self::Paused, marks.pause) {
            Self::Paused
        } else if above(Self::Marked, marks.mark) {
            Self::Marked
        } else {
            Self::Normal
        }
    }
}

/// The state of memory, or of disk.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Pressure {
    level: Level,
    /// While overloaded: when the agent stops waiting for the distributor.
    pub(super) evict_at: Option<Moment>,
    /// The least foreign load of late, and until when that holds.
    least_foreign: (f64, Moment),
}

impl Agent {
    pub(super) fn on_sample(&mut self, now: Moment, sample: Sample) {
        // Processes are read one by one while they fork and exit, so a sample can be wrong. One
        // that would stop jobs at once needs a second.
        self.doubts_sample = !self.doubts_sample && self.overflows_anew(&sample);
        if self.doubts_sample {
            return self.pace.sampled(now, self.space_taken());
        }
        self.total = sample.total;
        self.offer.capacity = Resources {
            disk: self.offer.capacity.disk,
            ..sample.total
        };
        self.foreign = sample.foreign;
        self.busy_cpus = sample.busy_cpus;
        let mut trees: BTreeMap<_, _> = sample.trees.into_iter().collect();
        let unattended = self.bundles.on_sample(&mut trees);
        self.foreign.memory += unattended.memory;
        self.foreign.disk += unattended.disk;
        self.workers.cpus = self.total.cpus.ceil() as usize;
        self.workers.on_sample(now, self.pace.asked(), &mut trees);
        self.follow_workers(now);
        self.jobs_use = Resources::default();
        for (id, attempt) in &mut self.running {
            let before = attempt.cpu_seconds();
            match trees.get(id) {
                Some(tree) => attempt.observe(now, *tree),
                None => {
                    attempt.vanish();
                    self.foreign.disk = self.foreign.disk.saturating_sub(attempt.used().disk);
                }
            }
            let ran = (attempt.cpu_seconds() - before).max(0.0);
            self.giving_way.note_cpu(attempt.urgent, ran);
            self.usage_due |= attempt.looked_at(now) && attempt.is_measured();
            self.jobs_use.memory += attempt.used().memory;
            self.jobs_use.disk += attempt.used().disk;
        }
        let any_ordinary = self.running.values().any(|attempt| !attempt.urgent);
        (self.giving_way).on_sample(now, self.total.cpus, any_ordinary);
        self.spare = Resources::SPACE.map(|resource| self.workers.spare(resource));
        self.pace.sampled(now, self.space_taken());
        self.load_due = self.load_due.map(|_| now);
        self.shrink_cache(now);
        if Resources::SPACE
            .iter()
            .any(|r| self.room(*r, self.offer.watermarks.pause) < 0.0)
        {
            self.bundles.review(now, true);
        }
        self.protect(now);
    }

    fn space_taken(&self) -> u64 {
        self.jobs_use.memory + self.jobs_use.disk + self.spare.iter().sum::<f64>() as u64
    }

    /// Leaves spare workers only the room that no attempt uses, or is known to be about to.
    pub(super) fn shrink_cache(&mut self, now: Moment) {
        let marks = self.offer.watermarks;
        let mark = match (self.workers.len(), self.running.len()) {
            (0, _) => return,
            // As a job that is alone may, a worker may have more of the node.
            (1, 0) => marks.overload,
            _ => marks.pause,
        };
        for resource in Resources::SPACE {
            let attempts = self.running.values();
            let to_come =
                attempts.map(|a| (a.estimate.get(resource) - a.used().get(resource)).max(0.0));
            let room = self.room(resource, mark) - to_come.sum::<f64>();
            self.workers.shrink_to(now, resource, room);
            if resource == Resource::Disk && self.room(resource, marks.pause) < 0.0 {
                self.workers.release_a_bundle(now);
            }
        }
    }

    fn overflows_anew(&self, sample: &Sample) -> bool {
        let mut used = Resources::default();
        for (_, tree) in &sample.trees {
            used.memory += tree.memory;
            used.disk += tree.disk;
        }
        let overflows = |resource| {
            let total = sample.total.get(resource);
            used.get(resource) > total && self.jobs_use.get(resource) <= total
        };
        Resources::SPACE.into_iter().any(overflows)
    }

    pub(super) fn used(&self) -> Resources {
        Resources {
            cpus: self.busy_cpus + self.foreign.cpus,
            memory: self.jobs_use.memory + self.foreign.memory,
            disk: self.jobs_use.disk + self.foreign.disk,
        }
    }

    pub(super) fn paused(&self) -> Option<Resource> {
        let mut levels = Resources::SPACE.into_iter().zip(self.pressure);
        levels.find_map(|(resource, p)| (p.level >= Level::Paused).then_some(resource))
    }

    /// Bytes until use passes `share` of the total; negative once it has.
    pub(super) fn room(&self, resource: Resource, share: f64) -> f64 {
        share * self.total.get(resource) - self.used().get(resource)
    }

    /// When the next sample is wanted, if before the regular one.
    pub(super) fn sample_wanted(&self) -> Option<Moment> {
        let looks = self.running.values().filter_map(|a| a.next_look());
        let looks = looks.chain(self.workers.sample_wanted());
        let at_risk = self.running.values().any(|a| a.is_measured());
        let headroom = |index: usize| {
            let room = |share| self.room(Resources::SPACE[index], share) - self.spare[index];
            Some(room(self.offer.watermarks.overload))
                .filter(|room| *room > 0.0)
                .unwrap_or(room(1.0))
        };
        let fills = [0, 1].map(|index| at_risk.then(|| self.pace.could_fill(headroom(index))));
        let at_once = (self.load_due.is_some() || self.doubts_sample).then_some(Moment::ZERO);
        let wanted = looks.chain(fills.into_iter().flatten()).chain(at_once);
        Some(self.pace.allow(wanted.min()?, self.running.len()))
    }

    /// Follows the watermarks, and freezes, evicts and thaws as they require.
    pub(super) fn protect(&mut self, now: Moment) {
        // An idle node cannot lower its use, so hysteresis could keep it paused for ever.
        let hysteresis = if self.running.is_empty() {
            0.0
        } else {
            HYSTERESIS
        };
        let mut keep_frozen = false;
        for (index, resource) in Resources::SPACE.into_iter().enumerate() {
            self.stop_outgrown(now, resource);
            self.cut_grace_short(now, resource);
            let share = self.used().get(resource) / self.total.get(resource).max(1.0);
            let before = self.pressure[index];
            let level = before.level.next(share, self.offer.watermarks, hysteresis);
            if level != before.level {
                self.usage_due = true;
                self.load_due = Some(now);
            }
            let mut evict_at = None;
            if level == Level::Overloaded {
                let due = before.evict_at.unwrap_or(now + SELF_EVICTION);
                keep_frozen |= self.relieve(now, resource, due <= now || share > 1.0);
                evict_at = Some(if due <= now { now + SELF_EVICTION } else { due });
            }
            let (foreign, (least, until)) = (self.foreign.get(resource), before.least_foreign);
            self.pressure[index] = Pressure {
                level,
                evict_at,
                least_foreign: match foreign <= least || until <= now {
                    true => (foreign, now + DYING),
                    false => (least, until),
                },
            };
        }
        if !keep_frozen && std::mem::take(&mut self.any_frozen) {
            self.thaw(now);
        }
    }

    /// A job that uses more than the whole node could not stay even if it were alone.
    fn stop_outgrown(&mut self, now: Moment, resource: Resource) {
        let limit = self.total.get(resource);
        if self.jobs_use.get(resource) <= limit {
            return;
        }
        for consumer in self.consumers(now, resource) {
            if consumer.amount > limit {
                let cause = Cause::Outgrew {
                    resource,
                    used: consumer.amount as u64,
                    limit: limit as u64,
                };
                self.stop(now, consumer.attempt, cause);
            }
        }
    }

    /// Bytes until the node is halfway from its overload mark to full, and can wait for nothing.
    pub(super) fn room_to_wait(&self, resource: Resource) -> f64 {
        self.room(resource, (1.0 + self.offer.watermarks.overload) / 2.0)
    }

    /// Kills attempts that are taking their `grace`, the largest first, once the node cannot wait.
    fn cut_grace_short(&mut self, now: Moment, resource: Resource) {
        let mut excess = -self.room_to_wait(resource);
        if excess <= 0.0 {
            return;
        }
        let stopping = self.running.iter().filter(|(_, a)| a.is_stopping());
        let stopping = stopping.map(|(id, a)| (*id, a.used().get(resource), a.is_in_grace()));
        let (mut waiting, dying): (Vec<_>, Vec<_>) = stopping.partition(|(.., waits)| *waits);
        excess -= dying.iter().map(|(_, amount, _)| amount).sum::<f64>();
        waiting.retain(|(_, amount, _)| *amount > NEGLIGIBLE * self.total.get(resource));
        waiting.sort_by(|a, b| a.1.total_cmp(&b.1));
        while let Some((id, amount, _)) = waiting.pop().filter(|_| excess > 0.0) {
            excess -= amount;
            self.kill(now, id);
        }
    }

    /// The attempts that are not already being stopped.
    fn consumers(&self, now: Moment, resource: Resource) -> Vec<Consumer> {
        let staying = self.running.iter().filter(|(_, a)| !a.is_stopping());
        staying
            .map(|(id, attempt)| Consumer {
                attempt: *id,
                age: attempt.age(now),
                amount: attempt.used().get(resource),
                urgent: attempt.urgent,
                pinned: attempt.pinned,
            })
            .collect()
    }

    /// Returns whether use is about to fall. If it cannot, freezing jobs would only waste time.
    fn relieve(&mut self, now: Moment, resource: Resource, evict: bool) -> bool {
        let consumers = self.consumers(now, resource);
        let staying: f64 = consumers.iter().map(|consumer| consumer.amount).sum();
        let being_freed = self.jobs_use.get(resource) - staying;
        let excess = -self.room(resource, self.offer.watermarks.pause) - being_freed;
        let chosen = victims(&consumers, excess);
        if chosen.is_empty() {
            return being_freed > 0.0 || self.evict_small_jobs(now, resource, consumers);
        }
        if evict {
            for id in chosen {
                self.stop(now, id, Cause::Stopped(StopReason::Evicted(resource)));
            }
        }
        // Whatever is older than every possible victim goes on, so that the node makes progress.
        let start_order = |id: &AttemptId| self.running[id].start_order(*id);
        let oldest = victims(&consumers, f64::MAX).iter().map(start_order).min();
        let mut young: Vec<_> = consumers.iter().map(|consumer| consumer.attempt).collect();
        young.retain(|id| Some(start_order(id)) >= oldest);
        for id in young {
            self.freeze_if_growing(now, id, resource);
        }
        true
    }

    /// When one large job is about to fill the node, evicts the small ones, so that the kernel does
    /// not kill the large one. But a movable one goes before any that is not. Returns whether it
    /// evicted any.
    fn evict_small_jobs(
        &mut self,
        now: Moment,
        resource: Resource,
        mut consumers: Vec<Consumer>,
    ) -> bool {
        let mut excess = -self.room_to_wait(resource);
        let negligible = NEGLIGIBLE * self.total.get(resource);
        consumers.sort_by(|a, b| a.amount.total_cmp(&b.amount));
        let large = consumers.pop();
        consumers.retain(|consumer| consumer.amount > negligible);
        consumers.sort_by_key(|consumer| !consumer.pinned);
        let pinned = consumers.partition_point(|consumer| consumer.pinned);
        if let Some(large) = large.filter(|large| pinned > 0 && !large.pinned) {
            consumers.insert(pinned, large);
        }
        let any = excess > 0.0 && !consumers.is_empty();
        while let Some(consumer) = consumers.pop().filter(|_| excess > 0.0) {
            excess -= consumer.amount;
            let cause = Cause::Stopped(StopReason::Evicted(resource));
            self.stop(now, consumer.attempt, cause);
        }
        any
    }

    fn freeze_if_growing(&mut self, now: Moment, id: AttemptId, resource: Resource) {
        if let Some(attempt) = self.running.get_mut(&id)
            && attempt.started.is_some()
            && matches!(
                attempt.state,
                State::Running | State::Frozen(_, Freeze::Urgent)
            )
            && attempt.is_growing(now, resource)
        {
            attempt.enter(now, State::Frozen(now, Freeze::Overload));
            self.any_frozen = true;
            self.signal(id, Signal::Freeze);
        }
    }

    fn thaw(&mut self, now: Moment) {
        let mut thawed = Vec::new();
        for (id, attempt) in &mut self.running {
            if matches!(attempt.state, State::Frozen(_, Freeze::Overload)) {
                attempt.enter(now, State::Running);
                thawed.push(*id);
            }
        }
        for id in thawed {
            self.signal(id, Signal::Thaw);
        }
    }

    /// The cause to report when the kernel refused an attempt more of `resource`, at `peak` bytes:
    /// it outgrew the node if it was alone there, and otherwise it counts as evicted.
    pub(super) fn cause_of_exhaustion(&self, resource: Resource, peak: u64) -> Cause {
        let marks = self.offer.watermarks;
        let limit = self.total.get(resource);
        let [memory, disk] = self.pressure.map(|pressure| pressure.least_foreign.0);
        let (foreign, overhead) = match resource {
            Resource::Memory => (memory, OVERHEAD.min(limit / 4.0)),
            _ => (disk, 0.0),
        };
        let others = self.jobs_use.get(resource);
        let alone = others <= NEGLIGIBLE * limit
            && others + foreign <= overhead + (1.0 - marks.overload) * limit;
        if alone && peak as f64 + overhead >= marks.pause * limit {
            Cause::Outgrew {
                resource,
                used: peak.max(limit as u64),
                limit: limit as u64,
            }
        } else {
            Cause::Stopped(StopReason::Evicted(resource))
        }
    }
}

//! The node's workers: which one takes a warm attempt, when another starts, and when one goes.
//!
//! The distributor's slots say how many of a pool's attempts may run at once. Each gets an idle
//! worker, or has one started for it and then takes whichever is free first. A worker's memory counts
//! as its attempt's. Without one it is spare, and is given up when anything needs the room.

mod cache;
mod holders;
mod pool;
mod worker;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use plimsoll_flow::Moment;
use plimsoll_protocol::{Resource, Seconds, api::NodeWorkers};
use plimsoll_wire::{
    Assignment, AttemptId, ContentId, Launch, MAX_POOLS, MAX_WORKERS, PoolId, PoolUse,
};

use self::{
    cache::Cache,
    pool::Pool,
    worker::{State, Worker},
};
use super::{Command, End, Exit, GRACE, Signal, TreeUse, WorkerId, units::sum};

const LONGEST_START: Duration = Duration::from_secs(600);
const LONGEST_IDLE: Duration = Duration::from_secs(3600);
/// How long an order to keep workers holds. It covers a change of leader.
const KEEP: Duration = Duration::from_secs(30);
/// A worker that is ready waits no longer than this for its first sample.
const MEASURING: Duration = Duration::from_millis(250);
/// A job that is stopped may run out for this many times what it has taken or should still take, and this long.
const RUN_OUT: (f64, f64) = (4.0, 0.5);

/// What the agent is to do.
#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Host(Command),
    /// From now on the attempt runs, in a worker that uses this. With `true`, its CPU use is unknown.
    Serve(AttemptId, TreeUse, bool),
    /// The attempt ends without having been served.
    End(AttemptId, Box<Exit>),
    /// The worker has exited that was to end with this attempt.
    Parted(AttemptId),
}

/// A warm attempt.
#[derive(Debug)]
struct Task {
    assignment: Arc<Assignment>,
    pool: PoolId,
    is_primer: bool,
    /// Its worker is to end with it.
    is_last: bool,
    worker: Option<WorkerId>,
    /// When it came, or when it was served.
    since: Moment,
    served: Option<Served>,
}

#[derive(Debug)]
struct Served {
    /// Its share of its worker's use, up to this moment.
    used: TreeUse,
    counted: Moment,
    start: Duration,
    is_first: bool,
    /// Whether the kernel has killed its worker, perhaps before that could read the job.
    is_out_of_memory: bool,
}

impl Served {
    /// Until a sample says better, a worker is taken to compute throughout its jobs.
    fn count(&mut self, now: Moment, pace: Option<(f64, f64)>) {
        let seconds = now
            .since(std::mem::replace(&mut self.counted, now))
            .as_secs_f64();
        let (ran, waited) = pace.unwrap_or((1.0, 0.0));
        self.used.cpu_seconds += ran * seconds;
        self.used.waited_seconds += waited * seconds;
    }
}

#[derive(Debug, Default)]
pub(super) struct Workers {
    all: BTreeMap<WorkerId, Worker>,
    pools: BTreeMap<PoolId, Pool>,
    tasks: BTreeMap<AttemptId, Task>,
    /// The attempts that have ended, with the workers that are ending with them.
    parting: BTreeMap<AttemptId, WorkerId>,
    steps: VecDeque<Step>,
    /// So many of a pool may start at once, or as many as are ready.
    pub cpus: usize,
    starts: u32,
    cache: Cache,
    /// Since when a sample has been wanted.
    sample_wanted: Option<Moment>,
    /// Whether one has got ready or gone since the last description, and whether anything happened.
    has_changed: bool,
    has_stirred: bool,
}

impl Workers {
    pub(super) fn next_step(&mut self) -> Option<Step> {
        self.steps.pop_front()
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn sample_wanted(&self) -> Option<Moment> {
        self.sample_wanted
    }

    /// What its workers without a job use.
    pub(super) fn spare(&self, resource: Resource) -> f64 {
        let spare = self.all.values().filter(|worker| worker.is_spare());
        spare.map(|worker| worker.uses(resource)).sum()
    }

    /// How long a pool's jobs have taken here.
    pub(super) fn seconds(&self, pool: PoolId) -> Option<f64> {
        self.pools.get(&pool)?.seconds
    }

    /// Whether an attempt's worker has had other jobs, and so may hold what they left.
    pub(super) fn has_used_worker(&self, attempt: AttemptId) -> bool {
        let served = self.tasks.get(&attempt).and_then(|t| t.served.as_ref());
        served.is_some_and(|served| !served.is_first)
    }

    pub(super) fn kill_idle(&mut self, pool: PoolId) {
        while let Some(id) = self.pools.get_mut(&pool).and_then(|pool| pool.idle.pop()) {
            self.stop(id, Signal::Kill);
        }
    }

    /// A job's bundle, if one of its workers has that and its name cannot have come to mean another.
    pub(super) fn bundle_at_hand(&self, launch: &Launch) -> Option<ContentId> {
        ContentId::named_by(&launch.bundle.as_ref()?.object)?;
        let pool = self.pools.get(&launch.warm.as_ref()?.pool)?;
        pool.bundle.filter(|_| pool.ready() > 0)
    }

    /// Finds a worker for an attempt, if it is warm.
    pub(super) fn take(&mut self, now: Moment, assignment: Arc<Assignment>) {
        let (attempt, launch) = (assignment.attempt, &assignment.launch);
        let Some(warm) = &launch.warm else { return };
        let pool = self.pools.entry(warm.pool).or_default();
        if pool.command.is_empty() {
            pool.command = launch.command.summary().into();
            pool.resources = launch.resources.clone();
        }
        pool.kind = warm.kind.clone();
        pool.waiting.push_back(attempt);
        let (pool, is_primer, is_last) = (warm.pool, warm.primer, warm.last);
        let task = Task {
            assignment,
            pool,
            is_primer,
            is_last,
            worker: None,
            since: now,
            served: None,
        };
        self.tasks.insert(attempt, task);
        self.dispatch(now, pool);
    }

    /// Gives a pool's idle workers to its waiting attempts, and starts others for the rest.
    fn dispatch(&mut self, now: Moment, id: PoolId) {
        while let Some(pool) = self.pools.get_mut(&id)
            && let Some(place) = (pool.waiting.iter()).position(|a| !self.tasks[a].is_primer)
            && let Some(worker) = pool.idle.pop()
        {
            let attempt = pool.waiting[place];
            if self.all[&worker].bundle == self.tasks[&attempt].assignment.launch.unpacked {
                pool.waiting.remove(place);
                self.serve(now, attempt, worker);
            } else {
                // Another archive has been stored under the bundle's name.
                self.dismiss(now, worker);
            }
        }
        let waiting = self.pools.get(&id).into_iter().flat_map(|p| &p.waiting);
        let unprovided = waiting.filter(|attempt| self.tasks[attempt].worker.is_none());
        for attempt in unprovided.copied().collect::<Vec<_>>() {
            let pool = &self.pools[&id];
            let mut spare = (pool.starting.iter()).filter(|worker| self.all[worker].job.is_none());
            if let Some(&worker) = spare.next().filter(|_| !self.tasks[&attempt].is_primer) {
                self.attach(attempt, Some(worker));
            } else if let Some(exit) = pool.refusal(now) {
                if pool.ready() == 0 || self.tasks[&attempt].assignment.launch.probe {
                    self.end_unserved(attempt, exit.clone());
                }
            } else if pool.starting.len() < self.cpus.max(pool.ready()).max(1) {
                self.launch(now, attempt);
            }
        }
    }

    fn attach(&mut self, attempt: AttemptId, worker: Option<WorkerId>) {
        let task = self.tasks.get_mut(&attempt).expect("the attempt is warm");
        let before = std::mem::replace(&mut task.worker, worker);
        for (id, job) in [(before, None), (worker, Some(attempt))] {
            if let Some(worker) = id.and_then(|id| self.all.get_mut(&id)) {
                worker.job = job;
            }
        }
        self.has_stirred = true;
    }

    fn launch(&mut self, now: Moment, attempt: AttemptId) {
        self.starts += 1;
        let (id, task) = (WorkerId(self.starts), &self.tasks[&attempt]);
        let mut process = Assignment::clone(&task.assignment);
        let launch = &mut process.launch;
        (launch.stdin, launch.stdin_file, launch.timeout) = Default::default();
        (launch.inputs, launch.outputs) = Default::default();
        (launch.checkpoint, launch.restore) = Default::default();
        let worker = Worker::new(now, task.pool, launch.unpacked, self.cache.floor());
        process.attempt = id.tree();
        self.steps
            .push_back(Step::Host(Command::Start(Arc::new(process))));
        let pool = self.pools.entry(task.pool).or_default();
        pool.members.insert(id);
        pool.starting.insert(id);
        // The first tells that its bundle is ready.
        self.has_changed |= pool.members.len() == 1;
        self.all.insert(id, worker);
        self.attach(attempt, Some(id));
    }

    fn serve(&mut self, now: Moment, attempt: AttemptId, id: WorkerId) {
        self.attach(attempt, Some(id));
        let (Some(task), Some(worker)) = (self.tasks.get_mut(&attempt), self.all.get_mut(&id))
        else {
            unreachable!("both are attached");
        };
        if task.assignment.launch.urgent {
            worker.hold(now);
        }
        let used = TreeUse {
            memory: worker.tree.memory,
            disk: worker.tree.disk,
            ..TreeUse::default()
        };
        task.since = now;
        task.served = Some(Served {
            used,
            counted: now,
            start: worker.start,
            is_first: worker.jobs == 0,
            is_out_of_memory: false,
        });
        (self.steps).push_back(Step::Serve(attempt, used, worker.pace.is_none()));
        (self.steps).push_back(Step::Host(Command::Serve(id, task.assignment.clone())));
    }

    fn end_unserved(&mut self, attempt: AttemptId, exit: Exit) {
        let task = &self.tasks[&attempt];
        if let Some(id) = (task.worker).filter(|id| task.is_last && self.all.contains_key(id)) {
            self.stop(id, Signal::Kill);
            self.parting.insert(attempt, id);
        }
        self.attach(attempt, None);
        let task = self.tasks.remove(&attempt).expect("the attempt is warm");
        if let Some(pool) = self.pools.get_mut(&task.pool) {
            pool.waiting.retain(|other| *other != attempt);
        }
        self.steps.push_back(Step::End(attempt, Box::new(exit)));
    }

    pub(super) fn on_ready(&mut self, now: Moment, id: WorkerId) {
        if let Some(worker) = self.all.get_mut(&id).filter(|w| w.state == State::Starting) {
            (worker.state, worker.start) = (State::Measuring(now), now.since(worker.launched));
            self.sample_wanted = Some(now);
        }
    }

    fn put_to_work(&mut self, now: Moment, id: WorkerId) {
        let worker = self.all.get_mut(&id).expect("it has been measured");
        (worker.state, worker.last_used, self.has_changed) = (State::Ready, now, true);
        let (pool, job, memory) = (worker.pool, worker.job, worker.tree.memory);
        let bundle = worker.bundle;
        match job {
            Some(attempt) if self.tasks[&attempt].is_primer => {
                let mut exit = Exit::default();
                (exit.exit_code, exit.used.memory) = (Some(0), memory);
                self.end_unserved(attempt, exit);
            }
            Some(attempt) => self.attach(attempt, None),
            None => {}
        }
        let members = self.pools.entry(pool).or_default();
        members.note_ready(id);
        members.bundle = bundle;
        (members.idle).extend(members.members.get(&id));
        self.dispatch(now, pool);
    }

    /// Takes in a sample that was `asked` for then, and adds to it what each warm attempt uses.
    pub(super) fn on_sample(
        &mut self,
        now: Moment,
        asked: Moment,
        trees: &mut BTreeMap<AttemptId, TreeUse>,
    ) {
        self.sample_wanted.take_if(|since| *since <= asked);
        let mut measured = Vec::new();
        for (id, worker) in &mut self.all {
            let tree = trees.remove(&id.tree());
            match worker.state {
                State::Measuring(since) if since <= asked && tree.is_some() => measured.push(*id),
                State::Measuring(_) => _ = self.sample_wanted.get_or_insert(now),
                _ => {}
            }
            let Some(tree) = tree else { continue };
            let task = worker.job.and_then(|attempt| self.tasks.get_mut(&attempt));
            let served = task.and_then(|task| task.served.as_mut());
            let ongoing = served.as_ref().map(|served| now.since(served.counted));
            worker.observe(tree, ongoing.unwrap_or_default().as_secs_f64());
            if let Some(served) = served {
                served.count(now, worker.pace);
                (served.used.memory, served.used.disk) = (tree.memory, tree.disk);
            }
        }
        (measured.into_iter()).for_each(|id| self.put_to_work(now, id));
        for (attempt, task) in &self.tasks {
            let wall_seconds = now.since(task.since).as_secs_f64();
            let used = match (&task.served, task.worker.and_then(|id| self.all.get(&id))) {
                (Some(served), _) => served.used,
                (None, Some(worker)) => worker.tree,
                // It is yet to have a worker, and so shows nothing new about its kind.
                (None, None) => TreeUse {
                    cpu_seconds: wall_seconds * task.assignment.estimate.mean.cpus,
                    ..TreeUse::default()
                },
            };
            trees.insert(
                *attempt,
                TreeUse {
                    wall_seconds,
                    ..used
                },
            );
        }
    }

    /// An attempt has ended. If it was served, this completes its `exit`, frees its worker or
    /// replaces it, and returns how long that had taken to start. `node` is the node's memory, and
    /// whether it is past its mark.
    pub(super) fn finish(
        &mut self,
        now: Moment,
        attempt: AttemptId,
        exit: &mut Exit,
        node: (u64, bool),
    ) -> Option<Duration> {
        let task = self.tasks.remove(&attempt)?;
        let mut served = task.served?;
        let id = task.worker?;
        let (mut worker, pool) = (
            self.all.get_mut(&id),
            self.pools.entry(task.pool).or_default(),
        );
        if let Some(worker) = &mut worker {
            worker.busy += now.since(served.counted).as_secs_f64();
        }
        served.count(now, worker.as_ref().and_then(|worker| worker.pace));
        exit.used = TreeUse {
            wall_seconds: exit.used.wall_seconds,
            disk: served.used.disk.max(exit.used.disk),
            ..served.used
        };
        match exit.end {
            End::ByItself => pool.note_job(exit.used.wall_seconds),
            End::WorkerLeft if served.is_first && served.is_out_of_memory => {
                exit.end = End::OutOfMemory;
            }
            // Or a worker that never takes a job would be started for ever.
            End::WorkerLeft if served.is_first => {
                exit.end = End::WorkerFailed("its worker ended before it read a request".into());
            }
            _ => {}
        }
        self.has_stirred = true;
        if let Some(worker) = worker {
            (worker.job, worker.last_used, worker.floor) = (None, now, self.cache.floor());
            worker.jobs += 1;
            if task.assignment.launch.urgent {
                worker.hold(now);
            }
            if worker.wants_sample(node.0) {
                self.sample_wanted = Some(now);
            }
            match worker.state {
                State::Ready if matches!(exit.end, End::WorkerLeft | End::WorkerFailed(_)) => {
                    self.stop(id, Signal::Kill);
                }
                State::Ready if task.is_last || worker.is_overgrown(node.0, node.1) => {
                    self.dismiss(now, id);
                }
                State::Ready => pool.idle.push(id),
                // A grace is for the job, which has its answer.
                State::Killed if task.assignment.launch.grace.is_some() => self.dismiss(now, id),
                _ => {}
            }
            self.parting.extend(task.is_last.then_some((attempt, id)));
        }
        self.dispatch(now, task.pool);
        Some(served.start)
    }

    /// A worker's processes are gone. An attempt that it was serving has an end of its own.
    pub(super) fn on_exit(&mut self, now: Moment, id: WorkerId, mut exit: Exit) {
        let Some(worker) = self.all.remove(&id) else {
            return;
        };
        self.has_changed = true;
        let parted = self.parting.extract_if(.., |_, worker| *worker == id);
        (self.steps).extend(parted.map(|(attempt, _)| Step::Parted(attempt)));
        let pool = self.pools.entry(worker.pool).or_default();
        pool.remove(id);
        if let Some(served) = worker
            .job
            .and_then(|job| self.tasks.get_mut(&job)?.served.as_mut())
        {
            served.is_out_of_memory = exit.end == End::OutOfMemory;
        }
        let waiting = worker.job.filter(|job| self.tasks[job].served.is_none());
        if worker.is_starting() {
            pool.bundle = None;
            exit.end = match exit.end {
                End::WorkerFailed(why) => End::CannotStart(why),
                End::ByItself => End::CannotStart("its worker ended before it had a job".into()),
                other => other,
            };
            exit.used.memory = exit.used.memory.max(worker.tree.memory);
            match (&exit.end, waiting) {
                (End::CannotStart(_), _) => pool.note_failure(now, exit),
                (_, Some(attempt)) => return self.end_unserved(attempt, exit),
                (_, None) => {}
            }
        }
        waiting.into_iter().for_each(|job| self.attach(job, None));
        self.dispatch(now, worker.pool);
    }

    /// How long a stopped attempt may go on, if it should end sooner than a new worker would start.
    pub(super) fn time_to_run_out(&self, now: Moment, attempt: AttemptId) -> Option<Duration> {
        let task = self.tasks.get(&attempt)?;
        let (start, age) = (
            task.served.as_ref()?.start,
            now.since(task.since).as_secs_f64(),
        );
        let left = match self.seconds(task.pool) {
            Some(mean) if age < mean => mean - age,
            // One that has outlasted its like is taken to last as long again.
            _ => age,
        };
        let patience = Duration::from_secs_f64(RUN_OUT.0 * left.max(age) + RUN_OUT.1);
        (left < start.as_secs_f64()).then(|| patience.min(start))
    }

    /// Passes a signal for an attempt on to its worker. If it has none yet, a stop ends it at once,
    /// and only a kill also ends the start. So does the stop of a probe, which no job follows.
    pub(super) fn signal(&mut self, attempt: AttemptId, signal: Signal) {
        let Some(task) = self.tasks.get(&attempt) else {
            return;
        };
        let (worker, is_served) = (task.worker, task.served.is_some());
        let stops = matches!(signal, Signal::Terminate | Signal::Kill);
        let ends_start = signal == Signal::Kill || task.assignment.launch.probe;
        match worker {
            Some(id) if stops && (is_served || ends_start) => self.stop(id, signal),
            Some(id) if is_served => self.command(Command::Signal(id.tree(), signal)),
            _ => {}
        }
        if stops && !is_served {
            self.end_unserved(attempt, Exit::of(End::Stopped));
        }
    }

    fn command(&mut self, command: Command) {
        self.steps.push_back(Step::Host(command));
    }

    fn retire(&mut self, id: WorkerId, state: State) {
        if let Some(worker) = self.all.get_mut(&id) {
            (worker.state, self.has_changed) = (state, true);
            (self.pools.entry(worker.pool)).and_modify(|pool| pool.remove(id));
        }
    }

    /// The warden follows a SIGTERM with SIGKILL.
    fn stop(&mut self, id: WorkerId, signal: Signal) {
        self.retire(id, State::Killed);
        self.command(Command::Signal(id.tree(), signal));
    }

    fn dismiss(&mut self, now: Moment, id: WorkerId) {
        self.retire(id, State::Leaving(now + GRACE));
        self.command(Command::Dismiss(id));
    }

    pub(super) fn keep(&mut self, now: Moment, pool: PoolId, count: u32) {
        if let Some(pool) = self.pools.get_mut(&pool) {
            self.has_stirred |= pool.kept(now).count() != count as usize;
            pool.keep = (count, now + KEEP);
        }
    }

    fn kept(&self, now: Moment) -> BTreeSet<WorkerId> {
        self.pools.values().flat_map(|p| p.kept(now)).collect()
    }

    /// Kills spare workers until they use no more than `room`.
    pub(super) fn shrink_to(&mut self, now: Moment, resource: Resource, room: f64) {
        let excess = self.spare(resource) - room.max(0.0);
        if excess > 0.0 {
            let kept = self.kept(now);
            for id in self.cache.evict(&self.all, &kept, resource, excess) {
                self.stop(id, Signal::Kill);
            }
        }
    }

    /// Kills the spare workers of one bundle, so that the cache may let go of that.
    pub(super) fn release_a_bundle(&mut self, now: Moment) {
        let is_free = |bundle: &ContentId| {
            let mut users = self.all.values().filter(|w| w.bundle == Some(*bundle));
            users.all(|worker| worker.job.is_none())
        };
        let mut spare = cache::by_worth(&self.all, &self.kept(now));
        let bundles = spare.iter().filter_map(|id| self.all[id].bundle);
        let least = bundles.into_iter().find(is_free);
        spare.retain(|id| least.is_some() && self.all[id].bundle == least);
        spare.into_iter().for_each(|id| self.stop(id, Signal::Kill));
    }

    /// Sees to whatever has waited for too long. With `is_leaving`, no worker is needed any more.
    pub(super) fn review(&mut self, now: Moment, is_leaving: bool) {
        let kept = self.kept(now);
        for id in self.all.keys().copied().collect::<Vec<_>>() {
            let worker = &self.all[&id];
            self.has_stirred |= worker.job.is_some() || now < worker.held_until + GRACE;
            let has_expired = now >= worker.last_used + LONGEST_IDLE && !kept.contains(&id);
            match worker.state {
                State::Leaving(at) if at <= now => self.stop(id, Signal::Kill),
                State::Ready if worker.is_spare() && (is_leaving || has_expired) => {
                    self.dismiss(now, id);
                }
                State::Starting | State::Measuring(_) if is_leaving && worker.is_spare() => {
                    self.stop(id, Signal::Terminate);
                }
                State::Measuring(since) if now >= since + MEASURING => self.put_to_work(now, id),
                State::Starting if now >= worker.launched + LONGEST_START => self.give_up(now, id),
                _ => {}
            }
        }
        self.pools.retain(|_, pool| !pool.is_over(now));
        let members: usize = self.pools.values().map(|pool| pool.members.len()).sum();
        let pools = self.pools.values().filter(|pool| !pool.members.is_empty());
        let excess =
            (members.saturating_sub(MAX_WORKERS)).max(pools.count().saturating_sub(MAX_POOLS));
        if excess > 0 {
            let least = cache::by_worth(&self.all, &self.kept(now))
                .into_iter()
                .take(excess);
            least.for_each(|id| self.stop(id, Signal::Kill));
        }
        for pool in self.pools.keys().copied().collect::<Vec<_>>() {
            self.dispatch(now, pool);
        }
    }

    fn give_up(&mut self, now: Moment, id: WorkerId) {
        let (Worker { pool, job, .. }, limit) = (&self.all[&id], Seconds(LONGEST_START));
        let exit = Exit {
            end: End::CannotStart(format!(
                r#"its worker was not ready after {limit}: it must write the line {{"ready": true}} to descriptor 4, and flush it"#
            )),
            ..Exit::default()
        };
        self.pools.entry(*pool).or_default().note_failure(now, exit);
        if let Some(job) = *job {
            self.attach(job, None);
        }
        self.stop(id, Signal::Kill);
    }

    /// Every worker has gone with the warden, and the agent ends every attempt.
    pub(super) fn reset(&mut self) {
        *self = Self {
            cpus: self.cpus,
            starts: self.starts,
            has_changed: self.starts > 0,
            ..Self::default()
        };
    }

    pub(super) fn has_changed(&self) -> bool {
        self.has_changed
    }

    /// Has them described again: with `always`, even if nothing has happened to them.
    pub(super) fn want_description(&mut self, always: bool) {
        self.has_changed |= self.has_stirred || always && self.starts > 0;
    }

    /// For the distributor, if one is due.
    pub(super) fn describe(&mut self, now: Moment) -> Option<Vec<PoolUse>> {
        std::mem::take(&mut self.has_changed).then_some(())?;
        self.has_stirred = false;
        let (kept, mut room) = (self.kept(now), MAX_WORKERS);
        let pools = self.pools.iter().filter(|(_, p)| !p.members.is_empty());
        let describe = |(id, pool): (&PoolId, &Pool)| {
            let members = pool.members.iter().take(room);
            room -= members.len();
            let describe = |id: &WorkerId| self.all[id].describe(now, *id, kept.contains(id));
            PoolUse {
                pool: *id,
                kind: pool.kind.clone(),
                command: pool.command.clone(),
                workers: members.map(describe).collect(),
                pinned: sum(self.pinned(now, pool).map(|_| &pool.resources)),
            }
        };
        Some(pools.take(MAX_POOLS).map(describe).collect())
    }

    /// For the monitor, once there has been a worker.
    pub(super) fn summary(&self) -> Option<NodeWorkers> {
        let mut sum = NodeWorkers::default();
        sum.starts = Some(self.starts).filter(|starts| *starts > 0)?.into();
        for pool in self.pools.values() {
            sum.starting += pool.starting.len() as u64;
            sum.idle += pool.idle.len() as u64;
            sum.busy += (pool.ready() - pool.idle.len()) as u64;
        }
        sum.idle_memory.0 = self.spare(Resource::Memory) as u64;
        Some(sum)
    }
}

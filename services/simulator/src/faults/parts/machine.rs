//! A node's warden and kernel, with pretend processes that do what their command says.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_agent::logic::{Command, End, Event, Exit, Sample, SetupId, Signal, WorkerId};
use plimsoll_flow::Moment;
use plimsoll_wire::{Assignment, AttemptId, Cached, ContentId, Resources, SourceId};

use super::{
    Process, Turn,
    tree::{Leash, SIGKILL, Tree},
    worker::Worker,
};
use crate::faults::{
    message::{Deed, Message, Part, Role},
    plan::NodeSetup,
    program::{GIB, Program, Server},
};

pub(in crate::faults) struct Machine {
    index: usize,
    setup: NodeSetup,
    /// Commands for a warden that has died go nowhere.
    has_warden: bool,
    lease: Moment,
    /// Memory that others use, and until when.
    crowd: (u64, Moment),
    trees: BTreeMap<AttemptId, Tree>,
    workers: BTreeMap<WorkerId, Worker>,
    /// The bundle of each setup among the trees, and those that are ready.
    setups: BTreeMap<AttemptId, ContentId>,
    bundles: BTreeSet<ContentId>,
}

impl Machine {
    pub(in crate::faults) fn new(index: usize, setup: NodeSetup) -> Self {
        Self {
            index,
            setup,
            has_warden: false,
            lease: Moment::ZERO,
            crowd: (0, Moment::ZERO),
            trees: BTreeMap::new(),
            workers: BTreeMap::new(),
            setups: BTreeMap::new(),
            bundles: BTreeSet::new(),
        }
    }

    fn tell(&self, turn: &mut Turn, event: Event) {
        let agent = Part(Role::Agent, self.index);
        turn.deeds.push(Deed::Pipe(agent, Message::Event(event)));
    }

    fn refuse(&self, turn: &mut Turn, attempt: AttemptId, end: End) {
        self.tell(turn, Event::Exited(attempt, Exit::of(end)));
    }

    fn find(&self, turn: &mut Turn, job: &Assignment) {
        let bundle = job.launch.bundle.as_ref().expect("the job has a bundle");
        let id = ContentId::named_by(&bundle.object).expect("it is named by its content");
        let is_ready = self.bundles.contains(&id);
        self.tell(turn, Event::Found(job.attempt, id, is_ready));
        if is_ready {
            let cached = Cached(SourceId::of_bundle(bundle), GIB);
            self.tell(turn, Event::Cached(vec![cached]));
        }
    }

    fn prepare(&mut self, turn: &mut Turn, id: SetupId, bundle: ContentId, job: &Assignment) {
        let (mut setup, tree) = (job.clone(), id.tree());
        let launch = &mut setup.launch;
        let command = launch.bundle.take().and_then(|bundle| bundle.setup);
        launch.command = command.expect("each bundle has a setup");
        (
            launch.stdin,
            launch.warm,
            launch.exclusive,
            launch.checkpoint,
        ) = Default::default();
        match Program::launched_by(launch)
            .missing_on
            .unbounded_shr(self.index as u32)
            & 1
        {
            1 => self.refuse(turn, tree, End::CannotStart("no such program".into())),
            _ => {
                self.setups.insert(tree, bundle);
                self.trees.insert(tree, Tree::new(turn.now, &setup, false));
            }
        }
    }

    fn start(&mut self, turn: &mut Turn, assignment: &Assignment) {
        let (attempt, launch) = (assignment.attempt, &assignment.launch);
        let worker = WorkerId::of(attempt).zip(Server::of(&launch.command));
        let missing_on = match worker {
            Some((_, server)) => server.missing_on,
            None => Program::launched_by(launch).missing_on,
        };
        if missing_on.unbounded_shr(self.index as u32) & 1 == 1 {
            self.refuse(turn, attempt, End::CannotStart("no such program".into()));
        } else if let Some((id, server)) = worker {
            self.workers
                .insert(id, Worker::new(turn.now, id, server, launch));
        } else {
            self.trees
                .insert(attempt, Tree::new(turn.now, assignment, self.setup.broken));
        }
    }

    fn serve(&mut self, turn: &mut Turn, id: WorkerId, job: &Assignment) {
        match self.workers.get_mut(&id) {
            Some(worker) => worker.serve(
                turn.now,
                job.attempt,
                Tree::new(turn.now, job, self.setup.broken),
            ),
            None => self.refuse(turn, job.attempt, End::WorkerLeft),
        }
    }

    fn worker(&mut self, tree: AttemptId) -> Option<&mut Worker> {
        self.workers.get_mut(&WorkerId::of(tree)?)
    }

    fn sample(&mut self, turn: &mut Turn) {
        let (now, total) = (turn.now, self.setup.offer.capacity);
        let memory = if now < self.crowd.1 { self.crowd.0 } else { 0 };
        let started = self.trees.iter().filter(|(_, tree)| tree.started);
        let workers = self.workers.values().map(Worker::cpus);
        let wanted: f64 = started
            .clone()
            .map(|(_, tree)| tree.cpus())
            .chain(workers)
            .sum();
        let served = total.cpus / wanted.max(total.cpus);
        let mut trees: Vec<_> = started.map(|(id, t)| (*id, t.usage(now, served))).collect();
        let workers = self.workers.iter_mut().filter(|(_, w)| w.has_process());
        trees.extend(workers.map(|(id, worker)| (id.tree(), worker.sample(now, served))));

        let in_use: u64 = trees.iter().map(|(_, used)| used.memory).sum();
        if self.setup.hard_limit
            && memory + in_use > total.memory
            && let Some((largest, _)) = trees.iter().max_by_key(|(_, used)| used.memory)
        {
            if let Some(worker) = self.worker(*largest) {
                worker.run_out_of_memory(now);
            } else if let Some(tree) = self.trees.get_mut(largest) {
                tree.fate.get_or_insert(End::OutOfMemory);
                tree.dies_at = Some((now, SIGKILL));
            }
            self.reap(turn);
            return self.sample(turn);
        }
        let sample = Sample {
            total,
            foreign: Resources {
                memory,
                ..Resources::default()
            },
            busy_cpus: wanted * served,
            trees,
        };
        self.tell(turn, Event::Sampled(sample));
    }

    fn signal(&mut self, turn: &mut Turn, id: AttemptId, signal: Signal) {
        let (now, has_lease) = (turn.now, turn.now < self.lease);
        let (before, after, job);
        if let Some(tree) = self.trees.get_mut(&id) {
            (before, job) = (tree.leash, Some(id));
            (tree.leash.pass(signal, has_lease)).inspect(|signal| tree.signal(now, *signal));
            after = tree.leash;
        } else if let Some(worker) = self.worker(id) {
            (before, job) = (worker.leash, worker.job());
            (worker.leash.pass(signal, has_lease)).inspect(|signal| worker.signal(now, *signal));
            after = worker.leash;
        } else {
            return;
        }
        match (before, after, signal) {
            (_, Leash::Lapsed, Signal::Resume) => self.tell(turn, Event::Lapsed(id)),
            (Leash::Lapsed, Leash::Freezes, _) => {
                turn.deeds.extend(job.map(|job| Deed::Lapsed(job, false)))
            }
            _ => {}
        }
    }

    /// Freezes what has started and is to outlast the lease, if that has run out.
    fn freeze_unleased(&mut self, turn: &mut Turn) {
        let (now, mut frozen) = (turn.now, Vec::new());
        if now < self.lease {
            return;
        }
        for (id, tree) in &mut self.trees {
            if tree.leash == Leash::Freezes && tree.started && tree.dies_at.is_none() {
                tree.signal(now, Signal::Freeze);
                tree.leash = Leash::Lapsed;
                frozen.push((*id, Some(*id)));
            }
        }
        for (id, worker) in &mut self.workers {
            if worker.leash == Leash::Freezes && worker.has_process() {
                worker.leash = Leash::Lapsed;
                worker.signal(now, Signal::Freeze);
                frozen.push((id.tree(), worker.job()));
            }
        }
        for (tree, job) in frozen {
            turn.deeds.extend(job.map(|job| Deed::Lapsed(job, true)));
            self.tell(turn, Event::Lapsed(tree));
        }
    }

    /// Starts and ends the processes whose time has come.
    fn reap(&mut self, turn: &mut Turn) {
        self.freeze_unleased(turn);
        let (now, mut events) = (turn.now, Vec::new());
        self.trees.retain(|id, tree| {
            let lapsed = tree.leash.is_taut() && self.lease <= now;
            let signal = tree.dies_at.filter(|(at, _)| *at <= now).map(|(_, s)| s);
            let signal = signal.or(lapsed.then_some(SIGKILL));
            if signal.is_none() && !tree.started && tree.starts_at <= now {
                tree.started = true;
                events.push(Event::Started(*id));
            }
            if signal.is_none() && tree.finishes_at().is_none_or(|at| now < at) {
                return true;
            }
            if lapsed {
                tree.fate.get_or_insert(End::Stopped);
            }
            let exit = tree.exit(now, *id, signal);
            (self.bundles).extend(self.setups.remove(id).filter(|_| exit.is_success()));
            events.push(Event::Exited(*id, exit));
            false
        });
        (self.workers).retain(|_, worker| worker.advance(now, self.lease, &mut events));
        events.into_iter().for_each(|event| self.tell(turn, event));
    }
}

impl Process for Machine {
    fn receive(&mut self, turn: &mut Turn, message: Message) {
        let now = turn.now;
        self.reap(turn);
        match message {
            Message::WardenStarts => (self.has_warden, self.lease) = (true, Moment::ZERO),
            Message::Crowd(share, length) => {
                let memory = share * self.setup.offer.capacity.memory as f64;
                self.crowd = (memory as u64, now + length);
            }
            _ if !self.has_warden => {}
            Message::WardenDies => {
                self.has_warden = false;
                self.trees.clear();
                self.workers.clear();
                self.tell(turn, Event::Reset);
            }
            Message::Command(Command::Find(job)) => self.find(turn, &job),
            Message::Command(Command::Prepare(id, bundle, job)) => {
                self.prepare(turn, id, bundle, &job);
            }
            Message::Command(Command::Start(assignment)) => self.start(turn, &assignment),
            Message::Command(Command::Signal(id, signal)) => self.signal(turn, id, signal),
            Message::Command(Command::DropCheckpoint(id)) => {
                (self.trees.entry(id)).and_modify(|tree| tree.has_checkpoint = false);
            }
            Message::Command(Command::Serve(id, job)) => self.serve(turn, id, &job),
            Message::Command(Command::Dismiss(id)) => {
                self.workers
                    .entry(id)
                    .and_modify(|worker| worker.leave(now));
            }
            Message::Command(Command::Lease(end)) => self.lease = end,
            Message::Command(Command::Sample) => self.sample(turn),
            _ => {}
        }
    }

    fn act(&mut self, turn: &mut Turn) {
        self.reap(turn);
    }

    fn next_timeout(&self, _: Moment) -> Option<Moment> {
        let trees = self.trees.values().map(|t| t.next_timeout(self.lease));
        let workers = self.workers.values().map(|w| w.next_timeout(self.lease));
        trees.chain(workers).flatten().min()
    }

    fn leftovers(&self) -> Option<String> {
        let may_stay = |worker: &Worker| {
            !(worker.job().is_some() || worker.is_frozen || self.setup.outlasts_workers)
        };
        let workers = self.workers.iter().filter(|(_, worker)| !may_stay(worker));
        let mut trees = self
            .trees
            .keys()
            .copied()
            .chain(workers.map(|(id, _)| id.tree()));
        Some(format!("has the processes of {}", trees.next()?))
    }
}

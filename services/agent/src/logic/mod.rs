//! The agent's decisions, as a state machine with no clock and no I/O.
//!
//! Give [`Agent::handle`] any number of inputs, then call [`Agent::poll`] until it returns
//! nothing. Poll again at [`Agent::next_timeout`].

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod attempt;
mod backlog;
mod bundles;
mod giving_way;
mod gpus;
mod holding;
mod host;
mod lapses;
mod lease;
mod lifecycle;
mod pace;
mod pressure;
mod reports;
#[cfg(test)]
mod tests;
mod units;
mod workers;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use plimsoll_flow::{Link, Moment};
use plimsoll_protocol::Incarnation;
use plimsoll_wire::{
    AttemptId, Cached, Cause, FromNode, Heartbeat, Load, NameTaken, Offer, Order, Report,
    Resources, Session, ToNode,
};

use self::{
    attempt::Attempt, backlog::Backlog, bundles::Bundles, giving_way::GivingWay, gpus::Gpus,
    lease::Lease, lifecycle::Kept, pace::Pace, pressure::Pressure, units::Units, workers::Workers,
};
pub use self::{
    host::{Command, End, Event, Exit, GRACE, Sample, SetupId, Signal, TreeUse, WorkerId},
    units::{UnitNames, resource_variable},
};

/// The most attempts that a node runs at once, so that their usage fits in one message.
pub const MAX_RUNNING: u32 = 2048;
/// How long a leaving agent, once its jobs are gone, waits for their results to be released.
const RELEASE_WAIT: Duration = Duration::from_secs(2);
/// A leaving agent waits no longer than this for its jobs to go, beyond the `grace` that they gave.
const LONGEST_LEAVE: Duration = Duration::from_secs(15);
/// And this for their checkpoints to be stored, since the distributor may be away.
const LONGEST_UPLOAD: Duration = Duration::from_secs(600);
/// An agent whose heartbeat is this late has not been running.
const SLEPT: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, PartialEq)]
pub enum Input {
    Orders(ToNode),
    NameTaken(NameTaken),
    Host(Event),
    /// Hand everything back and leave.
    Shutdown,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Host(Command),
    Heartbeat(Heartbeat),
    Load(Load),
    Report(FromNode),
    /// The last action. Whatever still runs must die with the agent.
    Quit(Quit),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quit {
    Shutdown,
    NameTaken,
}

/// One incarnation of a node's agent.
pub struct Agent {
    incarnation: Incarnation,
    replaces: Option<Incarnation>,
    offer: Offer,
    actions: VecDeque<Action>,
    /// The time of the last poll, if `actions` still has everything that follows from the inputs.
    settled: Option<Moment>,
    /// When a leaving agent stops waiting.
    leaving: Option<Moment>,
    quit: bool,

    link: Option<(Session, Link<Report, Order>)>,
    lease: Lease,
    backlog: Backlog,
    running: BTreeMap<AttemptId, Attempt>,
    results: BTreeMap<AttemptId, Kept>,
    result_bytes: usize,
    starts: u64,
    workers: Workers,
    bundles: Bundles,
    giving_way: GivingWay,
    units: Units,
    gpus: Gpus,

    total: Resources,
    foreign: Resources,
    /// The memory and disk of all that is running.
    jobs_use: Resources,
    /// The same of the workers without a job, roughly, in the order of [`Resources::SPACE`].
    spare: [f64; 2],
    busy_cpus: f64,
    /// In the order of [`Resources::SPACE`].
    pressure: [Pressure; 2],
    any_frozen: bool,
    /// Whether the last sample was set aside.
    doubts_sample: bool,
    pace: Pace,

    beat: u64,
    serial: u64,
    next_beat: Moment,
    load_due: Option<Moment>,
    usage_due: bool,
    /// What the cache has, once it has had anything, and whether the next frame is to say so.
    cached: Option<Vec<Cached>>,
    cached_due: bool,
    last_frame: Moment,
    /// Set while frames are delayed.
    gather_until: Option<Moment>,
}

impl Agent {
    /// `replaces` is an earlier incarnation whose jobs are known to be dead.
    pub fn new(incarnation: Incarnation, replaces: Option<Incarnation>, offer: Offer) -> Self {
        Self {
            incarnation,
            replaces,
            total: offer.capacity,
            units: Units::new(offer.resources.clone(), UnitNames::new()),
            gpus: Gpus::default(),
            offer,
            actions: VecDeque::new(),
            settled: None,
            leaving: None,
            quit: false,
            link: None,
            lease: Lease::default(),
            backlog: Backlog::default(),
            running: BTreeMap::new(),
            results: BTreeMap::new(),
            result_bytes: 0,
            starts: 0,
            workers: Workers::default(),
            bundles: Bundles::default(),
            giving_way: GivingWay::default(),
            spare: [0.0; 2],
            foreign: Resources::default(),
            jobs_use: Resources::default(),
            busy_cpus: 0.0,
            pressure: Default::default(),
            any_frozen: false,
            doubts_sample: false,
            pace: Pace::default(),
            beat: 0,
            serial: 0,
            next_beat: Moment::ZERO,
            load_due: None,
            usage_due: false,
            cached: None,
            cached_due: false,
            last_frame: Moment::ZERO,
            gather_until: None,
        }
    }

    /// Names the units of some of the resources in its offer, each of them once.
    pub fn with_units(mut self, names: UnitNames) -> Self {
        self.units = Units::new(self.offer.resources.clone(), names);
        self
    }

    pub fn handle(&mut self, now: Moment, input: Input) {
        if self.quit {
            return;
        }
        self.settled = None;
        self.allow_for_sleep(now);
        match input {
            Input::Orders(orders) => self.on_orders(now, orders),
            Input::NameTaken(refusal) if refusal.incarnation == self.incarnation => {
                self.quit(Quit::NameTaken);
            }
            Input::NameTaken(_) => {}
            Input::Host(Event::Started(id)) if let Some(setup) = SetupId::of(id) => {
                self.bundles.on_started(now, setup);
            }
            Input::Host(Event::Exited(id, exit)) if let Some(setup) = SetupId::of(id) => {
                self.bundles.on_exit(now, setup, exit);
            }
            Input::Host(Event::Found(id, bundle, is_ready)) => {
                self.bundles.on_found(now, id, bundle, is_ready);
            }
            Input::Host(Event::Cached(cached)) => {
                (self.cached, self.cached_due) = (Some(cached), true);
            }
            Input::Host(Event::Started(id)) => self.on_started(now, id),
            Input::Host(Event::Ready(worker)) => self.workers.on_ready(now, worker),
            Input::Host(Event::Exited(id, exit)) => self.on_tree_gone(now, id, exit),
            Input::Host(Event::Lapsed(tree)) => self.on_lapse(now, tree),
            Input::Host(Event::Gpus(gpus)) => self.on_gpus(now, gpus),
            Input::Host(Event::Sampled(sample)) => self.on_sample(now, sample),
            Input::Host(Event::Reset) => self.on_reset(now),
            Input::Shutdown => self.leave(now),
        }
        self.follow_steps(now);
    }

    fn on_tree_gone(&mut self, now: Moment, tree: AttemptId, exit: Exit) {
        self.units.release(tree);
        match WorkerId::of(tree) {
            Some(worker) => self.workers.on_exit(now, worker, exit),
            None => self.on_exit(now, tree, exit),
        }
    }

    /// Whether it has frozen attempts to protect its node.
    pub fn is_protecting(&self) -> bool {
        self.any_frozen
    }

    pub fn poll(&mut self, now: Moment) -> Option<Action> {
        if !self.quit && self.settled.replace(now) != Some(now) {
            self.settle(now);
        }
        self.actions.pop_front()
    }

    /// `None` only once the agent has quit.
    pub fn next_timeout(&self) -> Option<Moment> {
        if self.quit {
            return None;
        }
        let link = self.link.as_ref().map(|(_, link)| link);
        let timers = [
            Some(self.next_beat),
            self.load_due,
            self.leaving,
            self.sample_wanted(),
            self.backlog.next_timeout(),
            self.gather_until.or(link.and_then(Link::next_timeout)),
            link.map(|_| self.next_lease_ask()),
        ];
        let evictions = self.pressure.iter().map(|pressure| pressure.evict_at);
        let attempts = self.running.iter().map(|(id, a)| self.deadline(*id, a));
        let timers = timers.into_iter().chain(evictions).chain(attempts);
        timers.flatten().min()
    }

    /// A suspended agent may not have passed its latest starts to the warden. That delay must not
    /// count towards their timeouts.
    fn allow_for_sleep(&mut self, now: Moment) {
        if now > self.next_beat + SLEPT {
            let unstarted = self.running.values_mut().filter(|a| a.started.is_none());
            unstarted.for_each(|attempt| attempt.launched = now);
        }
    }

    fn settle(&mut self, now: Moment) {
        self.allow_for_sleep(now);
        self.enforce_deadlines(now);
        let mut evictions = self.pressure.iter().filter_map(|p| p.evict_at);
        if evictions.any(|at| at <= now) {
            self.protect(now);
        }
        self.follow_steps(now);
        if self.next_beat <= now || self.leaving.is_some() {
            self.workers.review(now, self.leaving.is_some());
            let is_pressed = self.leaving.is_some() || self.paused().is_some();
            self.bundles.review(now, is_pressed);
            self.bundles.hand_back_impatient(now);
            self.follow_steps(now);
        }
        self.work_off_backlog(now);
        let cpus = self.total.cpus - self.foreign.cpus;
        for (id, signal) in self.giving_way.enforce(now, cpus, &mut self.running) {
            self.signal(id, signal);
        }
        self.follow_steps(now);
        self.send_due(now);
        if self.sample_wanted().is_some_and(|at| at <= now) {
            self.pace.ask(now);
            self.command(Command::Sample);
        }
        self.finish_leaving(now);
    }

    fn leave(&mut self, now: Moment) {
        let needs = |attempt: &Attempt| {
            let upload = attempt.has_checkpoint.then_some(LONGEST_UPLOAD);
            attempt.grace.unwrap_or_default() + upload.unwrap_or_default()
        };
        let longest = self.running.values().map(needs).max().unwrap_or_default();
        self.leaving.get_or_insert(now + longest + LONGEST_LEAVE);
        self.usage_due = true;
        for id in self.running.keys().copied().collect::<Vec<_>>() {
            self.stop(now, id, Cause::Shutdown);
        }
    }

    fn finish_leaving(&mut self, now: Moment) {
        let Some(deadline) = &mut self.leaving else {
            return;
        };
        let jobs_gone =
            self.running.is_empty() && self.workers.len() == 0 && !self.bundles.has_setups();
        if jobs_gone {
            *deadline = (*deadline).min(now + RELEASE_WAIT);
        }
        let link = self.link.as_ref();
        let heard = link.is_none_or(|(_, link)| link.unacknowledged() == 0);
        if *deadline <= now || (jobs_gone && heard && self.results.is_empty()) {
            if jobs_gone {
                self.heartbeat(true);
            }
            self.quit(Quit::Shutdown);
        }
    }

    fn quit(&mut self, why: Quit) {
        self.quit = true;
        self.actions.push_back(Action::Quit(why));
    }
}

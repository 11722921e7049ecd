//! The attempts that wait for their bundle, and the setups that they wait for.
//!
//! A setup belongs to no attempt: it goes on when they have run out of time, for the next. What it
//! uses counts as the use of the first that still waits, so the node is protected from it as from a job.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use plimsoll_flow::Moment;
use plimsoll_protocol::{Resource, Seconds, Size};
use plimsoll_wire::{Assignment, AttemptId, Cause, ContentId, Resources, StopReason};

use super::{Command, End, Exit, SetupId, Signal, TreeUse};

/// For fetching and unpacking a bundle, and again for its setup.
const LONGEST_SETUP: Duration = Duration::from_secs(1800);
/// After a setup has failed, jobs fail without a new try for this long, doubling up to the second.
const BACK_OFF: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(60));
/// How much of a setup's output a message quotes. The job's stderr has the rest.
const QUOTED_LINES: usize = 3;
const QUOTED_CHARS: usize = 300;

/// What the agent is to do.
#[derive(Debug, PartialEq)]
pub(super) enum Step {
    Host(Command),
    /// Its bundle is ready.
    Go(Arc<Assignment>),
    End(AttemptId, Box<Exit>),
    /// It is better off on another node. The setup goes on.
    HandBack(AttemptId),
}

#[derive(Debug)]
struct Waiter {
    assignment: Arc<Assignment>,
    /// Set while it waits for this bundle's setup.
    bundle: Option<ContentId>,
    /// Set if it waits for that no longer than this.
    until: Option<Moment>,
}

#[derive(Debug)]
struct Setup {
    id: SetupId,
    /// The job in whose name the bundle is fetched, and whose `env` the setup gets.
    sponsor: Arc<Assignment>,
    since: Moment,
    has_started: bool,
    used: TreeUse,
    /// Set once it has been killed: with why, if the next would fare no better.
    killed: Option<Option<String>>,
}

#[derive(Debug)]
struct Failure {
    exit: Exit,
    env: BTreeMap<String, String>,
    pause: Duration,
    until: Moment,
}

impl Failure {
    /// Other variables may be the cure, and get one try. Jobs that each have their own get no more.
    fn stands_for(&self, now: Moment, job: &Assignment) -> bool {
        now < self.until && (self.pause > BACK_OFF.0 || self.env == job.launch.env)
    }
}

#[derive(Debug, Default)]
pub(super) struct Bundles {
    waiting: BTreeMap<AttemptId, Waiter>,
    setups: BTreeMap<ContentId, Setup>,
    failures: BTreeMap<ContentId, Failure>,
    tries: u32,
    steps: VecDeque<Step>,
}

impl Bundles {
    pub(super) fn next_step(&mut self) -> Option<Step> {
        self.steps.pop_front()
    }

    pub(super) fn has_setups(&self) -> bool {
        !self.setups.is_empty()
    }

    pub(super) fn take(&mut self, assignment: Arc<Assignment>) {
        let find = Command::Find(assignment.clone());
        self.steps.push_back(Step::Host(find));
        let (attempt, bundle, until) = (assignment.attempt, None, None);
        self.waiting.insert(
            attempt,
            Waiter {
                assignment,
                bundle,
                until,
            },
        );
    }

    /// The attempt has ended.
    pub(super) fn forget(&mut self, attempt: AttemptId) {
        self.waiting.remove(&attempt);
    }

    pub(super) fn on_found(&mut self, now: Moment, id: AttemptId, bundle: ContentId, ready: bool) {
        let Some(mut waiter) = self.waiting.remove(&id) else {
            return;
        };
        if ready {
            Arc::make_mut(&mut waiter.assignment).launch.unpacked = Some(bundle);
            return self.steps.push_back(Step::Go(waiter.assignment));
        }
        if !self.setups.contains_key(&bundle) {
            let failure = self.failures.get(&bundle);
            if let Some(failure) = failure.filter(|f| f.stands_for(now, &waiter.assignment)) {
                return self.end(id, failure.exit.clone());
            }
            self.prepare(now, bundle, waiter.assignment.clone());
        }
        let job = &waiter.assignment;
        let is_impatient = job.launch.warm.iter().any(|warm| warm.impatient);
        waiter.until = is_impatient.then(|| now + job.patience.0);
        waiter.bundle = Some(bundle);
        self.waiting.insert(id, waiter);
    }

    fn prepare(&mut self, now: Moment, bundle: ContentId, sponsor: Arc<Assignment>) {
        self.tries += 1;
        let id = SetupId(self.tries);
        let prepare = Command::Prepare(id, bundle, sponsor.clone());
        self.steps.push_back(Step::Host(prepare));
        let setup = Setup {
            id,
            sponsor,
            since: now,
            has_started: false,
            used: TreeUse::default(),
            killed: None,
        };
        self.setups.insert(bundle, setup);
    }

    fn end(&mut self, attempt: AttemptId, exit: Exit) {
        self.waiting.remove(&attempt);
        self.steps.push_back(Step::End(attempt, exit.into()));
    }

    fn waiting_for(&self, bundle: ContentId) -> impl Iterator<Item = AttemptId> {
        let waiting = self.waiting.iter();
        waiting.filter_map(move |(id, waiter)| (waiter.bundle == Some(bundle)).then_some(*id))
    }

    pub(super) fn on_started(&mut self, now: Moment, id: SetupId) {
        if let Some(setup) = self.setups.values_mut().find(|setup| setup.id == id) {
            (setup.since, setup.has_started) = (now, true);
        }
    }

    /// Turns the setups in a sample into their attempts. Returns what those without one use.
    pub(super) fn on_sample(&mut self, trees: &mut BTreeMap<AttemptId, TreeUse>) -> Resources {
        let mut unattended = Resources::default();
        for bundle in Vec::from_iter(self.setups.keys().copied()) {
            let attempt = self.waiting_for(bundle).next();
            let setup = self.setups.get_mut(&bundle).expect("it was just listed");
            let Some(used) = trees.remove(&setup.id.tree()) else {
                continue;
            };
            setup.used = used;
            match attempt {
                Some(attempt) => _ = trees.insert(attempt, used),
                None => {
                    unattended.memory += used.memory;
                    unattended.disk += used.disk;
                }
            }
        }
        unattended
    }

    /// Ends an attempt that waits. Its setup goes on, unless that is what has to make room, or a user
    /// has cancelled the last job that wanted it. A caller who hangs up is followed by the next.
    pub(super) fn stop(&mut self, attempt: AttemptId, cause: &Cause) {
        let Some(waiter) = self.waiting.get(&attempt) else {
            return;
        };
        match waiter.bundle.and_then(|b| Some((b, self.setups.get(&b)?))) {
            None => self.command(Command::Signal(attempt, Signal::Kill)),
            Some((bundle, setup)) => {
                let is_charged = self.waiting_for(bundle).next() == Some(attempt);
                let launch = &waiter.assignment.launch;
                let has_caller = attempt.is_call() || launch.service.is_some();
                match cause {
                    Cause::Outgrew {
                        resource, limit, ..
                    } if is_charged => {
                        let why = format!("needs more {resource} than {}", Size(*limit));
                        self.kill(bundle, Some(why));
                    }
                    Cause::Stopped(StopReason::Evicted(Resource::Memory | Resource::Disk))
                        if is_charged =>
                    {
                        self.kill(bundle, None);
                    }
                    Cause::Stopped(StopReason::Cancelled)
                        if (!has_caller || launch.probe)
                            && self.waiting_for(bundle).eq([attempt]) =>
                    {
                        self.kill(bundle, None);
                    }
                    // The depot would send no more of it.
                    _ if !setup.has_started && setup.sponsor.attempt == attempt => {
                        self.kill(bundle, None);
                    }
                    _ => {}
                }
            }
        }
        self.end(attempt, Exit::of(End::Stopped));
    }

    fn kill(&mut self, bundle: ContentId, why: Option<String>) {
        if let Some(setup) = self.setups.get_mut(&bundle).filter(|s| s.killed.is_none()) {
            setup.killed = Some(why);
            let kill = Command::Signal(setup.id.tree(), Signal::Kill);
            self.command(kill);
        }
    }

    fn command(&mut self, command: Command) {
        self.steps.push_back(Step::Host(command));
    }

    /// Lets go of those that have waited long enough, but for one in whose name the bundle is being fetched.
    pub(super) fn hand_back_impatient(&mut self, now: Moment) {
        let is_due = |id: &AttemptId, waiter: &mut Waiter| {
            let setup = waiter.bundle.and_then(|bundle| self.setups.get(&bundle));
            waiter.until.is_some_and(|until| until <= now)
                && setup.is_some_and(|setup| setup.has_started || setup.sponsor.attempt != *id)
        };
        let due = self.waiting.extract_if(.., is_due);
        self.steps.extend(due.map(|(id, _)| Step::HandBack(id)));
    }

    /// Kills the setups that have had their time; with `is_pressed`, also those that nobody waits for.
    pub(super) fn review(&mut self, now: Moment, is_pressed: bool) {
        for bundle in Vec::from_iter(self.setups.keys().copied()) {
            if now >= self.setups[&bundle].since + LONGEST_SETUP {
                let why = format!("took longer than {}", Seconds(LONGEST_SETUP));
                self.kill(bundle, Some(why));
            } else if is_pressed && self.waiting_for(bundle).next().is_none() {
                self.kill(bundle, None);
            }
        }
        let is_remembered = |bundle: &_, failure: &mut Failure| {
            now < failure.until + BACK_OFF.1 || self.setups.contains_key(bundle)
        };
        self.failures.retain(is_remembered);
    }

    /// Whatever became of the setup, those that still wait look for their bundle again.
    pub(super) fn on_exit(&mut self, now: Moment, id: SetupId, exit: Exit) {
        let ended = self.setups.extract_if(.., |_, setup| setup.id == id).next();
        let Some((bundle, setup)) = ended else { return };
        let waiting = Vec::from_iter(self.waiting_for(bundle));
        let fault = match (&exit.end, exit.exit_code, exit.signal) {
            _ if exit.is_success() => None,
            (End::ByItself, Some(code), _) => Some(format!("exited with code {code}")),
            (End::ByItself, _, signal) => Some(format!("died of signal {}", signal.unwrap_or(0))),
            (End::CannotStart(why), ..) => Some(format!("could not start: {why}")),
            (End::InputFailed(_), ..) => {
                return (waiting.into_iter()).for_each(|attempt| self.end(attempt, exit.clone()));
            }
            (End::OutOfMemory | End::DiskFull, ..) if let Some(first) = waiting.first() => {
                let mut its = Exit::of(exit.end.clone());
                (its.used, its.stderr) = (exit.used, exit.stderr.clone());
                its.used.memory = its.used.memory.max(setup.used.memory);
                self.end(*first, its);
                None
            }
            _ => setup.killed.flatten(),
        };
        if let Some(fault) = fault {
            let last = self.failures.get(&bundle);
            let pause = last.map_or(BACK_OFF.0, |last| (2 * last.pause).min(BACK_OFF.1));
            let failure = Failure {
                exit: refusal(&fault, exit),
                env: setup.sponsor.launch.env.clone(),
                pause,
                until: now + pause,
            };
            self.failures.insert(bundle, failure);
        }
        for attempt in waiting {
            if let Some(waiter) = self.waiting.remove(&attempt) {
                self.take(waiter.assignment);
            }
        }
    }

    /// Every setup has gone with the warden, and the agent ends every attempt.
    pub(super) fn reset(&mut self) {
        *self = Self {
            tries: self.tries,
            ..Self::default()
        };
    }
}

/// How a job ends whose setup has ended so.
fn refusal(fault: &str, setup: Exit) -> Exit {
    let printed = String::from_utf8_lossy(&setup.stderr.data);
    let lines = printed.lines().map(str::trim).filter(|l| !l.is_empty());
    let short = |line: &str| String::from_iter(line.chars().take(QUOTED_CHARS));
    let mut last = Vec::from_iter(lines.rev().take(QUOTED_LINES).map(short));
    last.reverse();
    let message = match last.is_empty() {
        true => format!("its bundle's setup {fault}"),
        false => format!("its bundle's setup {fault}, after: {}", last.join(" | ")),
    };
    Exit {
        stderr: setup.stderr,
        ..Exit::of(End::CannotStart(message))
    }
}

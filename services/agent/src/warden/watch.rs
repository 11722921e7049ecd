//! The warden's loop. It waits for nothing but `epoll`, so it enforces the lease whatever hangs.

mod ending;
mod lease;
mod leftovers;
mod output;
mod signals;

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    io,
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, mpsc},
    time::Duration,
};

use plimsoll_bus::clock;
use plimsoll_flow::Moment;
use plimsoll_protocol::api::Stream;
use plimsoll_wire::{Assignment, AttemptId};
use rustix::{
    buffer::spare_capacity,
    event::epoll::{self, EventData, EventFlags},
    io::Errno,
    process::Rlimit,
};

use super::{
    Notice, Order, Setup,
    capture::{Capture, kept_stdout},
    job::{Job, SHORT},
    launch::Launcher,
    lines::Lines,
    oom::OomKills,
    pipes::{self, Pipes},
    reaper::{self, UNKILLABLE},
    scratch::{self, Scratches},
    spawn::Startup,
    threads::{Mailbox, Threads},
    upkeep::Upkeep,
    variables::Variables,
};
use crate::{
    accounts::Account,
    logic::{Command, End, Event, Exit, SetupId, Signal, TreeUse, WorkerId},
    measure::{Census, Cgroups, Disk, Machine, Made, Meter, Pid, Reading, Root},
};

/// What `epoll` says is ready. Twice a job's process id, plus 0 or 1, is its stdout or stderr.
const AGENT: u64 = u64::MAX;
const DEATHS: u64 = u64::MAX - 1;
const MAIL: u64 = u64::MAX - 2;
/// `epoll` does not count time that the machine spends suspended, but the lease does.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// While short jobs follow each other, the agent is woken this seldom, for several at once.
const GATHER: Duration = Duration::from_millis(8);

/// From a thread or the meter.
enum Completion {
    NoProcess(AttemptId, io::Error),
    /// With the last lengths of its spool files.
    Cleared(AttemptId, Exit, [u64; 2]),
    Spooled(AttemptId, Stream, Capture),
    Measured(Reading),
    Looked(Vec<(AttemptId, Vec<Made>)>),
}

pub(super) struct Watch {
    epoll: OwnedFd,
    deaths: OwnedFd,
    lines: Lines,
    /// For the workers whose starts have yet to be read.
    pipes: VecDeque<Vec<OwnedFd>>,
    /// Whether the agent's socket is too full to write to.
    congested: bool,
    mailbox: Arc<Mailbox<Completion>>,
    threads: Threads,
    meter: mpsc::SyncSender<Vec<Root>>,
    launcher: Arc<Launcher>,
    variables: Arc<Variables>,
    disk: Arc<Disk>,
    scratches: Scratches,
    jobs: BTreeMap<AttemptId, Job>,
    lease: Moment,
    census: Census,
    /// The owners of processes that could not be killed.
    abandoned: HashSet<Pid>,
    /// When each owner that is no job's was first seen.
    unclaimed: HashMap<Pid, Moment>,
    cgroups: Cgroups,
    oom_kills: OomKills,
    /// Until when short jobs are taken to be following each other.
    churn_until: Moment,
    flushed: Moment,
    cores: usize,
}

impl Watch {
    pub(super) fn new(setup: Setup, deaths: OwnedFd, open_files: Rlimit) -> io::Result<Self> {
        let mailbox = Arc::new(Mailbox::new()?);
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let agent = io::stdin();
        rustix::io::ioctl_fionbio(&agent, true)?;
        for (source, key) in [
            (agent.as_fd(), AGENT),
            (deaths.as_fd(), DEATHS),
            (mailbox.wakeup.as_fd(), MAIL),
        ] {
            epoll::add(&epoll, source, EventData::new_u64(key), EventFlags::IN)?;
        }

        let (requests, requested) = mpsc::sync_channel(1);
        let machine = Machine::new(setup.budget, setup.folders.jobs.clone());
        let (variables, disk) = (
            Variables::new(&setup, machine.capacity),
            machine.disk.clone(),
        );
        let mut meter = Meter::new(machine);
        let mut upkeep = Upkeep::new(setup.folders.clone(), setup.incarnation.clone());
        let readings = mailbox.clone();
        std::thread::Builder::new().spawn(move || {
            for roots in requested {
                upkeep.check();
                readings.post(Completion::Measured(meter.read(roots)));
            }
        })?;

        let left_over = setup.places.left_over(&setup.folders);
        let cgroups = Cgroups::of_this_process();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut watch = Self {
            epoll,
            deaths,
            lines: Lines::new(),
            pipes: VecDeque::new(),
            congested: false,
            mailbox,
            threads: Threads::new(cores),
            meter: requests,
            launcher: Arc::new(Launcher::new(setup, open_files)?),
            variables: Arc::new(variables),
            disk,
            scratches: Scratches::default(),
            jobs: BTreeMap::new(),
            lease: Moment::ZERO,
            census: Census::new(),
            abandoned: HashSet::new(),
            unclaimed: HashMap::new(),
            oom_kills: OomKills::new(cgroups.oom_kills()),
            cgroups,
            churn_until: Moment::ZERO,
            flushed: Moment::ZERO,
            cores,
        };
        watch.discard(clock::now(), left_over);
        Ok(watch)
    }

    pub(super) fn run(mut self) -> io::Result<()> {
        let Err(cause) = self.serve();
        for job in self.jobs.values_mut() {
            job.signal(clock::now(), Signal::Kill, &[]);
        }
        reaper::kill_descendants(|_, _| false, UNKILLABLE);
        if let Some(link) = &self.launcher.setup.folders.shortcut {
            let _ = std::fs::remove_file(link);
        }
        // The jobs are dead, so the next agent may have the lock while their files are removed.
        // SAFETY: nothing else uses stdout, and it stays a valid descriptor.
        unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
        scratch::remove(&self.launcher.setup.places.root);
        match cause.kind() {
            io::ErrorKind::UnexpectedEof
            | io::ErrorKind::BrokenPipe
            | io::ErrorKind::ConnectionReset => Ok(()),
            _ => Err(cause),
        }
    }

    fn serve(&mut self) -> io::Result<std::convert::Infallible> {
        let mut ready = Vec::with_capacity(256);
        let mut commands = Vec::new();
        let mut wait = LONGEST_WAIT;
        loop {
            ready.clear();
            let timeout = wait.try_into().ok();
            match epoll::wait(&self.epoll, spare_capacity(&mut ready), timeout.as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(cause) => return Err(cause.into()),
            }
            let now = clock::now();
            for event in &ready {
                match event.data.u64() {
                    AGENT => match pipes::receive(io::stdin(), self.lines.chunk()) {
                        Err(Errno::AGAIN) => {}
                        received => {
                            let (read, pipes) = received?;
                            self.pipes.extend(pipes);
                            self.lines.parse(read, &mut commands)?;
                        }
                    },
                    DEATHS => self.collect_dead(now),
                    MAIL => self.read_mail(now)?,
                    key => self.read_output(now, key),
                }
            }
            let signals = self.obey(now, &mut commands);
            let spares = self.scratches.take_expired(now);
            self.discard(now, spares);
            let timers = [
                self.signal(now, signals),
                self.announce(now)?,
                self.finish_ended(now),
                self.show(now),
                self.threads.unstall(now),
                self.scratches.spares_expire,
                Some(self.lease).filter(|end| *end > now),
                self.flush(now)?,
            ];
            let next = timers.into_iter().flatten().min();
            wait = next.map_or(LONGEST_WAIT, |at| at.since(now).min(LONGEST_WAIT));
        }
    }

    /// Whether the CPUs have enough short jobs to go on with while the agent hears nothing.
    fn has_enough_work(&self, now: Moment) -> bool {
        let is_young = |job: &&Job| job.announce_at.is_some() && job.exit.is_none();
        now < self.churn_until && self.jobs.values().filter(is_young).count() > 2 * self.cores
    }

    /// Writes the notices to the agent, or returns when to call this again.
    fn flush(&mut self, now: Moment) -> io::Result<Option<Moment>> {
        let due = self.flushed + GATHER;
        if now < due && !self.congested && self.has_enough_work(now) {
            return Ok(Some(due));
        }
        self.flushed = now;
        let agent = io::stdin();
        let congested = !self
            .lines
            .flush(|bytes| Ok(rustix::io::write(&agent, bytes)?))?;
        if std::mem::replace(&mut self.congested, congested) != congested {
            let mut interest = EventFlags::IN;
            interest.set(EventFlags::OUT, congested);
            epoll::modify(&self.epoll, agent, EventData::new_u64(AGENT), interest)?;
        }
        Ok(None)
    }

    /// Returns the signals to send.
    fn obey(&mut self, now: Moment, orders: &mut Vec<Order>) -> Vec<(AttemptId, Signal)> {
        // Expiry is checked before commands are read, so that a late renewal cannot save an
        // attempt.
        let mut signals = self.enforce_lease(now);
        for order in orders.drain(..) {
            let command = match order {
                Order::Start(assignment, user) => {
                    self.start(now, assignment, user);
                    continue;
                }
                Order::Other(command) => command,
            };
            match command {
                Command::Signal(id, signal) => {
                    if signal == Signal::Resume {
                        self.resume(now, id);
                    }
                    signals.push((id, signal));
                }
                Command::Serve(worker, job) => {
                    let folder = self.launcher.setup.places.scratch(job.attempt);
                    (self.jobs.entry(worker.tree())).and_modify(|job| job.guest = Some(folder));
                }
                // The agent closes the pipe.
                Command::Dismiss(_) => {}
                // The courier sees to these.
                Command::Start(_)
                | Command::Find(_)
                | Command::Prepare(..)
                | Command::DropCheckpoint(_) => {}
                Command::Lease(end) => self.lease = end,
                Command::Sample => {
                    let roots = self.jobs.values().filter_map(|job| job.to_measure(now));
                    // If the meter is still busy, its next reading answers this request too.
                    let _ = self.meter.try_send(roots.collect());
                }
            }
        }
        signals
    }

    fn start(&mut self, now: Moment, assignment: Arc<Assignment>, user: Account) {
        let id = assignment.attempt;
        let pipes = WorkerId::of(id).map(|_| self.pipes.pop_front().unwrap_or_default());
        let mut refuse = |end| (self.lines).push(&Notice::Event(Event::Exited(id, Exit::of(end))));
        if assignment.launch.exclusive && self.lease <= now {
            return refuse(End::Stopped);
        }
        let Ok(pipes) = pipes.map(Pipes::try_from).transpose() else {
            return refuse(End::CannotStart(
                "cannot open a pipe: too many open files".into(),
            ));
        };
        let kept = self.launcher.setup.kept_output;
        let captures = Capture::new(kept_stdout(kept, id));
        let captures = captures.and_then(|first| Ok((first, Capture::new(kept)?)));
        let ((stdout, to_stdout), (stderr, to_stderr)) = match captures {
            Ok(pipes) => pipes,
            Err(cause) => return refuse(End::CannotStart(format!("cannot open a pipe: {cause}"))),
        };
        let (launch, places) = (&assignment.launch, &self.launcher.setup.places);
        let scratch = (self.scratches).assign(places.scratch(id), launch.fills_folder(), user);
        let startup = Arc::new(Startup::default());
        // A short job's start and end are told together, which halves the wake-ups all the way
        // to the distributor.
        let announce_at = if now < self.churn_until {
            now + SHORT
        } else {
            now
        };
        let job = Job {
            assignment: assignment.clone(),
            startup: startup.clone(),
            scratch: scratch.clone(),
            guest: SetupId::of(id).and_then(|_| launch.cwd.as_ref().map(Into::into)),
            outputs: [Some(stdout), Some(stderr)],
            spooled: [0; 2],
            show_at: None,
            ordered: now,
            announce_at: Some(announce_at),
            stopped: false,
            lapsed: None,
            kill_at: None,
            exit: None,
            sampled: TreeUse::default(),
            peak_mapped: 0,
            orphans_cpu_seconds: 0.0,
            killed_leftovers: HashSet::new(),
            made: Vec::new(),
            last_look: None,
            waiting_stop: None,
        };
        self.jobs.insert(id, job);
        let (launcher, mailbox) = (self.launcher.clone(), self.mailbox.clone());
        let variables = self.variables.clone();
        self.threads.run(now, move || {
            match launcher.launch(
                &assignment,
                &variables,
                &scratch,
                [to_stdout, to_stderr],
                pipes,
                &startup,
            ) {
                Err(cause) => mailbox.post(Completion::NoProcess(id, cause)),
                Ok(()) if clock::now() >= announce_at => mailbox.wake(),
                Ok(()) => {}
            }
        });
    }

    /// Tells the agent of processes that have started. Returns when to call this again.
    fn announce(&mut self, now: Moment) -> io::Result<Option<Moment>> {
        for (id, job) in &mut self.jobs {
            if job.announce_at.is_some_and(|at| at <= now)
                && job.startup.succeeded()
                && let Some(pid) = job.startup.pid()
            {
                job.announce_at = None;
                self.lines.push(&Notice::Event(Event::Started(*id)));
                for (key, output) in (2 * pid as u64..).zip(job.outputs.iter().flatten()) {
                    if let Some(pipe) = &output.pipe {
                        epoll::add(&self.epoll, pipe, EventData::new_u64(key), EventFlags::IN)?;
                    }
                }
            }
        }
        let times = self.jobs.values().filter_map(|job| job.announce_at);
        Ok(times.filter(|at| *at > now).min())
    }

    fn read_mail(&mut self, now: Moment) -> io::Result<()> {
        for completion in self.mailbox.collect() {
            match completion {
                Completion::NoProcess(id, cause) => self.never_started(now, id, &cause),
                Completion::Cleared(id, exit, spooled) => self.tell_exit(id, exit, spooled),
                Completion::Spooled(id, stream, output) => {
                    self.take_back(now, (id, stream), output)?
                }
                Completion::Measured(reading) => self.on_reading(reading),
                Completion::Looked(looks) => self.on_looked(now, looks),
            }
        }
        Ok(())
    }

    fn on_reading(&mut self, reading: Reading) {
        let mut made: HashMap<_, _> = reading.made.into_iter().collect();
        for ((id, used), mapped) in reading.sample.trees.iter().zip(reading.mapped) {
            if let Some(job) = self.jobs.get_mut(id) {
                (job.sampled, job.peak_mapped) = (*used, mapped);
                job.made = made.remove(id).unwrap_or_default();
            }
        }
        if !self.variables.suit(reading.sample.total) {
            self.variables = Arc::new(self.variables.on_node_of(reading.sample.total));
        }
        self.oom_kills.note(clock::now(), reading.oom_kills);
        self.lines
            .push(&Notice::Event(Event::Sampled(reading.sample)));
    }
}

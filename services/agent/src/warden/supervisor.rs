//! The agent's side of the warden: starts it, talks to it, and replaces it if it dies.

use std::{
    collections::{HashSet, VecDeque},
    fs::File,
    io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::Child,
    sync::Arc,
    time::{Duration, Instant},
};

use plimsoll_wire::Assignment;
use tokio::{
    io::{AsyncReadExt, Interest},
    net::UnixStream,
};
use tracing::{error, warn};

use super::{
    Notice, Order, Places, SUBCOMMAND, Setup,
    lines::Lines,
    pipes::{self, Pipes},
    reaper,
    sentinel::Sentinel,
};
use crate::{
    Error,
    accounts::Account,
    logic::{Command, Event},
    measure::{Census, Mark, Pid},
};

/// Killing a dead warden's jobs delays heartbeats, so it may take no longer than this.
const CLEAN_UP: Duration = Duration::from_secs(1);
/// If this many wardens in a row die at once, with no job to blame, another would fare no better.
const MAX_EARLY_DEATHS: u32 = 5;
const EARLY: Duration = Duration::from_secs(1);

pub(crate) struct Supervisor {
    setup: Setup,
    lock: File,
    /// The owners of children that this process had before it was an agent.
    strangers: HashSet<Pid>,
    warden: Warden,
    sentinel: Option<Sentinel>,
    early_deaths: u32,
}

struct Warden {
    process: Child,
    socket: UnixStream,
    lines: Lines,
    /// For the workers whose starts are in `lines`, in the same order.
    pipes: VecDeque<Pipes>,
    began: Instant,
    had_jobs: bool,
}

impl Warden {
    fn start(setup: &Setup, lock: &File) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        // This very program, even if an upgrade has replaced its file.
        let process = std::process::Command::new("/proc/self/exe")
            .arg0("plimsoll")
            .args([SUBCOMMAND, &serde_json::to_string(setup)?])
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(lock.try_clone()?)
            .spawn()?;
        Ok(Self {
            process,
            socket: UnixStream::from_std(ours)?,
            lines: Lines::new(),
            pipes: VecDeque::new(),
            began: Instant::now(),
            had_jobs: false,
        })
    }

    async fn exchange(&mut self, events: &mut Vec<Notice>) -> io::Result<()> {
        while events.is_empty() {
            let flushed = self.lines.flush(|bytes| {
                let Some(next) = self.pipes.front() else {
                    return self.socket.try_write(bytes);
                };
                // With one byte each, they all arrive before the lines that need them.
                let send = || pipes::send(&self.socket, &bytes[..1], next);
                let sent = self.socket.try_io(Interest::WRITABLE, send);
                sent.inspect(|_| drop(self.pipes.pop_front()))
            })?;
            let (mut reader, writer) = self.socket.split();
            tokio::select! {
                read = reader.read(self.lines.chunk()) => self.lines.parse(read?, events)?,
                ready = writer.writable(), if !flushed => ready?,
            }
        }
        Ok(())
    }
}

impl Supervisor {
    pub(crate) fn start(setup: Setup, lock: File) -> io::Result<Self> {
        // All the processes of a container end with its first one.
        let mark = Mark::of(&setup.incarnation).filter(|_| std::process::id() != 1);
        let sentinel = mark
            .map(Sentinel::start)
            .transpose()
            .unwrap_or_else(|cause| {
                warn!(
                    "cannot start a shell ({cause}): jobs would outlive a kill of agent and warden"
                );
                None
            });
        // So that the jobs of a warden that is killed become this process's children.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        Ok(Self {
            strangers: Census::new().take().into_iter().map(|p| p.1).collect(),
            warden: Warden::start(&setup, &lock)?,
            sentinel,
            setup,
            lock,
            early_deaths: 0,
        })
    }

    fn replace(&mut self, cause: io::Error) -> io::Result<()> {
        error!("the warden has gone ({cause}): its jobs are lost, and a new one takes over");
        let _ = self.warden.process.kill();
        // No job is in the agent's session, since the warden has its own.
        let own = reaper::session_of(0);
        let spared = |pid, owner| self.strangers.contains(&owner) || reaper::session_of(pid) == own;
        reaper::kill_descendants(spared, CLEAN_UP);
        let _ = self.warden.process.try_wait();

        let early = self.warden.began.elapsed() < EARLY && !self.warden.had_jobs;
        self.early_deaths = if early { self.early_deaths + 1 } else { 0 };
        if self.early_deaths >= MAX_EARLY_DEATHS {
            return Err(cause);
        }
        self.setup.places = Places::new(&self.setup.folders.jobs);
        self.warden = Warden::start(&self.setup, &self.lock)?;
        Ok(())
    }

    /// Returns once the warden has killed whatever still ran, and has cleaned up.
    pub(crate) async fn close(self) {
        let Warden {
            mut process,
            socket,
            ..
        } = self.warden;
        drop(socket);
        let began = Instant::now();
        while matches!(process.try_wait(), Ok(None)) && began.elapsed() < reaper::UNKILLABLE {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let succeeded = matches!(process.try_wait(), Ok(Some(status)) if status.success());
        if let Some(sentinel) = self.sentinel.filter(|_| succeeded) {
            sentinel.dismiss();
        }
    }

    pub(crate) fn places(&self) -> &Places {
        &self.setup.places
    }

    pub(crate) fn setup(&self) -> &Setup {
        &self.setup
    }

    /// A worker comes with its pipes.
    pub(crate) fn launch(&mut self, process: Arc<Assignment>, user: Account, pipes: Option<Pipes>) {
        self.warden.pipes.extend(pipes);
        self.warden.had_jobs = true;
        self.warden.lines.push(&Order::Start(process, user));
    }

    /// Any command but a start.
    pub(crate) fn send(&mut self, command: Command) {
        self.warden.lines.push(&Order::Other(command));
    }

    /// As [`crate::Host::exchange`].
    pub(crate) async fn exchange(&mut self, notices: &mut Vec<Notice>) -> Result<(), Error> {
        if let Err(cause) = self.warden.exchange(notices).await {
            self.replace(cause).map_err(Error::Warden)?;
            notices.push(Notice::Event(Event::Reset));
        }
        Ok(())
    }
}

//! How a job ends: its first process dies, the rest are killed, and its folder is removed.

use std::{
    collections::{HashMap, HashSet},
    io::{self, ErrorKind},
    path::PathBuf,
    time::Duration,
};

use plimsoll_flow::Moment;
use plimsoll_protocol::api::Stream;
use plimsoll_wire::AttemptId;
use rustix::event::epoll;

use super::{Completion, Watch};
use crate::{
    logic::{End, Event, Exit},
    measure::{Pid, is_full},
    warden::{
        Notice,
        capture::Capture,
        job::{Job, SHORT},
        launch::explain,
        reaper,
        scratch::{self, Scratch},
        spawn::Step,
    },
};

/// How often to look again while leftover processes are dying.
const SWEEP: Duration = Duration::from_millis(20);
/// A short job makes the warden expect more of them for this long.
const CHURN: Duration = Duration::from_millis(25);

/// Which ended jobs still have processes.
#[derive(Default)]
struct Leftovers {
    owners: HashSet<Pid>,
    /// There are some that could be any ended job's.
    unclaimed: bool,
}

impl Watch {
    pub(super) fn collect_dead(&mut self, now: Moment) {
        let _ = rustix::io::read(&self.deaths, &mut [0; size_of::<libc::signalfd_siginfo>()]);
        while let Some(pid) = reaper::next_dead() {
            match self.jobs.values_mut().find(|job| job.root() == Some(pid)) {
                Some(job) => job.collect(now, pid),
                None => drop(reaper::collect(pid)),
            }
        }
    }

    pub(super) fn never_started(&mut self, now: Moment, id: AttemptId, cause: &io::Error) {
        if let Some(job) = self.jobs.get_mut(&id) {
            let folder = &self.launcher.setup.folder;
            let end = match cause.kind() {
                ErrorKind::StorageFull if is_full(folder) => End::DiskFull,
                _ => End::CannotStart(explain(&job.assignment.launch, Step::Prepare, cause)),
            };
            job.end(
                now,
                Exit {
                    end,
                    ..Exit::default()
                },
            );
        }
    }

    /// Finishes the jobs that have no process left. Returns when to call this again.
    pub(super) fn finish_ended(&mut self, now: Moment) -> Option<Moment> {
        let overdue = |job: &Job| job.give_up_at().is_some_and(|at| at <= now);
        if self
            .jobs
            .values()
            .any(|job| job.exit.is_some() || overdue(job))
        {
            let left = self.sweep(now);
            let is_clear = |job: &Job| match job.startup.pid() {
                Some(pid) => !left.unclaimed && !left.owners.contains(&pid),
                None => true,
            };
            let done = |_: &_, job: &mut Job| {
                let lent = job.outputs.iter().any(Option::is_none);
                !lent && (overdue(job) || job.exit.is_some() && is_clear(job))
            };
            for (id, job) in self.jobs.extract_if(.., done).collect::<Vec<_>>() {
                if job.exit.is_none() || !is_clear(&job) {
                    crate::warden::warn(format_args!(
                        "job {} has a process that cannot be killed",
                        job.assignment.id
                    ));
                    self.abandoned
                        .extend(left.owners.iter().copied().chain(job.startup.pid()));
                }
                self.finish(now, id, job);
            }
        }
        let next = |job: &Job| match job.exit {
            Some(_) => Some(now + SWEEP),
            None => job.give_up_at().map(|at| at.max(now + SWEEP)),
        };
        self.jobs.values().filter_map(next).min()
    }

    /// Kills what ended jobs have left behind, unless it still has time to end by itself.
    fn sweep(&mut self, now: Moment) -> Leftovers {
        let mut left = Leftovers::default();
        if !reaper::has_orphans() {
            return left;
        }
        let census = self.census.take();
        let jobs = self.jobs.values();
        let jobs: HashMap<_, _> = jobs.filter_map(|j| Some((j.startup.pid()?, j))).collect();
        let mut found = false;
        for &(pid, owner) in &census {
            let job = jobs.get(&owner);
            if job.is_some_and(|job| job.exit.is_none()) {
                continue;
            }
            found = true;
            if job.is_none_or(|job| job.is_killed(now)) {
                reaper::send(pid, libc::SIGKILL);
            }
            if !self.abandoned.contains(&owner) {
                left.owners.insert(owner);
                left.unclaimed |= job.is_none();
            }
        }
        // There is an orphan, even if it forks and dies too quickly to be listed.
        left.unclaimed |= !found;
        self.abandoned
            .retain(|owner| census.iter().any(|(_, o)| o == owner));
        left
    }

    fn finish(&mut self, now: Moment, id: AttemptId, job: Job) {
        let mut exit = job.exit.unwrap_or(Exit {
            end: End::Stopped,
            ..Exit::default()
        });
        let mut outputs = job.outputs.map(|output| output.expect("none is lent"));
        if job.announce_at.is_none() {
            for pipe in outputs.iter().filter_map(|output| output.pipe.as_ref()) {
                let _ = epoll::delete(&self.epoll, pipe);
            }
        } else if job.startup.pid().is_some() && job.startup.failure().is_none() {
            self.lines.push(&Notice::Event(Event::Started(id)));
        }
        let drained = (outputs.iter_mut()).all(|output| output.drain(self.lines.chunk()));

        // A shell passes on its child's SIGKILL as a code.
        let killed =
            exit.signal == Some(libc::SIGKILL) || exit.exit_code == Some(128 + libc::SIGKILL);
        if exit.end == End::ByItself && killed && self.cgroups.oom_kills() > self.oom_kills[0] {
            exit.end = End::OutOfMemory;
        }
        let failed = exit.end == End::ByItself && exit.exit_code != Some(0);
        let churning = now < self.churn_until;
        if exit.used.wall_seconds < SHORT.as_secs_f64() {
            self.churn_until = now + CHURN;
        }
        let to_remove = |scratch: &Scratch| {
            !drained || scratch.lent || failed || !churning || !scratch.is_as_new()
        };
        if drained && !job.scratch.as_ref().is_some_and(to_remove) {
            if let Some(spare) = job.scratch {
                self.scratches.keep(now, spare);
            }
            [exit.stdout, exit.stderr] = outputs.map(Capture::into_output);
            return self.tell_exit(id, exit, job.spooled);
        }
        let (launcher, mailbox) = (self.launcher.clone(), self.mailbox.clone());
        self.workers.run(now, move || {
            for (output, stream) in outputs.iter_mut().zip(Stream::BOTH) {
                if !drained && !output.drain(&mut [0; 4096]) {
                    let path = launcher.setup.places.spool(id, stream);
                    output.spool(&path, job.assignment.launch.log_limit());
                }
            }
            let spooled = outputs.each_ref().map(Capture::spooled);
            [exit.stdout, exit.stderr] = outputs.map(Capture::into_output);
            if let Some(scratch) = job.scratch {
                if failed && is_full(&scratch.path) {
                    exit.end = End::DiskFull;
                }
                if !scratch.lent {
                    let removed = scratch::remove(&scratch.path);
                    (exit.discarded_files, exit.used.disk) = (removed.files, removed.bytes);
                }
            }
            mailbox.post(Completion::Cleared(id, exit, spooled));
        });
    }

    pub(super) fn tell_exit(&mut self, id: AttemptId, exit: Exit, spooled: [u64; 2]) {
        if spooled != [0; 2] {
            self.lines.push(&Notice::Spooled(id, spooled));
        }
        self.lines.push(&Notice::Event(Event::Exited(id, exit)));
    }

    pub(super) fn discard(&mut self, now: Moment, folders: Vec<PathBuf>) {
        if !folders.is_empty() {
            let remove = move || folders.iter().for_each(|f| drop(scratch::remove(f)));
            self.workers.run(now, remove);
        }
    }
}

//! How a job ends: its first process dies, the rest are killed, and its folder is removed.

use std::{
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
    measure::{Made, is_full},
    warden::{
        Notice,
        capture::Capture,
        explain::explain,
        job::{Job, SHORT},
        reaper, scratch,
        spawn::Step,
    },
};

/// How often to look again while leftover processes are dying.
const SWEEP: Duration = Duration::from_millis(20);
/// A short job makes the warden expect more of them for this long.
const CHURN: Duration = Duration::from_millis(25);

impl Watch {
    pub(super) fn collect_dead(&mut self, now: Moment) {
        let _ = rustix::io::read(&self.deaths, &mut [0; size_of::<libc::signalfd_siginfo>()]);
        while let Some(pid) = reaper::next_dead() {
            if let Some(job) = self.jobs.values_mut().find(|job| job.root() == Some(pid)) {
                job.collect(now, pid);
                continue;
            }
            let owner = self.census.marked_owner(pid);
            let is_its = |job: &&mut Job| owner.is_some() && job.startup.pid() == owner;
            if let Some((dead, job)) = reaper::collect(pid).zip(self.jobs.values_mut().find(is_its))
            {
                job.orphans_cpu_seconds += dead.cpu_seconds;
            }
        }
    }

    pub(super) fn never_started(&mut self, now: Moment, id: AttemptId, cause: &io::Error) {
        if let Some(job) = self.jobs.get_mut(&id) {
            let folder = &self.launcher.setup.folders.jobs;
            let end = match cause.kind() {
                ErrorKind::StorageFull if is_full(folder) => End::DiskFull,
                _ => End::CannotStart(explain(&job.assignment.launch, Step::Prepare, cause)),
            };
            job.end(now, Exit::of(end));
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
            let done = |id: &_, job: &mut Job| {
                let lent = job.outputs.iter().any(Option::is_none);
                !lent && (overdue(job) || job.exit.is_some() && !left.contains_key(id))
            };
            for (id, job) in self.jobs.extract_if(.., done).collect::<Vec<_>>() {
                if job.exit.is_none() || left.contains_key(&id) {
                    crate::warden::warn(format_args!(
                        "job {} has a process that cannot be killed",
                        job.assignment.id
                    ));
                    let owners = left.get(&id).into_iter().flatten().copied();
                    self.abandoned.extend(owners.chain(job.startup.pid()));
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

    fn finish(&mut self, now: Moment, id: AttemptId, job: Job) {
        let mut exit = job.exit.unwrap_or(Exit::of(End::Stopped));
        exit.killed_leftovers = job.killed_leftovers.len() as u64;
        exit.used.cpu_seconds += job.orphans_cpu_seconds;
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
        if exit.end == End::ByItself && killed {
            self.oom_kills.note(now, self.cgroups.oom_kills());
            if self.oom_kills.explain_a_death(now, job.ordered) {
                exit.end = End::OutOfMemory;
            }
        }
        // What a killed process had no chance to remove.
        let mut made = job.last_look.unwrap_or_default();
        if killed || exit.signal.is_some() || job.stopped {
            made.extend(job.made);
        } else if exit.killed_leftovers == 0 {
            made.clear();
        }
        let failed = exit.end == End::ByItself && exit.exit_code != Some(0);
        let churning = now < self.churn_until;
        if exit.used.wall_seconds < SHORT.as_secs_f64() {
            self.churn_until = now + CHURN;
        }
        let is_simple = drained && made.is_empty() && !failed && !job.scratch.lent;
        if is_simple && churning && job.scratch.is_as_new() {
            self.scratches.keep(now, job.scratch);
            [exit.stdout, exit.stderr] = outputs.map(Capture::into_output);
            return self.tell_exit(id, exit, job.spooled);
        }
        let (launcher, mailbox) = (self.launcher.clone(), self.mailbox.clone());
        let disk = self.disk.clone();
        self.threads.run(now, move || {
            if !made.is_empty() {
                Made::remove_all(&made);
            }
            for (output, stream) in outputs.iter_mut().zip(Stream::BOTH) {
                if !drained && !output.drain(&mut [0; 4096]) {
                    let path = launcher.setup.places.spool(id, stream);
                    output.spool(&path, job.assignment.launch.log_limit());
                }
            }
            let spooled = outputs.each_ref().map(Capture::spooled);
            [exit.stdout, exit.stderr] = outputs.map(Capture::into_output);
            let folders = Vec::from_iter([&job.scratch.path].into_iter().chain(&job.guest));
            if failed && let Some(used) = disk.exhausted(&folders) {
                (exit.end, exit.used.disk) = (End::DiskFull, used);
            }
            if !job.scratch.lent {
                let removed = scratch::remove_scratch(&job.scratch.path);
                exit.discarded_files = removed.files;
                exit.used.disk = exit.used.disk.max(removed.bytes);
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
            self.threads.run(now, remove);
        }
    }
}

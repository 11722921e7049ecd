//! Reading jobs' output. What has to go to disk is read on a thread, since a disk may hang.

use std::{io, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_protocol::api::Stream;
use plimsoll_wire::AttemptId;
use rustix::event::epoll::{self, EventData, EventFlags};

use super::{Completion, Watch};
use crate::{
    measure::Pid,
    warden::{Notice, capture::Capture, job::Job},
};

/// Output waits this long for more, or for the end of its job, whose result then carries it.
const GATHER: Duration = Duration::from_millis(50);

impl Watch {
    pub(super) fn read_output(&mut self, now: Moment, key: u64) {
        let (pid, stream) = (Some((key / 2) as Pid), Stream::BOTH[key as usize % 2]);
        let mut to_spool = Vec::new();
        for (id, job) in &mut self.jobs {
            let output = job.outputs[stream as usize].as_mut();
            let Some(output) = output.filter(|_| job.startup.pid() == pid) else {
                continue;
            };
            if output.needs_disk() {
                to_spool.push(*id);
            } else if output.read(self.lines.chunk()) == Some(0) {
                // Closing a pipe does not remove it from `epoll` while a starting process has a
                // copy of it.
                if let Some(pipe) = output.pipe.take() {
                    let _ = epoll::delete(&self.epoll, pipe);
                }
            } else if output.is_unshown() {
                job.show_at.get_or_insert(now + GATHER);
            }
        }
        for id in to_spool {
            self.spool(now, id, stream);
        }
    }

    /// Lends an output to a thread, which sends it back as [`Completion::Spooled`].
    fn spool(&mut self, now: Moment, id: AttemptId, stream: Stream) {
        let Some(job) = self.jobs.get_mut(&id) else {
            return;
        };
        let Some(mut output) = job.outputs[stream as usize].take() else {
            return;
        };
        if let Some(pipe) = &output.pipe {
            let _ = epoll::delete(&self.epoll, pipe);
        }
        let path = self.launcher.setup.places.spool(id, stream);
        let (limit, mailbox) = (job.assignment.launch.log_limit(), self.mailbox.clone());
        self.threads.run(now, move || {
            output.spool(&path, limit);
            mailbox.post(Completion::Spooled(id, stream, output));
        });
    }

    pub(super) fn take_back(
        &mut self,
        now: Moment,
        (id, stream): (AttemptId, Stream),
        output: Capture,
    ) -> io::Result<()> {
        let Some(job) = self.jobs.get_mut(&id) else {
            return Ok(());
        };
        if let Some((pipe, pid)) = output.pipe.as_ref().zip(job.startup.pid()) {
            let key = EventData::new_u64(2 * pid as u64 + stream as u64);
            epoll::add(&self.epoll, pipe, key, EventFlags::IN)?;
        }
        job.spooled[stream as usize] = output.spooled();
        job.outputs[stream as usize] = Some(output);
        job.show_at.get_or_insert(now + GATHER);
        Ok(())
    }

    /// Tells the agent of output that has waited. Returns when to call this again.
    pub(super) fn show(&mut self, now: Moment) -> Option<Moment> {
        let mut to_spool = Vec::new();
        for (id, job) in &mut self.jobs {
            if job.show_at.take_if(|at| *at <= now).is_none() {
                continue;
            }
            if job.spooled != [0; 2] {
                self.lines.push(&Notice::Spooled(*id, job.spooled));
            }
            let unshown = |job: &Job, stream: Stream| {
                let output = job.outputs[stream as usize].as_ref();
                output.is_some_and(Capture::is_unshown)
            };
            let streams = Stream::BOTH.into_iter().filter(|s| unshown(job, *s));
            to_spool.extend(streams.map(|stream| (*id, stream)));
        }
        for (id, stream) in to_spool {
            self.spool(now, id, stream);
        }
        self.jobs.values().filter_map(|job| job.show_at).min()
    }
}

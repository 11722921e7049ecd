//! Signalling jobs. Before one is stopped, a thread notes the shared memory that it would leave.

use std::{collections::HashMap, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_wire::AttemptId;

use super::{Completion, Watch};
use crate::{
    logic::Signal,
    measure::{Made, Pid, made_by},
};

/// A stop waits no longer than this for that look, which can hang on a mount.
const LOOK_TIME: Duration = Duration::from_millis(50);

impl Watch {
    /// Also sends the stops that have waited. Returns when to call this again.
    pub(super) fn signal(
        &mut self,
        now: Moment,
        signals: Vec<(AttemptId, Signal)>,
    ) -> Option<Moment> {
        let due = self.jobs.iter_mut().filter_map(|(id, job)| {
            let (signal, _) = job.waiting_stop.take_if(|(_, at)| *at <= now)?;
            Some((*id, signal))
        });
        let signals: Vec<_> = due.chain(signals).collect();
        if !signals.is_empty() {
            let census = self.census.take();
            let mut to_look_at = HashMap::new();
            for (id, signal) in signals {
                let Some(job) = self.jobs.get_mut(&id) else {
                    continue;
                };
                let stops = matches!(signal, Signal::Terminate | Signal::Kill);
                let unseen = job.last_look.is_none() && job.startup.succeeded();
                let Some(root) = job.root().filter(|_| stops && unseen) else {
                    job.signal(now, signal, &census);
                    continue;
                };
                if signal == Signal::Kill {
                    job.signal(now, Signal::Freeze, &census);
                }
                (job.waiting_stop, job.last_look) = (Some((signal, now + LOOK_TIME)), Some(vec![]));
                let members = census.iter().filter(|(_, owner)| *owner == root);
                to_look_at.insert(id, members.map(|(pid, _)| *pid).collect());
            }
            self.take_last_looks(now, to_look_at);
        }
        let waiting = self.jobs.values().filter_map(|job| job.waiting_stop);
        waiting.map(|(_, at)| at).min()
    }

    pub(super) fn take_last_looks(&mut self, now: Moment, jobs: HashMap<AttemptId, Vec<Pid>>) {
        let begin = |(id, pids)| {
            let job = self.jobs.get_mut(&id)?;
            job.last_look = Some(Vec::new());
            Some((id, pids, job.began()))
        };
        let jobs: Vec<_> = jobs.into_iter().filter_map(begin).collect();
        if !jobs.is_empty() {
            let mailbox = self.mailbox.clone();
            self.threads.run(now, move || {
                let look = |(id, pids, began): (_, Vec<Pid>, _)| (id, made_by(&pids, began));
                mailbox.post(Completion::Looked(jobs.into_iter().map(look).collect()));
            });
        }
    }

    pub(super) fn on_looked(&mut self, now: Moment, looks: Vec<(AttemptId, Vec<Made>)>) {
        for (id, made) in looks {
            if let Some(job) = self.jobs.get_mut(&id) {
                job.last_look = Some(made);
                job.waiting_stop = job.waiting_stop.map(|(signal, _)| (signal, now));
            }
        }
    }
}

//! The rules on how a message ends: once, by way of the bucket, and truthfully.

use std::{sync::Arc, time::Duration};

use plimsoll_distributor::logic::Record;
use plimsoll_protocol::{FinalState, FinishReason, Finished, JobChange, JobEvent, RequeueReason};
use plimsoll_wire::{Seq, Watermarks};

use super::{
    Checker, LOCAL, ONE_OUTCOME, STALE, TRUE_OUTCOME, Verdict, WRITE_THEN_ACT, require,
    story::{Progress, Story},
};
use crate::faults::{
    clock::MAX_WALL_ERROR,
    message::node_index,
    owners,
    program::{Flaw, Program, Server},
    trace,
    workload::BATCHES,
    workload::CANARY,
};

/// A job of 10 ms on an idle node that no fault touches is over in this time.
const CANARY_TIME: Duration = Duration::from_millis(100);

impl Checker {
    pub(super) fn written(&mut self, now: Duration, seq: Seq, record: &Record) -> Verdict {
        // A write that lands after the job is over changes nothing that anyone sees.
        let story = self.story(seq);
        story.is_vague |= story.is_forgotten;
        let over = story.answer.is_some();
        let is_excused = self.is_excused(seq);
        if let Some(event) = record.outcome().filter(|_| !over && !is_excused)
            && let JobChange::Finished(finished) = &event.change
        {
            self.judge(now, &format!("job {seq}"), &self.stories[&seq], finished)?;
        }
        let suspect = is_excused || self.suspect_runs(&self.stories[&seq]) > 0;
        let story = self.story(seq);
        story.recorded = true;
        story.fixed.extend(record.outcome().cloned());
        let next = record.assignment().map(|(_, attempt)| attempt);
        let before = std::mem::replace(&mut story.current, next);
        // One write may both end an attempt and fix an outcome that owes nothing to it.
        let author = record.outcome().and_then(|event| match &event.change {
            JobChange::Finished(finished) => Program::author(&finished.stdout),
            _ => None,
        });
        if before != next
            && before.map(|attempt| attempt.1) != author
            && let Some(run) = before.and_then(|attempt| story.runs.get_mut(&attempt.1))
        {
            run.superseded = true;
            require!(
                suspect || record.outcome().is_some() || run.progress != Progress::Running,
                LOCAL,
                "job {seq} was taken off a healthy node while it ran"
            );
        }
        if let Some((node, attempt)) = record.assignment().filter(|_| !over) {
            story.runs.entry(attempt.1).or_default().node = node_index(node);
        }
        Ok(())
    }

    /// How many of a job's attempts were on a node that may have lost them.
    fn suspect_runs(&self, story: &Story) -> usize {
        let runs = story.runs.values();
        runs.filter(|run| self.is_suspect(run.node)).count()
    }

    /// Whether an outcome that is being fixed follows from what happened.
    pub(super) fn judge(
        &self,
        now: Duration,
        name: &str,
        story: &Story,
        finished: &Finished,
    ) -> Verdict {
        let Some(job) = &story.job else {
            return super::violation(
                TRUE_OUTCOME,
                format!("{name} is no valid one, and finished"),
            );
        };
        let (program, server) = (Program::of(job), Server::of(&job.command));
        require!(
            program.wrote(&finished.stdout),
            TRUE_OUTCOME,
            "{name} ended with another job's output"
        );
        let author = Program::author(&finished.stdout);
        let run = author.and_then(|assignment| story.runs.get(&assignment));
        let count = |wanted: &[Progress]| {
            story
                .runs
                .values()
                .filter(|run| wanted.contains(&run.progress))
                .count()
        };
        let ended_as = |progress| {
            run.is_some_and(|run| {
                run.progress == progress && finished.node.as_ref().map(node_index) == Some(run.node)
            })
        };
        if let Some(run) = run.filter(|_| finished.state != FinalState::Succeeded) {
            let current = story.current.map(|attempt| attempt.1) == author;
            require!(
                current || run.listed,
                STALE,
                "{name} ended {} by an attempt that was superseded",
                finished.state
            );
        }
        let dropped = count(&[Progress::Succeeded]) * usize::from(story.may_drop_a_reply());
        let tried = count(&[Progress::Failed, Progress::Stopped]) + dropped > job.retries as usize;
        let warranted = match (finished.state, finished.reason) {
            (FinalState::Succeeded, _) => ended_as(Progress::Succeeded),
            // The failure that halts it may never be stored.
            (FinalState::Cancelled, Some(FinishReason::BatchHalted)) => {
                let members = self.stories.values().filter(|it| it.batch == job.batch);
                job.batch.as_deref() == Some(BATCHES[1]) && members.count() > 1
            }
            (FinalState::Cancelled, _) => story.id.iter().any(|id| self.cancels.contains(id)),
            (FinalState::TimedOut, Some(FinishReason::Deadline)) => {
                job.deadline.is_some_and(|limit| {
                    story.submitted + limit.0.mul_f64(0.99) <= now + MAX_WALL_ERROR
                })
            }
            (FinalState::TimedOut, _) => {
                // If the warden dies while an attempt is being stopped, its output goes with it.
                // A warm one has none.
                let stopped = job.warm
                    || ended_as(Progress::Stopped)
                    || run.is_none() && self.suspect_runs(story) > 0;
                job.timeout.is_some() && stopped && tried
            }
            (FinalState::Failed, None) => ended_as(Progress::Failed) && tried,
            (FinalState::Failed, Some(FinishReason::LostTooOften)) => {
                {
                    // An exclusive attempt is also lost when no distributor renews its lease.
                    // A call's result is not kept, so it is also lost when a new session begins.
                    let lost = if job.is_exclusive() || finished.seq == 0 {
                        story.runs.len()
                    } else {
                        self.suspect_runs(story)
                    };
                    lost > job.losses_allowed() as usize
                }
            }
            (FinalState::Failed, Some(FinishReason::CannotStart | FinishReason::TooLarge))
                if Program::setup_of(job).is_some_and(|setup| self.may_fail(&setup)) =>
            {
                true
            }
            (FinalState::Failed, Some(FinishReason::CannotStart)) => match server {
                Some(server) => server.missing_on != 0 || server.flaw.is_some(),
                None => program.missing_on != 0,
            },
            (FinalState::Failed, Some(FinishReason::WorkerFailed)) => {
                program.flaw == Some(Flaw::Crashes) && tried
            }
            (FinalState::Failed, Some(FinishReason::TooLarge)) => self.nodes.iter().any(|node| {
                let fills = |used: u64, total: u64| {
                    used as f64 >= 0.99 * Watermarks::default().pause * total as f64
                };
                fills(
                    program.memory + server.map_or(0, |s| s.memory),
                    node.capacity.memory,
                ) || fills(program.disk, node.capacity.disk)
            }),
            (FinalState::Failed, Some(FinishReason::DependencyFailed)) => self
                .awaited(finished.seq)
                .into_iter()
                .flatten()
                .any(|state| state != FinalState::Succeeded && !job.always),
            (FinalState::Failed, Some(_)) => false,
        };
        let (state, reason) = (finished.state, finished.reason);
        require!(
            warranted,
            TRUE_OUTCOME,
            "{name} ended {state}, reason {reason:?}, after {:?}",
            story.runs
        );
        let halted = state == FinalState::Cancelled || reason == Some(FinishReason::Deadline);
        require!(
            halted || !story.doomed,
            TRUE_OUTCOME,
            "{name} ended {state} after its cancellation was confirmed"
        );
        Ok(())
    }

    fn may_fail(&self, setup: &Program) -> bool {
        let most = |total: u64| 0.99 * Watermarks::default().pause * total as f64;
        let mut nodes = self.nodes.iter();
        setup.missing_on != 0 || nodes.any(|node| setup.memory as f64 >= most(node.capacity.memory))
    }

    pub(super) fn cancelled(&mut self, number: u64) -> Verdict {
        let Some(seq) = self.sole_owner(&self.cancels[number as usize]) else {
            return Ok(());
        };
        let story = self.story(seq);
        require!(
            story.recorded,
            WRITE_THEN_ACT,
            "job {seq} has no record, and its cancellation was confirmed"
        );
        story.doomed = story.fixed.is_empty();
        Ok(())
    }

    fn told_of_attempt(&self, event: &JobEvent) -> Verdict {
        let Some(seq) = self.sole_owner(&event.id) else {
            return Ok(());
        };
        let story = &self.stories[&seq];
        let ran_on = |node, wanted: &dyn Fn(Progress) -> bool| {
            story
                .runs
                .values()
                .any(|run| run.node == node_index(node) && wanted(run.progress))
        };
        let exclusive = story.job.as_ref().is_some_and(|job| job.is_exclusive());
        let warranted = match &event.change {
            JobChange::Started(on) => ran_on(&on.node, &|progress| progress != Progress::Assigned),
            JobChange::Requeued(from) if from.reason == RequeueReason::NodeLeft => {
                exclusive || self.suspect_runs(story) > 0
            }
            JobChange::Requeued(from) if from.reason == RequeueReason::LeaseLapsed => exclusive,
            JobChange::Requeued(from) if from.reason == RequeueReason::Retry => {
                ran_on(&from.node, &|progress| {
                    matches!(progress, Progress::Failed | Progress::Stopped)
                        || progress == Progress::Succeeded && story.may_drop_a_reply()
                })
            }
            _ => true,
        };
        require!(
            warranted,
            TRUE_OUTCOME,
            "{} was published after {:?}",
            trace::event(event),
            story.runs
        );
        Ok(())
    }

    /// Plain subscribers get an event whether or not the stream stores it.
    pub(super) fn published(
        &mut self,
        now: Duration,
        event: &Arc<JobEvent>,
        stored: bool,
    ) -> Verdict {
        let Some(seq) = event.settles() else {
            return self.told_of_attempt(event);
        };
        let is_excused = self.is_excused(seq);
        let story = self.story(seq);
        if is_excused {
            story.answer = story.answer.take().or(stored.then(|| event.clone()));
            return Ok(());
        }
        let (rival, has_its_id) = (story.rival, story.id.as_ref() == Some(&event.id));
        let told = || trace::event(event);
        let fitting = match &event.change {
            JobChange::Finished(_) => {
                require!(
                    story.fixed.iter().any(|fixed| fixed.change == event.change),
                    WRITE_THEN_ACT,
                    "{} was published before the bucket had it",
                    told()
                );
                rival.is_none() && (has_its_id || story.is_displaced)
            }
            JobChange::Duplicate(_) => story.job.is_some() && rival.is_some(),
            _ if story.job.as_ref().is_some_and(owners::may_be_rejected) => story.runs.is_empty(),
            _ => story.job.is_none(),
        };
        require!(
            fitting,
            TRUE_OUTCOME,
            "{} was published, and an earlier valid message with that id is {rival:?}",
            told()
        );
        let first = story.announced.get_or_insert_with(|| event.clone());
        require!(
            first.change == event.change,
            ONE_OUTCOME,
            "{} was published after {}",
            told(),
            trace::event(first)
        );
        if stored {
            // A write from before the loss may land after the job has ended under its other id.
            let before = story.answer.replace(event.clone());
            require!(
                before.is_none_or(|before| story.is_displaced && before.id != event.id),
                ONE_OUTCOME,
                "{} was stored twice",
                told()
            );
            // It will be looked for under its other id, and not be found.
            story.is_forgotten |= story.is_displaced && has_its_id;
            let took = now - story.submitted;
            let canary = story
                .job
                .as_ref()
                .is_some_and(|job| job.kind.as_deref() == Some(CANARY));
            require!(
                !canary || took < CANARY_TIME,
                LOCAL,
                "job {seq} took {took:?} on a node that no fault touched"
            );
        }
        Ok(())
    }
}

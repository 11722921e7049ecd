//! The rules on calls: each that a leader takes is answered once, truthfully, and leaves nothing.
//!
//! A call that is asked twice is two calls to the leaders, and so has two stories.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use plimsoll_protocol::{
    FinalState, JobChange, JobEvent, JobId, JobSpec, Timestamp,
    api::{ApiError, CALL_DEADLINE, Job, JobState},
};
use plimsoll_wire::{Assignment, Seq};

use super::{Checker, NO_TRACE, ONE_ANSWER, TRUE_OUTCOME, Verdict, require, story::Story};
use crate::faults::{program::Program, trace};

const FAILURES_A_SECOND: usize = 10;
/// A second by the fastest clock.
const SECOND: Duration = Duration::from_millis(990);

#[derive(Default)]
pub(super) struct Calls {
    /// By their programs' tags, which are also their tickets.
    stories: BTreeMap<u64, Story>,
    tags: BTreeMap<Seq, u64>,
    answered: BTreeSet<u64>,
    /// The failures that each leader has published, in true time and by its own clock.
    told: BTreeMap<u64, Vec<(JobId, Duration, Timestamp)>>,
}

impl Calls {
    /// `None` for an attempt that only starts a worker.
    pub(super) fn story(&mut self, seq: Seq) -> Option<&mut Story> {
        self.stories.get_mut(self.tags.get(&seq)?)
    }

    pub(super) fn stories(&mut self) -> impl Iterator<Item = &mut Story> {
        self.stories.values_mut()
    }

    pub(super) fn taken(&mut self, asked: Duration, job: &JobSpec) {
        let mut job = job.clone();
        job.deadline.get_or_insert(CALL_DEADLINE.into());
        job.exclusive = Some(false);
        let (tag, id) = (Program::of(&job).tag, job.id.clone());
        let story = Story {
            job: Some(job),
            id,
            submitted: asked,
            ..Story::default()
        };
        self.stories.insert(tag, story);
    }

    pub(super) fn assigned(&mut self, node: usize, assignment: &Assignment) {
        let attempt = assignment.attempt;
        if let Some(program) = Program::in_stdin(&assignment.launch.stdin) {
            self.tags.insert(attempt.job(), program.tag);
        }
        if let Some(story) = self.story(attempt.job()) {
            story.runs.entry(attempt.1).or_default().node = node;
            story.current = story.current.max(Some(attempt));
        }
    }

    /// A leader sets out to publish an event about a call.
    pub(super) fn tells(&mut self, now: Duration, epoch: u64, event: &JobEvent) -> Verdict {
        let is_failure = matches!(&event.change, JobChange::Finished(finished) if finished.seq == 0
            && matches!(finished.state, FinalState::Failed | FinalState::TimedOut));
        require!(
            is_failure,
            NO_TRACE,
            "{} was published",
            trace::event(event)
        );
        let told = self.told.entry(epoch).or_default();
        if told.iter().all(|(id, ..)| *id != event.id) {
            // A pause bunches them in true time, and a step of the wall clock in their own.
            let is_recent = |(_, at, time): &&(_, Duration, Timestamp)| {
                now - *at < SECOND && *time <= event.time && event.time.since(*time) < SECOND
            };
            let recent = told.iter().filter(is_recent).count();
            require!(
                recent < FAILURES_A_SECOND,
                NO_TRACE,
                "{} got an event after {recent} others within a second",
                event.id
            );
            told.push((event.id.clone(), now, event.time));
        }
        Ok(())
    }
}

pub(super) fn is_about_a_call(event: &JobEvent) -> bool {
    event.id.as_str().starts_with("call-") || event.settles() == Some(0)
}

impl Checker {
    pub(super) fn answered(
        &mut self,
        now: Duration,
        tag: u64,
        reply: &Result<Box<Job>, ApiError>,
    ) -> Verdict {
        require!(
            self.calls.answered.insert(tag),
            ONE_ANSWER,
            "call {tag:x} was answered twice"
        );
        let story = &self.calls.stories[&tag];
        match reply.as_ref().map(|job| &job.state) {
            Ok(JobState::Finished(finished)) => {
                self.judge(now, &format!("call {tag:x}"), story, finished)
            }
            Err(error) if error.busy && story.runs.is_empty() => Ok(()),
            other => super::violation(
                TRUE_OUTCOME,
                format!("call {tag:x} was answered with {other:?}"),
            ),
        }
    }
}

//! The rules on attempts: what a node may be told, and what may run.

use std::time::Duration;

use plimsoll_agent::logic::{Command, End, Event, SetupId, Signal, WorkerId};
use plimsoll_protocol::FinalState;
use plimsoll_wire::{AttemptId, FromNode, Order, Report, ToNode};

use super::{
    Checker, EXCLUSIVE, IN_ORDER, STALE, STORE_THEN_FORGET, Verdict, WRITE_THEN_ACT, require,
    story::{Progress, Run, Story},
};

fn is_a_jobs(tree: AttemptId) -> bool {
    WorkerId::of(tree).is_none() && SetupId::of(tree).is_none()
}

impl Checker {
    fn story_of(&mut self, attempt: AttemptId) -> Option<&mut Story> {
        match attempt.is_call() {
            true => self.calls.story(attempt.job()),
            false if !is_a_jobs(attempt) => None,
            false => Some(self.story(attempt.job())),
        }
    }

    fn run(&mut self, attempt: AttemptId) -> Option<&mut Run> {
        self.story_of(attempt)?.runs.get_mut(&attempt.1)
    }

    pub(super) fn sent(&mut self, node: usize, orders: &ToNode) -> Verdict {
        for order in orders.frame.messages() {
            if let Order::Start(assignment) = order {
                let attempt = assignment.attempt;
                if attempt.is_call() {
                    self.calls.assigned(node, assignment);
                    continue;
                }
                let stored = self.is_excused(attempt.job())
                    || self.run(attempt).is_some_and(|run| run.node == node);
                self.restores(attempt, assignment.launch.restore.as_deref())?;
                require!(
                    stored,
                    WRITE_THEN_ACT,
                    "n{node} was told to start {attempt}, which the bucket has not assigned to it"
                );
            }
        }
        Ok(())
    }

    pub(super) fn ordered(&mut self, node: usize, orders: &ToNode) -> Verdict {
        let latest = self.nodes[node]
            .sessions
            .entry(orders.incarnation.clone())
            .or_default();
        if orders.session < *latest {
            return Ok(());
        }
        *latest = orders.session;
        for order in orders.frame.messages() {
            match order {
                Order::Start(assignment) => {
                    if let Some(run) = self.run(assignment.attempt) {
                        run.ordered = true;
                    }
                }
                Order::Release(attempt) if !attempt.is_call() => self.released(*attempt)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// A result may go once the stream has the outcome, or the bucket has done with the attempt.
    fn released(&mut self, attempt: AttemptId) -> Verdict {
        let story = &self.stories[&attempt.job()];
        let (answered, has_deadline) = (
            story.answer.is_some(),
            story.job.as_ref().is_some_and(|job| job.deadline.is_some()),
        );
        let may_be_halted = has_deadline
            || story.may_drop_a_reply()
            || story.id.iter().any(|id| self.cancels.contains(id));
        let worthless = self.run(attempt).is_some_and(|run| {
            run.superseded && (run.progress != Progress::Succeeded || may_be_halted)
        });
        require!(
            answered || worthless || self.is_excused(attempt.job()),
            STORE_THEN_FORGET,
            "the result of {attempt} was released"
        );
        Ok(())
    }

    pub(super) fn reported(&mut self, from: &FromNode) {
        for report in from.frame.messages() {
            let Report::Inventory(inventory) = report else {
                continue;
            };
            for item in inventory.iter().filter(|item| item.started && !item.ending) {
                if let Some(run) = self.run(item.attempt) {
                    run.listed = true;
                }
            }
        }
    }

    pub(super) fn commanded(&mut self, now: Duration, node: usize, command: &Command) -> Verdict {
        let given = &mut self.nodes[node].given;
        match command {
            Command::Serve(worker, job) => _ = given.insert(worker.tree(), job.attempt),
            Command::Signal(tree, Signal::Terminate | Signal::Kill) => {
                let attempt = given.remove(tree);
                if let Some(story) = attempt.and_then(|attempt| self.story_of(attempt)) {
                    story.is_interrupted = true;
                }
            }
            _ => {}
        }
        self.nodes[node].gpus.commanded(command)?;
        self.nodes[node].processes.commanded(now, command)
    }

    /// An attempt is frozen since its lease has run out, or goes on under a new one.
    pub(super) fn lapsed(&mut self, node: usize, attempt: AttemptId, is_frozen: bool) -> Verdict {
        if !is_frozen && !self.is_excused(attempt.job()) {
            self.may_start(node, attempt)?;
        }
        if let Some(run) = self
            .run(attempt)
            .filter(|run| run.progress != Progress::Assigned)
        {
            run.progress = if is_frozen {
                Progress::Frozen
            } else {
                Progress::Running
            };
        }
        Ok(())
    }

    pub(super) fn happened(&mut self, node: usize, event: &Event) -> Verdict {
        self.nodes[node].processes.happened(event);
        self.nodes[node].gpus.happened(event);
        match event {
            Event::Started(tree) if !is_a_jobs(*tree) => {}
            Event::Started(attempt) => return self.started(node, *attempt),
            Event::Exited(attempt, exit) => {
                self.nodes[node].broken |=
                    matches!(exit.end, End::CannotStart(_) | End::WorkerFailed(_));
                if exit.checkpoint == Some(Ok(())) {
                    self.checkpoints.insert(*attempt);
                }
                if let Some(run) = self.run(*attempt) {
                    run.progress = match (&exit.end, exit.exit_code) {
                        (End::ByItself, Some(0)) => Progress::Succeeded,
                        (End::ByItself, _) => Progress::Failed,
                        _ => Progress::Stopped,
                    };
                }
            }
            Event::Reset => {
                let runs = self
                    .stories
                    .values_mut()
                    .chain(self.calls.stories())
                    .flat_map(|story| story.runs.values_mut());
                let lives =
                    |run: &&mut Run| matches!(run.progress, Progress::Running | Progress::Frozen);
                for run in runs.filter(lives).filter(|run| run.node == node) {
                    run.progress = Progress::Stopped;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn started(&mut self, node: usize, attempt: AttemptId) -> Verdict {
        if !attempt.is_call() {
            if self.is_excused(attempt.job()) {
                return Ok(());
            }
            self.may_start(node, attempt)?;
        }
        let run = self
            .run(attempt)
            .filter(|run| run.ordered && run.node == node);
        let before = run.map(|run| std::mem::replace(&mut run.progress, Progress::Running));
        require!(
            before.is_some(),
            STALE,
            "n{node} started {attempt} on a deposed leader's order"
        );
        require!(
            before == Some(Progress::Assigned),
            STALE,
            "n{node} started {attempt} twice"
        );
        self.is_within_limits()
    }

    fn may_start(&mut self, node: usize, attempt: AttemptId) -> Verdict {
        let awaited = self.awaited(attempt.job());
        let always = self.story(attempt.job()).job.iter().any(|job| job.always);
        let is_met = |state| always || state == FinalState::Succeeded;
        let ready = awaited.iter().all(|state| state.is_some_and(is_met));
        require!(
            ready,
            IN_ORDER,
            "{attempt} started, and the jobs that it waits for are {awaited:?}"
        );
        let story = self.story(attempt.job());
        let exclusive = story.job.as_ref().is_some_and(|job| job.is_exclusive());
        let rival = story
            .runs
            .values()
            .find(|run| run.progress == Progress::Running);
        if let Some(Run { node: other, .. }) = rival {
            require!(
                !exclusive,
                EXCLUSIVE,
                "{attempt} started on n{node} while the job runs on n{other}"
            );
        }
        Ok(())
    }
}

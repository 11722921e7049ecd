//! The rules on what jobs may hold at once, and on what they are said to have used.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_agent::logic::{Command, Event, resource_variable};
use plimsoll_distributor::logic::{Setting, UsagePage};
use plimsoll_protocol::{GPU, JobSpec};
use plimsoll_wire::{AttemptId, depot};

use super::{
    Checker, ONE_HOLDER, RESTORED, Verdict, WITHIN_LIMITS, require,
    story::{Progress, Run, Story},
};
use crate::faults::owners::{CAPPED, LICENCE};

/// The process tree that has each of one machine's GPUs.
#[derive(Debug, Default)]
pub(super) struct Gpus(BTreeMap<String, AttemptId>);

impl Gpus {
    pub(super) fn commanded(&mut self, command: &Command) -> Verdict {
        let Command::Start(process) = command else {
            return Ok(());
        };
        let (tree, launch) = (process.attempt, &process.launch);
        let units = launch.env.get(&resource_variable(GPU)).into_iter();
        let units: BTreeSet<_> = units
            .flat_map(|units| units.split_terminator(','))
            .collect();
        let wanted = launch.resources.get(GPU).copied().unwrap_or(0);
        require!(
            units.len() == wanted as usize,
            ONE_HOLDER,
            "{tree} got the GPUs {units:?}"
        );
        for unit in units {
            let other = self.0.insert(unit.into(), tree);
            require!(
                other.is_none(),
                ONE_HOLDER,
                "{tree} got GPU {unit}, which {other:?} has"
            );
        }
        Ok(())
    }

    pub(super) fn happened(&mut self, event: &Event) {
        if let Event::Exited(tree, _) = event {
            self.0.retain(|_, holder| holder != tree);
        }
    }
}

impl Checker {
    /// An attempt that the bucket has given up may still run on a node that is cut off, and so is not
    /// counted. Nor is a call, which a new leader does not know of.
    pub(super) fn is_within_limits(&self) -> Verdict {
        let taken = |each: &dyn Fn(&JobSpec) -> u32| -> u32 {
            let runs = |story: &Story| {
                let is_current = |run: &&Run| run.progress == Progress::Running && !run.superseded;
                let is_sure = |run: &&Run| {
                    !self.is_suspect(run.node) || story.job.iter().any(JobSpec::is_exclusive)
                };
                story
                    .runs
                    .values()
                    .filter(is_current)
                    .filter(is_sure)
                    .count() as u32
            };
            let open = (self.stories.iter())
                .filter(|(key, story)| story.fixed.is_empty() && !self.is_excused(**key));
            open.map(|(_, story)| story.job.as_ref().map_or(0, each) * runs(story))
                .sum()
        };
        for setting in &self.stored {
            let (taken, most) = match setting {
                Setting::Pool(_, Some(total)) => (
                    taken(&|job| job.resources.get(LICENCE).copied().unwrap_or(0)),
                    *total,
                ),
                Setting::Owner(_, limits) if let Some(most) = limits.max_running => (
                    taken(&|job| job.owner.iter().any(|o| o.as_str() == CAPPED).into()),
                    most,
                ),
                Setting::Batch(rules) if let Some(most) = rules.max_running => (
                    taken(&|job| (job.batch.as_deref() == Some(&rules.batch)).into()),
                    most,
                ),
                _ => continue,
            };
            require!(
                taken <= most,
                WITHIN_LIMITS,
                "{taken} are taken under {setting:?}"
            );
        }
        Ok(())
    }

    /// An attempt goes on from the last checkpoint of which a distributor has taken note.
    pub(super) fn restores(&self, attempt: AttemptId, object: Option<&str>) -> Verdict {
        let is_of = |earlier: &AttemptId| {
            object.is_some_and(|name| name.ends_with(&format!("/{earlier}/{}", depot::CHECKPOINT)))
        };
        let mut stored = (self.checkpoints).range(AttemptId(attempt.job(), 0)..attempt);
        require!(
            object.is_none() || stored.any(is_of),
            RESTORED,
            "{attempt} restores {object:?}, which no attempt stored"
        );
        Ok(())
    }

    /// What is wrong with the stored usage, where one leader has seen every job to its end.
    pub(in crate::faults) fn miscounted<'a>(
        &self,
        pages: impl Iterator<Item = &'a UsagePage>,
    ) -> Option<String> {
        let rows = pages.flat_map(|page| &page.rows);
        let counted: u64 = rows.map(|(.., totals)| totals.jobs).sum();
        let finished = self.stories.values().filter(|story| {
            story
                .answer
                .iter()
                .any(|event| event.event_type() == "finished")
        });
        let finished = finished.count() as u64 + self.finished_calls;
        let is_excused = self.blind || self.has_forgotten || self.losses > 0;
        (counted != finished && !is_excused)
            .then(|| format!("usage has {counted} jobs, and {finished} have finished"))
    }
}

//! Which releases can read a job, and which agents can run it.
//!
//! A level is a number for the job fields and orders that a release understands.
//! `docs/releases.md` gives the steps to add one.

use plimsoll_protocol::{
    Finished, JobSpec, MAX_FILES, archive_named_by, batch_named_by, output_named_by,
};

use crate::paths::is_pattern;

/// The level of the first release.
pub const FIRST_LEVEL: u32 = 1;

/// The level of this release. It rises with each release that adds a job field or an order.
pub const LEVEL: u32 = 2;

/// The level that brought workers, calls, urgent jobs, bundles, owners and counted resources.
pub const WARM_LEVEL: u32 = 2;

/// Every field of `JobSpec` and `Needs` that the first release did not have.
const ADDED_FIELDS: &[AddedField] = &[
    AddedField {
        name: "warm",
        level: WARM_LEVEL,
        node_acts_on_it: true,
        is_set: |job| job.warm,
    },
    AddedField {
        name: "bundle",
        level: WARM_LEVEL,
        node_acts_on_it: true,
        is_set: |job| job.bundle.is_some(),
    },
    // An older agent runs it correctly, though its other jobs do not give way. A gateway sets this
    // field unasked, so its jobs must not wait for the agents to be upgraded.
    AddedField {
        name: "urgent",
        level: WARM_LEVEL,
        node_acts_on_it: false,
        is_set: |job| job.urgent.is_some(),
    },
    AddedField {
        name: "resources",
        level: WARM_LEVEL,
        node_acts_on_it: true,
        is_set: |job| !job.resources.is_empty(),
    },
    AddedField {
        name: "grace",
        level: WARM_LEVEL,
        node_acts_on_it: true,
        is_set: |job| job.grace.is_some(),
    },
    AddedField {
        name: "checkpoint",
        level: WARM_LEVEL,
        node_acts_on_it: true,
        is_set: |job| job.checkpoint.is_some(),
    },
    AddedField {
        name: "movable",
        level: WARM_LEVEL,
        node_acts_on_it: true,
        is_set: |job| job.movable.is_some(),
    },
    AddedField {
        name: "owner",
        level: WARM_LEVEL,
        node_acts_on_it: false,
        is_set: |job| job.owner.is_some(),
    },
    // A node acts on it only for a job that is warm or has a bundle, and those fields say so.
    AddedField {
        name: "service",
        level: WARM_LEVEL,
        node_acts_on_it: false,
        is_set: |job| job.service.is_some(),
    },
    AddedField {
        name: "retry_delay",
        level: WARM_LEVEL,
        node_acts_on_it: false,
        is_set: |job| job.retry_delay.is_some(),
    },
    AddedField {
        name: "always",
        level: WARM_LEVEL,
        node_acts_on_it: false,
        is_set: |job| job.always,
    },
];

/// What a field of the first release has come to mean, which that release would misread or refuse.
const ADDED_MEANINGS: &[AddedField] = &[
    AddedField {
        name: "inputs",
        level: WARM_LEVEL,
        node_acts_on_it: true,
        is_set: |job| job.inputs.len() > MAX_FILES || job.inputs.values().any(|it| is_many(it)),
    },
    AddedField {
        name: "outputs",
        level: WARM_LEVEL,
        node_acts_on_it: true,
        is_set: |job| job.outputs.len() > MAX_FILES || job.outputs.iter().any(|it| is_pattern(it)),
    },
];

/// Whether a source stands for many files, as far as its text tells.
fn is_many(source: &str) -> bool {
    let path = output_named_by(source).map(|(_, path)| path);
    path.is_some_and(|path| path.is_empty() || is_pattern(path))
        || batch_named_by(source)
            .or(archive_named_by(source))
            .is_some()
}

struct AddedField {
    /// As in JSON: `warm`, or `needs.gpus`.
    #[cfg_attr(not(test), expect(dead_code, reason = "tests check the table by it"))]
    name: &'static str,
    /// The level that introduced it.
    level: u32,
    /// Whether an agent must know the field to run the job correctly.
    node_acts_on_it: bool,
    /// Whether the field appears in the job's JSON, which it does unless it has its default.
    is_set: fn(&JobSpec) -> bool,
}

/// What it takes to handle one job. Only the fields that the job sets count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Levels {
    /// The lowest level that can read all of the job's fields.
    pub job: u32,
    /// The lowest level of agent that can run it.
    pub node: u32,
}

impl Levels {
    pub fn of(job: &JobSpec) -> Self {
        Self::by_table(ADDED_FIELDS, job)
    }

    fn by_table(table: &[AddedField], job: &JobSpec) -> Self {
        let mut levels = Self {
            job: FIRST_LEVEL,
            node: FIRST_LEVEL,
        };
        for field in (table.iter().chain(ADDED_MEANINGS)).filter(|field| (field.is_set)(job)) {
            levels.job = levels.job.max(field.level);
            if field.node_acts_on_it {
                levels.node = levels.node.max(field.level);
            }
        }
        levels
    }
}

/// Puts a job in its outcome: as `job` if the first release can read it, and otherwise as `spec`.
///
/// The first release cannot read an event at all if its `job` has an unknown field.
pub fn attach_job(finished: &mut Finished, job: &JobSpec) {
    attach_by_table(ADDED_FIELDS, finished, job);
}

fn attach_by_table(table: &[AddedField], finished: &mut Finished, job: &JobSpec) {
    (finished.job, finished.spec) = match Levels::by_table(table, job).job {
        FIRST_LEVEL => (Some(Box::new(job.clone())), None),
        _ => (None, serde_json::to_value(job).ok()),
    };
}

#[cfg(test)]
mod tests;

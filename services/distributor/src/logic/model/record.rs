//! A job's record in the queue bucket. Every later release must be able to read it.

use std::sync::{Arc, LazyLock};

use plimsoll_protocol::{
    Incarnation, JobChange, JobEvent, JobId, JobSpec, NodeName, OwnerName, Requeued, Resource,
    Timestamp, Usage,
};
use plimsoll_wire::{AttemptId, Epoch, FIRST_LEVEL, LEVEL, Owner, Seq, registry::has_ticket};
use serde::{Deserialize, Serialize};

use super::{Call, KindName, Trial};

/// The `v` of every record that the distributor stores, but for jobs that need a later level.
pub const FORMAT: u32 = 1;

/// A job's key is `<seq / BLOCK>.<seq>`, so that one purge can remove thousands.
pub const BLOCK: u64 = 4096;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The lowest level of release that may act on it. An earlier one leaves it alone.
    pub(crate) v: u32,
    /// Unique to one write, so that its writer can tell whether it landed.
    pub(crate) writer: (Epoch, u64),
    pub(crate) id: JobId,
    pub(crate) stage: Stage,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    Open(Open),
    /// The outcome is fixed: this event, and no other, ends the job.
    Settled(Arc<JobEvent>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Open {
    pub job: Arc<JobSpec>,
    /// As the first release names it, whose caps go by this.
    kind: Arc<str>,
    /// Set if its needs are learned under another name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    learned_as: Option<Arc<str>>,
    pub submitted: Timestamp,
    /// The size of its message, which counts against the queue's limit.
    pub bytes: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tally: Arc<Tally>,
    /// Where its current attempt is. Without one, it waits.
    #[serde(rename = "holder", default, skip_serializing_if = "Option::is_none")]
    pub assignee: Option<Assignee>,
    /// Set while its attempt is being stopped for good.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub halt: Option<Halt>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub assignments: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: u32,
    /// Beside the job, so that the first release can read a job whose owner came in a header.
    #[serde(default, skip_serializing_if = "Owner::is_default")]
    pub owner: Owner,
}

/// What memory keeps of an [`Open`] record. The rest follows from the job's state.
#[derive(Debug, Clone)]
pub(crate) struct Body {
    pub job: Arc<JobSpec>,
    pub kind: KindName,
    pub submitted: Timestamp,
    pub bytes: u32,
    pub tally: Arc<Tally>,
    /// How often it has been assigned, and how many of those count as attempts.
    pub assignments: u32,
    pub attempts: u32,
    /// Set if it has no record.
    pub call: Option<Call>,
    pub owner: Owner,
}

impl Body {
    pub(crate) fn new(
        job: JobSpec,
        owner: Owner,
        kind: KindName,
        submitted: Timestamp,
        bytes: u32,
    ) -> Self {
        static CLEAN: LazyLock<Arc<Tally>> = LazyLock::new(Arc::default);
        Self {
            job: Arc::new(job),
            kind,
            submitted,
            bytes,
            tally: CLEAN.clone(),
            assignments: 0,
            attempts: 0,
            owner,
            call: None,
        }
    }

    /// Whose part of the room for calls it takes: its kind's, or else one owner could take all of it.
    pub(crate) fn call_group(&self) -> Arc<str> {
        match self.owner.has_default_limits() {
            true => format!("\0{}", self.owner.name).into(),
            false => self.kind.name.clone(),
        }
    }

    /// What its estimate follows: its own `size`, or else the bytes of its input files.
    pub(crate) fn size(&self) -> Option<f64> {
        (self.job.size).or(self.tally.weight.map(|weight| weight.bytes as f64))
    }

    pub(crate) fn is_probe(&self) -> bool {
        self.call == Some(Call::Probe)
    }

    /// The service that it is a gateway's request to. A gateway names none where a released
    /// distributor could run the job, but the kind is that name too.
    pub(crate) fn service(&self) -> Option<&str> {
        match &self.job.service {
            Some(service) => Some(&service.name),
            None => has_ticket(self.job.meta.as_ref()).then_some(&self.kind.name),
        }
    }

    /// Its owner, as events and replies give it.
    pub(crate) fn named_owner(&self) -> Option<OwnerName> {
        Some(&self.owner.name)
            .filter(|name| !is_default(*name))
            .cloned()
    }

    pub(crate) fn tally_mut(&mut self) -> &mut Tally {
        Arc::make_mut(&mut self.tally)
    }
}

impl Open {
    pub(crate) fn new(body: Body, assignee: Option<Assignee>, halt: Option<Halt>) -> Self {
        let KindName { name, alias } = body.kind;
        Self {
            job: body.job,
            learned_as: alias.is_some().then(|| name.clone()),
            kind: alias.unwrap_or(name),
            submitted: body.submitted,
            bytes: body.bytes,
            tally: body.tally,
            assignee,
            halt,
            assignments: body.assignments,
            attempts: body.attempts,
            owner: body.owner,
        }
    }

    pub(crate) fn body(&self) -> Body {
        Body {
            job: self.job.clone(),
            kind: KindName {
                name: self.learned_as.as_ref().unwrap_or(&self.kind).clone(),
                alias: self.learned_as.is_some().then(|| self.kind.clone()),
            },
            submitted: self.submitted,
            bytes: self.bytes,
            tally: self.tally.clone(),
            assignments: self.assignments,
            attempts: self.attempts,
            owner: self.owner.clone(),
            call: None,
        }
    }
}

/// What has gone wrong so far, and what has been found out. For most jobs, nothing.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tally {
    pub failures: u32,
    /// When the last of them was, from which its retry's delay counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_at: Option<Timestamp>,
    /// Of its current attempt, from when that ends until the job waits again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_words: Option<LastWords>,
    pub losses: u32,
    /// What its last attempt would have to outlast, going by its losses so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
    /// A floor under its estimate, from its evictions.
    pub raised: Space,
    /// It needs a node with more than this.
    pub outgrew: Space,
    /// Nodes on which it could not start, and why not on the last of them.
    pub refused_by: Vec<NodeName>,
    pub refusal: String,
    /// Kept so that a successor can publish it, should this leader die first.
    pub last_requeue: Option<Requeued>,
    /// The last attempt that stored a checkpoint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<AttemptId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<Weight>,
}

/// What a job's input files come to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weight {
    pub bytes: u64,
    /// One is a folder of another job's, which an agent of the first release cannot fetch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_folder: bool,
}

/// What the `requeued` of an attempt is to tell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LastWords {
    pub usage: Option<Usage>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
}

/// Bytes of memory and of disk.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Space {
    pub memory: u64,
    pub disk: u64,
}

impl Space {
    pub(crate) fn get(&self, resource: Resource) -> u64 {
        match resource {
            Resource::Memory => self.memory,
            Resource::Disk => self.disk,
            _ => 0,
        }
    }

    pub(crate) fn raise(&mut self, resource: Resource, to: u64) {
        match resource {
            Resource::Memory => self.memory = self.memory.max(to),
            Resource::Disk => self.disk = self.disk.max(to),
            _ => {}
        }
    }
}

/// A job's current attempt, and the node that it is assigned to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Assignee {
    pub node: NodeName,
    pub incarnation: Incarnation,
    pub attempt: AttemptId,
    /// The attempt's number, as users see it.
    pub number: u32,
}

/// Why a job is ended from outside.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    Cancelled,
    Deadline,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Record {
    pub(crate) fn new(level: u32, id: JobId, stage: Stage) -> Self {
        Self {
            v: level,
            writer: (Epoch(0), 0),
            id,
            stage,
        }
    }

    /// `None` for anything but a record that this release understands in full.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes)
            .ok()
            .filter(|record: &Self| (FIRST_LEVEL..=LEVEL).contains(&record.v))
    }

    pub(crate) fn open(&self) -> Option<&Open> {
        match &self.stage {
            Stage::Open(open) => Some(open),
            Stage::Settled(_) => None,
        }
    }

    /// The job's fields, until its outcome is fixed.
    pub(crate) fn spec(&self) -> Option<&JobSpec> {
        self.open().map(|open| &*open.job)
    }

    /// When the job's message was stored.
    pub(crate) fn submitted(&self) -> Option<Timestamp> {
        match &self.stage {
            Stage::Open(open) => Some(open.submitted),
            Stage::Settled(event) => match &event.change {
                JobChange::Finished(finished) => finished.submitted,
                _ => None,
            },
        }
    }

    /// The attempt that the job is assigned as, and where.
    pub fn assignment(&self) -> Option<(&NodeName, AttemptId)> {
        self.open()?
            .assignee
            .as_ref()
            .map(|to| (&to.node, to.attempt))
    }

    /// The event that ends the job, once that is fixed.
    pub fn outcome(&self) -> Option<&Arc<JobEvent>> {
        match &self.stage {
            Stage::Open(_) => None,
            Stage::Settled(event) => Some(event),
        }
    }
}

/// One entry of the bucket.
#[derive(Debug, Clone)]
pub struct Entry {
    pub revision: u64,
    /// The job whose key it has, if it has a job's.
    pub seq: Option<Seq>,
    /// `None` if this release cannot read it. Such a job is left alone, for one that can.
    pub record: Option<Box<Record>>,
    pub(crate) outline: Option<Outline>,
}

/// What can be told of a record from a later release: enough to make other jobs wait for it.
#[derive(Debug, Clone)]
pub(crate) struct Outline {
    pub level: u32,
    pub id: JobId,
    pub batch: Option<String>,
}

impl Entry {
    /// `seq` is set if the entry has a job's key.
    pub fn decode(revision: u64, seq: Option<Seq>, bytes: &[u8]) -> Self {
        // A record that has another job's attempt is damaged.
        let is_sound = |record: &Record| {
            let assignee = record.open().and_then(|open| open.assignee.as_ref());
            assignee.is_none_or(|to| Some(to.attempt.job()) == seq)
        };
        let record = seq.and_then(|_| Record::decode(bytes));
        let record = record.filter(is_sound).map(Box::new);
        let outline = seq
            .filter(|_| record.is_none())
            .and_then(|_| Outline::decode(bytes));
        Self {
            revision,
            seq,
            record,
            outline,
        }
    }
}

impl Outline {
    fn decode(bytes: &[u8]) -> Option<Self> {
        let record: serde_json::Value = serde_json::from_slice(bytes).ok()?;
        let places = ["/stage/open/job/batch", "/stage/settled/batch"];
        let batch = places
            .into_iter()
            .find_map(|place| record.pointer(place)?.as_str());
        Some(Self {
            level: record["v"].as_u64()?.try_into().ok()?,
            id: record["id"].as_str()?.parse().ok()?,
            batch: batch.map(String::from),
        })
    }
}

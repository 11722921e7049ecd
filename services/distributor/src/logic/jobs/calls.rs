//! Calls: jobs that have no record. This has their callers, their numbers and the limits on them.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use plimsoll_flow::Moment;
use plimsoll_protocol::{
    JobId, JobSpec, Size,
    api::{CALL_DEADLINE, STDOUT_FILE},
};
use plimsoll_wire::{ClassId, Epoch, FIRST_CALL, PoolId, Seq};

use crate::logic::{
    Ticket,
    model::{Checked, call_number, ensure},
};

/// What all calls may take of the leader's memory. Each counts as at least [`LEAST_BYTES`].
const MAX_BYTES: u64 = 128 << 20;
const MAX_CALLS: u64 = 20_000;
const LEAST_BYTES: u64 = MAX_BYTES / MAX_CALLS;
/// So many failures a second get a `finished`. More would push other jobs' results out of the stream.
const FAILURES_TOLD: usize = 10;
/// A kept worker that cannot start is tried again and again, with nobody asking.
const PRIMER_TOLD_EVERY: Duration = Duration::from_secs(60);
/// Each leader has this many numbers to itself, so that a node never mistakes one's call for another's.
const PER_EPOCH: Seq = 1 << 40;

/// Who waits for a call.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Caller {
    /// With the id that it gave.
    Client(Ticket, Option<JobId>),
    /// Nobody: it starts a worker of this pool.
    Primer(PoolId),
}

#[derive(Debug)]
struct Open {
    caller: Caller,
    kind: Arc<str>,
    bytes: u64,
    opened: Moment,
}

#[derive(Debug)]
pub(crate) struct Calls {
    next: Seq,
    /// The classes whose line a call has joined or left in this turn.
    stirred: BTreeSet<ClassId>,
    open: BTreeMap<Seq, Open>,
    /// The callers' ids. Several calls may have the same.
    named: BTreeSet<(JobId, Seq)>,
    primers: BTreeSet<(PoolId, Seq)>,
    /// Probes and primers, with when each lapses unless it is asked for again.
    lapses: BTreeMap<Seq, Moment>,
    bytes: u64,
    bytes_by_kind: BTreeMap<Arc<str>, u64>,
    /// When the last failures were told.
    told: VecDeque<Moment>,
    primers_told: BTreeMap<PoolId, Moment>,
}

/// Reads a call's message, and gives it its defaults.
pub(crate) fn parse_call(payload: &[u8], max_bytes: usize) -> Result<JobSpec, String> {
    if payload.len() > max_bytes {
        let (bytes, limit) = (payload.len(), Size(max_bytes as u64));
        return Err(format!(
            "the message is too large: {bytes} bytes, and the limit for one job is {limit}"
        ));
    }
    let mut job = JobSpec::parse(payload).map_err(|cause| cause.to_string())?;
    let recorded = [
        ("batch", job.batch.is_some()),
        ("work", job.work.is_some()),
        ("after", !job.after.is_empty()),
        ("after_batch", job.after_batch.is_some()),
        ("always", job.always),
        ("exclusive", job.exclusive == Some(true)),
    ];
    if let Some((field, _)) = recorded.into_iter().find(|(_, is_set)| *is_set) {
        return Err(format!(
            "`{field}` needs a record, which a call does not have: submit it as a job"
        ));
    }
    if job.outputs.iter().any(|name| name == STDOUT_FILE) {
        return Err(format!(
            "`outputs` names {STDOUT_FILE:?}, which a call keeps for a long stdout"
        ));
    }
    job.exclusive = Some(false);
    job.urgent.get_or_insert(true);
    job.deadline.get_or_insert(CALL_DEADLINE.into());
    Ok(job)
}

impl Calls {
    pub(super) fn new(epoch: Epoch) -> Self {
        Self {
            next: FIRST_CALL + epoch.0 % (FIRST_CALL / PER_EPOCH) * PER_EPOCH,
            stirred: BTreeSet::new(),
            open: BTreeMap::new(),
            named: BTreeSet::new(),
            primers: BTreeSet::new(),
            lapses: BTreeMap::new(),
            bytes: 0,
            bytes_by_kind: BTreeMap::new(),
            told: VecDeque::new(),
            primers_told: BTreeMap::new(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.open.len()
    }

    pub(crate) fn stir(&mut self, class: ClassId) {
        self.stirred.insert(class);
    }

    pub(crate) fn pop_stirred(&mut self) -> Option<ClassId> {
        self.stirred.pop_first()
    }

    /// The calls that were given this id, or whose own it is.
    pub(crate) fn find(&self, id: &JobId) -> impl Iterator<Item = Seq> {
        let named = self.named.range((id.clone(), 0)..=(id.clone(), Seq::MAX));
        let own = call_number(id).filter(|seq| self.open.contains_key(seq));
        named.map(|(_, seq)| *seq).chain(own)
    }

    pub(crate) fn opened(&self, seq: Seq) -> Option<Moment> {
        self.open.get(&seq).map(|open| open.opened)
    }

    pub(crate) fn primers(&self, pool: PoolId) -> impl Iterator<Item = Seq> {
        let primers = self.primers.range((pool, 0)..=(pool, Seq::MAX));
        primers.map(|(_, seq)| *seq)
    }

    pub(crate) fn want_until(&mut self, seq: Seq, until: Moment) {
        self.lapses.insert(seq, until);
    }

    pub(crate) fn lapsed(&self, now: Moment) -> Vec<Seq> {
        let lapsed = self.lapses.iter().filter(|(_, until)| **until <= now);
        lapsed.map(|(seq, _)| *seq).collect()
    }

    /// A kind may take half of what the others leave, so there is always room for one more kind.
    pub(crate) fn has_room(&self, kind: &str, bytes: u32) -> bool {
        let own = self.bytes_by_kind.get(kind).copied().unwrap_or(0);
        2 * (own + u64::from(bytes).max(LEAST_BYTES)) <= MAX_BYTES - (self.bytes - own)
    }

    pub(super) fn open(&mut self, now: Moment, caller: Caller, kind: Arc<str>, bytes: u32) -> Seq {
        let (seq, bytes) = (self.next, u64::from(bytes).max(LEAST_BYTES));
        self.next += 1;
        match &caller {
            Caller::Client(_, id) => self.named.extend(id.clone().map(|id| (id, seq))),
            Caller::Primer(pool) => _ = self.primers.insert((*pool, seq)),
        }
        self.bytes += bytes;
        *self.bytes_by_kind.entry(kind.clone()).or_default() += bytes;
        let open = Open {
            caller,
            kind,
            bytes,
            opened: now,
        };
        self.open.insert(seq, open);
        seq
    }

    pub(super) fn close(&mut self, seq: Seq) -> Option<Caller> {
        let open = self.open.remove(&seq)?;
        self.lapses.remove(&seq);
        match &open.caller {
            Caller::Client(_, None) => false,
            Caller::Client(_, Some(id)) => self.named.remove(&(id.clone(), seq)),
            Caller::Primer(pool) => self.primers.remove(&(*pool, seq)),
        };
        self.bytes -= open.bytes;
        match self.bytes_by_kind.get_mut(&open.kind) {
            Some(bytes) if *bytes > open.bytes => *bytes -= open.bytes,
            _ => drop(self.bytes_by_kind.remove(&open.kind)),
        }
        Some(open.caller)
    }

    /// Whether a failure is to get a `finished`. If so, it is counted.
    pub(crate) fn may_tell_failure(&mut self, now: Moment, caller: &Caller) -> bool {
        (self.told).retain(|at| now.since(*at) <= Duration::from_secs(1));
        let mut may = self.told.len() < FAILURES_TOLD;
        if let (true, Caller::Primer(pool)) = (may, caller) {
            (self.primers_told).retain(|_, at| now.since(*at) < PRIMER_TOLD_EVERY);
            may = !self.primers_told.contains_key(pool);
            self.primers_told.entry(*pool).or_insert(now);
        }
        self.told.extend(may.then_some(now));
        may
    }

    pub(super) fn check_invariants(&self) -> Checked {
        let bytes: u64 = self.open.values().map(|open| open.bytes).sum();
        ensure!(
            bytes == self.bytes && bytes == self.bytes_by_kind.values().sum::<u64>(),
            "the calls' bytes are miscounted"
        );
        ensure!(
            self.named.len() + self.primers.len() <= self.len(),
            "a name has outlasted its call"
        );
        Ok(())
    }
}

//! Each owner's account: its jobs, what it has lately used, its limits, and so where it stands.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Bound::{Excluded, Unbounded},
};

use plimsoll_flow::Moment;
use plimsoll_protocol::{
    OwnerName, Timestamp,
    api::{self, Limits},
};
use plimsoll_wire::Seq;

use crate::logic::model::{Checked, Consumption, FORMAT, SeqMap, SharesRecord, ensure};

/// A turn is a nanosecond of the whole cluster, at a weight of 1.
const TURNS_PER_SECOND: f64 = 1e9;
/// An owner keeps its slots until it is this many seconds of the whole cluster ahead of one who
/// waits. Each change of hands costs short jobs a round trip.
const SLICE: f64 = 0.05;
/// While others wait, an owner's urgent work may get this many seconds of the whole cluster ahead of
/// its due. It makes up for no more than the second figure.
const BURST: f64 = 0.5;
const MOST_EXCESS: f64 = 3600.0;
/// An owner without jobs or limits is forgotten below this many seconds of the whole cluster, or
/// when so many others have used more.
const NEGLIGIBLE: f64 = 1e-9;
const MAX_IDLE: usize = 10_000;
/// So many owners' use fits the smallest message, and outlasts the leader.
const MAX_STORED: usize = 300;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct OwnerId(u32);

/// Where an owner's waiting jobs stand against those of others.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Standing {
    /// What it has used, for its weight. The lowest goes first.
    pub turn: u64,
    /// [`SLICE`], in its own turns.
    pub slice: u64,
    pub gate: Gate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Gate {
    Open,
    /// It has, or has had, more than its due while others wait, so its urgent jobs are ordinary.
    Ordinary,
    /// It is at its `max_running`.
    Shut,
}

/// What unfinished jobs take of each of the queue's limits.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Occupancy {
    pub jobs: u64,
    pub bytes: u64,
    /// The jobs that were the first of a class or of a batch.
    pub groups: u64,
}

impl Occupancy {
    fn add(&mut self, job: Member) {
        self.jobs += 1;
        self.bytes += u64::from(job.bytes);
        self.groups += u64::from(job.founds_group);
    }

    fn remove(&mut self, job: Member) {
        self.jobs -= 1;
        self.bytes -= u64::from(job.bytes);
        self.groups -= u64::from(job.founds_group);
    }
}

#[derive(Debug, Default)]
struct Account {
    name: OwnerName,
    limits: Limits,
    occupancy: Occupancy,
    /// Of the attempts that have ended.
    past: Consumption,
    /// These four are sums over its stakes.
    placed: u32,
    urgent: u32,
    staked: Consumption,
    rate: Consumption,
    /// The seconds of the whole cluster that it has had beyond its due by being urgent, as of `timed`.
    excess: f64,
    timed: Moment,
    /// The most of the cluster that it has had since then, while it had an urgent job.
    peak: f64,
}

impl Account {
    fn urgent_share(&self, cluster: Consumption) -> f64 {
        match self.urgent {
            0 => 0.0,
            _ => self.rate.share_of(cluster),
        }
    }

    fn is_idle(&self) -> bool {
        self.occupancy.jobs == 0 && self.limits == Limits::default()
    }

    fn used(&self, cluster: Consumption) -> f64 {
        (self.past + self.staked).share_of(cluster)
    }
}

#[derive(Debug, Clone, Copy)]
struct Member {
    owner: OwnerId,
    bytes: u32,
    founds_group: bool,
}

/// What a job that is on a node is expected to use.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Stake {
    pub rate: Consumption,
    pub seconds: f64,
    /// A job in a backlog takes nothing yet.
    pub has_slot: bool,
    pub is_urgent: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Shares {
    accounts: BTreeMap<OwnerId, Account>,
    ids: BTreeMap<OwnerName, OwnerId>,
    last_id: u32,
    members: SeqMap<Member>,
    total: Occupancy,
    stakes: BTreeMap<Seq, Stake>,
    /// All that the nodes have.
    cluster: Consumption,
    /// Of the owners that have jobs: how many they are, and their weights added up.
    active: (usize, f64),
    /// Those whose standing may have changed.
    changed: BTreeSet<OwnerId>,
    is_unsaved: bool,
}

impl Shares {
    pub(crate) fn active(&self) -> usize {
        self.active.0
    }

    pub(super) fn owner(&self, seq: Seq) -> Option<OwnerId> {
        self.members.get(seq).map(|member| member.owner)
    }

    pub(crate) fn owner_name(&self, seq: Seq) -> Option<&OwnerName> {
        Some(&self.accounts[&self.owner(seq)?].name)
    }

    fn find(&self, name: &OwnerName) -> Option<&Account> {
        self.accounts.get(self.ids.get(name)?)
    }

    pub(crate) fn limits(&self, name: &OwnerName) -> Limits {
        self.find(name).map(|one| one.limits).unwrap_or_default()
    }

    pub(crate) fn all_limits(&self) -> impl Iterator<Item = (&OwnerName, Limits)> {
        let all = self.accounts.values().map(|one| (&one.name, one.limits));
        all.filter(|(_, limits)| *limits != Limits::default())
    }

    pub(crate) fn occupancy(&self, name: &OwnerName) -> Occupancy {
        self.find(name).map(|one| one.occupancy).unwrap_or_default()
    }

    pub(crate) fn total_occupancy(&self) -> Occupancy {
        self.total
    }

    fn open(&mut self, name: &OwnerName) -> OwnerId {
        if let Some(id) = self.ids.get(name) {
            return *id;
        }
        self.last_id += 1;
        let id = OwnerId(self.last_id);
        self.ids.insert(name.clone(), id);
        self.accounts.entry(id).or_default().name = name.clone();
        id
    }

    fn change(&mut self, id: OwnerId, change: impl FnOnce(&mut Account)) {
        let account = (self.accounts.get_mut(&id)).expect("an account outlasts its jobs");
        let part = |one: &Account| match one.occupancy.jobs {
            0 => (0, 0.0),
            _ => (1, one.limits.weight),
        };
        let before = part(account);
        change(account);
        let after = part(account);
        if before != after {
            self.active = (
                self.active.0 + after.0 - before.0,
                self.active.1 + after.1 - before.1,
            );
        }
    }

    pub(super) fn set_limits(&mut self, name: &OwnerName, limits: Limits) {
        let id = self.open(name);
        self.change(id, |account| account.limits = limits);
        self.changed.insert(id);
    }

    /// Counts an unfinished job for its owner, unless it is counted.
    pub(super) fn enter(&mut self, seq: Seq, name: &OwnerName, bytes: u32, founds_group: bool) {
        if self.members.get(seq).is_some() {
            return;
        }
        let owner = self.open(name);
        let member = Member {
            owner,
            bytes,
            founds_group,
        };
        self.members.insert(seq, member);
        self.change(owner, |account| account.occupancy.add(member));
        self.total.add(member);
        // So that the time up to now is counted before this job takes anything.
        self.changed.insert(owner);
    }

    pub(super) fn leave(&mut self, seq: Seq) {
        self.set_stake(seq, None);
        if let Some(member) = self.members.remove(seq) {
            self.change(member.owner, |account| account.occupancy.remove(member));
            self.total.remove(member);
        }
    }

    pub(super) fn stake(&self, seq: Seq) -> Option<Stake> {
        self.stakes.get(&seq).copied()
    }

    /// Counts a job as being on a node, if it is not yet. A review finds out what it uses.
    pub(super) fn presume(&mut self, seq: Seq) {
        if !self.stakes.contains_key(&seq) {
            self.set_stake(seq, Some(Stake::default()));
        }
    }

    /// With `None`, the job is no longer on a node.
    pub(super) fn set_stake(&mut self, seq: Seq, stake: Option<Stake>) {
        let Some(id) = self.owner(seq) else { return };
        let before = match stake {
            Some(stake) => self.stakes.insert(seq, stake),
            None => self.stakes.remove(&seq),
        };
        if before.or(stake).is_none() {
            return;
        }
        let sums = |stake: Option<Stake>| {
            let rate = |stake: Stake| stake.rate * f64::from(stake.has_slot);
            let sums = stake.map(|stake| (1, stake.rate.lasting(stake.seconds), rate(stake)));
            sums.unwrap_or_default()
        };
        let (less, more, cluster) = (sums(before), sums(stake), self.cluster);
        let urgent = |stake: Option<Stake>| u32::from(stake.is_some_and(|stake| stake.is_urgent));
        self.change(id, |account| {
            account.peak = account.peak.max(account.urgent_share(cluster));
            account.placed = account.placed + more.0 - less.0;
            account.urgent = account.urgent + urgent(stake) - urgent(before);
            (account.staked, account.rate) = match account.placed {
                // Rounding must not add up.
                0 => Default::default(),
                _ => (
                    account.staked + more.1 - less.1,
                    account.rate + more.2 - less.2,
                ),
            };
        });
        self.changed.insert(id);
    }

    /// Counts what an attempt was measured to use.
    pub(super) fn charge(&mut self, name: &OwnerName, used: Consumption) {
        let id = self.open(name);
        self.change(id, |account| account.past = account.past + used);
        self.changed.insert(id);
        self.is_unsaved = true;
    }

    pub(super) fn knows_cluster(&self) -> bool {
        self.cluster != Consumption::default()
    }

    /// Takes in what the nodes have now, and lets so many seconds pass.
    pub(super) fn review(&mut self, cluster: Consumption, seconds: f64) {
        self.cluster = cluster;
        for account in self.accounts.values_mut() {
            account.past = account.past.faded_by(seconds);
        }
        let idle = self.accounts.iter().filter(|(_, one)| one.is_idle());
        let mut idle: Vec<_> = idle.map(|(id, one)| (one.used(cluster), *id)).collect();
        idle.sort_by(|a, b| b.0.total_cmp(&a.0));
        // Without nodes, nothing says what is negligible.
        let least = NEGLIGIBLE * f64::from(self.knows_cluster());
        let kept = idle.partition_point(|(used, _)| *used >= least);
        for (_, id) in &idle[kept.min(MAX_IDLE)..] {
            self.accounts
                .remove(id)
                .map(|one| self.ids.remove(&one.name));
        }
        self.changed = self.accounts.keys().copied().collect();
    }

    pub(super) fn take_changed(&mut self) -> BTreeSet<OwnerId> {
        mem::take(&mut self.changed)
    }

    pub(super) fn mark_changed(&mut self, id: OwnerId) {
        self.changed.insert(id);
    }

    /// The part of the cluster that an owner's weight earns among those who have jobs.
    fn due(&self, account: &Account) -> f64 {
        match account.occupancy.jobs {
            0 => 0.0,
            _ => account.limits.weight / self.active.1,
        }
    }

    /// Adds up what an owner has had by being urgent. Where its jobs take turns with others' at one GPU,
    /// say, it has nothing at the very moment that the next is chosen.
    pub(super) fn keep_time(&mut self, now: Moment, id: OwnerId, others_wait: bool) {
        let account = (self.accounts.get_mut(&id)).expect("an owner that changed is known");
        // A caller has no job between two calls, and has its due all the same.
        let weight = account.limits.weight;
        let due = weight / (self.active.1 + weight * f64::from(account.occupancy.jobs == 0));
        let had = mem::take(&mut account.peak).max(account.urgent_share(self.cluster));
        let seconds = now
            .since(mem::replace(&mut account.timed, now))
            .as_secs_f64();
        account.excess = match others_wait {
            true => (account.excess + (had - due) * seconds).clamp(0.0, MOST_EXCESS),
            false => 0.0,
        };
    }

    /// `is_pressing` says that it has urgent jobs in the queue, where others wait too.
    pub(super) fn standing(&self, id: OwnerId, is_pressing: bool) -> Standing {
        let account = &self.accounts[&id];
        let turns = |seconds: f64| (seconds / account.limits.weight * TURNS_PER_SECOND) as u64;
        let gate = if (account.limits.max_running).is_some_and(|most| account.placed >= most) {
            Gate::Shut
        } else if is_pressing
            && (account.excess > BURST || account.rate.share_of(self.cluster) >= self.due(account))
        {
            Gate::Ordinary
        } else {
            Gate::Open
        };
        Standing {
            turn: turns(account.used(self.cluster)),
            slice: turns(SLICE),
            gate,
        }
    }

    /// The owner of a job and its `max_running`, if it has reached that.
    pub(super) fn limit_reached(&self, seq: Seq) -> Option<(OwnerName, u32)> {
        let account = &self.accounts[&self.owner(seq)?];
        let most = account.limits.max_running?;
        (account.placed >= most).then(|| (account.name.clone(), most))
    }

    /// Whether a job that stopped now could not start again, because its owner's limit was lowered.
    pub(super) fn is_exceeded(&self, seq: Seq) -> bool {
        let account = self.owner(seq).map(|id| &self.accounts[&id]);
        account.is_some_and(|one| one.limits.max_running.is_some_and(|most| one.placed > most))
    }

    /// What a successor should know, if that has changed since it was last taken.
    pub(super) fn take_record(&mut self, time: Timestamp) -> Option<SharesRecord> {
        mem::take(&mut self.is_unsaved).then_some(())?;
        let mut all: Vec<_> = self.accounts.values().collect();
        let used = |one: &Account| one.past.share_of(self.cluster);
        all.sort_by(|a, b| used(b).total_cmp(&used(a)));
        let busiest = all.into_iter().take(MAX_STORED);
        let owners = busiest.map(|one| (one.name.clone(), one.past)).collect();
        Some(SharesRecord {
            v: FORMAT,
            time,
            owners,
        })
    }

    pub(super) fn restore(&mut self, record: SharesRecord, now: Timestamp) {
        let age = now.since(record.time).as_secs_f64();
        for (name, past) in record.owners.into_iter().filter(|_| record.v == FORMAT) {
            let id = self.open(&name);
            self.change(id, |account| account.past = past.faded_by(age));
        }
    }

    pub(crate) fn names_after(&self, name: Option<&OwnerName>) -> impl Iterator<Item = &OwnerName> {
        let later = (name.map_or(Unbounded, Excluded), Unbounded);
        self.ids.range::<OwnerName, _>(later).map(|(name, _)| name)
    }

    pub(crate) fn describe<'a>(
        &self,
        names: impl Iterator<Item = &'a OwnerName>,
    ) -> Vec<api::Owner> {
        let all: f64 = self
            .accounts
            .values()
            .map(|one| one.used(self.cluster))
            .sum();
        let describe = |name: &OwnerName| {
            let mut owner = api::Owner::default();
            owner.name = name.clone();
            if let Some(account) = self.find(name) {
                (owner.limits, owner.running) = (account.limits, account.placed.into());
                owner.queued = account.occupancy.jobs - owner.running;
                owner.share = account.used(self.cluster) / all.max(f64::MIN_POSITIVE);
                owner.due = self.due(account);
            }
            owner
        };
        names.map(describe).collect()
    }

    pub(super) fn check_invariants(&self) -> Checked {
        let accounts = || self.accounts.values();
        ensure!(
            accounts().map(|one| one.occupancy.jobs).sum::<u64>() == self.members.len() as u64
                && accounts().map(|one| one.placed as usize).sum::<usize>() == self.stakes.len()
                && accounts().filter(|one| one.occupancy.jobs > 0).count() == self.active.0,
            "the owners' jobs are miscounted"
        );
        Ok(())
    }
}

//! The waiting jobs, by class, and within a class by owner.
//!
//! Owners share classes, so a hundred of them cost a pass no more than one does.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use plimsoll_flow::Moment;
use plimsoll_wire::{ClassId, FIRST_CALL, Seq, is_call};

use super::{
    lines::{LineKey, Lines},
    rank::{Arrivals, Rank},
    shares::{Gate, OwnerId, Standing},
};
use crate::logic::model::{Checked, ClassKey, ensure};

/// An owner that waits in more classes than this is ranked anew only after a pause for each, which
/// keeps that work to a small part of the leader's time.
const FEW_CLASSES: usize = 16;
const PAUSE_PER_CLASS: Duration = Duration::from_micros(40);

/// One owner's waiting jobs of one class.
#[derive(Debug, Default)]
struct Own {
    seqs: BTreeSet<Seq>,
    /// Of the first of them, unless the owner may start none.
    rank: Option<Rank>,
}

#[derive(Debug)]
struct Class {
    key: Arc<ClassKey>,
    by_owner: BTreeMap<OwnerId, Own>,
    /// Each owner's rank. The first is the class's.
    ranks: BTreeSet<Rank>,
    waiting: usize,
    /// Its open jobs, waiting or not. The class ends with the last of them.
    members: usize,
    /// Where it stands while it has a rank.
    line: LineKey,
    /// Its waiting jobs again, if they are calls; and where [`Queue::take_new_calls`] goes on.
    calls: BTreeSet<Seq>,
    new_calls: Seq,
}

/// An owner that has waiting jobs.
#[derive(Debug)]
struct Party {
    standing: Standing,
    classes: BTreeSet<ClassId>,
    urgent_classes: usize,
    /// Some of its classes have their rank from an earlier standing.
    is_mixed: bool,
    ranked: Moment,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    classes: BTreeMap<ClassId, Class>,
    ids: BTreeMap<Arc<ClassKey>, ClassId>,
    parties: BTreeMap<OwnerId, Party>,
    lines: Lines,
    /// The classes whose constraints were learned from their jobs' own attempts.
    constrained: BTreeSet<ClassId>,
    urgent: BTreeSet<ClassId>,
    arrivals: Arrivals,
    last_id: u64,
    waiting: usize,
    /// Some class is to be tried although no node has changed.
    has_news: bool,
}

impl Queue {
    pub(crate) fn len(&self) -> usize {
        self.waiting
    }

    pub(crate) fn classes(&self) -> usize {
        self.classes.len()
    }

    pub(crate) fn key(&self, id: ClassId) -> Option<&ClassKey> {
        self.classes.get(&id).map(|class| &*class.key)
    }

    pub(crate) fn contains(&self, id: ClassId, seq: Seq) -> bool {
        let mut owners = (self.classes.get(&id).into_iter()).flat_map(|c| c.by_owner.values());
        owners.any(|own| own.seqs.contains(&seq))
    }

    pub(crate) fn waiting_in(&self, id: ClassId) -> usize {
        self.classes.get(&id).map_or(0, |class| class.waiting)
    }

    /// The most of a class's jobs that should start before an owner's last, if owners take turns.
    pub(super) fn most_ahead(&self, id: ClassId, owner: OwnerId) -> Option<usize> {
        let owners = &self.classes.get(&id)?.by_owner;
        Some(owners.get(&owner)?.seqs.len() * owners.len())
    }

    /// The first call that waits in a class, if another waits behind it.
    pub(crate) fn first_of_several_calls(&self, id: ClassId) -> Option<Seq> {
        let calls = &self.classes.get(&id)?.calls;
        calls.first().copied().filter(|_| calls.len() > 1)
    }

    pub(super) fn take_new_calls(&mut self, id: ClassId) -> Vec<Seq> {
        let Some(class) = self.classes.get_mut(&id) else {
            return Vec::new();
        };
        let new: Vec<_> = class.calls.range(class.new_calls..).copied().collect();
        class.new_calls = new.last().map_or(class.new_calls, |last| last + 1);
        new
    }

    /// How many of its open jobs do not wait here: they are on a node, or held.
    pub(crate) fn placed_of(&self, id: ClassId) -> usize {
        (self.classes.get(&id)).map_or(0, |class| class.members - class.waiting)
    }

    /// The classes in which jobs wait urgently, with the first of them.
    pub(super) fn waiting_urgently(&self) -> impl Iterator<Item = (ClassId, Seq)> {
        let ranks = (self.urgent.iter()).filter_map(|id| Some((*id, self.rank(*id)?)));
        (ranks.filter(|(_, rank)| rank.is_urgent())).map(|(id, rank)| (id, rank.seq))
    }

    pub(super) fn rank_of(
        &self,
        key: &ClassKey,
        owner: OwnerId,
        standing: Standing,
        seq: Seq,
    ) -> Rank {
        self.arrivals.rank(key, owner, standing, seq)
    }

    pub(crate) fn first(&self, id: ClassId) -> Option<Seq> {
        self.rank(id).map(|rank| rank.seq)
    }

    pub(super) fn rank(&self, id: ClassId) -> Option<Rank> {
        self.classes.get(&id)?.ranks.first().copied()
    }

    /// Whether two classes stand in the same line.
    pub(crate) fn wait_alike(&self, one: ClassId, other: ClassId) -> bool {
        let line = |id| Some(&self.classes.get(&id).filter(|c| !c.ranks.is_empty())?.line);
        line(one) == line(other)
    }

    /// How many open jobs each class has.
    pub(crate) fn members(&self) -> impl Iterator<Item = (ClassId, usize)> {
        self.classes.iter().map(|(id, class)| (*id, class.members))
    }

    /// Each class in which jobs wait, with the first of them and their number.
    pub(crate) fn waiting_classes(&self) -> impl Iterator<Item = (ClassId, Seq, usize)> {
        self.classes.iter().filter_map(|(id, class)| {
            let any = || class.by_owner.values().next()?.seqs.first().copied();
            Some((*id, self.first(*id).or_else(any)?, class.waiting))
        })
    }

    /// The waiting classes that fail if no node is left for them.
    pub(crate) fn constrained_classes(&self) -> Vec<ClassId> {
        let waits = |id: &ClassId| self.first(*id).is_some();
        self.constrained.iter().copied().filter(waits).collect()
    }

    /// Makes a job a member of its class. Returns that, and whether the job is its first.
    pub(super) fn join(&mut self, key: ClassKey) -> (ClassId, bool) {
        let known = self.ids.get(&key).copied();
        let id = known.unwrap_or_else(|| self.create(Arc::new(key)));
        class_mut(&mut self.classes, id).members += 1;
        (id, known.is_none())
    }

    fn create(&mut self, key: Arc<ClassKey>) -> ClassId {
        self.last_id += 1;
        let id = ClassId(self.last_id);
        if key.constraints.are_learned() {
            self.constrained.insert(id);
        }
        if key.urgent {
            self.urgent.insert(id);
        }
        self.ids.insert(key.clone(), id);
        let class = Class {
            key,
            by_owner: BTreeMap::new(),
            ranks: BTreeSet::new(),
            waiting: 0,
            members: 0,
            line: LineKey::Untried,
            calls: BTreeSet::new(),
            new_calls: FIRST_CALL,
        };
        self.classes.insert(id, class);
        id
    }

    /// A member that does not wait leaves its class.
    pub(super) fn leave(&mut self, id: ClassId) {
        let class = class_mut(&mut self.classes, id);
        class.members -= 1;
        if class.members == 0 {
            self.ids.remove(&class.key);
            self.classes.remove(&id);
            self.constrained.remove(&id);
            self.urgent.remove(&id);
        }
    }

    /// Lets a member wait. `standing` is asked only about an owner that has no other waiting job.
    pub(super) fn push(
        &mut self,
        id: ClassId,
        owner: OwnerId,
        seq: Seq,
        standing: impl FnOnce() -> Standing,
    ) {
        self.arrivals.note(seq);
        let class = class_mut(&mut self.classes, id);
        let seqs = &mut class.by_owner.entry(owner).or_default().seqs;
        if !seqs.insert(seq) {
            return;
        }
        (class.waiting, self.waiting) = (class.waiting + 1, self.waiting + 1);
        class.calls.extend(is_call(seq).then_some(seq));
        if seqs.first() == Some(&seq) {
            let party = self.parties.entry(owner).or_insert_with(|| Party {
                standing: standing(),
                classes: BTreeSet::new(),
                urgent_classes: 0,
                is_mixed: false,
                ranked: Moment::default(),
            });
            party.urgent_classes += usize::from(party.classes.insert(id) && class.key.urgent);
            self.rank_anew(id, owner);
        }
    }

    pub(super) fn remove(&mut self, id: ClassId, owner: OwnerId, seq: Seq) {
        let class = class_mut(&mut self.classes, id);
        let Some(own) = class.by_owner.get_mut(&owner) else {
            return;
        };
        let was_first = own.seqs.first() == Some(&seq);
        if own.seqs.remove(&seq) {
            (class.waiting, self.waiting) = (class.waiting - 1, self.waiting - 1);
            class.calls.remove(&seq);
        }
        if was_first {
            self.rank_anew(id, owner);
        }
    }

    /// Follows a change to an owner's first job of a class, or to its standing.
    fn rank_anew(&mut self, id: ClassId, owner: OwnerId) {
        let class = class_mut(&mut self.classes, id);
        let (own, party) = (class
            .by_owner
            .get_mut(&owner)
            .zip(self.parties.get_mut(&owner)))
        .expect("the owner has waited in the class");
        let (before, standing) = (class.ranks.first().copied(), party.standing);
        let first = own.seqs.first().filter(|_| standing.gate != Gate::Shut);
        let rank = first.map(|seq| self.arrivals.rank(&class.key, owner, standing, *seq));
        mem::replace(&mut own.rank, rank).map(|old| class.ranks.remove(&old));
        class.ranks.extend(rank);
        if own.seqs.is_empty() {
            class.by_owner.remove(&owner);
            party.classes.remove(&id);
            party.urgent_classes -= usize::from(class.key.urgent);
            if party.classes.is_empty() {
                self.parties.remove(&owner);
            }
        }
        let after = class.ranks.first().copied();
        // Nodes that had no room for an ordinary job may have some for an urgent one.
        if after.map(Rank::is_urgent) > before.map(Rank::is_urgent) {
            if before.is_some() {
                self.lines.update(&class.line, id, before, None);
            }
            (class.line, self.has_news) = (LineKey::Untried, true);
            self.lines.update(&class.line, id, None, after);
        } else if before != after {
            self.lines.update(&class.line, id, before, after);
        }
    }

    /// The standing by which an owner's jobs are ranked, if any wait.
    pub(super) fn standing(&self, owner: OwnerId) -> Option<Standing> {
        self.parties.get(&owner).map(|party| party.standing)
    }

    pub(super) fn others_wait(&self, owner: OwnerId) -> bool {
        self.parties.keys().any(|other| *other != owner)
    }

    /// Whether an owner has urgent jobs here while another waits too.
    pub(super) fn is_pressing(&self, owner: OwnerId) -> bool {
        self.parties.len() > 1
            && self
                .parties
                .get(&owner)
                .is_some_and(|p| p.urgent_classes > 0)
    }

    /// Ranks a waiting owner's jobs by a new standing. Returns false if that is put off.
    pub(super) fn set_standing(&mut self, now: Moment, owner: OwnerId, standing: Standing) -> bool {
        let is_alone = self.parties.len() == 1;
        let party = self.parties.get_mut(&owner).expect("the owner waits");
        if party.standing == standing && !party.is_mixed {
            return true;
        }
        let classes = party.classes.len();
        let is_moot = is_alone && party.standing.gate == standing.gate && !party.is_mixed;
        if is_moot
            || classes > FEW_CLASSES && now.since(party.ranked) < PAUSE_PER_CLASS * classes as u32
        {
            return false;
        }
        (party.standing, party.is_mixed, party.ranked) = (standing, false, now);
        for id in party.classes.iter().copied().collect::<Vec<_>>() {
            self.rank_anew(id, owner);
        }
        true
    }

    /// Applies a narrower gate to one of an owner's classes at once. The others follow later.
    pub(super) fn narrow(&mut self, id: ClassId, owner: OwnerId, gate: Gate) {
        let party = self.parties.get_mut(&owner).expect("the owner waits");
        (party.standing.gate, party.is_mixed) = (gate, true);
        self.rank_anew(id, owner);
    }

    /// Moves a waiting class to another line.
    pub(super) fn move_to(&mut self, id: ClassId, line: &LineKey) {
        let (rank, class) = (self.rank(id), class_mut(&mut self.classes, id));
        let before = mem::replace(&mut class.line, line.clone());
        self.lines.update(&before, id, rank, None);
        self.lines.update(line, id, None, rank);
    }

    /// Moves a waiting class to a line that no pass visits until [`Self::wake`].
    pub(super) fn park(&mut self, id: ClassId, line: &LineKey) {
        self.move_to(id, line);
        self.lines.set_parked(line, true);
    }

    pub(super) fn wake(&mut self, line: &LineKey) {
        self.lines.set_parked(line, false);
        self.has_news = true;
    }

    pub(super) fn wake_all(&mut self, is_wanted: impl Fn(&LineKey) -> bool) {
        let woken: Vec<_> = self
            .lines
            .parked()
            .filter(|line| is_wanted(line))
            .cloned()
            .collect();
        woken.iter().for_each(|line| self.wake(line));
    }

    pub(super) fn lines(&self) -> &Lines {
        &self.lines
    }

    pub(super) fn lines_mut(&mut self) -> &mut Lines {
        &mut self.lines
    }

    pub(super) fn take_news(&mut self) -> bool {
        mem::take(&mut self.has_news)
    }

    pub(super) fn check_invariants(&self) -> Checked {
        let mut waiting = 0;
        for (id, class) in &self.classes {
            let owners = || class.by_owner.iter();
            ensure!(
                class.waiting == owners().map(|(_, own)| own.seqs.len()).sum::<usize>()
                    && class.ranks.len() == owners().filter(|(_, own)| own.rank.is_some()).count(),
                "{id:?} miscounts its jobs"
            );
            for (owner, own) in owners() {
                let party = self.parties.get(owner).filter(|p| p.classes.contains(id));
                let may_lack_rank = |p: &Party| p.is_mixed || p.standing.gate == Gate::Shut;
                ensure!(
                    party.is_some_and(|p| own.rank.is_some() || may_lack_rank(p)),
                    "{owner:?} has no turn in {id:?}"
                );
            }
            let in_line = |rank| self.lines.contains(&class.line, rank, *id);
            ensure!(
                self.rank(*id).is_none_or(in_line),
                "{id:?} is missing from its line"
            );
            waiting += class.waiting;
        }
        ensure!(self.waiting == waiting, "waiting jobs are miscounted");
        self.lines.check_invariants()
    }
}

fn class_mut(classes: &mut BTreeMap<ClassId, Class>, id: ClassId) -> &mut Class {
    classes
        .get_mut(&id)
        .expect("a class lasts while it has members")
}

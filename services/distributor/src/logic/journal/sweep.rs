//! Removing the records of finished jobs, a block at a time.
//!
//! A delete would cost a write and leave a marker for ever. A purge of a block, up to just under its
//! oldest live record, leaves nothing, and cannot touch an entry that this leader has not seen.

use std::{collections::BTreeMap, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_wire::Seq;

use crate::logic::{
    Failed, Purge,
    model::{BLOCK, SeqMap},
};

/// How long a live record may block the purge of newer, finished ones. Often its job ends by then.
const PATIENCE: Duration = Duration::from_secs(3);
/// Bounds the work of one sweep.
const MAX_BLOCKS: usize = 32;
const MAX_SINGLE_REQUESTS: usize = 512;

/// The records that are still in the bucket although their jobs are over.
#[derive(Debug, Default)]
pub(super) struct Sweeper {
    /// The revisions of those that are still needed, and which of them this round's writes cover.
    kept: SeqMap<u64>,
    round: Vec<Seq>,
    blocks: BTreeMap<u64, Block>,
    /// Where the next sweep goes on.
    cursor: u64,
    purging: usize,
}

#[derive(Debug)]
struct Block {
    /// By revision.
    records: BTreeMap<u64, Seq>,
    since: Moment,
}

/// A record that no purge may touch.
pub(super) struct Live {
    pub seq: Seq,
    pub revision: u64,
    pub rewritable: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Chore {
    Purge(Purge),
    /// Write this job's record again, which gives it a revision above the next purge's.
    Rewrite(Seq),
}

impl Sweeper {
    pub(super) fn add(&mut self, seq: Seq, revision: u64) {
        self.kept.insert(seq, revision);
    }

    pub(super) fn begin_round(&mut self) {
        self.round = self.kept.iter().map(|(seq, _)| seq).collect();
    }

    pub(super) fn end_round(&mut self, now: Moment, mut is_needed: impl FnMut(Seq) -> bool) {
        for seq in self.round.drain(..).filter(|seq| !is_needed(*seq)) {
            let block = self.blocks.entry(seq / BLOCK).or_insert_with(|| Block {
                records: BTreeMap::new(),
                since: now,
            });
            (block.records).extend(self.kept.remove(seq).map(|revision| (revision, seq)));
        }
    }

    /// Every entry up to the revision `known` is accounted for.
    pub(super) fn sweep(
        &mut self,
        now: Moment,
        known: u64,
        live_in: impl Fn(u64) -> Vec<Live>,
    ) -> Vec<Chore> {
        let (mut chores, mut budget) = (Vec::new(), MAX_SINGLE_REQUESTS);
        if self.purging > 0 {
            return chores;
        }
        let (later, earlier) = (self.cursor.., ..self.cursor);
        let blocks = self.blocks.range(later).chain(self.blocks.range(earlier));
        for (&block, dead) in blocks.take(MAX_BLOCKS) {
            self.cursor = block + 1;
            let mut purge = |only, below| {
                self.purging += 1;
                chores.push(Chore::Purge(Purge { block, only, below }));
            };
            let mut live = live_in(block);
            let kept = self.kept.range(block * BLOCK..(block + 1) * BLOCK);
            live.extend(kept.map(|(seq, &revision)| Live {
                seq,
                revision,
                rewritable: false,
            }));
            let written = live.iter().map(|live| live.revision).filter(|r| *r > 0);
            let below = written.fold(known + 1, u64::min);
            if dead.records.range(..below).next().is_some() {
                purge(None, below);
                continue;
            }
            if now.since(dead.since) < PATIENCE {
                continue;
            }
            // Whichever takes fewer requests: move the live records past the dead, or pick those out.
            let newest_dead = dead.records.keys().next_back().copied().unwrap_or(0);
            let in_the_way: Vec<_> = live.iter().filter(|l| l.revision < newest_dead).collect();
            if in_the_way.len() < dead.records.len() && in_the_way.iter().all(|l| l.rewritable) {
                chores.extend(
                    in_the_way
                        .iter()
                        .take(budget)
                        .map(|l| Chore::Rewrite(l.seq)),
                );
                budget -= budget.min(in_the_way.len());
            } else {
                for (revision, seq) in dead.records.iter().take(budget) {
                    purge(Some(*seq), revision + 1);
                }
                budget -= budget.min(dead.records.len());
            }
            if budget == 0 {
                break;
            }
        }
        chores
    }

    pub(super) fn on_purged(&mut self, now: Moment, purge: Purge, result: Result<(), Failed>) {
        self.purging = self.purging.saturating_sub(1);
        let (Ok(()), Some(dead)) = (result, self.blocks.get_mut(&purge.block)) else {
            return;
        };
        if purge.only.is_some() {
            dead.records.remove(&(purge.below - 1));
        } else {
            dead.records = dead.records.split_off(&purge.below);
            dead.since = now;
        }
        if dead.records.is_empty() {
            self.blocks.remove(&purge.block);
        }
    }
}

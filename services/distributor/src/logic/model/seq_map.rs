//! An ordered map for a million jobs. A B-tree that is filled in order stays half empty; this does not.

use std::{
    collections::BTreeMap,
    ops::{Bound, RangeBounds},
};

use plimsoll_wire::Seq;

/// Neighbouring sequences share a vector, which stays short enough to insert into.
const CHUNK: Seq = 64;

#[derive(Debug)]
pub(crate) struct SeqMap<T> {
    chunks: BTreeMap<Seq, Vec<(Seq, T)>>,
    len: usize,
}

impl<T> Default for SeqMap<T> {
    fn default() -> Self {
        Self {
            chunks: BTreeMap::new(),
            len: 0,
        }
    }
}

fn position<T>(chunk: &[(Seq, T)], seq: Seq) -> Result<usize, usize> {
    chunk.binary_search_by_key(&seq, |(seq, _)| *seq)
}

impl<T> SeqMap<T> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn get(&self, seq: Seq) -> Option<&T> {
        let chunk = self.chunks.get(&(seq / CHUNK))?;
        Some(&chunk[position(chunk, seq).ok()?].1)
    }

    pub(crate) fn get_mut(&mut self, seq: Seq) -> Option<&mut T> {
        let chunk = self.chunks.get_mut(&(seq / CHUNK))?;
        let index = position(chunk, seq).ok()?;
        Some(&mut chunk[index].1)
    }

    pub(crate) fn insert(&mut self, seq: Seq, value: T) {
        // After a full chunk, expect another. Growing each in steps would litter the heap with holes.
        let follows_full = seq.is_multiple_of(CHUNK)
            && (seq / CHUNK)
                .checked_sub(1)
                .and_then(|before| self.chunks.get(&before))
                .is_some_and(|before| before.len() == CHUNK as usize);
        let capacity = if follows_full { CHUNK as usize } else { 1 };
        let chunk = self
            .chunks
            .entry(seq / CHUNK)
            .or_insert_with(|| Vec::with_capacity(capacity));
        match position(chunk, seq) {
            Ok(index) => chunk[index].1 = value,
            Err(index) => {
                chunk.insert(index, (seq, value));
                self.len += 1;
            }
        }
    }

    pub(crate) fn remove(&mut self, seq: Seq) -> Option<T> {
        let chunk = self.chunks.get_mut(&(seq / CHUNK))?;
        let (_, value) = chunk.remove(position(chunk, seq).ok()?);
        self.len -= 1;
        if chunk.is_empty() {
            self.chunks.remove(&(seq / CHUNK));
        } else if chunk.len() * 8 <= chunk.capacity() {
            chunk.shrink_to_fit();
        }
        Some(value)
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(Seq, &T) -> bool) {
        self.chunks.retain(|_, chunk| {
            chunk.retain(|(seq, value)| keep(*seq, value));
            !chunk.is_empty()
        });
        self.len = self.chunks.values().map(Vec::len).sum();
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (Seq, &T)> {
        self.range(..)
    }

    pub(crate) fn range(
        &self,
        seqs: impl RangeBounds<Seq>,
    ) -> impl DoubleEndedIterator<Item = (Seq, &T)> {
        let chunk = |bound: Bound<&Seq>| match bound {
            Bound::Included(seq) | Bound::Excluded(seq) => Bound::Included(seq / CHUNK),
            Bound::Unbounded => Bound::Unbounded,
        };
        let chunks = self
            .chunks
            .range((chunk(seqs.start_bound()), chunk(seqs.end_bound())));
        let entries = chunks
            .flat_map(|(_, chunk)| chunk)
            .map(|(seq, value)| (*seq, value));
        entries.filter(move |(seq, _)| seqs.contains(seq))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn it_behaves_as_a_b_tree(steps: Vec<(u8, bool)>, from: u8, length: u8) {
            let (mut ours, mut model) = (SeqMap::default(), BTreeMap::new());
            for (step, (seq, insert)) in steps.into_iter().enumerate() {
                let seq = Seq::from(seq);
                if insert {
                    ours.insert(seq, step);
                    model.insert(seq, step);
                } else {
                    prop_assert_eq!(ours.remove(seq), model.remove(&seq));
                }
                prop_assert_eq!((ours.len(), ours.get(seq)), (model.len(), model.get(&seq)));
            }
            let seqs = Seq::from(from)..Seq::from(from) + Seq::from(length);
            let expected = model.range(seqs.clone()).map(|(seq, step)| (*seq, step));
            prop_assert!(ours.range(seqs).rev().eq(expected.rev()));
        }
    }
}

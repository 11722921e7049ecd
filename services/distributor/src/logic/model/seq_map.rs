//! An ordered map for a million jobs. A B-tree that is filled in order stays half empty; this does not.

use std::{
    collections::BTreeMap,
    ops::{Bound, RangeBounds},
};

use plimsoll_wire::Seq;

/// Neighbouring sequences share a vector, which stays short enough to insert into.
const CHUNK: Seq = u64::BITS as Seq;

#[derive(Debug)]
struct Chunk<T> {
    /// A bit for each sequence that has a value, so that no key is stored.
    present: u64,
    values: Vec<T>,
}

fn bit(seq: Seq) -> u64 {
    1 << (seq % CHUNK)
}

impl<T> Chunk<T> {
    /// Where its value is, or else where it would go.
    fn position(&self, seq: Seq) -> Result<usize, usize> {
        let index = (self.present & (bit(seq) - 1)).count_ones() as usize;
        (self.present & bit(seq) != 0).then_some(index).ok_or(index)
    }

    fn get(&self, seq: Seq) -> Option<&T> {
        Some(&self.values[self.position(seq).ok()?])
    }
}

/// The sequences that the bits of the chunk with this number stand for.
fn seqs_of(number: Seq, present: u64) -> impl DoubleEndedIterator<Item = Seq> {
    (present.trailing_zeros()..u64::BITS - present.leading_zeros())
        .map(move |offset| number * CHUNK + Seq::from(offset))
        .filter(move |seq| present & bit(*seq) != 0)
}

#[derive(Debug)]
pub(crate) struct SeqMap<T> {
    chunks: BTreeMap<Seq, Chunk<T>>,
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

impl<T> SeqMap<T> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn get(&self, seq: Seq) -> Option<&T> {
        self.chunks.get(&(seq / CHUNK))?.get(seq)
    }

    pub(crate) fn get_mut(&mut self, seq: Seq) -> Option<&mut T> {
        let chunk = self.chunks.get_mut(&(seq / CHUNK))?;
        let index = chunk.position(seq).ok()?;
        Some(&mut chunk.values[index])
    }

    pub(crate) fn insert(&mut self, seq: Seq, value: T) {
        // After a full chunk, expect another. Growing each in steps would litter the heap with holes.
        let follows_full = seq.is_multiple_of(CHUNK)
            && (seq / CHUNK)
                .checked_sub(1)
                .and_then(|before| self.chunks.get(&before))
                .is_some_and(|before| before.present == u64::MAX);
        let capacity = if follows_full { CHUNK as usize } else { 1 };
        let chunk = self.chunks.entry(seq / CHUNK).or_insert_with(|| Chunk {
            present: 0,
            values: Vec::with_capacity(capacity),
        });
        match chunk.position(seq) {
            Ok(index) => chunk.values[index] = value,
            Err(index) => {
                chunk.values.insert(index, value);
                chunk.present |= bit(seq);
                self.len += 1;
            }
        }
    }

    pub(crate) fn remove(&mut self, seq: Seq) -> Option<T> {
        let chunk = self.chunks.get_mut(&(seq / CHUNK))?;
        let value = chunk.values.remove(chunk.position(seq).ok()?);
        chunk.present &= !bit(seq);
        self.len -= 1;
        if chunk.present == 0 {
            self.chunks.remove(&(seq / CHUNK));
        } else if chunk.values.len() * 8 <= chunk.values.capacity() {
            chunk.values.shrink_to_fit();
        }
        Some(value)
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(Seq, &T) -> bool) {
        self.chunks.retain(|number, Chunk { present, values }| {
            let mut seqs = seqs_of(*number, *present);
            values.retain(|value| {
                let seq = seqs.next().expect("each value has a bit");
                let stays = keep(seq, value);
                if !stays {
                    *present &= !bit(seq);
                    self.len -= 1;
                }
                stays
            });
            *present != 0
        });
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
        let entries = chunks.flat_map(|(number, chunk)| {
            seqs_of(*number, chunk.present).filter_map(|seq| Some((seq, chunk.get(seq)?)))
        });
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

            ours.retain(|seq, step| (seq as usize + step) % 2 == 1);
            model.retain(|seq, step| (*seq as usize + *step) % 2 == 1);
            prop_assert_eq!(ours.len(), model.len());
            prop_assert!(ours.iter().eq(model.iter().map(|(seq, step)| (*seq, step))));
        }
    }
}

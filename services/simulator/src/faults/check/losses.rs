//! What must hold after JetStream has lost the jobs stream's tail, or forgotten events.
//!
//! | Message | Is owed |
//! |---|---|
//! | Lost before it had a record | Nothing |
//! | Accepted after the loss | All that any is, under the id that it was given |
//! | Its `j<seq>` was given out again | The same under another id, but it may end under both |
//! | Its outcome was forgotten | Nothing more. Jobs that wait for it still go by that outcome |
//! | It names an id that was lost or forgotten before it had a record | An answer |

use std::mem;

use plimsoll_distributor::logic::{Checkpoint, Submission};
use plimsoll_protocol::{JobId, JobSpec};
use plimsoll_wire::Seq;

use super::{Checker, story::Story};

/// Until its number is known, a story has its sequence and a multiple of this for a key.
const UNNUMBERED: Seq = 1 << 40;

impl Checker {
    /// The stream has lost all after this sequence.
    pub(in crate::faults) fn lost_tail(&mut self, after: Seq) {
        for key in self.in_stream.split_off(&(after + 1)).into_values() {
            let story = self.story(key);
            story.is_lost = !story.recorded;
            story.is_vague |= story.is_lost;
        }
        self.losses += 1;
        self.is_rewound = true;
    }

    pub(in crate::faults) fn forgot_events(&mut self) {
        self.has_forgotten = true;
        for story in self.stories.values_mut() {
            story.is_forgotten |= story.answer.is_some();
        }
        let keys: Vec<_> = self.stories.keys().copied().collect();
        for key in keys {
            let is_vague = !self.stories[&key].recorded && self.names_a_doubt(&self.stories[&key]);
            self.story(key).is_vague |= is_vague;
        }
    }

    /// Whether the distributor may or may not know of an id that a message names.
    pub(super) fn names_a_doubt(&self, story: &Story) -> bool {
        let mut named = story.after.iter().chain(&story.rival);
        named.any(|key| self.stories[key].is_forgotten || self.is_unsure(*key))
    }

    /// Whether it is open to doubt how a job should end.
    fn is_unsure(&self, key: Seq) -> bool {
        let story = &self.stories[&key];
        let members = self.earlier_members(key).map(|(key, _)| key);
        let mut others = story
            .after
            .iter()
            .chain(&story.rival)
            .copied()
            .chain(members);
        story.is_vague
            || (self.losses > 0 || self.has_forgotten) && others.any(|other| self.is_unsure(other))
    }

    /// Whether nothing is to be checked of a job.
    pub(super) fn is_excused(&self, key: Seq) -> bool {
        self.stories[&key].is_forgotten || self.is_unsure(key)
    }

    /// The job with an id, unless that is open to doubt.
    pub(super) fn sole_owner(&self, id: &JobId) -> Option<Seq> {
        let owner = self.owners.get(id).filter(|_| !self.reused.contains(id));
        owner.copied().filter(|key| !self.is_excused(*key))
    }

    /// The key of a new message's story. If it takes `j<seq>` from an earlier one, notes that.
    pub(super) fn key_for(&mut self, message: &Submission) -> Seq {
        if !self.is_rewound {
            return message.seq;
        }
        let id = JobId::from_seq(message.seq);
        if JobSpec::salvage(&message.payload).0.is_none() {
            if let Some(earlier) = self.owners.remove(&id) {
                let story = self.story(earlier);
                story.is_displaced = true;
                story.is_forgotten |= story.answer.is_some();
                // Those accepted since the loss cannot have meant the later job.
                for story in self.stories.range_mut(UNNUMBERED..).map(|(_, story)| story) {
                    story.is_vague |= story.after.contains(&earlier);
                }
            }
            self.reused.insert(id);
        }
        self.losses * UNNUMBERED + message.seq
    }

    /// Gives the stories that a stored checkpoint shifts their numbers.
    pub(super) fn renumber(&mut self, checkpoint: &Checkpoint) {
        let unnumbered = self.stories.range(UNNUMBERED..);
        let moves: Vec<_> = unnumbered
            .filter(|(_, story)| !story.is_lost)
            .map(|(key, story)| (*key, checkpoint.number(key % UNNUMBERED, story.time)))
            .filter(|(key, number)| key % UNNUMBERED != *number)
            .collect();
        for (key, number) in moves {
            let story = mem::take(self.story(key));
            self.stories.remove(&key);
            self.stories.insert(number, story);
            let named = self.stories.values_mut();
            let named = named.flat_map(|story| story.after.iter_mut().chain(&mut story.rival));
            let keys = (self.owners.values_mut()).chain(self.in_stream.values_mut());
            keys.chain(named)
                .filter(|k| **k == key)
                .for_each(|k| *k = number);
        }
    }
}

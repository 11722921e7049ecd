//! The batches that have rules, and how far their jobs have been brought in line with them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use plimsoll_flow::Moment;
use plimsoll_wire::Seq;

use crate::logic::model::{BatchRules, Setting};

/// Rules outlast their batch's jobs for as long as its results do by default, for a `resubmit`.
const KEPT: Duration = Duration::from_secs(7 * 24 * 3600);
/// Each is a record that every takeover reads. Past this, those of batches that are over go early.
const PLENTY: usize = 2000;
/// Rules are set before their batch has a job, so none go sooner than this.
const KEPT_AT_LEAST: Duration = Duration::from_secs(600);
/// No more can be set while there are this many.
pub(crate) const MAX_RULES: usize = 10_000;

#[derive(Debug, Default)]
pub(crate) struct Rules {
    /// With when they were last set, or their batch last had a job.
    all: BTreeMap<Arc<str>, (BatchRules, Moment)>,
    /// Those that have counted a failure since they were stored.
    unsaved: BTreeSet<Arc<str>>,
    /// For a batch, the first job that may not be in line with its rules.
    due: BTreeMap<Arc<str>, Seq>,
}

impl Rules {
    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn get(&self, batch: &str) -> Option<&BatchRules> {
        self.all.get(batch).map(|(rules, _)| rules)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &BatchRules> {
        self.all.values().map(|(rules, _)| rules)
    }

    /// Takes in rules that have been stored. Returns whether they ask anything new.
    pub(crate) fn set(&mut self, now: Moment, mut new: BatchRules) -> bool {
        let (name, old) = (new.batch.clone(), self.get(&new.batch));
        let counts = old.and_then(|old| old.halt).zip(new.halt.as_mut());
        // Jobs may have failed during the write.
        let behind =
            counts.filter(|(old, new)| old.since == new.since && old.failures > new.failures);
        let is_behind = behind
            .map(|(old, new)| new.failures = old.failures)
            .is_some();
        let is_news = old != Some(&new);
        self.unsaved.extend(is_behind.then(|| name.clone()));
        self.all.insert(name.clone(), (new, now));
        if is_news {
            self.review_from(name, 0);
        }
        is_news
    }

    pub(crate) fn forget(&mut self, batch: &str) {
        self.all.remove(batch);
    }

    /// Returns whether the batch halts for it.
    pub(crate) fn count_failure(&mut self, batch: &Arc<str>) -> bool {
        let halt = (self.all.get_mut(batch)).and_then(|(rules, _)| rules.halt.as_mut());
        let Some(halt) = halt.filter(|halt| halt.failures < halt.limit) else {
            return false;
        };
        halt.failures += 1;
        self.unsaved.insert(batch.clone());
        halt.failures == halt.limit
    }

    pub(crate) fn review_from(&mut self, batch: Arc<str>, seq: Seq) {
        let first = self.due.entry(batch).or_insert(seq);
        *first = seq.min(*first);
    }

    pub(crate) fn is_due(&self, batch: &str) -> bool {
        self.due.contains_key(batch)
    }

    pub(crate) fn any_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(crate) fn take_due(&mut self) -> BTreeMap<Arc<str>, Seq> {
        std::mem::take(&mut self.due)
    }

    /// The counts of failures that are to be stored.
    pub(crate) fn take_unsaved(&mut self) -> Vec<Setting> {
        let names = std::mem::take(&mut self.unsaved);
        let rules = names.iter().filter_map(|name| self.get(name).cloned());
        rules.map(Setting::Batch).collect()
    }

    /// The rules that are to be removed.
    pub(super) fn expired(&mut self, now: Moment, is_open: impl Fn(&str) -> bool) -> Vec<Setting> {
        let mut over = Vec::new();
        for (name, (_, used)) in &mut self.all {
            match is_open(name) {
                true => *used = now,
                false => over.extend((now.since(*used) > KEPT_AT_LEAST).then_some((*used, name))),
            }
        }
        over.sort();
        let excess = over.len().saturating_sub(PLENTY);
        let old = over.partition_point(|(used, _)| now.since(*used) > KEPT);
        let gone = over.into_iter().take(old.max(excess));
        gone.map(|(_, name)| Setting::ForgetBatch(name.clone()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_protocol::{Timestamp, api::BatchChange};

    use super::*;

    fn halting(batch: &str, since: u64) -> BatchRules {
        let mut change = BatchChange::new(batch.into());
        change.halt_after = Some(Some(2));
        BatchRules::new(batch).changed(&change, 0, Timestamp::from_unix_millis(since))
    }

    #[test]
    fn a_late_write_undoes_no_failure_and_a_new_limit_counts_anew() {
        let (mut rules, b) = (Rules::default(), Arc::from("b"));
        rules.set(Moment::ZERO, halting("b", 1));
        assert!(!rules.count_failure(&b));
        let [Setting::Batch(written)] = &rules.take_unsaved()[..] else {
            panic!("the count is to be stored");
        };
        assert!(rules.count_failure(&b) && !rules.count_failure(&b));
        assert!(!rules.set(Moment::ZERO, written.clone()));
        assert_eq!(rules.get("b").unwrap().cap(), Some(0));
        assert!(rules.set(Moment::ZERO, halting("b", 2)));
        assert!(!rules.get("b").unwrap().is_halted());
    }

    #[test]
    fn rules_go_a_week_after_their_batch_or_sooner_if_there_are_plenty() {
        let mut rules = Rules::default();
        for n in 0..PLENTY as u64 + 2 {
            rules.set(
                Moment::ZERO + Duration::from_millis(n),
                halting(&n.to_string(), 0),
            );
        }
        let mut expired = |after| rules.expired(Moment::ZERO + after, |name| name == "0");
        assert_eq!(expired(KEPT_AT_LEAST), []);
        assert_eq!(
            expired(2 * KEPT_AT_LEAST),
            [Setting::ForgetBatch("1".into())]
        );
        assert_eq!(expired(2 * KEPT).len(), PLENTY + 1);
    }
}

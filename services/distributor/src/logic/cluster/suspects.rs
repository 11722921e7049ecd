//! Telling a bad node from bad jobs, when the jobs of a kind fail at once on one node.
//!
//! Only successes elsewhere can blame the node, and they take as long as a job does. A node that
//! fails in a millisecond would have eaten the queue by then, so meanwhile it gets that kind
//! only after a back-off.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_protocol::NodeName;

/// Quick failures of one kind, each followed by a success elsewhere and none by one here, that rest
/// a node. Bad jobs mixed with good ones do that by chance less than once in four billion tries.
const STRIKES: u32 = 16;
/// After so many in a row, while the kind runs on a node where it has not failed, the node backs off.
const IN_A_ROW: u32 = 8;
/// One job is tried after each success elsewhere, or after a time that doubles up to the longest.
const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);
const MAX_KINDS: usize = 256;
const MAX_PER_KIND: usize = 64;

/// For each kind, the nodes on which it has only failed, at once.
#[derive(Debug, Default)]
pub(super) struct Suspects(BTreeMap<Arc<str>, BTreeMap<NodeName, Suspect>>);

#[derive(Debug, Default)]
struct Suspect {
    strikes: u32,
    /// The kind has succeeded elsewhere since the last strike.
    contradicted: bool,
    failures: u32,
    back_off: Duration,
    backs_off_until: Moment,
}

/// What a failure calls for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Finding {
    Nothing,
    /// See whether the kind does better elsewhere, and tell [`Suspects::doubt`].
    Doubt,
    Blame,
}

impl Suspects {
    pub(super) fn succeeded(&mut self, kind: &str, node: &NodeName) {
        let Some(suspects) = self.0.get_mut(kind) else {
            return;
        };
        if suspects.contains_key(node) {
            // The kind both fails and succeeds on one node, so its failures are the jobs' own.
            self.0.remove(kind);
        } else {
            for suspect in suspects.values_mut() {
                (suspect.contradicted, suspect.backs_off_until) = (true, Moment::ZERO);
            }
        }
    }

    pub(super) fn failed(&mut self, now: Moment, kind: &Arc<str>, node: &NodeName) -> Finding {
        if self.0.len() >= MAX_KINDS && !self.0.contains_key(kind) {
            self.0.pop_first();
        }
        let suspects = self.0.entry(kind.clone()).or_default();
        let Some(suspect) = suspects.get_mut(node) else {
            if suspects.len() < MAX_PER_KIND {
                // A new failure counts against the job until the others have succeeded again.
                for suspect in suspects.values_mut() {
                    (suspect.contradicted, suspect.back_off) = (false, Duration::ZERO);
                }
                suspects.insert(node.clone(), Suspect::default());
            } else {
                // So many nodes are not all broken.
                self.0.remove(kind);
            }
            return Finding::Nothing;
        };
        suspect.failures += 1;
        suspect.strikes += u32::from(std::mem::take(&mut suspect.contradicted));
        if suspect.strikes >= STRIKES {
            // After its rest, one more strike is enough.
            suspect.strikes -= 1;
            Finding::Blame
        } else if suspect.failures >= IN_A_ROW && suspect.backs_off_until <= now {
            Finding::Doubt
        } else {
            Finding::Nothing
        }
    }

    pub(super) fn doubt(
        &mut self,
        now: Moment,
        kind: &str,
        node: &NodeName,
        better_elsewhere: bool,
    ) {
        let Some(suspect) = self.0.get_mut(kind).and_then(|all| all.get_mut(node)) else {
            return;
        };
        if better_elsewhere {
            suspect.back_off = (2 * suspect.back_off).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF);
            suspect.backs_off_until = now + suspect.back_off;
        } else {
            (suspect.failures, suspect.back_off) = (0, Duration::ZERO);
        }
    }

    fn get(&self, kind: &str, node: &NodeName) -> Option<&Suspect> {
        self.0.get(kind)?.get(node)
    }

    pub(super) fn contains(&self, kind: &str, node: &NodeName) -> bool {
        self.get(kind, node).is_some()
    }

    /// While the node is in doubt, until when it gets no job of this kind.
    pub(super) fn backs_off_until(&self, kind: &str, node: &NodeName) -> Option<Moment> {
        let doubted = self
            .get(kind, node)
            .filter(|suspect| !suspect.back_off.is_zero());
        doubted.map(|suspect| suspect.backs_off_until)
    }
}

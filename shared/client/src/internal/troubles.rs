//! Requests to NATS that keep failing. Each is logged once, and listed for as long as it lasts.
//!
//! Only failures are reported here. So a request that succeeds costs nothing, and one message that
//! is refused again and again is not hidden by others that pass.

use std::{
    collections::BTreeMap,
    fmt::Display,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use plimsoll_protocol::api::Trouble;
use tokio::time::{Instant, sleep_until};
use tracing::{debug, info, warn};

/// Fewer failures than this are a blip, however far apart.
const FEWEST_FAILURES: u32 = 3;
/// A trouble is over after this long without a failure. Every retry comes sooner, timeout included.
const QUIET: Duration = Duration::from_secs(6);
/// How long a loss stays listed: time for an alert to fire, and for someone to look.
const LOSS_LISTED: Duration = Duration::from_secs(3600);
/// Keeps a full list within the smallest message. The rest of a cause is in the log.
const MAX_CAUSE_CHARS: usize = 400;

/// One process's troubles. Clones share them.
#[derive(Clone)]
pub struct Troubles {
    /// How long a request must have been failing to count.
    patience: Duration,
    entries: Arc<Mutex<BTreeMap<String, Entry>>>,
}

struct Entry {
    cause: String,
    since: Instant,
    until: Instant,
    failures: u32,
    is_listed: bool,
    mended: bool,
}

impl Troubles {
    pub(super) fn new(patience: Duration) -> Self {
        let entries = Arc::default();
        Self { patience, entries }
    }

    /// Notes a failure that may pass by itself. `what` is one of a few fixed texts.
    pub fn failed(&self, what: impl Display, cause: impl Display) {
        debug!("{what}: {cause}");
        self.note(what, cause, QUIET, |entry| {
            entry.failures >= FEWEST_FAILURES && entry.since.elapsed() >= self.patience
        });
    }

    /// Notes a failure that trying again will not mend.
    pub fn refused(&self, what: impl Display, cause: impl Display) {
        self.note(what, cause, QUIET, |_| true);
    }

    /// As [`Self::refused`], for a request that is not repeated: it stays until [`Self::clear`].
    pub(super) fn broke(&self, what: impl Display, cause: impl Display) {
        const FOR_EVER: Duration = Duration::from_secs(1 << 30);
        self.note(what, cause, FOR_EVER, |_| true);
    }

    pub(super) fn clear(&self, what: &str) {
        self.entries().remove(what);
    }

    /// Notes a loss, after which work goes on.
    pub fn lost(&self, what: impl Display, consequence: impl Display) {
        self.note(what, consequence, LOSS_LISTED, |entry| {
            entry.mended = true;
            true
        });
    }

    fn note(
        &self,
        what: impl Display,
        cause: impl Display,
        lasts: Duration,
        counts: impl FnOnce(&mut Entry) -> bool,
    ) {
        let (what, now, mut entries) = (what.to_string(), Instant::now(), self.entries());
        let entry = entries.entry(what.clone()).or_insert_with(|| {
            tokio::spawn(self.clone().forget_when_over(what.clone()));
            Entry {
                cause: String::new(),
                since: now,
                until: now,
                failures: 0,
                is_listed: false,
                mended: false,
            }
        });
        entry.failures = entry.failures.saturating_add(1);
        (entry.cause, entry.until) = (cause.to_string(), now + lasts);
        if !entry.is_listed && counts(entry) {
            entry.is_listed = true;
            warn!("{what}: {cause}");
        }
    }

    async fn forget_when_over(self, what: String) {
        loop {
            let until = {
                let mut entries = self.entries();
                let Some(entry) = entries.get(&what) else {
                    return;
                };
                if entry.until <= Instant::now() {
                    if entry.is_listed && !entry.mended {
                        info!("no longer true: {what}");
                    }
                    return drop(entries.remove(&what));
                }
                entry.until
            };
            sleep_until(until).await;
        }
    }

    /// The present troubles, as those of `process`.
    pub fn list(&self, process: &str) -> Vec<Trouble> {
        let describe = |(what, entry): (&String, &Entry)| {
            let mut trouble = Trouble::default();
            (trouble.process, trouble.what) = (process.into(), what.clone());
            trouble.cause = entry.cause.chars().take(MAX_CAUSE_CHARS).collect();
            (trouble.seconds, trouble.mended) = (entry.since.elapsed().as_secs(), entry.mended);
            trouble
        };
        let entries = self.entries();
        let listed = entries.iter().filter(|(_, entry)| entry.is_listed);
        listed.map(describe).collect()
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<String, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_failure_counts_only_once_it_has_recurred_and_lasted() {
        for (patience, listed) in [(Duration::ZERO, 1), (Duration::MAX, 0)] {
            let troubles = Troubles::new(patience);
            for _ in 0..FEWEST_FAILURES {
                assert_eq!(troubles.list("p"), []);
                troubles.failed("cannot write", "no room");
            }
            assert_eq!(troubles.list("p").len(), listed);
            troubles.refused("cannot write", "not allowed");
            let all = troubles.list("p");
            assert_eq!(all[0].to_string(), "p: cannot write: not allowed");
        }
    }
}

//! The callbacks that are owed: when each is due, who has taken it, and when it is given up.
//!
//! Its owner stores the subscribers, and looks up the jobs that this asks about.

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

use plimsoll_flow::Moment;
use plimsoll_protocol::{JobId, OwnerName};
use plimsoll_wire::registry::{CALLBACK_LEASE, Callback, Occasion, Subscriber, Take, Tried};

/// The pause after a failed try doubles from the first to the second.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(300));
/// From a job's end.
const TRY_FOR: Duration = Duration::from_secs(3600);
/// A callback that no leader was there for still waits this long for a gateway.
const LAST_CHANCE: Duration = Duration::from_secs(300);
/// How long a job has to appear. Events tell the rest, but it is looked up this often all the same.
const LOOK_EVERY: Duration = Duration::from_secs(180);
/// A short job has ended by then, and costs no look.
const FIRST_LOOK: Duration = Duration::from_secs(1);
/// What a subscriber counts as at least, which bounds their number.
const LEAST_BYTES: u64 = 1024;

/// A job, and the request that subscribed to it.
pub(super) type Key = (JobId, String);

/// What is known of a job.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Sight {
    Absent,
    Waiting,
    Running,
    /// So long ago.
    Ended(Occasion, Duration),
    /// The same for a rejection, which may be that of an earlier message with this id.
    Rejected(Duration),
}

/// What a report tells that the subscriber's record must have.
#[derive(Debug, PartialEq)]
pub(super) enum Heard {
    Nothing,
    /// It now waits only for the end.
    Start,
    /// Its record is to be removed, or else given to [`Owed::spend`].
    End,
}

#[derive(Debug, PartialEq)]
pub(super) enum NoRoom {
    ForAnyone,
    ForOwner,
}

#[derive(Default)]
pub(super) struct Owed {
    all: BTreeMap<Key, Entry>,
    /// In bytes.
    held: BTreeMap<OwnerName, u64>,
    /// Those whose records are to be removed.
    spent: Vec<Key>,
}

struct Entry {
    subscriber: Subscriber,
    bytes: u64,
    /// When it came to this leader, and how old it was then.
    added: (Moment, Duration),
    look_at: Moment,
    /// When to give up. It is set once the job has ended.
    until: Option<Moment>,
    /// That for a running job, and then that for its end.
    call: Option<Call>,
}

struct Call {
    occasion: Occasion,
    /// While a gateway has it, the end of the lease.
    due: Moment,
    /// Which callback a gateway has. That for the job's end may be waiting behind it.
    taken: Option<Occasion>,
    pause: Duration,
}

impl Call {
    fn new(occasion: Occasion, due: Moment) -> Self {
        let (taken, pause) = (None, PAUSES.0);
        Self {
            occasion,
            due,
            taken,
            pause,
        }
    }
}

impl Entry {
    fn site(&self, occasion: Occasion) -> Option<&String> {
        Some(&self.subscriber.targets.get(&occasion)?.site)
    }

    /// Returns whether anything may still be owed.
    fn see(&mut self, now: Moment, sight: Sight) -> bool {
        let age = self.added.1 + now.since(self.added.0);
        let sight = match sight {
            _ if self.until.is_some() => return true,
            Sight::Rejected(ago) if ago > age + FIRST_LOOK => Sight::Absent,
            Sight::Rejected(ago) => Sight::Ended(Occasion::Failed, ago),
            other => other,
        };
        self.look_at = now + LOOK_EVERY;
        match sight {
            Sight::Absent => return age < LOOK_EVERY,
            Sight::Running if self.call.is_none() && self.site(Occasion::Running).is_some() => {
                self.call = Some(Call::new(Occasion::Running, now));
            }
            Sight::Ended(occasion, ago) => {
                let mut call = Call::new(occasion, now);
                // A site should not hear that the job runs after it has heard of its end.
                if let Some(first) = self.call.take().filter(|first| first.taken.is_some())
                    && self.site(Occasion::Running) == self.site(occasion)
                {
                    (call.due, call.taken) = (first.due, first.taken);
                }
                self.until = Some(now + TRY_FOR.saturating_sub(ago).max(LAST_CHANCE));
                self.call = Some(call);
                return self.site(occasion).is_some();
            }
            _ => {}
        }
        true
    }
}

impl Owed {
    pub(super) fn is_idle(&self) -> bool {
        self.all.is_empty() && self.spent.is_empty()
    }

    /// Takes on a new subscriber, of which an owner may have half of what the others leave of `room`.
    pub(super) fn admit(
        &mut self,
        now: Moment,
        new: Subscriber,
        bytes: u64,
        room: u64,
    ) -> Result<(), NoRoom> {
        let (bytes, own) = (bytes.max(LEAST_BYTES), self.held.get(&new.owner).copied());
        let others = self.held.values().sum::<u64>() - own.unwrap_or(0);
        let is_new = !(self.all).contains_key(&(new.job.clone(), new.request.clone()));
        if is_new && own.unwrap_or(0) + bytes > room.saturating_sub(others) / 2 {
            return Err(own.map_or(NoRoom::ForAnyone, |_| NoRoom::ForOwner));
        }
        self.adopt(now, new, bytes, Duration::ZERO);
        Ok(())
    }

    /// Takes on a subscriber that was stored `age` ago.
    pub(super) fn adopt(&mut self, now: Moment, subscriber: Subscriber, bytes: u64, age: Duration) {
        let key = (subscriber.job.clone(), subscriber.request.clone());
        self.all.entry(key).or_insert_with(|| {
            let bytes = bytes.max(LEAST_BYTES);
            *self.held.entry(subscriber.owner.clone()).or_default() += bytes;
            Entry {
                subscriber,
                bytes,
                added: (now, age),
                look_at: now + FIRST_LOOK.saturating_sub(age),
                until: None,
                call: None,
            }
        });
    }

    /// Returns whether the job had a subscriber.
    pub(super) fn see(&mut self, now: Moment, job: &JobId, sight: Sight) -> bool {
        if self.all.is_empty() {
            return false;
        }
        let from = self.all.range_mut((job.clone(), String::new())..);
        let (mut had, mut over) = (false, Vec::new());
        for (key, entry) in from.take_while(|((id, _), _)| id == job) {
            had = true;
            over.extend((!entry.see(now, sight)).then(|| key.clone()));
        }
        over.into_iter().for_each(|key| self.end(key));
        had
    }

    /// Has a job looked up at the next review.
    pub(super) fn doubt(&mut self, now: Moment, job: &JobId) {
        let from = self.all.range_mut((job.clone(), String::new())..);
        (from.take_while(|((id, _), _)| id == job)).for_each(|(_, entry)| entry.look_at = now);
    }

    /// Leases what is due, the longest due first. If nothing is, it says when something will be.
    pub(super) fn take(
        &mut self,
        now: Moment,
        Take { site, limit }: &Take,
    ) -> Result<Vec<Callback>, Option<Moment>> {
        let mut calls = Vec::from_iter(self.all.values_mut().filter_map(|entry| {
            let call = entry.call.as_ref()?;
            (entry.site(call.occasion) == Some(site)).then_some((call.due, entry))
        }));
        let next = calls.iter().map(|(due, _)| *due).min();
        calls.retain(|(due, _)| *due <= now);
        calls.sort_by_key(|(due, _)| *due);
        let taken = Vec::from_iter(calls.into_iter().take(*limit).filter_map(|(_, entry)| {
            let (call, subscriber) = (entry.call.as_mut()?, &entry.subscriber);
            (call.due, call.taken) = (now + CALLBACK_LEASE, Some(call.occasion));
            Some(Callback {
                job: subscriber.job.clone(),
                request: subscriber.request.clone(),
                occasion: call.occasion,
                base: subscriber.base.clone(),
                target: subscriber.targets.get(&call.occasion)?.clone(),
            })
        }));
        Some(taken).filter(|taken| !taken.is_empty()).ok_or(next)
    }

    pub(super) fn report(&mut self, now: Moment, tried: &Tried) -> Heard {
        let key = (tried.job.clone(), tried.request.clone());
        let Some(entry) = self.all.get_mut(&key) else {
            return Heard::Nothing;
        };
        let Some(call) = &mut entry.call else {
            return Heard::Nothing;
        };
        // A report may come twice, or from a gateway that took the callback from the last leader.
        let was_taken = call.taken.take_if(|it| *it == tried.occasion).is_some();
        if tried.occasion != call.occasion {
            call.due = if was_taken { now } else { call.due };
        } else if tried.again && was_taken {
            (call.due, call.pause) = (now + call.pause, (2 * call.pause).min(PAUSES.1));
        } else if !tried.again && tried.occasion == Occasion::Running {
            entry.call = None;
            entry.subscriber.targets.remove(&Occasion::Running);
            return Heard::Start;
        } else if !tried.again {
            self.forget(&key);
            return Heard::End;
        }
        Heard::Nothing
    }

    /// Gives up what has been tried for long enough, and returns some jobs that are to be looked up.
    pub(super) fn review(&mut self, now: Moment, most: usize) -> Vec<JobId> {
        let is_over = |entry: &Entry| entry.until.is_some_and(|until| until <= now);
        let over = self.all.iter().filter(|(_, entry)| is_over(entry));
        for key in Vec::from_iter(over.map(|(key, _)| key.clone())) {
            self.end(key);
        }
        let due = (self.all.values_mut()).filter(|it| it.until.is_none() && it.look_at <= now);
        Vec::from_iter(due.take(most).map(|entry| {
            // In case the look fails.
            entry.look_at = now + 5 * FIRST_LOOK;
            entry.subscriber.job.clone()
        }))
    }

    /// Some subscribers whose records are to be removed, until [`Self::removed`] is told of them.
    pub(super) fn spent(&self, most: usize) -> Vec<Key> {
        self.spent.iter().take(most).cloned().collect()
    }

    pub(super) fn removed(&mut self, count: usize) {
        self.spent.drain(..count);
    }

    pub(super) fn spend(&mut self, key: Key) {
        self.spent.push(key);
    }

    fn end(&mut self, key: Key) {
        self.forget(&key);
        self.spend(key);
    }

    fn forget(&mut self, key: &Key) {
        let Some(Entry {
            subscriber, bytes, ..
        }) = self.all.remove(key)
        else {
            return;
        };
        let left = self.held.remove(&subscriber.owner).unwrap_or(0) - bytes;
        self.held
            .extend((left > 0).then_some((subscriber.owner, left)));
    }
}

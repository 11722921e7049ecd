//! The rules of the lease. No two clocks are ever compared.
//!
//! The leader rewrites one key by compare-and-set, and may act for [`VALID_FOR`] from when it
//! *sent* its last acknowledged write. A standby takes over once it has *seen* one revision last
//! for [`TAKE_OVER_AFTER`], which is longer and starts later.

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

use std::time::Duration;

use plimsoll_flow::Moment;
use plimsoll_protocol::Timestamp;
use serde::{Deserialize, Serialize};

use crate::STORE_FORMAT;

pub const RENEW_EVERY: Duration = Duration::from_millis(500);
pub const VALID_FOR: Duration = Duration::from_millis(2500);
/// The difference from [`VALID_FOR`] covers clocks that run at different rates.
pub const TAKE_OVER_AFTER: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// After an outage of the bucket the leader, which has all the state, gets the first try.
const HEAD_START: Duration = Duration::from_millis(2500);

/// The value of the lease's key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub v: u32,
    #[serde(rename = "holder")]
    pub leader: String,
    /// Tells the leader's own writes from a rival's, when an acknowledgement was lost.
    pub token: u64,
    pub epoch: u64,
    pub released: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Operation {
    Read,
    /// Only if the key's revision is `after`; 0 stands for no value.
    Write {
        claim: Claim,
        after: u64,
    },
}

/// Every [`Operation`] must get one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reply {
    /// The revision and the value.
    Read(Option<(u64, Claim)>),
    Written(u64),
    /// Refused or timed out. A write may have landed all the same.
    Failed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Standby,
    Leader {
        epoch: u64,
        valid_until: Moment,
    },
    /// Final. To stand by again, make a new [`Lease`].
    Deposed,
}

#[derive(Debug, Clone, Copy)]
enum Next {
    Read(Moment),
    Write(Moment),
    /// An operation has been out since then.
    Await(Moment),
}

/// One process's view of one lease.
#[derive(Debug, Clone)]
pub struct Lease {
    mine: Claim,
    standing: Standing,
    next: Next,
    revision: u64,
    /// The last claim seen that was not ours, and when it may be taken.
    rival: Option<(Claim, Moment)>,
    failed: bool,
}

impl Lease {
    /// `token` must differ from that of every other `Lease`.
    pub fn new(leader: String, token: u64) -> Self {
        Self {
            mine: Claim {
                v: STORE_FORMAT,
                leader,
                token,
                ..Claim::default()
            },
            standing: Standing::Standby,
            next: Next::Read(Moment::ZERO),
            revision: 0,
            rival: None,
            failed: false,
        }
    }

    pub fn standing(&self) -> Standing {
        self.standing
    }

    pub fn is_valid(&self, now: Moment) -> bool {
        matches!(self.standing, Standing::Leader { valid_until, .. } if now < valid_until)
    }

    /// The other process that was last seen to lead.
    pub fn rival(&self) -> Option<&str> {
        let (claim, _) = self.rival.as_ref().filter(|(claim, _)| !claim.released)?;
        Some(&claim.leader)
    }

    pub fn next_timeout(&self) -> Option<Moment> {
        match self.next {
            Next::Read(at) | Next::Write(at) if self.standing != Standing::Deposed => Some(at),
            _ => None,
        }
    }

    /// The operation that is due. One is out at a time.
    pub fn poll(&mut self, now: Moment, wall: Timestamp) -> Option<Operation> {
        self.next_timeout().filter(|at| *at <= now)?;
        if let Next::Read(_) = std::mem::replace(&mut self.next, Next::Await(now)) {
            return Some(Operation::Read);
        }
        if self.standing == Standing::Standby {
            // The wall clock keeps epochs rising even if the bucket was wiped.
            let last = self.rival.as_ref().map_or(0, |(claim, _)| claim.epoch);
            self.mine.epoch = last.saturating_add(1).max(wall.unix_millis());
        }
        Some(Operation::Write {
            claim: self.mine.clone(),
            after: self.revision,
        })
    }

    pub fn handle(&mut self, now: Moment, reply: Reply) {
        let Next::Await(sent) = self.next else { return };
        let recovered = std::mem::replace(&mut self.failed, reply == Reply::Failed);
        self.next = match reply {
            Reply::Failed => Next::Read(now + LOOK_EVERY),
            Reply::Written(revision) => {
                self.lead(revision, sent + VALID_FOR);
                Next::Write(sent + RENEW_EVERY)
            }
            Reply::Read(Some((revision, claim))) if self.is_mine(&claim) => {
                // It is unknown when that write was sent, so it does not extend the lease.
                self.mine = claim;
                self.lead(revision, Moment::ZERO);
                Next::Write(now)
            }
            Reply::Read(_) if self.standing != Standing::Standby => {
                self.standing = Standing::Deposed;
                Next::Read(now)
            }
            Reply::Read(None) => {
                self.revision = 0;
                Next::Write(now)
            }
            Reply::Read(Some((revision, claim))) => self.watch(now, revision, claim, recovered),
        };
    }

    /// What to write over `stored` to hand the lease on, if it is ours.
    pub fn release(&self, stored: &Claim) -> Option<Claim> {
        self.is_mine(stored).then(|| Claim {
            released: true,
            ..stored.clone()
        })
    }

    fn is_mine(&self, claim: &Claim) -> bool {
        (claim.token, &claim.leader) == (self.mine.token, &self.mine.leader)
    }

    fn lead(&mut self, revision: u64, until: Moment) {
        let valid_until = match self.standing {
            Standing::Leader { valid_until, .. } => valid_until.max(until),
            _ => until,
        };
        let epoch = self.mine.epoch;
        self.revision = revision;
        self.standing = Standing::Leader { epoch, valid_until };
    }

    fn watch(&mut self, now: Moment, revision: u64, claim: Claim, recovered: bool) -> Next {
        let free_at = match &self.rival {
            _ if claim.released => now,
            Some((seen, at)) if revision == self.revision && *seen == claim => match recovered {
                true => (*at).max(now + HEAD_START),
                false => *at,
            },
            _ => now + TAKE_OVER_AFTER,
        };
        self.revision = revision;
        self.rival = Some((claim, free_at));
        if free_at <= now {
            Next::Write(now)
        } else {
            Next::Read(free_at.min(now + LOOK_EVERY))
        }
    }
}

#[cfg(test)]
mod tests;

//! The node's permission to run exclusive attempts.
//!
//! It is kept up even while there are none, so that the first one starts at once.

use std::time::Duration;

use plimsoll_flow::Moment;
use plimsoll_wire::LeaseGrant;

/// The time between renewals while the lease is in use or a request is unanswered. It is short, so
/// that nearly the whole lease is left when an outage begins.
const EAGER_RENEWAL: Duration = Duration::from_secs(1);
/// The longest time between renewals. After a longer silence a node would change its NATS server.
const RELAXED_RENEWAL: Duration = Duration::from_secs(15);
/// The node gives up this part of a lease: killing takes time, and clocks run at different rates.
const MARGIN_DIVISOR: u32 = 50;

#[derive(Debug, Default)]
pub(super) struct Lease {
    grant: Option<LeaseGrant>,
    asked: Option<Moment>,
}

fn end(grant: LeaseGrant) -> Moment {
    grant.asked + (grant.length - grant.length / MARGIN_DIVISOR)
}

pub(super) fn holds(grant: LeaseGrant, now: Moment) -> bool {
    (grant.asked..end(grant)).contains(&now)
}

impl Lease {
    pub(super) fn end(&self) -> Option<Moment> {
        self.grant.map(end)
    }

    /// Returns the new end, if the grant moves it.
    pub(super) fn extend(&mut self, now: Moment, grant: LeaseGrant) -> Option<Moment> {
        let extends = grant.asked <= now && Some(end(grant)) > self.end();
        extends.then(|| end(*self.grant.insert(grant)))
    }

    /// An attempt is not started only to be killed moments later.
    pub(super) fn allows_start(&self, now: Moment) -> bool {
        self.grant.is_some_and(|g| now < g.asked + g.length / 2)
    }

    pub(super) fn next_ask(&self, in_use: bool) -> Moment {
        let Some(asked) = self.asked else {
            return Moment::ZERO;
        };
        let Some(grant) = self.grant else {
            return asked + EAGER_RENEWAL;
        };
        let relaxed = (grant.length / 4).clamp(EAGER_RENEWAL / 20, RELAXED_RENEWAL);
        let eager = in_use || grant.asked < asked;
        asked
            + if eager {
                relaxed.min(EAGER_RENEWAL)
            } else {
                relaxed
            }
    }

    pub(super) fn ask(&mut self, now: Moment) -> Moment {
        *self.asked.insert(now)
    }

    pub(super) fn ask_soon(&mut self) {
        self.asked = None;
    }
}

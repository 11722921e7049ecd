//! The distributor's view of the nodes: who is present, what each holds, and the link to each.

mod health;
mod link;
mod membership;
mod overload;
mod roster;
mod suspects;
mod tenants;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use plimsoll_flow::{Control, End, Intake, Link, Moment, Window};
use plimsoll_protocol::{Incarnation, NodeName, Resource};
use plimsoll_wire::{AttemptId, ClassId, Gauge, LeaseGrant, Offer, Order, Report, Seq, Session};

use super::placement::{Hold, Room};
pub use health::Drain;
pub(super) use membership::{Orphan, Standing};
pub(super) use tenants::{Phase, Tenant, Tenants, reservation};

/// A new node is sent nothing until its `--max-jobs` and watermarks are known, or for this long.
const OFFER_PATIENCE: Duration = Duration::from_secs(1);

/// One incarnation, from its `joined` to its `left`.
#[derive(Debug)]
pub(super) struct Node {
    pub incarnation: Incarnation,
    pub offer: Offer,
    /// Whether the roster has brought the parts of the offer that `joined` lacks.
    has_whole_offer: bool,
    pub gauge: Gauge,
    gauge_at: Moment,
    /// The serial of the gauge that came with the tenants' usage.
    usage_serial: u64,
    /// Evictions wait for usage newer than this, which shows what the last ones freed.
    evicted_serial: u64,
    pub overloaded: BTreeSet<Resource>,
    /// The stream sequence up to which `overloaded` is known.
    overload_seq: u64,
    pub link: Link<Order, Report>,
    pub window: Window,
    session: Session,
    sync: Sync,
    /// Since when it has owed an acknowledgement.
    silent_since: Option<Moment>,
    /// It handed a job back for lack of room, and is left alone until then.
    full_until: Moment,
    grant: Option<LeaseGrant>,
    timer: Option<Moment>,
    /// An attempt on which its load samples and our books differ, and since when.
    oddity: Option<(AttemptId, Moment)>,
    pub tenants: Tenants,
    pub room: Room,
    pub hold: Option<Hold>,
}

/// Whether our books and the node's agree.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Sync {
    /// A new session is to be opened.
    Due,
    AwaitingInventory,
    Done,
}

impl Node {
    fn new(incarnation: Incarnation, offer: Offer, control: Control, now: Moment) -> Self {
        Self {
            incarnation,
            gauge: Gauge {
                total: offer.capacity,
                ..Gauge::default()
            },
            offer,
            has_whole_offer: false,
            gauge_at: now,
            usage_serial: 0,
            evicted_serial: 0,
            overloaded: BTreeSet::new(),
            overload_seq: 0,
            link: Link::new(End::Distributor),
            window: Window::new(control),
            session: Session::default(),
            sync: Sync::Due,
            silent_since: None,
            full_until: now + OFFER_PATIENCE,
            grant: None,
            timer: None,
            oddity: None,
            tenants: Tenants::default(),
            room: Room::default(),
            hold: None,
        }
    }

    pub(super) fn session(&self) -> Session {
        self.session
    }
}

#[derive(Debug)]
pub(super) struct Nodes {
    pub present: BTreeMap<NodeName, Node>,
    /// What outlasts an incarnation.
    pub standing: BTreeMap<NodeName, Standing>,
    /// Current attempts whose node is absent, but which cannot be given up yet.
    pub orphans: BTreeMap<AttemptId, Orphan>,
    /// Nodes whose room has to be worked out again.
    pub changed: BTreeSet<NodeName>,
    /// Nodes that may have something to be sent.
    touched: BTreeSet<NodeName>,
    timers: BTreeSet<(Moment, NodeName)>,
    intake: Intake<NodeName>,
    sessions: u64,
    roster: roster::Reader,
    suspects: suspects::Suspects,
    /// When this leader took office. A predecessor may have granted leases until then.
    since: Moment,
}

impl Nodes {
    pub(super) fn new(now: Moment) -> Self {
        Self {
            present: BTreeMap::new(),
            standing: BTreeMap::new(),
            orphans: BTreeMap::new(),
            changed: BTreeSet::new(),
            touched: BTreeSet::new(),
            timers: BTreeSet::new(),
            intake: Intake::new(),
            sessions: 0,
            roster: roster::Reader::default(),
            suspects: suspects::Suspects::default(),
            since: now,
        }
    }

    pub(super) fn in_session(&mut self, name: &NodeName, session: Session) -> Option<&mut Node> {
        self.present
            .get_mut(name)
            .filter(|node| node.session == session)
    }

    /// A node whose tenants or figures are about to change.
    fn changing(&mut self, name: &NodeName) -> Option<&mut Node> {
        let node = self.present.get_mut(name)?;
        self.changed.insert(name.clone());
        Some(node)
    }

    pub(super) fn remove_tenant(&mut self, name: &NodeName, attempt: AttemptId) -> Option<Tenant> {
        self.changing(name)?.tenants.remove(attempt)
    }

    /// Accepts an attempt from an inventory as its job's current one.
    pub(super) fn confirm_tenant(
        &mut self,
        name: &NodeName,
        attempt: AttemptId,
        lane: Option<ClassId>,
    ) {
        if let Some(tenant) = self
            .changing(name)
            .and_then(|node| node.tenants.get_mut(attempt))
        {
            tenant.lane = lane;
            tenant.adopted = false;
        }
    }

    /// Notes that an attempt is being stopped, and returns the session in which to say so.
    pub(super) fn mark_stopping(&mut self, name: &NodeName, attempt: AttemptId) -> Option<Session> {
        let node = self.changing(name)?;
        node.tenants.get_mut(attempt)?.stopping = true;
        Some(node.session)
    }

    /// As `mark_stopping`, for an attempt that is no longer its job's current one.
    pub(super) fn disown_tenant(
        &mut self,
        name: &NodeName,
        attempt: AttemptId,
    ) -> Option<(Session, Phase)> {
        let node = self.changing(name)?;
        let tenant = node.tenants.get_mut(attempt)?;
        (tenant.lane, tenant.stopping) = (None, true);
        Some((node.session, tenant.phase))
    }

    /// Strikes a job from all books, and compares notes with every node afresh.
    pub(super) fn strike_and_resync(&mut self, seq: Seq) {
        self.orphans.retain(|attempt, _| attempt.job() != seq);
        for (name, node) in &mut self.present {
            node.tenants.remove_job(seq);
            node.sync = Sync::Due;
            self.changed.insert(name.clone());
            self.touched.insert(name.clone());
        }
    }

    pub(super) fn next_timeout(&self) -> Option<Moment> {
        let first = self.timers.first().map(|(at, _)| *at);
        first.into_iter().chain(self.intake.next_timeout()).min()
    }
}

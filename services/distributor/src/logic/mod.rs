//! The distributor's decisions, as a state machine without clock or I/O.
//!
//! A driver calls [`Distributor::handle`] for each input that it has, then [`Distributor::flush`]
//! once, and carries out what [`Distributor::poll_action`] returns. Handling many inputs before a
//! flush lets them share writes and frames.
//!
//! To take office: write the epoch key; feed the node events so far, the stored kinds and drains,
//! and every record up to the epoch key; then [`Input::Recovered`].

#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod batches;
mod counters;
mod custody;
mod estimator;
mod io;
mod jobs;
mod nodes;
mod placement;
mod queries;
mod seq_map;
mod store;

use std::{collections::VecDeque, time::Duration};

use plimsoll_flow::{Control, Moment};
use plimsoll_protocol::{MAX_JOB_BYTES, Timestamp};
use plimsoll_wire::Epoch;

pub use counters::Counters;
pub(crate) use custody::{Custody, Progress};
pub use estimator::KindRecord;
pub(crate) use estimator::fnv;
pub use io::{Action, Failed, Input, Published, Purge, Submission, Ticket};
pub use nodes::Drain;
pub use queries::Listed;
pub use store::{BLOCK, Entry, FORMAT, Found, Record};

#[derive(Debug, Clone)]
pub struct Settings {
    pub control: Control,
    /// How long a node's exclusive attempts may run without word from a distributor.
    pub exclusive_lease: Duration,
    pub max_job_bytes: usize,
    /// What is kept of an attempt's stdout, and again of its stderr.
    pub max_log_bytes: u64,
    /// At either of these the distributor stops reading the jobs stream.
    pub max_queued: usize,
    pub max_queued_bytes: u64,
    /// Memory for the bodies of waiting jobs. The rest stay in the bucket until their turn.
    pub cache_bytes: u64,
    /// Past this, the kind that was used longest ago is forgotten.
    pub max_kinds: usize,
    /// Take a job's `needs` as the whole truth. The simulator's oracle places this way.
    pub needs_are_exact: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            control: Control::default(),
            exclusive_lease: Duration::from_secs(60),
            max_job_bytes: MAX_JOB_BYTES,
            max_log_bytes: plimsoll_wire::depot::MAX_LOG_BYTES,
            max_queued: 1_000_000,
            max_queued_bytes: 1 << 30,
            cache_bytes: 96 << 20,
            max_kinds: 4096,
            needs_are_exact: false,
        }
    }
}

/// How often the distributor asks for the roster and sees to whatever has no timer of its own.
const TICK: Duration = Duration::from_millis(250);
/// Ticks between the chores that walk all nodes or all kinds.
const SLOW_TICKS: u64 = 4;

#[derive(Debug)]
pub struct Distributor {
    settings: Settings,
    epoch: Epoch,
    now: Moment,
    /// The wall clock, as last told. It dates events, and times nothing but deadlines.
    wall: (Moment, Timestamp),
    recovered: bool,
    next_tick: Moment,
    ticks: u64,
    jobs: jobs::Jobs,
    gates: jobs::Gates,
    caps: jobs::Caps,
    batches: batches::Batches,
    history: Option<batches::History>,
    store: store::Store,
    nodes: nodes::Nodes,
    queue: placement::Queue,
    kinds: estimator::Kinds,
    counters: Counters,
    actions: VecDeque<Action>,
}

impl Distributor {
    pub fn new(settings: Settings, epoch: Epoch, now: Moment, wall: Timestamp) -> Self {
        Self {
            epoch,
            now,
            wall: (now, wall),
            recovered: false,
            next_tick: now,
            ticks: 0,
            jobs: jobs::Jobs::default(),
            gates: jobs::Gates::default(),
            caps: jobs::Caps::new(),
            batches: batches::Batches::default(),
            history: None,
            store: store::Store::default(),
            nodes: nodes::Nodes::new(now),
            queue: placement::Queue::default(),
            kinds: estimator::Kinds::new(settings.max_kinds, settings.needs_are_exact),
            counters: Counters::default(),
            actions: VecDeque::new(),
            settings,
        }
    }

    /// Corrects the wall clock, which otherwise runs on with the monotonic one.
    pub fn set_wall(&mut self, now: Moment, wall: Timestamp) {
        self.wall = (now, wall);
    }

    fn wall(&self) -> Timestamp {
        self.wall.1 + self.now.since(self.wall.0)
    }

    pub fn handle(&mut self, now: Moment, input: Input) {
        self.now = now;
        match input {
            Input::Submitted(submission) => self.on_submitted(submission),
            Input::NodeEvent { seq, event } => self.on_node_event(seq, event),
            Input::Frame { node, frame } => self.on_frame(&node, *frame),
            Input::Roster(roster) => self.on_roster(roster),
            Input::Cancel { id, ticket } => self.on_cancel(&id, ticket),
            Input::Drain { node, drain } => self.on_drain(node, drain),
            Input::Kind(record) => self.kinds.restore(*record),
            Input::Replayed(entry) => self.on_replayed(entry),
            Input::Recovered { revision } => self.on_recovered(revision),
            Input::Written { seq, result } => self.on_written(seq, result),
            Input::Fetched { seq, result } => self.on_fetched(seq, result),
            Input::LookedUp { id, result } => self.on_looked_up(id, result),
            Input::Published { ticket, result } => self.on_published(ticket, result),
            Input::Next(result) => self.on_next(result),
            Input::Purged { purge, result } => self.on_purged(purge, result),
        }
    }

    /// Runs the timers that are due, places what can be placed, and builds writes and frames.
    pub fn flush(&mut self, now: Moment) {
        self.now = now;
        if !self.recovered {
            return;
        }
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.tick();
        }
        self.run_arrivals();
        self.run_gates();
        self.run_deadlines();
        self.run_node_timers();
        self.review_caps();
        self.place();
        self.write_changes();
        self.send_frames();
    }

    fn tick(&mut self) {
        self.ticks += 1;
        self.ask_roster();
        self.give_up_on_orphans();
        self.give_up_on_stops();
        if self.ticks.is_multiple_of(SLOW_TICKS) {
            self.look_for_foreign_writes();
            self.sweep();
            self.review_nodes();
            self.fail_hopeless_jobs();
            self.save_kinds();
        }
    }

    /// Asks for what was learned since the last time to be stored.
    pub fn save_kinds(&mut self) {
        self.actions.extend(self.kinds.take_changes());
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When to flush again if no input comes first.
    pub fn next_timeout(&self) -> Moment {
        let timers = [self.next_deadline(), self.nodes.next_timeout()];
        timers
            .into_iter()
            .flatten()
            .fold(self.next_tick, Moment::min)
    }
}

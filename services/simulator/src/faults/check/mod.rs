//! The invariants. The checker sees what crosses the network, what is stored and what runs, and
//! never looks inside a part.

mod attempts;
mod calls;
mod cluster;
mod limits;
mod losses;
mod outcomes;
mod story;
mod workers;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use plimsoll_agent::logic::Event;
use plimsoll_distributor::logic::{Repair, Setting};
use plimsoll_protocol::JobId;
use plimsoll_wire::{AttemptId, Seq, is_call};

use self::{
    calls::{Calls, is_about_a_call},
    cluster::{Leader, Node},
    story::Story,
};
use super::{
    jetstream::{Request, Response},
    message::{Deed, Message, Part, Rpc},
    plan::Setup,
};

const NOTHING_LOST: &str = "nothing accepted is lost";
const ONE_OUTCOME: &str = "each message has one outcome";
const TRUE_OUTCOME: &str = "an outcome is what happened";
const WRITE_THEN_ACT: &str = "write, then act";
const STORE_THEN_FORGET: &str = "`finished` is stored before anything is forgotten";
const STALE: &str = "stale messages do no harm";
const EXCLUSIVE: &str = "exclusive attempts never overlap";
const IN_ORDER: &str = "a job starts only after those that it waits for";
const ONE_LEADER: &str = "one leader at a time";
const NODE_EVENTS: &str = "node events make sense";
const CONSISTENT: &str = "each part's state is consistent";
const ONE_ANSWER: &str = "each call has one answer";
const NO_TRACE: &str = "a call leaves no trace";
const WORKERS: &str = "a worker has one job at a time";
const SET_UP: &str = "a bundle has one setup at a time, and its jobs start after that";
const THAWED: &str = "nothing stays frozen";
const ONE_HOLDER: &str = "a unit has one holder at a time";
const WITHIN_LIMITS: &str = "no pool or owner goes past its limit";
const RESTORED: &str = "a checkpoint that is restored was stored";
const LOCAL: &str = "trouble stays local";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Violation {
    pub invariant: &'static str,
    pub detail: String,
}

pub(super) fn violation(invariant: &'static str, detail: String) -> Verdict {
    Err(Violation { invariant, detail })
}

type Verdict = Result<(), Violation>;

macro_rules! require {
    ($is_met:expr, $invariant:expr, $($detail:tt)+) => {{
        let is_met: bool = $is_met;
        if !is_met {
            return $crate::faults::check::violation($invariant, format!($($detail)+));
        }
    }};
}
use require;

pub(super) struct Checker {
    max_job_bytes: usize,
    /// By their jobs' numbers.
    stories: BTreeMap<Seq, Story>,
    /// The story of each message that the jobs stream has.
    in_stream: BTreeMap<Seq, Seq>,
    /// Times that it has lost its tail, and whether it gives out old sequences now.
    losses: u64,
    is_rewound: bool,
    /// The ids that have been given out again.
    reused: BTreeSet<JobId>,
    has_forgotten: bool,
    /// The first valid message with each id.
    owners: BTreeMap<JobId, Seq>,
    /// Each request to cancel, by its number.
    cancels: Vec<JobId>,
    calls: Calls,
    finished_calls: u64,
    /// The attempts that have stored a checkpoint.
    checkpoints: BTreeSet<AttemptId>,
    /// The settings that hold throughout.
    stored: Vec<Setting>,
    nodes: Vec<Node>,
    /// Of the monitors, and of the distributors.
    leaders: [Option<Leader>; 2],
    /// A monitor's line has lost or delayed messages at random, so it may miss a healthy node.
    monitor_misled: bool,
    aged_out: bool,
    /// For a test in which a node lies, and so nothing can be expected.
    pub(super) blind: bool,
}

impl Checker {
    pub(super) fn new(setup: &Setup) -> Self {
        Self {
            max_job_bytes: setup.settings.max_job_bytes,
            stories: BTreeMap::new(),
            in_stream: BTreeMap::new(),
            losses: 0,
            is_rewound: false,
            reused: BTreeSet::new(),
            has_forgotten: false,
            owners: BTreeMap::new(),
            cancels: Vec::new(),
            calls: Calls::default(),
            finished_calls: 0,
            checkpoints: BTreeSet::new(),
            stored: setup.stored.clone(),
            nodes: setup.nodes.iter().map(Node::new).collect(),
            leaders: [None, None],
            monitor_misled: false,
            aged_out: false,
            blind: false,
        }
    }

    /// A part is about to handle a message.
    pub(super) fn received(&mut self, now: Duration, part: Part, message: &Message) -> Verdict {
        if self.blind {
            return Ok(());
        }
        match message {
            Message::Command(command) => self.commanded(now, part.1, command),
            // Whatever was asked of a dead warden has not been done.
            Message::WardenStarts => {
                self.nodes[part.1].gpus = Default::default();
                self.nodes[part.1].processes.happened(&Event::Reset);
                Ok(())
            }
            Message::Orders(orders) => self.ordered(part.1, orders),
            Message::Report(_, report) => {
                self.reported(report);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn did(&mut self, now: Duration, part: Part, deed: &Deed) -> Verdict {
        if self.blind {
            return Ok(());
        }
        match deed {
            Deed::Send(node, Message::Orders(orders)) => self.sent(node.1, orders),
            Deed::Pipe(_, Message::Event(event)) => self.happened(part.1, event),
            Deed::Inconsistent(what) => violation(CONSISTENT, format!("in {part}, {what}")),
            Deed::Took(call) => {
                self.calls.taken(call.asked, &call.job);
                Ok(())
            }
            Deed::Answer { ticket, reply, .. } => {
                self.finished_calls += u64::from(reply.is_ok());
                self.answered(now, *ticket, reply)
            }
            &Deed::Lapsed(attempt, is_frozen) => self.lapsed(part.1, attempt, is_frozen),
            Deed::Rpc(Rpc { epoch, request }) => match request {
                Request::Write { seq, .. } if is_call(*seq) => {
                    violation(NO_TRACE, format!("call {seq} was given a record"))
                }
                Request::Publish(_, event, _) if is_about_a_call(event) => {
                    self.calls.tells(now, *epoch, event)
                }
                _ => Ok(()),
            },
            Deed::Cancelled(number) => self.cancelled(*number),
            Deed::Resign => {
                self.resigns(now, part);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// JetStream has served a request.
    pub(super) fn served(
        &mut self,
        now: Duration,
        Rpc { epoch, request }: &Rpc,
        response: &Response,
    ) -> Verdict {
        if self.blind {
            return Ok(());
        }
        let stored = matches!(response, Response::Stored(_));
        match (request, response) {
            (Request::Write { seq, record, .. }, _) if stored => self.written(now, *seq, record),
            (Request::Publish(_, event, _), _) if is_about_a_call(event) => Ok(()),
            (Request::Publish(_, event, _), _) => self.published(now, event, stored),
            (Request::SaveCheckpoint(_, checkpoint), _) if stored => {
                self.renumber(checkpoint);
                Ok(())
            }
            (_, Response::Removed(messages)) => {
                self.is_rewound &= !matches!(request, Request::Repair(Repair::Advance(_), _));
                messages.iter().try_for_each(|seq| {
                    let key = self.in_stream.remove(seq).expect("it was submitted");
                    let story = self.story(key);
                    require!(
                        story.recorded || story.answer.is_some(),
                        NOTHING_LOST,
                        "message {seq} was acknowledged before it was stored"
                    );
                    Ok(())
                })
            }
            (_, Response::Purged(jobs)) => jobs.iter().try_for_each(|seq| {
                let answered = self.story(*seq).answer.is_some();
                require!(
                    answered,
                    STORE_THEN_FORGET,
                    "the record of job {seq} was purged"
                );
                Ok(())
            }),
            (Request::StoreNodeEvent(write), _) if stored => {
                self.node_changed(*epoch, &write.event)
            }
            _ => Ok(()),
        }
    }

    /// Something that must still happen.
    pub(super) fn unfinished(&self) -> Option<String> {
        let open = self
            .stories
            .iter()
            .find(|(_, story)| story.answer.is_none() && (story.recorded || !story.is_lost));
        open.map(|(seq, _)| format!("job {seq} has no outcome"))
    }

    fn story(&mut self, seq: Seq) -> &mut Story {
        let story = self.stories.get_mut(&seq);
        story.expect("a part speaks only of messages that were submitted")
    }
}

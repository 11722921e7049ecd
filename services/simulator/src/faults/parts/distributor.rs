//! Drives the distributor's logic for one time in office.

use std::{collections::BTreeMap, mem, time::Duration};

use plimsoll_distributor::logic::{
    Action, Distributor, Failed, Halt, HistoryInput, Input, RecoveryInput, RecoveryStep, Ticket,
    views,
};
use plimsoll_flow::Moment;
use plimsoll_protocol::{JobId, JobSpec};
use plimsoll_wire::{Epoch, Seq};

use super::{Turn, service::Term};
use crate::faults::{
    jetstream::{Request, Response},
    message::{Call, Deed, Message, Part, Role, node_index},
    plan::Setup,
    program::Program,
};

const ROSTER_TIMEOUT: Duration = Duration::from_secs(1);
/// How often a stream is read without word that it has grown.
const READ_EVERY: Duration = Duration::from_secs(1);
/// Far sooner than in production, so that it falls in the midst of things.
const REDELIVER_EVERY: Duration = Duration::from_secs(2);

/// A check walks every job. With more jobs than this, it is left out of some turns.
const JOBS_PER_CHECK: u64 = 64;
/// Nobody waits to hear that a setting has been stored, or a call cancelled.
const NOBODY: Ticket = Ticket(u64::MAX);

pub(in crate::faults) struct DistributorDriver {
    epoch: u64,
    logic: Distributor,
    /// Waits here while the lease is not valid.
    inbox: Vec<Message>,
    /// The step of its recovery that is under way.
    recovery: Option<RecoveryStep>,
    /// Turns to go until its invariants are checked again.
    check_in: u64,
    jobs: Reader,
    jobs_read: Seq,
    /// The jobs stream's life, when its consumer was made and when it was last looked at.
    consumer: Option<u32>,
    looked: u32,
    /// Set once the logic has asked for a restart.
    is_over: bool,
    /// When the messages that it has not acknowledged come again.
    redelivery: Moment,
    node_events: Reader,
    node_events_read: u64,
    reading_history: bool,
    history_read: usize,
    /// The stamp of the request that is out, and when to give up on it.
    roster: Option<((Epoch, u64), Moment)>,
    /// The caller of each call that it has taken, and whether that has been answered.
    calls: BTreeMap<Ticket, (u64, bool)>,
}

/// Reads a stream, one request at a time.
#[derive(Debug, Default)]
struct Reader {
    busy: bool,
    due: Moment,
}

impl Reader {
    fn next_timeout(&self) -> Option<Moment> {
        (!self.busy).then_some(self.due)
    }

    fn starts(&mut self, now: Moment) -> bool {
        let starts = self.next_timeout().is_some_and(|due| due <= now);
        if starts {
            (self.busy, self.due) = (true, now + READ_EVERY);
        }
        starts
    }
}

impl DistributorDriver {
    fn on_message(&mut self, turn: &mut Turn, message: Message) {
        let input = match message {
            Message::Response(rpc, Err(Failed)) if self.recovery.is_some() => {
                return turn.rpc(self.epoch, rpc.request);
            }
            Message::Response(_, Ok(response)) if self.recovery.is_some() => {
                return self.recover(turn, response);
            }
            Message::Response(rpc, answer) => return self.on_answer(turn.now, rpc.request, answer),
            _ if !self.logic.has_recovered() => return,
            Message::Submitted => return self.jobs.due = turn.now,
            Message::NodeChanged => return self.node_events.due = turn.now,
            Message::Set(setting) => Input::Set {
                setting,
                ticket: NOBODY,
            },
            Message::Report(node, frame) => Input::Frame { node, frame },
            Message::Cancel(id, number) if views::describe(&self.logic, &id, None).is_some() => {
                Input::Cancel {
                    id,
                    ticket: Ticket(number),
                    only: None,
                }
            }
            Message::Cancel(id, _) if self.has_call(&id) => Input::Cancel {
                id,
                ticket: NOBODY,
                only: None,
            },
            Message::CheckCall(call) if call.job.id.iter().any(|id| self.has_call(id)) => return,
            Message::Call(call) | Message::CheckCall(call) => self.take_call(turn, &call),
            Message::Keep(job, count) => Input::Keep {
                job,
                count,
                owner: Default::default(),
            },
            Message::Cancel(id, _) if self.logic.is_full() => {
                return id
                    .seq()
                    .into_iter()
                    .for_each(|seq| turn.rpc(self.epoch, Request::Peek(seq)));
            }
            Message::Roster(stamp, roster) if self.roster.is_some_and(|(s, _)| s == stamp) => {
                self.roster = None;
                Input::Roster(Ok(roster))
            }
            _ => return,
        };
        self.logic.handle(turn.now, input);
    }

    fn has_call(&self, id: &JobId) -> bool {
        views::describe_call(&self.logic, id).is_some()
    }

    /// The tag tells this call's result from any other, even one for the same caller.
    fn take_call(&mut self, turn: &mut Turn, call: &Call) -> Input {
        let (tag, mut job) = (
            (self.epoch << 32) + self.calls.len() as u64,
            call.job.clone(),
        );
        Program {
            tag,
            ..Program::of(&job)
        }
        .give_to(&mut job);
        let (ticket, payload) = (
            Ticket(tag),
            serde_json::to_vec(&job).expect("plain data").into(),
        );
        self.calls.insert(ticket, (call.number, false));
        turn.deeds.push(Deed::Took(Box::new(Call { job, ..*call })));
        Input::Call {
            ticket,
            payload,
            sender: Default::default(),
        }
    }

    /// Takes the answer to a step of its recovery.
    fn recover(&mut self, turn: &mut Turn, response: Response) {
        let now = turn.now;
        let mut next_page = None;
        let inputs = match response {
            Response::Epoch(revision, before) => {
                let before = before.map(RecoveryInput::Predecessor).into_iter();
                before
                    .chain([RecoveryInput::EpochWritten(revision)])
                    .collect()
            }
            Response::NodeEvents(_) => {
                self.on_answer(now, Request::LatestNodeEvents, Ok(response));
                vec![RecoveryInput::CaughtUp]
            }
            Response::State(state) => {
                let kinds = state.kinds.into_values().map(RecoveryInput::Kind);
                let settings = state.settings.into_iter().map(RecoveryInput::Setting);
                let checkpoint = RecoveryInput::Checkpoint(state.checkpoint.0, state.checkpoint.1);
                let usage = state
                    .usage
                    .into_values()
                    .map(Box::new)
                    .map(RecoveryInput::Usage);
                kinds
                    .chain(settings)
                    .chain(usage)
                    .chain(state.shares.map(RecoveryInput::Shares))
                    .chain([checkpoint, RecoveryInput::CaughtUp])
                    .collect()
            }
            Response::Entries(entries) => {
                next_page = entries.last().map(|last| Request::Replay {
                    from: last.revision + 1,
                });
                entries.into_iter().map(RecoveryInput::Entry).collect()
            }
            _ => vec![RecoveryInput::Room(None)],
        };
        for input in inputs {
            self.logic.handle(now, Input::Recovery(input));
        }
        self.recovery = self.recovery.filter(|_| !self.logic.has_recovered());
        self.carry_out_all(turn);
        if let (Some(request), Some(RecoveryStep::ReplayQueue { .. })) = (next_page, self.recovery)
        {
            turn.rpc(self.epoch, request);
        }
    }

    fn on_answer(&mut self, now: Moment, request: Request, answer: Result<Response, Failed>) {
        let input = match (request, answer) {
            (Request::Take { .. }, Ok(Response::NewConsumer(life))) => {
                (self.consumer, self.jobs_read) = (Some(life), 0);
                self.jobs = Reader::default();
                Input::NewReader
            }
            (Request::Peek(seq), Ok(Response::Submits(stream, life))) => {
                // The checker cannot tell whether a job with an `after` is rejected first.
                let is_plain = |job: JobSpec| job.id.is_none() && job.after.is_empty();
                match stream
                    .next
                    .filter(|m| m.seq == seq && Some(life) == self.consumer)
                {
                    Some(message) if JobSpec::parse(&message.payload).is_ok_and(is_plain) => {
                        Input::Withdraw(message, Halt::Cancelled)
                    }
                    _ => return,
                }
            }
            (Request::Look(_), Ok(Response::Submits(stream, life))) => {
                self.looked = life;
                Input::Looked(Ok(*stream))
            }
            (Request::Look(_), _) => Input::Looked(Err(Failed)),
            (Request::Repair(..), _) => Input::Repaired,
            (Request::SaveCheckpoint(..), answer) => {
                Input::CheckpointSaved(answer.and_then(Response::stored))
            }
            (Request::ReadCheckpoint, Ok(Response::Checkpoint(revision, checkpoint))) => {
                Input::CheckpointRead(Ok((revision, *checkpoint)))
            }
            (Request::ReadCheckpoint, _) => Input::CheckpointRead(Err(Failed)),
            (Request::AppendToLog(batch, _), answer) => Input::AppendedToLog {
                batch,
                result: answer.map(drop),
            },
            (Request::ReadLog(batch, _), answer) => Input::LogRead {
                batch,
                result: answer.map(|response| match response {
                    Response::Page(page) => page.map(|page| *page),
                    _ => None,
                }),
            },
            (Request::Take { .. }, answer) => {
                self.jobs.busy = false;
                let Ok(Response::Taken(taken)) = answer else {
                    return;
                };
                for submission in taken {
                    (self.jobs.due, self.jobs_read) = (now, submission.seq);
                    self.logic.handle(now, Input::Submitted(submission));
                }
                return;
            }
            (Request::NodeEvents { .. } | Request::LatestNodeEvents, answer) => {
                self.node_events.busy = false;
                let Ok(Response::NodeEvents(events)) = answer else {
                    return;
                };
                for (seq, event) in events {
                    self.node_events_read = seq;
                    self.logic.handle(now, Input::NodeEvent { seq, event });
                }
                return;
            }
            (Request::History { .. }, answer) => {
                self.reading_history = false;
                let Ok(Response::Events(before, events)) = answer else {
                    return;
                };
                self.history_read = before;
                for event in events {
                    self.history_read += 1;
                    let event = HistoryInput::Event(self.history_read as u64, event);
                    self.logic.handle(now, Input::History(event));
                }
                Input::History(HistoryInput::End { first_event: 1 })
            }
            (Request::Write { seq, .. }, answer) => Input::Written {
                seq,
                result: answer.and_then(Response::stored),
            },
            (Request::Publish(ticket, ..), Ok(Response::Done)) => Input::Published {
                ticket,
                result: Ok(()),
            },
            (Request::Publish(ticket, ..), answer) => Input::Published {
                ticket,
                result: answer.and_then(Response::stored).map(drop),
            },
            (Request::Read(seq), answer) => Input::Read {
                seq,
                result: answer.map(Response::entry),
            },
            (Request::ReadEvent(query), answer) => Input::EventRead {
                query,
                result: answer.map(Response::event),
            },
            (Request::Next { .. }, answer) => Input::Next(answer.map(Response::entry)),
            (Request::Purge(purge), answer) => Input::Purged {
                purge,
                result: answer.map(drop),
            },
            (Request::SaveSetting(_), answer) => Input::SettingSaved(answer.map(drop)),
            (Request::SaveUsage(page), answer) => Input::UsageSaved(page.id, answer.map(drop)),
            _ => return,
        };
        self.logic.handle(now, input);
    }

    fn carry_out_all(&mut self, turn: &mut Turn) {
        while let Some(action) = self.logic.poll_action().filter(|_| !self.is_over) {
            self.carry_out(turn, action);
        }
    }

    fn check_invariants(&mut self, turn: &mut Turn) {
        self.check_in = self.check_in.saturating_sub(1);
        if self.check_in == 0 {
            turn.deeds
                .extend(self.logic.check_invariants().err().map(Deed::Inconsistent));
            let status = views::status(&self.logic);
            self.check_in = (status.queued + status.running).div_ceil(JOBS_PER_CHECK);
        }
    }

    fn carry_out(&mut self, turn: &mut Turn, action: Action) {
        let request = match action {
            Action::Recover(step) => match self.recovery.insert(step) {
                RecoveryStep::WriteEpoch => Request::WriteEpoch(Epoch(self.epoch)),
                RecoveryStep::ReplayNodeEvents => Request::LatestNodeEvents,
                RecoveryStep::ReplayState => Request::ReadState,
                &mut RecoveryStep::ReplayQueue { from } => Request::Replay { from },
                RecoveryStep::ReadRoom => Request::ReadRoom,
            },
            Action::Write {
                seq,
                expected,
                record,
            } => Request::Write {
                seq,
                expected,
                record,
            },
            Action::Read { seq } => Request::Read(seq),
            Action::ReadEvent(query) => Request::ReadEvent(query),
            Action::Publish {
                ticket,
                event,
                guard,
            } => Request::Publish(ticket, event, guard),
            Action::SaveSetting(setting) => Request::SaveSetting(setting),
            Action::SaveUsage(page) => Request::SaveUsage(page),
            Action::SaveShares(record) => Request::SaveShares(record),
            Action::ForgetUsage(day) => unreachable!("no run lasts until {day:?} is too old"),
            Action::Ack { seq } | Action::Delete { seq } => Request::Ack {
                seq,
                life: self.consumer,
            },
            Action::Look { from } => Request::Look(from),
            Action::Repair(repair) => Request::Repair(repair, self.looked),
            Action::SaveCheckpoint(expected, new) => Request::SaveCheckpoint(expected, new),
            Action::ReadCheckpoint => Request::ReadCheckpoint,
            Action::AppendToLog { batch, entries } => Request::AppendToLog(batch, entries),
            Action::ReadLog { batch, after } => Request::ReadLog(batch, after),
            Action::Restart => {
                self.is_over = true;
                return turn.deeds.extend([Deed::Resign, Deed::Exit]);
            }
            Action::ReadNext { from } => Request::Next { from },
            Action::Purge(purge) => Request::Purge(purge),
            Action::SaveKind { name, record } => Request::SaveKind(name, record),
            Action::Send { node, frame } => {
                let agent = Part(Role::Agent, node_index(&node));
                return turn
                    .deeds
                    .push(Deed::Send(agent, Message::Orders(Box::new(frame))));
            }
            Action::AskRoster(request) => {
                self.roster = Some((request.stamp, turn.now + ROSTER_TIMEOUT));
                let message = Message::AskRoster(turn.part, request);
                return turn.deeds.push(Deed::Broadcast(Role::Monitor, message));
            }
            Action::Answer { ticket, reply } => {
                let call = self.calls.get_mut(&ticket).expect("it gave out the ticket");
                call.1 = true;
                let (caller, ticket) = (call.0, ticket.0);
                return turn.deeds.push(Deed::Answer {
                    caller,
                    ticket,
                    reply,
                });
            }
            Action::Ended(_) | Action::Done { ticket: NOBODY, .. } => return,
            Action::Done { ticket, .. } => return turn.deeds.push(Deed::Cancelled(ticket.0)),
        };
        turn.rpc(self.epoch, request);
    }
}

impl Term for DistributorDriver {
    type Settings = Setup;

    fn begin(setup: &Setup, epoch: u64, turn: &mut Turn) -> Self {
        let mut driver = Self {
            epoch,
            logic: Distributor::new(setup.settings.clone(), Epoch(epoch), turn.now, turn.wall),
            inbox: Vec::new(),
            recovery: None,
            check_in: 0,
            jobs: Reader::default(),
            jobs_read: 0,
            consumer: None,
            looked: 0,
            is_over: false,
            redelivery: turn.now,
            node_events: Reader::default(),
            node_events_read: 0,
            reading_history: false,
            history_read: 0,
            roster: None,
            calls: BTreeMap::new(),
        };
        driver.carry_out_all(turn);
        driver
    }

    fn receive(&mut self, _: &mut Turn, message: Message, _leading: bool) {
        self.inbox.push(message);
    }

    fn act(&mut self, turn: &mut Turn) {
        let now = turn.now;
        self.logic.handle(now, Input::Wall(turn.wall));
        for message in mem::take(&mut self.inbox) {
            self.on_message(turn, message);
        }
        if !self.logic.has_recovered() {
            return;
        }
        if self.roster.take_if(|(_, until)| *until <= now).is_some() {
            self.logic.handle(now, Input::Roster(Err(Failed)));
        }
        self.logic.flush(now);
        self.check_invariants(turn);
        self.carry_out_all(turn);
        if self.is_over {
            return;
        }
        if self.logic.wants_jobs() && self.jobs.starts(now) {
            if self.redelivery <= now {
                (self.jobs_read, self.redelivery) = (0, now + REDELIVER_EVERY);
            }
            turn.rpc(
                self.epoch,
                Request::Take {
                    after: self.jobs_read,
                    life: self.consumer,
                },
            );
        }

        if self.logic.wants_history() && !mem::replace(&mut self.reading_history, true) {
            self.logic.handle(now, Input::History(HistoryInput::Begin));
            let after = self.history_read;
            turn.rpc(self.epoch, Request::History { after });
        }
        if self.node_events.starts(now) {
            let after = self.node_events_read;
            turn.rpc(self.epoch, Request::NodeEvents { after });
        }
    }

    fn next_timeout(&self) -> Option<Moment> {
        let timers = [
            Some(self.logic.next_timeout()),
            self.roster.map(|(_, until)| until),
            self.jobs.next_timeout().filter(|_| self.logic.wants_jobs()),
            self.node_events.next_timeout(),
        ];
        timers
            .into_iter()
            .flatten()
            .min()
            .filter(|_| self.logic.has_recovered())
    }

    fn leftovers(&self) -> Option<String> {
        if let Some((ticket, _)) = self.calls.iter().find(|(_, (_, is_answered))| !is_answered) {
            return Some(format!("has not answered call {:x}", ticket.0));
        }
        let status = views::status(&self.logic);
        let (queued, running) = (status.queued, status.running);
        (queued + running > 0).then(|| format!("counts {queued} jobs queued and {running} running"))
    }
}

//! Drives the distributor's logic for one time in office.

mod answers;

use std::{mem, time::Duration};

use plimsoll_distributor::logic::{
    Action, Distributor, Failed, HistoryInput, Input, Ticket, views,
};
use plimsoll_flow::Moment;
use plimsoll_protocol::JobChange;
use plimsoll_wire::{Epoch, Seq};

use super::{Turn, service::Term};
use crate::faults::{
    jetstream::{Request, Response},
    message::{Deed, Message, Part, Role, node_index},
    plan::Setup,
};

const ROSTER_TIMEOUT: Duration = Duration::from_secs(1);
/// How often a stream is read without word that it has grown.
const READ_EVERY: Duration = Duration::from_secs(1);
/// Far sooner than in production, so that it falls in the midst of things.
const REDELIVER_EVERY: Duration = Duration::from_secs(2);

pub(in crate::faults) struct DistributorDriver {
    epoch: u64,
    logic: Distributor,
    /// Waits here while the lease is not valid.
    inbox: Vec<Message>,
    /// The revision of its epoch key.
    mark: u64,
    recovered: bool,
    jobs: Reader,
    jobs_read: Seq,
    /// When the messages that it has not acknowledged come again.
    redelivery: Moment,
    node_events: Reader,
    node_events_read: u64,
    reading_history: bool,
    history_read: usize,
    /// The stamp of the request that is out, and when to give up on it.
    roster: Option<((Epoch, u64), Moment)>,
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
            Message::Answer(call, answer) if self.recovered => {
                return self.on_answer(turn, call.request, answer);
            }
            Message::Answer(call, Ok(response)) => {
                return self.recover(turn, call.request, response);
            }
            Message::Answer(call, Err(Failed)) => return turn.call(self.epoch, call.request),
            _ if !self.recovered => return,
            Message::Submitted => return self.jobs.due = turn.now,
            Message::NodeChanged => return self.node_events.due = turn.now,
            Message::Drain(node, drain) => {
                return turn.call(self.epoch, Request::SaveDrain(node, drain));
            }
            Message::Report(node, frame) => Input::Frame { node, frame },
            Message::Cancel(id, number) if views::describe(&self.logic, &id, None).is_some() => {
                Input::Cancel {
                    id,
                    ticket: Ticket(number),
                }
            }
            Message::Roster(stamp, roster) if self.roster.is_some_and(|(s, _)| s == stamp) => {
                self.roster = None;
                Input::Roster(Ok(roster))
            }
            _ => return,
        };
        self.logic.handle(turn.now, input);
    }

    /// Takes office, one request after another.
    fn recover(&mut self, turn: &mut Turn, request: Request, response: Response) {
        let now = turn.now;
        let next = match response {
            Response::Stored(revision) => {
                self.mark = revision;
                Request::LatestNodeEvents
            }
            Response::NodeEvents(_) => {
                self.on_answer(turn, request, Ok(response));
                Request::ReadState
            }
            Response::State(state) => {
                for kind in state.kinds.into_values() {
                    self.logic.handle(now, Input::Kind(kind));
                }
                for (node, drain) in state.drains {
                    self.logic.handle(
                        now,
                        Input::Drain {
                            node,
                            drain: Some(drain),
                        },
                    );
                }
                Request::Replay { from: 1 }
            }
            Response::Entries(entries) => {
                let last = entries.last().map(|entry| entry.revision);
                for entry in entries {
                    self.mark = self.mark.max(entry.revision);
                    self.logic.handle(now, Input::Replayed(entry));
                }
                let Some(last) = last else {
                    self.recovered = true;
                    return self.logic.handle(
                        now,
                        Input::Recovered {
                            revision: self.mark,
                        },
                    );
                };
                Request::Replay { from: last + 1 }
            }
            _ => request,
        };
        turn.call(self.epoch, next);
    }

    fn carry_out(&mut self, turn: &mut Turn, action: Action) {
        let request = match action {
            Action::Write {
                seq,
                expected,
                record,
            } => Request::Write {
                seq,
                expected,
                record,
            },
            Action::Fetch { seq, verify } => Request::Read { seq, verify },
            Action::LookUp { id } => Request::LookUp { id, fetched: None },
            Action::Publish {
                ticket,
                event,
                check: true,
            } => Request::Find(ticket, event),
            Action::Publish { ticket, event, .. } => {
                let first = matches!(event.change, JobChange::Finished(_)).then_some(0);
                Request::Publish(ticket, event, first)
            }
            Action::Ack { seq } => Request::Ack(seq),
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
            Action::Cancelled { ticket } => return turn.deeds.push(Deed::Cancelled(ticket.0)),
        };
        turn.call(self.epoch, request);
    }
}

impl Term for DistributorDriver {
    type Settings = Setup;

    fn begin(setup: &Setup, epoch: u64, turn: &mut Turn) -> Self {
        turn.call(epoch, Request::WriteEpoch);
        let mut logic = Distributor::new(setup.settings.clone(), Epoch(epoch), turn.now, turn.wall);
        for (kind, most) in &setup.caps {
            logic.handle(
                turn.now,
                Input::Cap {
                    kind: kind.to_string(),
                    max_running: Some(*most),
                },
            );
        }
        Self {
            epoch,
            logic,
            inbox: Vec::new(),
            mark: 0,
            recovered: false,
            jobs: Reader::default(),
            jobs_read: 0,
            redelivery: turn.now,
            node_events: Reader::default(),
            node_events_read: 0,
            reading_history: false,
            history_read: 0,
            roster: None,
        }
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
        if !self.recovered {
            return;
        }
        if self.roster.take_if(|(_, until)| *until <= now).is_some() {
            self.logic.handle(now, Input::Roster(Err(Failed)));
        }
        self.logic.flush(now);
        while let Some(action) = self.logic.poll_action() {
            self.carry_out(turn, action);
        }
        if self.logic.wants_jobs() && self.jobs.starts(now) {
            if self.redelivery <= now {
                (self.jobs_read, self.redelivery) = (0, now + REDELIVER_EVERY);
            }
            turn.call(
                self.epoch,
                Request::Take {
                    after: self.jobs_read,
                },
            );
        }
        for id in self.logic.outcomes_wanted(usize::MAX) {
            turn.call(self.epoch, Request::Outcome(id));
        }
        if self.logic.wants_history() && !mem::replace(&mut self.reading_history, true) {
            self.logic.handle(now, Input::History(HistoryInput::Begin));
            let after = self.history_read;
            turn.call(self.epoch, Request::History { after });
        }
        if self.node_events.starts(now) {
            let after = self.node_events_read;
            turn.call(self.epoch, Request::NodeEvents { after });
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
            .filter(|_| self.recovered)
    }

    fn leftovers(&self) -> Option<String> {
        let status = views::status(&self.logic);
        let (queued, running) = (status.queued, status.running);
        (queued + running > 0).then(|| format!("counts {queued} jobs queued and {running} running"))
    }
}

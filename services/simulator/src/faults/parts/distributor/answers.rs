//! From JetStream's answers to the logic's inputs. Some actions take a second request.

use std::sync::Arc;

use plimsoll_distributor::logic::{Entry, Failed, Found, HistoryInput, Input, Published};
use plimsoll_protocol::{Finished, JobChange, JobEvent};

use super::DistributorDriver;
use crate::faults::{
    jetstream::{Request, Response, on_subject},
    parts::Turn,
};

impl DistributorDriver {
    pub(super) fn on_answer(
        &mut self,
        turn: &mut Turn,
        request: Request,
        answer: Result<Response, Failed>,
    ) {
        let (now, epoch) = (turn.now, self.epoch);
        let input = match (request, answer) {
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
            (Request::Outcome(id), answer) => {
                let state = answer.map(|response| Some(finished(&events(response))?.state));
                return self.logic.handle(now, Input::Outcome { id, result: state });
            }
            (Request::History { .. }, answer) => {
                self.reading_history = false;
                let Ok(response) = answer else { return };
                for event in events(response) {
                    self.history_read += 1;
                    self.logic.handle(
                        now,
                        Input::History(HistoryInput::Event(self.history_read as u64, event)),
                    );
                }
                Input::History(HistoryInput::End { first_event: 1 })
            }
            (Request::SaveDrain(node, drain), Ok(_)) => Input::Drain { node, drain },
            (Request::Write { seq, .. }, answer) => {
                let result = match answer {
                    Ok(Response::Stored(revision)) => Ok(revision),
                    _ => Err(Failed),
                };
                Input::Written { seq, result }
            }
            (
                Request::Read {
                    seq,
                    verify: Some(id),
                },
                Ok(response),
            ) => {
                let fetched = Some((seq, entry(response)));
                return turn.call(epoch, Request::LookUp { id, fetched });
            }
            (Request::Read { seq, .. }, answer) => {
                let result = answer.map(entry).map(|entry| Found {
                    entry,
                    finished: None,
                });
                Input::Fetched { seq, result }
            }
            (Request::LookUp { id, fetched }, answer) => {
                let result = answer.map(|response| Some(finished(&events(response))?.seq));
                match fetched {
                    Some((seq, entry)) => Input::Fetched {
                        seq,
                        result: result.map(|finished| Found { entry, finished }),
                    },
                    None => Input::LookedUp { id, result },
                }
            }
            (Request::Find(ticket, event), Ok(Response::Events(stored))) => {
                let Some(published) = published(&event, &stored) else {
                    let has_id = matches!(
                        event.change,
                        JobChange::Rejected(_) | JobChange::Duplicate(_)
                    );
                    let count = (!has_id).then(|| on_subject(&stored, &event).count());
                    return turn.call(epoch, Request::Publish(ticket, event, count));
                };
                Input::Published {
                    ticket,
                    result: Ok(published),
                }
            }
            (Request::Publish(ticket, ..), Ok(Response::Stored(_) | Response::Done)) => {
                Input::Published {
                    ticket,
                    result: Ok(Published::Stored),
                }
            }
            (Request::Find(ticket, _) | Request::Publish(ticket, ..), _) => Input::Published {
                ticket,
                result: Err(Failed),
            },
            (Request::Next { .. }, answer) => Input::Next(answer.map(entry)),
            (Request::Purge(purge), answer) => Input::Purged {
                purge,
                result: answer.map(drop),
            },
            _ => return,
        };
        self.logic.handle(now, input);
    }
}

fn entry(response: Response) -> Option<Entry> {
    match response {
        Response::Entries(mut entries) => entries.pop(),
        _ => None,
    }
}

fn events(response: Response) -> Vec<Arc<JobEvent>> {
    match response {
        Response::Events(events) => events,
        _ => Vec::new(),
    }
}

fn finished(events: &[Arc<JobEvent>]) -> Option<&Finished> {
    events.iter().find_map(|event| match &event.change {
        JobChange::Finished(finished) => Some(&**finished),
        _ => None,
    })
}

/// `None` if the event is still to be stored.
fn published(event: &JobEvent, stored: &[Arc<JobEvent>]) -> Option<Published> {
    let last = on_subject(stored, event).last().map(|last| &last.change);
    let repeat = match (&event.change, last) {
        (JobChange::Finished(ours), Some(JobChange::Finished(last))) if ours.seq != last.seq => {
            return Some(Published::IdTaken);
        }
        (JobChange::Started(ours), Some(JobChange::Started(last))) => ours.attempt <= last.attempt,
        (JobChange::Requeued(ours), Some(JobChange::Requeued(last))) => {
            ours.attempt <= last.attempt
        }
        _ => on_subject(stored, event).any(|other| other.settles() == event.settles()),
    };
    let too_late = event.settles().is_none() && finished(stored).is_some();
    (repeat || too_late).then_some(Published::Stored)
}

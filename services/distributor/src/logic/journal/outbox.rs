//! Publishing each job event once.
//!
//! A first try is simply sent. After a failure, or if another leader may have sent the event, the
//! stream is read first. A guard alone is not enough: it keeps a repeat out of the stream, but plain
//! subscribers still receive it.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_bus::Guard;
use plimsoll_protocol::{Duplicate, JobChange, JobEvent};

use crate::logic::{
    Action, Actions, Asker, EventQuery, Failed, Ticket,
    model::{Effect, StoredEvent},
};

/// How many earlier `rejected` or `duplicate` events of one id are searched for a repeat.
const MAX_SEARCHED: usize = 10_000;

#[derive(Debug, Default)]
pub(super) struct Outbox {
    all: BTreeMap<Ticket, Publication>,
    tickets: u64,
}

#[derive(Debug)]
struct Publication {
    event: Arc<JobEvent>,
    then: Option<Effect>,
    step: Step,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Step {
    /// Read the last event on the same subject.
    ReadLast,
    /// Read that subject's events in order, for one that answers the same message.
    Search { from: u64, searched: usize },
    /// See whether the job has finished. `last` is the position of the subject's last event.
    ReadFinished { last: u64 },
    /// It is stored only if `last`, when set, is still its subject's last event.
    Write { last: Option<u64> },
}

impl Outbox {
    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn publish(
        &mut self,
        event: Arc<JobEvent>,
        may_repeat: bool,
        then: Option<Effect>,
        out: &mut Actions,
    ) {
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        let step = match may_repeat {
            true => Step::ReadLast,
            false => Step::Write { last: None },
        };
        self.all.insert(ticket, Publication { event, then, step });
        self.advance(ticket, Some(step), out);
    }

    /// Returns what was to follow the event, if it is now in the stream.
    pub(super) fn on_published(
        &mut self,
        ticket: Ticket,
        result: Result<(), Failed>,
        out: &mut Actions,
    ) -> Option<Effect> {
        self.advance(ticket, result.is_err().then_some(Step::ReadLast), out)
    }

    /// Returns what was to follow the event, if it turns out to be in the stream.
    pub(super) fn on_read(
        &mut self,
        ticket: Ticket,
        found: Option<StoredEvent>,
        out: &mut Actions,
    ) -> Option<Effect> {
        let step = self.all.get_mut(&ticket)?.next_step(found);
        self.advance(ticket, step, out)
    }

    fn advance(&mut self, ticket: Ticket, step: Option<Step>, out: &mut Actions) -> Option<Effect> {
        let Some(step) = step else {
            let Publication { event, then, .. } = self.all.remove(&ticket)?;
            if matches!(
                event.change,
                JobChange::Finished(_) | JobChange::Rejected(_)
            ) {
                out.push_back(Action::Ended(event));
            }
            return then;
        };
        let publication = self.all.get_mut(&ticket)?;
        publication.step = step;
        out.push_back(publication.request(ticket));
        None
    }
}

impl Publication {
    fn request(&self, ticket: Ticket) -> Action {
        let (event, asker) = (&self.event, Asker::Outbox(ticket));
        let read = |from| {
            let (id, event_type) = (event.id.clone(), event.event_type());
            Action::ReadEvent(EventQuery {
                id,
                event_type,
                from,
                asker,
            })
        };
        match self.step {
            Step::ReadLast => read(None),
            Step::Search { from, .. } => read(Some(from)),
            Step::ReadFinished { .. } => asker.look_up(event.id.clone()),
            Step::Write { last } => Action::Publish {
                ticket,
                event: event.clone(),
                // An id has one `finished`, and a message one `rejected` or `duplicate`.
                guard: match (&event.change, event.settles()) {
                    (JobChange::Finished(_), _) => Some(Guard::After(last.unwrap_or(0))),
                    (_, Some(seq)) => Some(Guard::Once(format!("{}.{seq}", event.id))),
                    (_, None) => last.map(Guard::After),
                },
            },
        }
    }

    /// What follows from a read. `None` if nothing is left to publish.
    fn next_step(&mut self, found: Option<StoredEvent>) -> Option<Step> {
        let ours = StoredEvent::of(0, &self.event);
        let is_finished = matches!(self.event.change, JobChange::Finished(_));
        let write = Some(Step::Write { last: None });
        match (self.step, self.event.settles(), found) {
            // News of an attempt that comes after the outcome would only confuse.
            (Step::ReadFinished { .. }, _, Some(_)) => None,
            (Step::ReadFinished { last }, _, None) => Some(Step::Write { last: Some(last) }),
            (_, None, Some(last)) if ours.attempt <= last.attempt => None,
            (_, None, last) => Some(Step::ReadFinished {
                last: last.map_or(0, |last| last.position),
            }),

            (_, Some(_), None) => write,
            (_, Some(seq), Some(found)) if found.seq == seq => None,
            // The jobs stream went back, and this job has taken `j<seq>` from an earlier one.
            (_, Some(seq), Some(found))
                if found.seq < seq && self.event.id.seq().is_some() && is_finished =>
            {
                Some(Step::Write {
                    last: Some(found.position),
                })
            }
            // Two leaders each took a message with this id, and the other's job finished first.
            (_, Some(seq), _) if is_finished => {
                Arc::make_mut(&mut self.event).change = JobChange::Duplicate(Duplicate::new(seq));
                Some(Step::ReadLast)
            }
            (
                Step::Search {
                    searched: MAX_SEARCHED,
                    ..
                },
                ..,
            ) => write,
            (Step::Search { searched, .. }, _, Some(found)) => Some(Step::Search {
                from: found.position + 1,
                searched: searched + 1,
            }),
            _ => Some(Step::Search {
                from: 1,
                searched: 0,
            }),
        }
    }
}

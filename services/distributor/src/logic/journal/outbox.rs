//! Publishing job events until the stream has them.

use std::{collections::BTreeMap, sync::Arc};

use plimsoll_protocol::{Duplicate, JobChange, JobEvent};

use crate::logic::{Action, Actions, Failed, Published, Ticket, model::Effect};

#[derive(Debug, Default)]
pub(super) struct Outbox {
    publishing: BTreeMap<Ticket, (Arc<JobEvent>, Option<Effect>)>,
    tickets: u64,
}

impl Outbox {
    pub(super) fn len(&self) -> usize {
        self.publishing.len()
    }

    pub(super) fn publish(
        &mut self,
        event: Arc<JobEvent>,
        check: bool,
        then: Option<Effect>,
        out: &mut Actions,
    ) {
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        self.publishing.insert(ticket, (event.clone(), then));
        out.push_back(Action::Publish {
            ticket,
            event,
            check,
        });
    }

    pub(super) fn on_published(
        &mut self,
        ticket: Ticket,
        result: Result<Published, Failed>,
        out: &mut Actions,
    ) -> Option<Effect> {
        let (event, then) = self.publishing.remove(&ticket)?;
        match (result, event.settles()) {
            (Err(Failed), _) => self.publish(event, true, then, out),
            // Two leaders each took a message with this id. The other's job finished first.
            (Ok(Published::IdTaken), Some(seq)) => {
                let mut event = Arc::unwrap_or_clone(event);
                event.change = JobChange::Duplicate(Duplicate::new(seq));
                self.publish(Arc::new(event), true, then, out);
            }
            (Ok(_), _) => return then,
        }
        None
    }
}

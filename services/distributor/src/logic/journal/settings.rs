//! Storing drains and caps, one at a time, so that they take effect in the order of the bucket.

use std::collections::VecDeque;

use crate::logic::{Action, Actions, Ticket, model::Setting};

/// The first is being written.
#[derive(Debug, Default)]
pub(crate) struct SettingWrites(VecDeque<(Setting, Option<Ticket>)>);

impl SettingWrites {
    pub(crate) fn is_idle(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn push(&mut self, setting: Setting, ticket: Option<Ticket>, out: &mut Actions) {
        if self.0.is_empty() {
            out.push_back(Action::SaveSetting(setting.clone()));
        }
        self.0.push_back((setting, ticket));
    }

    /// Takes the write that has been answered, and starts the next.
    pub(crate) fn pop(&mut self, out: &mut Actions) -> Option<(Setting, Option<Ticket>)> {
        let answered = self.0.pop_front();
        let next = self.0.front().map(|(setting, _)| setting.clone());
        out.extend(next.map(Action::SaveSetting));
        answered
    }
}

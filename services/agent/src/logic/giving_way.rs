//! Which ordinary attempts are frozen while urgent ones run, and the share that they keep.

use std::collections::BTreeMap;

use plimsoll_flow::Moment;
use plimsoll_wire::AttemptId;

use super::{
    Signal,
    attempt::{Attempt, Freeze, State},
};

/// Of the node's CPU time. A tenth is promised, and the rest covers the time between samples.
const ORDINARY_SHARE: f64 = 0.15;
/// Ordinary attempts can run up so many seconds of that share, in credit or in debt.
const MEMORY: f64 = 0.5;
/// No attempt is frozen to free fewer CPUs than this.
const NEGLIGIBLE: f64 = 0.25;

#[derive(Debug, Default)]
pub(super) struct GivingWay {
    /// CPU seconds since the last sample.
    ordinary_seconds: f64,
    urgent_seconds: f64,
    sampled: Moment,
    /// CPU seconds that ordinary attempts are short of their share. None is frozen while they are.
    owed: f64,
    /// What urgent attempts have kept busy of late.
    pub urgent_cpus: f64,
    any_frozen: bool,
}

impl GivingWay {
    pub(super) fn note_cpu(&mut self, urgent: bool, seconds: f64) {
        match urgent {
            true => self.urgent_seconds += seconds,
            false => self.ordinary_seconds += seconds,
        }
    }

    pub(super) fn on_sample(&mut self, now: Moment, cpus: f64, any_ordinary: bool) {
        let seconds = now
            .since(std::mem::replace(&mut self.sampled, now))
            .as_secs_f64();
        let (share, had) = (
            ORDINARY_SHARE * cpus,
            std::mem::take(&mut self.ordinary_seconds),
        );
        self.owed = match any_ordinary {
            true => (self.owed + share * seconds - had).clamp(-share * MEMORY, share * MEMORY),
            false => 0.0,
        };
        let urgent = std::mem::take(&mut self.urgent_seconds) / seconds.max(1e-3);
        self.urgent_cpus += seconds.min(1.0) * (urgent - self.urgent_cpus);
    }

    /// Freezes and thaws attempts so that the urgent ones have their CPUs, of the `cpus` that are ours.
    pub(super) fn enforce(
        &mut self,
        now: Moment,
        cpus: f64,
        running: &mut BTreeMap<AttemptId, Attempt>,
    ) -> Vec<(AttemptId, Signal)> {
        let urgent = running.values().filter(|a| a.needs_way && !a.has_lapsed());
        let urgent: f64 = urgent.map(Attempt::cpus).sum();
        let presses = urgent > NEGLIGIBLE && self.owed <= 0.0;
        if !presses && !self.any_frozen {
            return Vec::new();
        }
        let gives_way =
            |attempt: &Attempt| matches!(attempt.state, State::Frozen(_, Freeze::Urgent));
        let mut ordinary: Vec<_> = running.iter_mut().filter(|(_, a)| !a.urgent).collect();
        ordinary
            .retain(|(_, a)| a.started.is_some() && (a.state == State::Running || gives_way(a)));
        // They take turns of about a second, so that none stays frozen for long.
        ordinary.sort_by_key(|(_, a)| (a.time_frozen(now).as_secs(), !gives_way(a)));
        let wanted: f64 = ordinary.iter().map(|(_, attempt)| attempt.cpus()).sum();
        let mut excess = if presses { urgent + wanted - cpus } else { 0.0 };
        let mut signals = Vec::new();
        self.any_frozen = false;
        for (id, attempt) in ordinary {
            let is_to = excess > NEGLIGIBLE && attempt.cpus() > NEGLIGIBLE / 4.0;
            excess -= if is_to { attempt.cpus() } else { 0.0 };
            self.any_frozen |= is_to;
            let (state, signal) = match (is_to, gives_way(attempt)) {
                (true, false) => (State::Frozen(now, Freeze::Urgent), Signal::Freeze),
                (false, true) => (State::Running, Signal::Thaw),
                _ => continue,
            };
            attempt.enter(now, state);
            signals.push((*id, signal));
        }
        signals
    }
}

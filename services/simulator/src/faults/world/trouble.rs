//! Carrying out a plan's steps: what the users do, and the faults.

use std::time::Duration;

use plimsoll_distributor::logic::{BatchRules, Setting};

use super::{Happening, World};
use crate::faults::{
    line::Cut,
    message::{Message, Part, Role},
    plan::{Fault, Step},
};

/// A client whose submit finds no stream tries again after this long.
const RESUBMIT: Duration = Duration::from_millis(100);
/// And gives up at this time, so that a run with a stream that stays closed ends.
const LAST_SUBMIT: Duration = Duration::from_secs(600);

impl World<'_> {
    pub(super) fn take_step(&mut self, step: Step) {
        let now = self.now;
        if let Step::StrikeLeader(role, fault, length) = step {
            let leader = self.checker.leader(role).unwrap_or(Part(role, 0));
            return self.take_step(Step::Fault(leader, fault, length));
        }
        let stream = &mut self.jetstream.jobs;
        match step {
            Step::Submit(_) if !stream.takes_submits(now) => {
                if now < LAST_SUBMIT {
                    self.troubled_until = self.troubled_until.max(now + RESUBMIT);
                    self.agenda.push(now + RESUBMIT, Happening::Step(step));
                }
                return;
            }
            // Nothing can tell of a loss of messages of which nothing is stored elsewhere.
            Step::LoseTail(writes)
                if self.jetstream.state.checkpoint.1.marked() <= stream.last_before(writes) =>
            {
                return;
            }
            _ => self.trace.step(now, &step, stream.last() + 1),
        }
        match step {
            Step::Submit(payload) => {
                self.tally.jobs += 1;
                self.checker.submitted(now, stream.submit(now, &payload));
                self.broadcast(Role::Distributor, now, Message::Submitted);
            }
            Step::Call(job) => self.call(*job),
            Step::Keep(job, count) => {
                self.broadcast(Role::Distributor, now, Message::Keep(job, count))
            }
            Step::Cancel(id) => {
                let number = self.checker.cancelling(&id);
                self.broadcast(Role::Distributor, now, Message::Cancel(id, number));
            }
            Step::Set(setting) => {
                self.lifts.push(match &setting {
                    Setting::Drain(node, _) | Setting::Forget(node) => {
                        Setting::Drain(node.clone(), None)
                    }
                    Setting::Cap(kind, _) => Setting::Cap(kind.clone(), None),
                    Setting::Owner(name, _) => Setting::Owner(name.clone(), Default::default()),
                    Setting::Batch(rules) => Setting::Batch(BatchRules::new(&rules.batch)),
                    Setting::Pool(..) | Setting::ForgetBatch(_) => setting.clone(),
                });
                self.tally.settings += 1;
                self.broadcast(Role::Distributor, now, Message::Set(setting));
            }
            Step::StrikeLeader(..) => {}
            Step::LoseTail(writes) => {
                self.tally.lost_tails += 1;
                let after = stream.last_before(writes);
                stream.lose(now, after);
                self.checker.lost_tail(after);
            }
            Step::Forget => {
                self.tally.forgettings += 1;
                self.jetstream.forget();
                self.checker.forgot_events();
            }
            Step::AgeOut => {
                self.jetstream.aged = self.jetstream.node_events.len();
                self.checker.aged_out();
            }
            Step::Fault(part, fault, length) => {
                self.tally.count(fault);
                self.checker.struck(part, fault);
                self.troubled_until = self.troubled_until.max(now + length);
                self.strike(part, fault, length);
            }
            Step::Outage {
                store,
                applies,
                length,
            } => {
                self.tally.outages += 1;
                self.troubled_until = self.troubled_until.max(now + length);
                self.outages.insert(store, (applies, now + length));
            }
        }
    }

    pub(super) fn crash(&mut self, part: Part, length: Duration) {
        self.host(part).down_until = self.now + length;
        self.exit(part);
    }

    fn strike(&mut self, part: Part, fault: Fault, length: Duration) {
        let (until, machine) = (self.now + length, Part(Role::Machine, part.1));
        let host = &mut self.hosts[part.0 as usize][part.1];
        match fault {
            Fault::Noise(noise) => host.line.noise = Some((noise, until)),
            Fault::Cut(cut) => {
                host.line.cut = Some((cut, until));
                // A short or one-way cut may go unnoticed by the client.
                if cut == Cut::Buffering {
                    self.agenda.push(
                        until,
                        Happening::Arrival(part, Some(host.life), Message::Reconnected),
                    );
                }
            }
            Fault::LateWrites => host.line.late_writes = until,
            Fault::Death => {
                host.dead = true;
                self.exit(part);
            }
            Fault::Pause => self.pause(part, length, Vec::new()),
            Fault::Crash => self.crash(part, length),
            Fault::PauseMidTurn | Fault::CrashMidTurn => host.trap = Some((fault, length)),
            Fault::Shutdown => {
                host.down_until = until;
                self.pipe(part, Message::Terminate);
            }
            Fault::WardenDies => self.pipe(machine, Message::WardenDies),
            Fault::Crowd(share) => self.pipe(machine, Message::Crowd(share, length)),
            Fault::WallClockStep => host.clock.step_wall(&mut self.rng),
        }
    }
}

//! A run's story for people to read. It leaves out heartbeats, samples and reads.
//!
//! A worker appears as an attempt of job 0.

use std::{fmt, io::Write, time::Duration};

use plimsoll_agent::logic::{Command, Event};
use plimsoll_distributor::logic::Record;
use plimsoll_protocol::{JobChange, JobEvent, NodeChange, api::JobState};
use plimsoll_wire::{Order, Report, Seq};

use super::{
    jetstream::{Request, Response},
    message::{Deed, Message, Part},
    plan::Step,
    program::Program,
};

#[derive(Default)]
pub(super) struct Trace<'a> {
    out: Option<&'a mut dyn Write>,
    /// The last that was told of, for each role that has a leader.
    epochs: [u64; 2],
}

impl<'a> Trace<'a> {
    pub(super) fn to(out: &'a mut dyn Write) -> Self {
        Self {
            out: Some(out),
            ..Self::default()
        }
    }

    pub(super) fn note(&mut self, now: Duration, who: impl fmt::Display, what: fmt::Arguments) {
        if let Some(out) = &mut self.out
            && writeln!(out, "{:>10.6}  {who:<13} {what}", now.as_secs_f64()).is_err()
        {
            self.out = None;
        }
    }

    /// `seq` is what a submitted job gets.
    pub(super) fn step(&mut self, now: Duration, step: &Step, seq: Seq) {
        match step {
            Step::Submit(job) => {
                self.note(now, "user", format_args!("submits job {seq}: {job:.900}"))
            }
            Step::Call(job) => {
                let job = serde_json::to_string(job).expect("plain data");
                self.note(now, "user", format_args!("calls: {job}"));
            }
            Step::Keep(job, count) => self.note(
                now,
                "user",
                format_args!("keeps {count} workers of {:?}", job.command),
            ),
            Step::Cancel(id) => self.note(now, "user", format_args!("cancels {id}")),
            Step::Set(setting) => self.note(now, "user", format_args!("sets {setting:?}")),
            Step::Fault(part, fault, length) => {
                self.note(now, part, format_args!("FAULT {fault:?} for {length:.3?}"))
            }
            Step::StrikeLeader(..) => {}
            Step::LoseTail(writes) => {
                self.note(
                    now,
                    "JetStream",
                    format_args!("FAULT the jobs stream loses {writes} writes"),
                );
            }
            Step::Forget => self.note(
                now,
                "JetStream",
                format_args!("FAULT forgets its job events"),
            ),
            Step::AgeOut => self.note(now, "JetStream", format_args!("forgets its node events")),
            Step::Outage {
                store,
                applies,
                length,
            } => {
                let how = if *applies { "mute" } else { "down" };
                self.note(
                    now,
                    "JetStream",
                    format_args!("FAULT {store:?} is {how} for {length:.3?}"),
                );
            }
        }
    }

    pub(super) fn received(&mut self, now: Duration, part: Part, message: &Message) {
        match message {
            _ if self.out.is_none() => {}
            Message::Orders(to) => {
                for order in to.frame.messages().map(order) {
                    let session = (to.session.0.0, to.session.1);
                    self.note(
                        now,
                        part,
                        format_args!("is told: {order}, in session {session:?}"),
                    );
                }
            }
            Message::Report(node, from) => {
                for report in from.frame.messages().map(report) {
                    self.note(now, part, format_args!("hears from {node}: {report}"));
                }
            }
            Message::Command(Command::Signal(attempt, signal)) => {
                self.note(now, part, format_args!("signals {attempt}: {signal:?}"));
            }
            Message::Command(Command::Serve(worker, job)) => {
                self.note(
                    now,
                    part,
                    format_args!("gives {} to {}", job.attempt, worker.tree()),
                );
            }
            Message::Command(Command::Dismiss(worker)) => {
                self.note(now, part, format_args!("dismisses {}", worker.tree()));
            }
            Message::Response(rpc, Err(_)) => {
                if let Request::Write { seq, .. } = rpc.request {
                    self.note(now, part, format_args!("gives up on a write of job {seq}"));
                }
            }
            _ => {}
        }
    }

    pub(super) fn deed(&mut self, now: Duration, part: Part, deed: &Deed) {
        match deed {
            Deed::Pipe(_, Message::Event(Event::Started(attempt))) => {
                self.note(now, part, format_args!("runs {attempt}"))
            }
            Deed::Pipe(_, Message::Event(Event::Exited(attempt, exit))) => {
                let (end, code) = (&exit.end, exit.exit_code);
                self.note(
                    now,
                    part,
                    format_args!("sees {attempt} end: {end:?}, exit code {code:?}"),
                );
            }
            Deed::Pipe(_, Message::Event(Event::Ready(worker))) => {
                self.note(now, part, format_args!("has {} ready", worker.tree()));
            }
            Deed::Pipe(_, Message::Event(Event::Reset)) => {
                self.note(now, part, format_args!("kills every job"))
            }
            Deed::Lead { epoch, .. } if self.epochs[part.0 as usize] != *epoch => {
                self.epochs[part.0 as usize] = *epoch;
                self.note(now, part, format_args!("leads, in epoch {epoch}"));
            }
            Deed::Took(call) => {
                let (id, tag) = (&call.job.id, Program::of(&call.job).tag);
                self.note(now, part, format_args!("takes {id:?} as call {tag:x}"));
            }
            Deed::Answer { ticket, reply, .. } => {
                let answer = match reply.as_ref().map(|job| &job.state) {
                    Ok(JobState::Finished(end)) => format!("{} {:?}", end.state, end.message),
                    other => format!("{other:?}"),
                };
                self.note(now, part, format_args!("answers call {ticket:x}: {answer}"));
            }
            Deed::Cancelled(_) => self.note(now, part, format_args!("confirms a cancellation")),
            _ => {}
        }
    }

    pub(super) fn served(
        &mut self,
        now: Duration,
        part: Part,
        request: &Request,
        response: &Response,
    ) {
        let what = match (request, response) {
            _ if self.out.is_none() => return,
            (Request::Write { seq, record, .. }, _) => {
                format!("writes job {seq} as {}: {response:?}", stage(record))
            }
            (Request::Publish(_, published, _), _) => {
                format!("publishes {}: {response:?}", event(published))
            }
            (Request::Ack { seq, .. }, _) => format!("acknowledges message {seq}"),
            (Request::Repair(repair, _), _) => format!("repairs the jobs stream: {repair:?}"),
            (Request::SaveCheckpoint(_, new), _) => format!("writes {new:?}: {response:?}"),
            (Request::AppendToLog(batch, entries), _) => format!("logs for {batch}: {entries:?}"),
            (Request::WriteEpoch(_), _) => format!("writes its epoch: {response:?}"),
            (_, Response::Purged(jobs)) => format!("purges {jobs:?}"),
            (Request::StoreNodeEvent(write), _) => {
                let event = &write.event;
                let change = match &event.change {
                    NodeChange::Joined(_) => "Joined".into(),
                    other => format!("{other:?}"),
                };
                format!(
                    "publishes {} {} {change}: {response:?}",
                    event.node, event.incarnation
                )
            }
            _ => return,
        };
        self.note(now, part, format_args!("{what}"));
    }
}

fn order(order: &Order) -> String {
    match order {
        Order::Start(assignment) => format!("start {}", assignment.attempt),
        Order::Stop(attempt, reason) => format!("stop {attempt} ({reason:?})"),
        Order::Recall(attempt) => format!("give back {attempt}"),
        Order::Release(attempt) => format!("release {attempt}"),
        Order::Keep(pool, count) => format!("keep {count} workers of pool {:x}", pool.0),
        Order::Sync => "list what you have".into(),
    }
}

fn report(report: &Report) -> String {
    match report {
        Report::Inventory(items) => {
            let items = items
                .iter()
                .map(|h| format!("{}{}", h.attempt, if h.ending { " (ending)" } else { "" }));
            format!("it has [{}]", items.collect::<Vec<_>>().join(", "))
        }
        Report::Started(attempt) => format!("{attempt} started"),
        Report::Ended(ended) => format!(
            "{} ended ({:?}, exit code {:?})",
            ended.attempt, ended.cause, ended.exit_code
        ),
        Report::Returned(attempt, reason) => format!("{attempt} is returned ({reason:?})"),
    }
}

fn stage(record: &Record) -> String {
    match (record.outcome(), record.assignment()) {
        (Some(outcome), _) => event(outcome),
        (None, Some((node, attempt))) => format!("attempt {attempt} on {node}"),
        (None, None) => "waiting".into(),
    }
}

pub(super) fn event(event: &JobEvent) -> String {
    let id = &event.id;
    match &event.change {
        JobChange::Finished(finished) => {
            let reason = finished
                .reason
                .map(|reason| format!(", {reason}"))
                .unwrap_or_default();
            format!("{id} {} (job {}{reason})", finished.state, finished.seq)
        }
        JobChange::Started(on) => format!("{id} started on {}, attempt {}", on.node, on.attempt),
        JobChange::Requeued(from) => format!(
            "{id} requeued from {}, attempt {}, {}",
            from.node, from.attempt, from.reason
        ),
        _ => format!(
            "{id} {} (job {})",
            event.event_type(),
            event.settles().unwrap_or_default()
        ),
    }
}

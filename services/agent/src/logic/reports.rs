//! What the agent tells others: heartbeats, load, and its end of the link to the distributor.

use std::time::Duration;

use plimsoll_flow::{End, Link, Moment};
use plimsoll_protocol::Output;
use plimsoll_wire::{
    AttemptUse, FromNode, Gauge, Heartbeat, InventoryItem, Load, Report, Session, ToNode,
    WIRE_VERSION,
};

use super::{Action, Agent, Command, attempt::Process, backlog::Backlog, lease};

const BEAT: Duration = Duration::from_millis(500);
/// Workers and the cache are described after so many beats even if nothing has happened, since a
/// frame can be lost.
const BEATS_PER_DESCRIPTION: u64 = 10;
/// How long a regular load message waits for a fresh sample.
const SAMPLE_WAIT: Duration = Duration::from_millis(200);

/// While short jobs follow each other out of the backlog, frames are this far apart. Each frame
/// then carries many results, which share their wake-ups and writes all the way to JetStream.
const GATHER: Duration = Duration::from_millis(40);
/// Seconds under which a job counts as short for that.
const SHORT: f64 = 0.02;

/// Rough sizes as JSON, for the link to batch by.
const SMALL_REPORT_BYTES: usize = 48;
const INVENTORY_ENTRY_BYTES: usize = 100;
const ENDED_BYTES: usize = 320;

fn json_bytes(output: &Output) -> usize {
    let escaped = |byte: &u8| match byte {
        b'\n' | b'\r' | b'\t' | b'"' | b'\\' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    match output.text() {
        Some(_) => output.data.iter().map(escaped).sum(),
        None => output.data.len().div_ceil(3) * 4,
    }
}

impl Agent {
    pub(super) fn on_orders(&mut self, now: Moment, orders: ToNode) {
        let session = self.link.as_ref().map(|(session, _)| *session);
        if orders.incarnation != self.incarnation || Some(orders.session) < session {
            return;
        }
        if Some(orders.session) > session {
            self.open(now, orders.session);
        }
        // An attempt whose lease has run out is killed or frozen, even if a later grant extends the lease.
        if self.lease.end().is_some_and(|end| end <= now) {
            self.enforce_deadlines(now);
        }
        if let Some(end) = orders.lease.and_then(|grant| self.lease.extend(now, grant)) {
            self.command(Command::Lease(end));
        }
        if let Some((_, link)) = &mut self.link {
            link.on_frame(now, orders.frame);
        }
        while let Some(order) = self.link.as_mut().and_then(|(_, link)| link.receive()) {
            self.on_order(now, order);
        }
        if orders.lease.is_some_and(|grant| lease::holds(grant, now)) {
            (orders.resume.into_iter()).for_each(|id| self.resume(now, id));
        }
    }

    fn open(&mut self, now: Moment, session: Session) {
        self.link = Some((session, Link::new(End::Node)));
        self.backlog = Backlog::default();
        self.lease.ask_soon();
        self.workers.want_description(true);
        (self.usage_due, self.cached_due) = (true, true);
        let running = self.running.iter_mut().map(|(id, attempt)| {
            attempt.class = None;
            InventoryItem {
                attempt: *id,
                number: attempt.number,
                age: attempt.age(now),
                started: attempt.started.is_some(),
                ending: attempt.is_stopping(),
            }
        });
        let ended = self.results.iter().map(|(id, kept)| InventoryItem {
            attempt: *id,
            number: kept.ended.number,
            age: kept.ended.measured.wall_seconds,
            started: kept.started,
            ending: true,
        });
        let inventory = running.chain(ended).collect();
        self.report(Report::Inventory(inventory));
        let results = self.results.values().map(|kept| kept.ended.clone());
        for ended in results.collect::<Vec<_>>() {
            self.report(Report::Ended(ended));
        }
    }

    pub(super) fn report(&mut self, report: Report) {
        let bytes = match &report {
            Report::Inventory(entries) => {
                SMALL_REPORT_BYTES + entries.len() * INVENTORY_ENTRY_BYTES
            }
            Report::Ended(e) => {
                // A name may be all control characters, which JSON spells out.
                let names = e.outputs.iter().map(|file| &file.name);
                let files = names
                    .chain(&e.empty_folders)
                    .map(|name| 40 + 6 * name.len());
                ENDED_BYTES + json_bytes(&e.stdout) + json_bytes(&e.stderr) + files.sum::<usize>()
            }
            Report::Started(_) | Report::Returned(..) => SMALL_REPORT_BYTES,
        };
        if let Some((_, link)) = &mut self.link {
            link.send(report, bytes);
        }
    }

    pub(super) fn heartbeat(&mut self, goodbye: bool) {
        self.beat += 1;
        self.actions.push_back(Action::Heartbeat(Heartbeat {
            troubles: Vec::new(),
            v: WIRE_VERSION,
            incarnation: self.incarnation.clone(),
            beat: self.beat,
            offer: self.offer.clone(),
            replaces: self.replaces.clone(),
            goodbye,
        }));
    }

    /// Queues whichever messages are due.
    pub(super) fn send_due(&mut self, now: Moment) {
        if self.next_beat <= now {
            self.next_beat = now + BEAT;
            self.heartbeat(false);
            self.load_due.get_or_insert(now + SAMPLE_WAIT);
            // A pause lapses unless it is repeated.
            self.usage_due |= self.paused().is_some();
            let is_time = self.beat.is_multiple_of(BEATS_PER_DESCRIPTION);
            self.workers.want_description(is_time);
            self.cached_due |= is_time;
        }
        if self.load_due.take_if(|due| *due <= now).is_some() {
            let ended = self.results.keys().copied();
            let attempts = self.running.keys().copied().chain(ended);
            let load = Load {
                v: WIRE_VERSION,
                incarnation: self.incarnation.clone(),
                attempts: attempts.chain(self.backlog.attempts()).collect(),
                usage: self.usage(now),
                gauge: self.gauge(),
                workers: self.workers.summary(),
                taken: self.units.taken(),
                gpus: self.gpus.fresh(now).to_vec(),
            };
            self.actions.push_back(Action::Load(load));
        }
        while let Some(message) = self.next_frame(now) {
            self.actions.push_back(Action::Report(message));
        }
    }

    pub(super) fn next_lease_ask(&self) -> Moment {
        let in_use = self.running.values().any(|attempt| attempt.exclusive);
        self.lease.next_ask(in_use)
    }

    /// Notes that an attempt has ended, having run for so many seconds. If someone waits for its
    /// result, that is `due` by some time.
    pub(super) fn note_end(&mut self, now: Moment, seconds: f64, due: Option<Moment>) {
        if seconds < SHORT {
            self.gather_until.get_or_insert(self.last_frame + GATHER);
        }
        if let Some(due) = due {
            self.gather_until = Some(self.gather_until.map_or(now, |until| until.min(due)));
        }
    }

    fn next_frame(&mut self, now: Moment) -> Option<FromNode> {
        let ask = self.next_lease_ask() <= now;
        // A node whose backlog is empty reports at once, to get more work.
        self.cached_due &= self.cached.is_some();
        let is_due = ask || self.usage_due || self.cached_due || self.workers.has_changed();
        let can_wait = self.backlog.len() > 0 && !is_due;
        self.gather_until.take_if(|at| *at <= now || !can_wait);
        if self.gather_until.is_some() {
            return None;
        }
        let (session, link) = self.link.as_mut()?;
        if is_due {
            link.poke();
        }
        let frame = link.poll_frame(now)?;
        self.last_frame = now;
        Some(FromNode {
            v: WIRE_VERSION,
            frame,
            session: *session,
            level: self.offer.level,
            incarnation: self.incarnation.clone(),
            gauge: self.gauge(),
            usage: std::mem::take(&mut self.usage_due).then(|| self.usage(now)),
            lease_asked: ask.then(|| self.lease.ask(now)),
            pools: self.workers.describe(now),
            cached: (std::mem::take(&mut self.cached_due).then(|| self.cached.clone())).flatten(),
            lapsed: if ask { self.lapsed() } else { Vec::new() },
        })
    }

    fn usage(&self, now: Moment) -> Vec<AttemptUse> {
        // What a setup uses says nothing about the job's kind.
        let attempts = (self.running.iter()).filter(|(_, a)| a.runs_in != Process::NoBundle);
        attempts.filter_map(|(id, a)| a.usage(now, *id)).collect()
    }

    fn gauge(&mut self) -> Gauge {
        self.serial += 1;
        let ordinary = self.running.values().filter(|attempt| !attempt.urgent);
        let waiting: f64 = ordinary.map(|attempt| attempt.waiting_cpus()).sum();
        // What jobs take beyond a budget would have had to wait on a node of that size.
        let borrowed = (self.busy_cpus - self.total.cpus).max(0.0);
        Gauge {
            serial: self.serial,
            total: self.total,
            used: self.used(),
            foreign: self.foreign,
            // Urgent jobs are placed on top of the others, so what they cause is no overload.
            cpu_waiting: (waiting + borrowed - self.giving_way.urgent_cpus).max(0.0),
            paused: self.paused(),
            leaving: self.leaving.is_some(),
            running: self.running.len() as u32,
            backlog: self.backlog.len() as u32,
            starts: self.starts,
        }
    }
}

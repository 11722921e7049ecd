//! The link to each node: sessions, orders out, reports in. No link ever waits for another.

use std::{collections::BTreeSet, mem, sync::Arc, time::Duration};

use plimsoll_flow::{End, Link, Signal};
use plimsoll_protocol::{Command, NodeName};
use plimsoll_wire::{
    Assignment, AttemptId, AttemptUse, FromNode, Gauge, InventoryItem, Launch, LeaseGrant, Order,
    Report, Resources, ReturnReason, Session, ToNode, WIRE_VERSION,
};

use super::{Nodes, Phase, Sync, Tenant};
use crate::logic::{Action, Distributor, jobs::Wish};

/// How long a node may hold a job that it cannot start, beyond a few round trips.
const PATIENCE: Duration = Duration::from_millis(500);
/// How long a node is left alone after it found no room for a job.
const FULL_FOR: Duration = Duration::from_millis(200);
/// The JSON of an order, apart from the job's own fields.
const ORDER_BYTES: usize = 40;
const START_BYTES: usize = 300;

impl Nodes {
    pub(in crate::logic) fn order(&mut self, name: &NodeName, session: Session, order: Order) {
        let Some(node) = self.in_session(name, session) else {
            return;
        };
        let bytes = match &order {
            Order::Start(assignment) => START_BYTES + launch_bytes(&assignment.launch),
            _ => ORDER_BYTES,
        };
        node.link.send(order, bytes);
        self.touched.insert(name.clone());
    }

    pub(super) fn resync(&mut self, name: &NodeName) {
        if let Some(node) = self.changing(name) {
            node.sync = Sync::Due;
            self.touched.insert(name.clone());
        }
    }

    pub(in crate::logic) fn recall(&mut self, name: &NodeName, attempt: AttemptId) {
        let Some(node) = self.present.get_mut(name) else {
            return;
        };
        if let Some(tenant) = node
            .tenants
            .get_mut(attempt)
            .filter(|t| t.phase == Phase::Sent)
        {
            tenant.phase = Phase::Recalled;
            let session = node.session;
            self.order(name, session, Order::Recall(attempt));
        }
    }
}

/// The size of a job's fields as JSON, at most.
fn launch_bytes(launch: &Launch) -> usize {
    let escaped = |byte: u8| match byte {
        0..b' ' => 6,
        b'"' | b'\\' => 2,
        _ => 1,
    };
    let words = match &launch.command {
        Command::Argv(words) => words.as_slice(),
        Command::Shell(line) => std::slice::from_ref(line),
    };
    let texts = words
        .iter()
        .chain(launch.env.iter().flat_map(|(k, v)| [k, v]))
        .chain(launch.inputs.iter().flat_map(|(k, v)| [k, v]))
        .chain(&launch.outputs)
        .chain(&launch.stdin_file)
        .chain(&launch.cwd);
    texts
        .map(|text| 3 + text.bytes().map(escaped).sum::<usize>())
        .sum::<usize>()
        + 2 * launch.stdin.0.len()
}

impl Distributor {
    /// From a placement to the node's answer: the write, and the link there and back.
    pub(in crate::logic) fn round_trip(&self, node: &super::Node) -> Duration {
        node.link.round_trip() + self.store.write_time
    }

    pub(in crate::logic) fn send_start(
        &mut self,
        name: &NodeName,
        session: Session,
        attempt: AttemptId,
    ) {
        let seq = attempt.job();
        let Some(node) = self
            .nodes
            .present
            .get(name)
            .filter(|n| n.session == session)
        else {
            return;
        };
        let Some(tenant) = node.tenants.get(attempt) else {
            return;
        };
        let job = self
            .jobs
            .get(seq)
            .zip(self.jobs.open(seq))
            .zip(self.holder_of(attempt));
        let wanted = job.zip(tenant.lane).filter(|_| !tenant.stopping);
        let Some((((job, open), holder), lane)) = wanted else {
            // It was cancelled, or an earlier attempt came back, while this was being written.
            self.nodes.remove_tenant(name, attempt);
            return self.take_back(attempt);
        };
        let spec = &open.job;
        let assignment = Assignment {
            attempt,
            id: job.id(seq),
            number: holder.number,
            launch: Launch {
                command: spec.command.clone(),
                env: spec.env.clone(),
                cwd: spec.cwd.clone(),
                stdin: spec.stdin.clone(),
                stdin_file: spec.stdin_file.clone(),
                inputs: spec.inputs.clone(),
                outputs: spec.outputs.clone(),
                max_log_bytes: Some(self.settings.max_log_bytes)
                    .filter(|limit| *limit != plimsoll_wire::depot::MAX_LOG_BYTES),
                timeout: spec.timeout,
                exclusive: spec.is_exclusive(),
            },
            estimate: self.forecast(lane, node).demand.estimate(),
            class: lane,
            slots: node.tenants.slots.get(&lane).copied().unwrap_or(1),
            patience: (PATIENCE + 4 * self.round_trip(node)).into(),
        };
        if let Some(tenant) = self
            .nodes
            .present
            .get_mut(name)
            .and_then(|n| n.tenants.get_mut(attempt))
        {
            (tenant.phase, tenant.since) = (Phase::Sent, self.now);
        }
        self.nodes
            .order(name, session, Order::Start(Arc::new(assignment)));
    }

    pub(in crate::logic) fn on_frame(&mut self, name: &NodeName, frame: FromNode) {
        let FromNode {
            incarnation,
            session,
            frame,
            gauge,
            usage,
            lease_asked,
            ..
        } = frame;
        let current = |n: &&mut super::Node| n.incarnation == incarnation && n.session == session;
        let Some(node) = self.nodes.present.get_mut(name).filter(current) else {
            return;
        };
        node.link.on_frame(self.now, frame);
        node.silent_since = None;
        self.nodes.intake.serve(self.now, name, &mut node.link);
        self.nodes.touched.insert(name.clone());
        self.nodes.changed.insert(name.clone());

        while let Some(report) = self
            .nodes
            .in_session(name, session)
            .and_then(|n| n.link.receive())
        {
            self.on_report(name, session, report, gauge.serial);
        }
        self.on_figures(name, gauge, usage.as_deref());

        // Until its inventory is in, the node may hold an exclusive attempt that must not go on.
        let node = self
            .nodes
            .present
            .get_mut(name)
            .filter(|node| node.sync == Sync::Done);
        if let (Some(asked), Some(node)) = (lease_asked, node) {
            node.grant = Some(LeaseGrant {
                asked,
                length: self.settings.exclusive_lease,
            });
            node.link.poke();
            let standing = self.nodes.standing.entry(name.clone()).or_default();
            (standing.granted, standing.unlisted) = (self.now, 0);
        }
    }

    fn on_report(&mut self, name: &NodeName, session: Session, report: Report, serial: u64) {
        let Some(node) = self.nodes.present.get_mut(name) else {
            return;
        };
        match report {
            Report::Inventory(held) => self.on_inventory(name, session, held),
            Report::Started(attempt) => {
                if let Some(tenant) = node
                    .tenants
                    .get_mut(attempt)
                    .filter(|t| t.phase != Phase::Running)
                {
                    (tenant.phase, tenant.since) = (Phase::Running, self.now);
                    self.on_started(attempt, false);
                }
            }
            Report::Ended(ended) => {
                // A node's word counts only for attempts that it was given, or has listed.
                let Some(tenant) = node.tenants.remove(ended.attempt) else {
                    return self
                        .nodes
                        .order(name, session, Order::Release(ended.attempt));
                };
                if tenant.stopping {
                    node.evicted_serial = serial;
                }
                if let Some(class) = tenant.lane.and_then(|lane| self.queue.key(lane)) {
                    self.kinds.learn_growth(&class.kind, tenant.growth, &ended);
                }
                self.wish(
                    ended.attempt.job(),
                    Wish::Ended(name.clone(), session, ended),
                );
            }
            Report::Returned(attempt, reason) => {
                if matches!(reason, ReturnReason::NoRoom | ReturnReason::Leaving) {
                    node.full_until = self.now + FULL_FOR;
                }
                if node.tenants.remove(attempt).is_some() {
                    self.take_back(attempt);
                }
            }
        }
    }

    fn on_inventory(&mut self, name: &NodeName, session: Session, inventory: Vec<InventoryItem>) {
        let Some(node) = self.nodes.present.get_mut(name) else {
            return;
        };
        if node.sync == Sync::AwaitingInventory {
            node.sync = Sync::Done;
        }
        let listed: BTreeSet<AttemptId> = inventory.iter().map(|held| held.attempt).collect();
        let missing = node.tenants.select(|attempt, _| !listed.contains(&attempt));
        let missing: Vec<_> = missing
            .into_iter()
            .filter_map(|a| Some((a, node.tenants.remove(a)?)))
            .collect();
        for held in &inventory {
            let known = node.tenants.remove(held.attempt);
            let announced = known
                .as_ref()
                .is_some_and(|t| t.phase == Phase::Running && !t.adopted);
            let mut tenant = known.unwrap_or_else(|| Tenant::new(None, Phase::Sent, self.now));
            tenant.phase = if held.started {
                Phase::Running
            } else {
                Phase::Sent
            };
            tenant.adopted = !announced;
            tenant.stopping = held.ending;
            node.tenants.insert(held.attempt, tenant);
        }
        for (attempt, tenant) in missing {
            self.give_up_on(attempt, tenant.phase == Phase::Running, false);
        }
        for held in inventory {
            self.wish(held.attempt.job(), Wish::Held(name.clone(), session, held));
        }
        self.enforce_drain(name);
    }

    /// Takes in a node's figures, from its ack or from the roster, if they are the freshest.
    pub(super) fn on_figures(
        &mut self,
        name: &NodeName,
        gauge: Gauge,
        usage: Option<&[AttemptUse]>,
    ) {
        let write_time = self.store.write_time;
        let Some(node) = self.nodes.changing(name) else {
            return;
        };
        let usage = usage.filter(|_| gauge.serial > node.usage_serial);
        for used in usage.into_iter().flatten() {
            node.usage_serial = gauge.serial;
            let Some(tenant) = node.tenants.get_mut(used.attempt) else {
                continue;
            };
            tenant.usage = Some(*used);
            tenant.growth.observe(used);
            if let Some(class) = tenant
                .lane
                .filter(|_| !tenant.stopping)
                .and_then(|l| self.queue.key(l))
            {
                self.kinds.glimpse(&class.kind, used);
            }
        }
        if gauge.serial > node.gauge.serial {
            let share = Resources::SPACE
                .into_iter()
                .map(|r| gauge.share(r))
                .fold(0.0, f64::max);
            let pressure = share / node.offer.watermarks.mark;
            let signal = Signal {
                serial: gauge.serial,
                backlog: gauge.backlog,
                starts: gauge.starts,
                pressure,
            };
            node.window
                .observe(self.now, signal, node.link.round_trip() + write_time);
            (node.gauge, node.gauge_at) = (gauge, self.now);
        }
        if usage.is_some() {
            self.relieve(name);
        }
    }

    pub(in crate::logic) fn run_node_timers(&mut self) {
        let Nodes {
            present,
            timers,
            touched,
            changed,
            intake,
            ..
        } = &mut self.nodes;
        while timers.first().is_some_and(|(at, _)| *at <= self.now) {
            let Some((_, name)) = timers.pop_first() else {
                break;
            };
            if let Some(node) = present.get_mut(&name) {
                node.timer = None;
                changed.insert(name.clone());
                touched.insert(name);
            }
        }
        while let Some(name) = intake.poll(self.now) {
            match present.get_mut(&name) {
                Some(node) => intake.serve(self.now, &name, &mut node.link),
                None => intake.remove(&name),
            }
            touched.insert(name);
        }
    }

    pub(in crate::logic) fn send_frames(&mut self) {
        let Nodes {
            present,
            timers,
            touched,
            intake,
            sessions,
            ..
        } = &mut self.nodes;
        for name in mem::take(touched) {
            let Some(node) = present.get_mut(&name) else {
                continue;
            };
            if node.sync == Sync::Due {
                *sessions += 1;
                node.session = Session(self.epoch, *sessions);
                node.sync = Sync::AwaitingInventory;
                node.grant = None;
                node.link = Link::new(End::Distributor);
                node.link.send(Order::Sync, ORDER_BYTES);
                intake.remove(&name);
            }
            let resent = node.link.retransmissions();
            while let Some(frame) = node.link.poll_frame(self.now) {
                let (incarnation, session) = (node.incarnation.clone(), node.session);
                let frame = ToNode {
                    v: WIRE_VERSION,
                    incarnation,
                    session,
                    frame,
                    lease: node.grant.take(),
                };
                self.actions.push_back(Action::Send {
                    node: name.clone(),
                    frame,
                });
            }
            self.counters.retransmissions += node.link.retransmissions() - resent;
            if node.link.unacknowledged() > 0 {
                node.silent_since.get_or_insert(self.now);
            }
            let reopens = Some(node.full_until).filter(|at| *at > self.now);
            let timer = node.link.next_timeout().into_iter().chain(reopens).min();
            if timer != node.timer {
                if let Some(old) = mem::replace(&mut node.timer, timer) {
                    timers.remove(&(old, name.clone()));
                }
                timers.extend(timer.map(|at| (at, name)));
            }
        }
    }
}

//! Node overloaded: stop the youngest jobs, and no more than it takes.

use plimsoll_protocol::{Incarnation, NodeName, Resource};
use plimsoll_wire::{AttemptId, Consumer, Order, StopReason, victims};

use super::Node;
use crate::logic::{Distributor, placement::cpu_limit};

impl Distributor {
    pub(super) fn set_overloaded(
        &mut self,
        name: &NodeName,
        incarnation: &Incarnation,
        seq: u64,
        resource: Resource,
        overloaded: bool,
    ) {
        let current =
            |node: &&mut Node| node.incarnation == *incarnation && seq > node.overload_seq;
        let Some(node) = self.nodes.changing(name).filter(current) else {
            return;
        };
        node.overload_seq = seq;
        if overloaded {
            node.overloaded.insert(resource);
            self.relieve(name);
        } else {
            node.overloaded.remove(&resource);
        }
    }

    /// Evicts from an overloaded node, unless an earlier eviction has yet to show in its figures.
    pub(super) fn relieve(&mut self, name: &NodeName) {
        let Some(node) = self
            .nodes
            .present
            .get(name)
            .filter(|n| !n.overloaded.is_empty())
        else {
            return;
        };
        let freeing = node
            .tenants
            .iter()
            .any(|(_, t)| t.stopping && t.usage.is_some());
        if freeing || node.usage_serial <= node.evicted_serial {
            return;
        }
        // Memory first: it is the one that cannot wait.
        for resource in [Resource::Memory, Resource::Disk, Resource::Cpu] {
            let chosen = match node.overloaded.contains(&resource) {
                true => self.to_evict(name, node, resource),
                false => continue,
            };
            if !chosen.is_empty() {
                return self.stop_attempts(name, chosen, StopReason::Evicted(resource));
            }
        }
    }

    fn to_evict(&self, name: &NodeName, node: &Node, resource: Resource) -> Vec<AttemptId> {
        let measured = node.tenants.iter().filter_map(|(_, tenant)| tenant.usage);
        let consumers: Vec<Consumer> = measured
            .map(|used| Consumer {
                attempt: used.attempt,
                age: used.age,
                amount: used.now.get(resource),
            })
            .collect();
        // Added up from the attempts that are still there, since the gauge may count one that is gone.
        let used =
            node.gauge.foreign.get(resource) + consumers.iter().map(|h| h.amount).sum::<f64>();
        let total = node.gauge.total.get(resource);
        let limit = match resource {
            Resource::Cpu => cpu_limit(total),
            _ => node.offer.watermarks.pause * total,
        };
        let mut chosen = victims(&consumers, used - limit);
        if resource == Resource::Cpu {
            // A slow job is better than a stopped one. Each move takes up room, so one at a time.
            chosen.retain(|attempt| self.has_room_elsewhere(name, node, *attempt));
            chosen.truncate(1);
        }
        chosen
    }

    pub(super) fn stop_attempts(
        &mut self,
        name: &NodeName,
        attempts: Vec<AttemptId>,
        reason: StopReason,
    ) {
        for attempt in attempts {
            if let Some(session) = self.nodes.mark_stopping(name, attempt) {
                self.nodes
                    .order(name, session, Order::Stop(attempt, reason));
            }
        }
    }
}

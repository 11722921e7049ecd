//! Drains, caps, pools, owners' limits and batches' rules, which take effect once they are stored.

use plimsoll_wire::Seq;

use super::{batches, nodes};
use crate::logic::{Action, Distributor, Failed, Setting, model::Capped};

pub(crate) fn on_saved(d: &mut Distributor, result: Result<(), Failed>) {
    let Some((setting, ticket)) = d.journal.settings_mut().pop(&mut d.actions) else {
        return;
    };
    if result.is_ok() {
        apply(d, setting);
    }
    d.actions
        .extend(ticket.map(|ticket| Action::Done { ticket, result }));
}

pub(super) fn apply(d: &mut Distributor, setting: Setting) {
    match setting {
        Setting::Drain(name, drain) => {
            d.cluster.set_drain(&name, drain);
            nodes::restricted(d, &name);
        }
        Setting::Forget(name) => d.cluster.forget_drain(&name),
        Setting::Owner(name, limits) => d.scheduler.set_limits(&name, limits),
        Setting::Pool(resource, total) => {
            d.cluster.set_pool(resource, total);
            d.scheduler.on_pools_changed();
        }
        Setting::Cap(kind, max_running) => {
            let of_kind = |seq: &Seq| {
                let key = d.jobs.class(*seq).and_then(|c| d.scheduler.queue().key(c));
                key.is_some_and(|key| key.kind.is(&kind))
            };
            let placed = placed(d).filter(of_kind).collect();
            d.scheduler
                .set_cap(Capped::Kind(kind.into()), max_running, placed);
        }
        Setting::Batch(rules) => batches::set_rules(d, rules),
        Setting::ForgetBatch(name) => batches::forget_rules(d, name),
    }
}

/// The jobs that a new cap has to count.
pub(super) fn placed(d: &Distributor) -> impl Iterator<Item = Seq> {
    let allocated = d.scheduler.allocations().map(|(attempt, _)| attempt.job());
    allocated.chain(d.jobs.orphans())
}

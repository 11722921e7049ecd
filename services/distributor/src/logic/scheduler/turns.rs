//! Between the owners' accounts and the queue: whose turn it is.

use plimsoll_flow::Moment;
use plimsoll_wire::{ClassId, Seq};

use super::{
    Facts, Scheduler,
    queue::Queue,
    rank::Rank,
    shares::{Gate, OwnerId, Shares, Stake, Standing},
};
use crate::logic::model::{ClassKey, Consumption, Forecast};

/// A job of an unknown kind counts for this many seconds until it has run longer.
const UNKNOWN_SECONDS: f64 = 1.0;

fn standing(shares: &Shares, queue: &Queue, owner: OwnerId) -> Standing {
    shares.standing(owner, queue.is_pressing(owner))
}

pub(super) fn rank_of(
    Scheduler { shares, queue, .. }: &Scheduler,
    key: &ClassKey,
    seq: Seq,
) -> Rank {
    let owner = shares.owner(seq).expect("a job in a class has an owner");
    let ranked_by = (queue.standing(owner)).unwrap_or_else(|| standing(shares, queue, owner));
    queue.rank_of(key, owner, ranked_by, seq)
}

/// Between passes, ranks anew the owners whose standing has changed.
pub(super) fn catch_up(Scheduler { shares, queue, .. }: &mut Scheduler, now: Moment) {
    for owner in shares.take_changed() {
        shares.keep_time(now, owner, queue.others_wait(owner));
        if queue.standing(owner).is_some() {
            let standing = standing(shares, queue, owner);
            // Nothing marks an owner when the others stop waiting.
            if !queue.set_standing(now, owner, standing) || standing.gate == Gate::Ordinary {
                shares.mark_changed(owner);
            }
        }
    }
}

/// Counts a job that a pass has placed. Its owner can only fall behind, since a pass never goes back.
pub(super) fn count_placed(scheduler: &mut Scheduler, now: Moment, rank: Rank, stake: Stake) {
    let Scheduler { shares, queue, .. } = scheduler;
    shares.set_stake(rank.seq, Some(stake));
    if let Some(before) = queue.standing(rank.owner) {
        let mut after = standing(shares, queue, rank.owner);
        (after.turn, after.gate) = (after.turn.max(before.turn), after.gate.max(before.gate));
        queue.set_standing(now, rank.owner, after);
    }
}

/// Moves back a job that has come up although its owner's gate has narrowed. Returns whether it did.
pub(super) fn send_back(
    Scheduler { shares, queue, .. }: &mut Scheduler,
    class: ClassId,
    rank: Rank,
) -> bool {
    let gate = standing(shares, queue, rank.owner).gate;
    let is_barred = gate == Gate::Shut || gate == Gate::Ordinary && rank.is_urgent();
    if is_barred {
        queue.narrow(class, rank.owner, gate);
        shares.mark_changed(rank.owner);
    }
    is_barred
}

pub(super) fn stake(key: &ClassKey, job: &Forecast, has_slot: bool) -> Stake {
    let memory = job.demand[plimsoll_protocol::Resource::Memory].mean;
    Stake {
        rate: Consumption::of_job(job.demand.cpus(), memory, key.constraints.gpus()),
        seconds: job.seconds.unwrap_or(UNKNOWN_SECONDS),
        has_slot,
        is_urgent: key.urgent,
    }
}

/// Counts each running job as what it has turned out to use, and lets so many seconds pass.
pub(super) fn review(scheduler: &mut Scheduler, facts: &impl Facts, seconds: f64) {
    let Scheduler {
        shares,
        queue,
        nodes,
        ..
    } = scheduler;
    let mut cluster = Consumption::default();
    for (name, node) in nodes.iter() {
        let machine = facts.machine(name);
        cluster = cluster + Consumption::of_node(machine);
        for (attempt, one) in node.iter().filter(|(_, one)| one.usage.is_some()) {
            let key = one.class.and_then(|class| queue.key(class));
            let Some((key, before)) = key.zip(shares.stake(attempt.job())) else {
                continue;
            };
            let mut job = facts.forecast(key, machine);
            job.demand = one.charge(&job, machine);
            job.seconds = Some(before.seconds.max(one.measured_age()));
            shares.set_stake(attempt.job(), Some(stake(key, &job, true)));
        }
    }
    shares.review(cluster, seconds);
}

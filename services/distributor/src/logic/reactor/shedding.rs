//! Refuses the calls that cannot be answered by their deadline, so that the others can.

use plimsoll_protocol::api::{ApiError, ErrorCode};
use plimsoll_wire::{ClassId, Seq, is_call};

use super::{attempts, placing};
use crate::logic::{Action, Distributor, jobs::Caller};

/// A call is to start this many times its length before its deadline, or by half of it.
const RESERVE: f64 = 2.0;

/// Has a call's line looked at, since it has joined or left it.
pub(super) fn stir(d: &mut Distributor, seq: Seq) {
    if let Some(class) = is_call(seq).then(|| d.jobs.class(seq)).flatten() {
        d.jobs.calls_mut().stir(class);
    }
}

/// It follows a pass, since until then nobody knows how many of a burst can run at once.
pub(crate) fn shed_load(d: &mut Distributor) {
    while let Some(class) = d.jobs.calls_mut().pop_stirred() {
        let queue = d.scheduler.queue();
        let is_line = queue.waiting_in(class) > 1;
        let key = queue.key(class).filter(|key| is_line && !key.is_primer());
        if let Some(seconds) = key.and_then(|key| d.estimator.seconds(key)) {
            refuse_late(d, class, seconds);
            refuse_hopeless(d, class, seconds);
        }
    }
}

/// When a line moves more slowly than was expected, each call would get its turn just in time to be
/// stopped, and none would be answered.
fn refuse_late(d: &mut Distributor, class: ClassId, seconds: f64) {
    while let Some(seq) = d.scheduler.queue().first_of_several_calls(class)
        && may_refuse(d, seq)
        && may_wait(d, seq, seconds) < 0.0
    {
        refuse(d, seq, "its turn has come too close to its deadline");
    }
}

/// Judges each call once, as soon as the pace of its line is known.
fn refuse_hopeless(d: &mut Distributor, class: ClassId, seconds: f64) {
    if d.scheduler.queue().placed_of(class) == 0 {
        return;
    }
    let new = d.scheduler.take_new_calls(class);
    let (mut ahead, mut slots) = (d.scheduler.queue().waiting_in(class) - new.len(), None);
    for seq in new {
        let before = ahead.min(d.scheduler.most_ahead(class, seq).unwrap_or(ahead));
        let (mut wait, limit) = (seconds * before as f64, may_wait(d, seq, seconds).max(0.0));
        // Counting the slots visits every node, so it is done only if one would be too few.
        if wait > limit {
            wait /= f64::from(*slots.get_or_insert_with(|| d.scheduler.slots_of(class).max(1)));
        }
        if wait > limit && may_refuse(d, seq) {
            let why = format!(
                "the {before} calls ahead of it would take {wait:.1} s, too long for its deadline"
            );
            refuse(d, seq, &why);
        } else {
            ahead += 1;
        }
    }
}

/// A refusal tells the caller that nothing has run.
fn may_refuse(d: &Distributor, seq: Seq) -> bool {
    attempts::body(d, seq).assignments == 0
}

/// For how many more seconds a call of this length can wait for its start.
fn may_wait(d: &Distributor, seq: Seq, seconds: f64) -> f64 {
    let (limit, end) = (attempts::body(d, seq).job.deadline)
        .zip(d.jobs.deadline(seq))
        .expect("a call has a deadline");
    end.since(d.now).as_secs_f64() - (RESERVE * seconds).min(limit.0.as_secs_f64() / 2.0)
}

fn refuse(d: &mut Distributor, seq: Seq, why: &str) {
    placing::untrack(d, seq);
    if let Some(Caller::Client(ticket, _)) = d.jobs.close_call(seq) {
        let reply = Err(busy(why));
        d.actions.push_back(Action::Answer { ticket, reply });
    }
}

pub(super) fn busy(why: &str) -> ApiError {
    let mut error = ApiError::new(ErrorCode::Unavailable, format!("{why}: ask again later"));
    error.busy = true;
    error
}

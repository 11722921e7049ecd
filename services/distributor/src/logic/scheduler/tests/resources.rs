//! Counted resources, on nodes and in pools; and nodes that are not for every job.

use super::*;
use crate::logic::model::Unsuitable;

fn holding(resource: &str, count: u32, mut job: ClassKey) -> ClassKey {
    job.constraints.resources.insert(resource.into(), count);
    job
}

impl Fixture {
    fn offer(&mut self, node: &str, resource: &str, count: u32) {
        (self.node(node).offer.resources).insert(resource.into(), count);
    }

    fn pool(&mut self, resource: &str, total: u32) {
        self.facts.pools.insert(resource.into(), total);
        self.scheduler.on_pools_changed();
    }
}

#[test]
fn a_node_runs_no_more_than_it_has_units_for_and_others_use_the_rest_of_it() {
    let mut f = Fixture::with_nodes(&[("cpu", 1), ("gpu", 9)]);
    f.offer("gpu", "gpu", 2);
    f.submit(3, holding("gpu", 1, job("x", 1)));
    f.submit(1, holding("gpu", 3, job("x", 1)));
    f.submit(1, job("y", 2));
    assert_eq!(f.place(), "1@gpu 2@gpu 5@gpu");
    assert_eq!(f.refusal(3, "gpu"), Refusal::Counted);
    assert!(
        f.why(4)
            .to_string()
            .contains("no suitable node offers gpu=3")
    );
    f.end(1);
    assert_eq!(f.place(), "3@gpu");
}

#[test]
fn a_job_of_many_units_is_not_passed_for_ever_by_jobs_of_one() {
    let mut f = Fixture::with_nodes(&[("a", 100)]);
    f.offer("a", "gpu", 2);
    let one = || holding("gpu", 1, job("x", 1));
    f.submit(1, one());
    f.submit(1, holding("gpu", 2, job("x", 1)));
    f.submit(5, one());
    assert_eq!(f.place(), "1@a 3@a");
    f.wait(4000);
    f.end(1);
    assert_eq!(f.place(), "");
    f.end(3);
    assert_eq!(f.place(), "2@a");
}

#[test]
fn kinds_share_a_pool_in_their_order_and_one_that_can_never_fit_holds_up_none() {
    let mut f = Fixture::with_nodes(&[("a", 100)]);
    for (kind, count) in [("x", 2), ("huge", 4), ("y", 3)] {
        f.submit(1, holding("licence", count, job(kind, 1)));
    }
    assert_eq!(f.place(), "", "there is no pool yet");
    f.pool("licence", 3);
    assert_eq!(f.place(), "1@a");
    f.submit(1, holding("licence", 1, job("z", 1)));
    assert_eq!(f.place(), "", "it would keep the larger job waiting");
    assert_eq!(f.why(3), Waiting::Pool("licence".into(), 3, 2));
    assert_eq!(f.why(2), Waiting::PoolTooSmall("licence".into(), 3));
    f.end(1);
    assert_eq!(f.place(), "3@a");
    f.end(3);
    assert_eq!(f.place(), "4@a");
}

#[test]
fn a_pool_gets_back_what_a_job_held_only_once_its_attempt_is_gone() {
    let mut f = Fixture::with_nodes(&[("a", 100)]);
    f.pool("licence", 1);
    f.submit(2, holding("licence", 1, job("x", 1)));
    assert_eq!(f.place(), "1@a");
    f.scheduler.supersede(&name("a"), attempt(1));
    f.placed.remove(&1);
    f.end(1);
    assert_eq!(f.place(), "");
    f.scheduler.release(&name("a"), attempt(1));
    assert_eq!(f.place(), "2@a");
}

#[test]
fn a_pool_of_gpus_only_limits_those_of_the_nodes() {
    let mut f = Fixture::with_nodes(&[("cpu", 100), ("gpu", 9)]);
    f.offer("gpu", "gpu", 4);
    f.pool("gpu", 2);
    f.submit(3, holding("gpu", 1, job("x", 1)));
    assert_eq!(f.place(), "1@gpu 2@gpu");
}

#[test]
fn a_reserved_node_takes_only_jobs_that_ask_for_it_and_another_only_those_of_logins() {
    let mut f = Fixture::with_nodes(&[("a", 9), ("b", 9)]);
    f.offer("a", "gpu", 1);
    f.node("a").add_gpu();
    f.node("a").offer.reserved = vec!["gpu".into()];
    f.node("b").offer.logins_only = true;
    f.submit(1, job("x", 1));
    f.submit(1, on_gpu(job("x", 1)));
    f.submit(1, holding("gpu", 1, job("x", 1)));
    f.submit(
        1,
        job_with("x", |body| body.owner.proof = plimsoll_wire::Proof::User),
    );
    assert_eq!(f.place(), "2@a 3@a 4@b");
    assert_eq!(f.refusal(1, "a"), Refusal::Unsuitable(Unsuitable::Reserved));
    assert_eq!(f.refusal(1, "b"), Refusal::Unsuitable(Unsuitable::NoLogin));
}

//! Jobs go where their bytes are, as long as there is room.

use plimsoll_wire::Cached;

use super::*;

#[test]
fn the_node_with_most_of_a_jobs_bytes_beats_any_number_of_emptier_ones_until_it_is_full() {
    let mut f = Fixture::with_nodes(&[("most", 8)]);
    f.submit(1, job("x", 3));
    f.place();
    (0..20).for_each(|n| _ = f.add_node(&format!("empty{n}"), 8));
    let (large, small) = (Cached(SourceId(1), GB), Cached(SourceId(2), 1));
    f.facts.sources = vec![small.0, large.0];
    f.scheduler.on_cached(&name("most"), vec![large]);
    f.scheduler.on_cached(&name("empty1"), vec![small]);
    f.submit(2, job("x", 3));
    assert_eq!(f.place(), "2@most 3@empty1");
}

#[test]
fn what_a_node_no_longer_lists_draws_no_job() {
    let mut f = Fixture::with_nodes(&[("a", 8), ("b", 8)]);
    f.facts.sources = vec![SourceId(1)];
    (f.scheduler).on_cached(&name("b"), vec![Cached(SourceId(1), GB)]);
    f.submit(1, job("x", 1));
    assert_eq!(f.place(), "1@b");
    f.scheduler.on_cached(&name("b"), Vec::new());
    f.submit(1, job("x", 1));
    assert_eq!(f.place(), "2@a");
}

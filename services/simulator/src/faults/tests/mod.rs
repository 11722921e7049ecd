//! Seeded runs, and scripted stories about the distributor.

mod bystanders;
mod congestion;
mod distributor;
mod resting;
mod script;
mod serving;

use super::simulate_all;

#[test]
fn three_hundred_seeds_keep_every_invariant() {
    let summary = simulate_all(1, 300);
    assert_eq!(summary.failures, []);
    for (fault, count) in summary.tally.faults() {
        assert!(count > 0, "no {fault}");
    }
    assert!(summary.tally.late_writes > 0);
    assert!(summary.tally.settings > 0);
    assert!(summary.tally.calls > 0 && summary.tally.workers > 0);
    assert!(summary.tally.setups > 0);
}

/// Each shows a fault that the first 300 do not. A change to the plans makes them ordinary.
#[test]
fn rare_seeds_keep_every_invariant() {
    for seed in [
        489, 1504, 2556, 9612, 13580, 17247, 20213, 24402, 32354, 33014, 42988, 42997, 43799,
        63527, 66441, 81476, 84630, 93038, 96655,
    ] {
        assert_eq!(simulate_all(seed, 1).failures, []);
    }
}

#[test]
fn a_seed_always_gives_the_same_digest() {
    assert_eq!(simulate_all(7, 5), simulate_all(7, 5));
    assert_ne!(simulate_all(7, 1).digest, simulate_all(8, 1).digest);
}

//! Long jobs: grace, checkpoints, and jobs that must not move.

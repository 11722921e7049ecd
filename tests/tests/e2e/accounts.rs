//! Jobs that run as their owner's account.

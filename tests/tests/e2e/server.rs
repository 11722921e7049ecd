//! `plimsoll server`, and those who join it.

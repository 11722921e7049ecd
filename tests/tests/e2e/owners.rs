//! Owners: fair shares, limits and usage.

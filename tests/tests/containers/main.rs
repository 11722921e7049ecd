//! Tests that need Docker: hosts with their own addresses and limits, which can be cut off.
//!
//! They build their own image and pull none.

mod chaos;
mod checker;
mod compose;
mod joining;
mod limits;
mod partition;
mod python;
mod servers;
mod site;
mod strays;

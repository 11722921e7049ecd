//! From a services file and a caller's inputs to a job.
#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod file;
mod format;
mod input;
mod pattern;
mod service;
mod template;
#[cfg(test)]
mod tests;
mod ticket;
mod warm;

use std::collections::BTreeMap;

pub(crate) use file::parse;
pub(crate) use format::Format;
pub(crate) use input::{Given, Input};
pub(crate) use service::{BadInput, Order, Output, Service, Urgency};
pub(crate) use ticket::{Form, Mode, Ticket};

/// The services, by name.
pub(crate) type Catalog = BTreeMap<String, Service>;

//! From a services file and a caller's inputs to a job.
#![deny(clippy::disallowed_methods, clippy::disallowed_types)]

mod file;
mod format;
mod input;
mod kept;
mod pattern;
mod progress;
mod schema;
mod service;
mod template;
#[cfg(test)]
mod tests;
mod ticket;
mod warm;

use std::{collections::BTreeMap, sync::Arc};

pub(crate) use file::{parse, parse_in};
pub(crate) use format::Format;
pub(crate) use input::{Given, Input, Stored};
pub(crate) use kept::{Kept, Place};
pub(crate) use progress::{last_line, percentage};
pub(crate) use service::{BadInput, Order, Output, Outputs, Service, Urgency};
pub(crate) use ticket::{Form, Mode, Ticket};

/// The services, by name.
pub(crate) type Catalog = BTreeMap<String, Arc<Service>>;

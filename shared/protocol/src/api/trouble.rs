//! What the services cannot get NATS to do.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::extensible::fields;

fields! {
    /// The reply of `troubles`. Any monitor or distributor answers it, whether it leads or not.
    Troubles {
        troubles: Vec<Trouble>,
    }
}

/// A request to NATS that keeps failing, or a loss that was mended lately.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Trouble {
    /// Who has it, such as `distributor host-1234`.
    pub process: String,
    /// What is wrong, such as `cannot write to PLIMSOLL_JOB_EVENTS`.
    pub what: String,
    /// Why, and what to do where that is known.
    pub cause: String,
    /// Since it began.
    pub seconds: u64,
    /// Work goes on, but something may have been lost.
    #[serde(default)]
    pub mended: bool,
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}: {}", self.process, self.what, self.cause)
    }
}

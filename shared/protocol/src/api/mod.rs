//! Queries: the requests on `<namespace>.api.*`, and their replies.

mod batch;
mod cluster;
mod job;
mod list;
mod logs;
mod metrics;
mod owner;
mod resource;
mod trouble;
mod worker;

use serde::{Deserialize, Serialize};

use crate::extensible::words;
pub use batch::*;
pub use cluster::*;
pub use job::*;
pub use list::*;
pub use logs::*;
pub use metrics::*;
pub use owner::*;
pub use resource::*;
pub use trouble::*;
pub use worker::*;

words! {
    /// What went wrong with a query. After `unavailable`, ask again.
    ErrorCode {
        NotFound = "not_found",
        BadRequest = "bad_request",
        Unavailable = "unavailable",
    }
}

/// A query that failed. On the wire it is the `error` field of the reply.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[error("{message}")]
#[non_exhaustive]
pub struct ApiError {
    pub code: ErrorCode,
    pub message: String,
    /// With `unavailable`: a call was refused since too many wait. Asking again at once will not help.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub busy: bool,
    /// With `busy`: it is the owner's own limit that is reached, and not the cluster's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub over_limit: bool,
}

impl ApiError {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
            busy: false,
            over_limit: false,
        }
    }
}

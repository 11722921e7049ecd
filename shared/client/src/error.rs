//! Why a method failed.

/// The kind is for programs. The text is for people, and says what to do next.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    pub(crate) over_limit: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No connection was made: a wrong address or credential, or a server that is down or too old.
    Connect,
    /// NATS or the service gave no answer in time. A job was not submitted. Try again later.
    Unavailable,
    /// A job was sent, and may or may not have been accepted.
    Unconfirmed,
    /// The cluster refused a job, as it does when its queue is full or too many calls wait.
    Refused,
    /// The job or the request is at fault.
    Invalid,
    /// No such job, node or kind is known.
    NotFound,
    /// A reply that this release does not understand, or a query that the cluster is too old for.
    Unexpected,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl ToString) -> Self {
        let message = message.to_string();
        Self {
            kind,
            message,
            over_limit: false,
        }
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether it was [`ErrorKind::Refused`] for its owner's own limit, and not the cluster's.
    pub fn is_over_limit(&self) -> bool {
        self.over_limit
    }
}

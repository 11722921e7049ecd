//! Names that become subject tokens, and so are checked once, where they enter.

use std::{
    fmt,
    str::FromStr,
    sync::{Arc, LazyLock},
};

use serde::{Deserialize, Serialize};

/// A name that cannot be one token of a subject.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a valid {what}: use {rule}")]
pub struct InvalidName {
    text: String,
    what: &'static str,
    rule: &'static str,
}

impl InvalidName {
    pub(crate) fn new(text: &str, what: &'static str, rule: &'static str) -> Self {
        // Enough to recognise the mistake, without echoing a whole message.
        let text = text.chars().take(80).collect();
        Self { text, what, rule }
    }
}

const MAX_NAME: usize = 64;

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Accounts are often named `first.last` or `name@domain`.
fn is_owner_char(c: char) -> bool {
    is_name_char(c) || c == '.' || c == '@'
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        name!($(#[$doc])* $name, $what, is_name_char, "1 to 64 letters, digits, `_` or `-`");
    };
    ($(#[$doc:meta])* $name:ident, $what:literal, $allowed:ident, $rule:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                if (1..=MAX_NAME).contains(&text.len()) && text.chars().all($allowed) {
                    Ok(Self(text.into()))
                } else {
                    Err(InvalidName::new(text, $what, $rule))
                }
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(text: String) -> Result<Self, InvalidName> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name!(
    /// A job's id: the caller's own, or `j<seq>`.
    JobId,
    "job id"
);
name!(
    /// A node's name, which stays the same when its agent restarts.
    NodeName,
    "node name"
);
name!(
    /// One run of an agent. A restarted agent has a new one. They have no order in time.
    Incarnation,
    "incarnation"
);

name!(
    /// Whose a job is. Shares, limits and usage go by it.
    OwnerName,
    "owner",
    is_owner_char,
    "1 to 64 letters, digits, `_`, `-`, `.` or `@`"
);

impl Default for OwnerName {
    /// The owner of a job that names none.
    fn default() -> Self {
        static DEFAULT: LazyLock<Arc<str>> = LazyLock::new(|| "default".into());
        Self(DEFAULT.clone())
    }
}

impl OwnerName {
    /// The owner for an account's name, with other characters turned into `_`.
    pub fn from_user_name(user: &str) -> Self {
        let clean = |c| if is_owner_char(c) { c } else { '_' };
        let name: String = user.chars().map(clean).take(MAX_NAME).collect();
        name.parse().unwrap_or_default()
    }
}

impl JobId {
    /// The id of a job that brought none, from its sequence in the jobs stream.
    pub fn from_seq(seq: u64) -> Self {
        Self(format!("j{seq}").into())
    }

    /// The sequence behind an id that [`JobId::from_seq`] made.
    pub fn seq(&self) -> Option<u64> {
        let digits = self.0.strip_prefix('j').filter(|d| !d.starts_with('0'))?;
        digits.parse().ok()
    }

    /// Whether this is `j` plus digits, which callers may not choose.
    pub(crate) fn is_reserved(&self) -> bool {
        let digits = self.0.strip_prefix('j').unwrap_or_default();
        !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit())
    }
}

impl NodeName {
    /// The default name of a node: its host name, with other characters turned into `-`.
    pub fn from_host_name(host: &str) -> Self {
        let clean = |c| if is_name_char(c) { c } else { '-' };
        let name: String = host.chars().map(clean).take(MAX_NAME).collect();
        Self(if name.is_empty() { "node" } else { &name }.into())
    }
}

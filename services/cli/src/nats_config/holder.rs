//! Whom a login is for.

use std::fmt;

use anyhow::{Result, ensure};
use plimsoll_bus::Settings;
use plimsoll_protocol::{NodeName, OwnerName};
use plimsoll_wire::{Login, OTHER_OWNERS};

/// It is displayed as its NATS user.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holder {
    Client,
    Service,
    Node(NodeName),
    Person(Login),
}

impl Holder {
    pub(crate) fn of_user(user: &str) -> Option<Self> {
        Some(match user.split_once('-') {
            None if user == "client" => Self::Client,
            None if user == "service" => Self::Service,
            Some(("node", name)) => Self::Node(name.parse().ok()?),
            Some(("user", name)) => Self::Person(Login::User(name.parse().ok()?)),
            Some(("admin", name)) => Self::Person(Login::Admin(name.parse().ok()?)),
            _ => return None,
        })
    }

    /// Whom these settings log in as, if their user has a name of ours.
    pub(crate) fn of(settings: &Settings) -> Option<Self> {
        Self::of_user(settings.user.as_ref()?.expose())
    }

    pub(crate) fn person(&self) -> Option<&Login> {
        match self {
            Self::Person(login) => Some(login),
            _ => None,
        }
    }

    /// A person has one login, so that revoking it shuts them out. `revoke` says how, given a role.
    pub(crate) fn check_name(
        &self,
        exists: impl Fn(&Self) -> bool,
        revoke: impl Fn(&str) -> String,
    ) -> Result<()> {
        let (name, role, other) = match self.person() {
            Some(Login::User(name)) => (name, "admin", Login::Admin(name.clone())),
            Some(Login::Admin(name)) => (name, "user", Login::User(name.clone())),
            None => return Ok(()),
        };
        ensure!(
            *name != OwnerName::default() && name.as_str() != OTHER_OWNERS,
            "the name {name} is kept for jobs of no particular owner: choose another"
        );
        ensure!(
            !exists(&Self::Person(other)),
            "{name} already has a login as {role}: to change the role, {}",
            revoke(role)
        );
        Ok(())
    }

    /// For a sentence: "the node n1".
    pub(crate) fn title(&self) -> String {
        format!("the {}", self.to_string().replacen('-', " ", 1))
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Client => f.write_str("client"),
            Self::Service => f.write_str("service"),
            Self::Node(name) => write!(f, "node-{name}"),
            Self::Person(Login::User(name)) => write!(f, "user-{name}"),
            Self::Person(Login::Admin(name)) => write!(f, "admin-{name}"),
        }
    }
}

//! Whose a job is, and how NATS says who asked.
//!
//! JetStream strips the header in which NATS would name the sender. So each user and admin has an
//! account whose imports map `<namespace>.X` to `<namespace>.logins.<role>.<name>.X`.

use plimsoll_protocol::{JobSpec, Namespace, OWNER_HEADER, OwnerName};
use serde::{Deserialize, Serialize};

use crate::registry::{TICKET, has_ticket};

/// The owner of the usage that has no row of its own.
pub const OTHER_OWNERS: &str = "_other";

/// A person's login.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Login {
    User(OwnerName),
    Admin(OwnerName),
}

/// Stands for the dot of a name, which would end a subject's token.
const DOT: &str = "~";

impl Login {
    pub fn name(&self) -> &OwnerName {
        let (Self::User(name) | Self::Admin(name)) = self;
        name
    }

    /// Its name, if it may change only what is its own.
    pub fn confined_to(&self) -> Option<&OwnerName> {
        matches!(self, Self::User(_)).then(|| self.name())
    }

    /// Where its messages to `<namespace>.<rest>` arrive.
    pub fn subject(&self, namespace: &Namespace, rest: &str) -> String {
        let role = self.confined_to().map_or("admin", |_| "user");
        let name = self.name().as_str().replace('.', DOT);
        format!("{namespace}.logins.{role}.{name}.{rest}")
    }

    /// Matches [`Self::subject`] of every login.
    pub fn any_subject(namespace: &Namespace, rest: &str) -> String {
        format!("{namespace}.logins.*.*.{rest}")
    }

    /// The login that a subject names, if any, and what follows that or the namespace.
    pub fn split(subject: &str) -> Option<(Option<Self>, &str)> {
        let (_, rest) = subject.split_once('.')?;
        let Some(rest) = rest.strip_prefix("logins.") else {
            return Some((None, rest));
        };
        let (role, rest) = rest.split_once('.')?;
        let (name, rest) = rest.split_once('.')?;
        let name = name.replace(DOT, ".").parse().ok()?;
        match role {
            "user" => Some((Some(Self::User(name)), rest)),
            "admin" => Some((Some(Self::Admin(name)), rest)),
            _ => None,
        }
    }
}

/// What a message says of who sent it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sender {
    pub login: Option<Login>,
    /// Its [`OWNER_HEADER`].
    pub header: Option<Box<str>>,
}

impl Sender {
    pub fn of(subject: &str, header: Option<&str>) -> Self {
        Self {
            login: Login::split(subject).and_then(|(login, _)| login),
            header: header.map(Into::into),
        }
    }

    /// The owner of its job, given the job's own `owner`. The error is for the sender.
    pub fn owner(&self, field: Option<&OwnerName>) -> Result<Owner, String> {
        let named = match (field, &self.header) {
            (None, Some(header)) => header.parse().map(Some),
            _ => Ok(field.cloned()),
        };
        let named = named.map_err(|why| format!("the header {OWNER_HEADER}: {why}"))?;
        Ok(Owner::of(self.login.as_ref(), named))
    }

    /// As [`Self::owner`]. A service's job is its caller's, for whom no login vouches.
    pub fn owner_of(&self, job: &JobSpec) -> Result<Owner, String> {
        let Owner { name, proof } = self.owner(job.owner.as_ref())?;
        let proof = match proof {
            Proof::User if has_ticket(job.meta.as_ref()) => {
                return Err(format!(
                    "the user {name} may not set `{TICKET}` in `meta`: it marks a gateway's request"
                ));
            }
            _ if job.service.is_none() => proof,
            Proof::User => {
                return Err(format!(
                    "the user {name} may not set `service`: call the service through a gateway"
                ));
            }
            _ if name == OwnerName::default() => Proof::Claimed,
            _ => Proof::Key,
        };
        Ok(Owner { name, proof })
    }
}

/// Whose a job is, and on whose word.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub name: OwnerName,
    pub proof: Proof,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    /// Its sender, who may name anyone, said so.
    #[default]
    Claimed,
    /// It came by that admin's login.
    Admin,
    /// It came by that user's login, which has limits that nobody has to set.
    User,
    /// A gateway says so, of a caller with a key. That one has a user's limits on the queue and on calls.
    Key,
}

impl Owner {
    fn of(login: Option<&Login>, named: Option<OwnerName>) -> Self {
        let (name, proof) = match (login, named) {
            (Some(Login::User(own)), _) => (own.clone(), Proof::User),
            (Some(Login::Admin(own)), named) if named.iter().all(|named| named == own) => {
                (own.clone(), Proof::Admin)
            }
            (_, named) => (named.unwrap_or_default(), Proof::Claimed),
        };
        Self { name, proof }
    }

    /// Whether NATS itself said who sent the job.
    pub fn is_vouched(&self) -> bool {
        matches!(self.proof, Proof::Admin | Proof::User)
    }

    /// Whether it may take only half of what the others leave.
    pub fn has_default_limits(&self) -> bool {
        matches!(self.proof, Proof::User | Proof::Key)
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> OwnerName {
        text.parse().unwrap()
    }

    #[test]
    fn a_subject_gives_back_its_login() {
        let login = Login::User(name("a.b@c"));
        let subject = login.subject(&Namespace::default(), "api.job.get");
        assert_eq!(subject, "plimsoll.logins.user.a~b@c.api.job.get");
        assert_eq!(Login::split(&subject), Some((Some(login), "api.job.get")));
        assert_eq!(Login::split("plimsoll.api.x"), Some((None, "api.x")));
        assert_eq!(Login::split("plimsoll.logins.root.a.api.x"), None);
    }

    #[test]
    fn no_login_vouches_for_a_services_job_and_a_user_may_send_none() {
        let job = br#"{"command": "true", "service": {"name": "s"}}"#;
        let job = JobSpec::parse(job).unwrap();
        let by = |login| {
            Sender {
                login,
                header: None,
            }
            .owner_of(&job)
        };
        assert!(by(None).unwrap().is_default());
        let admins = by(Some(Login::Admin(name("a")))).unwrap();
        assert!(admins.name == name("a") && !admins.is_vouched());
        assert!(by(Some(Login::User(name("u")))).is_err());
    }

    #[test]
    fn only_a_login_of_that_name_vouches_for_an_owner() {
        let (user, admin) = (Login::User(name("u")), Login::Admin(name("a")));
        for (login, named, owner, proof) in [
            (Some(&user), Some("a"), "u", Proof::User),
            (Some(&admin), Some("u"), "u", Proof::Claimed),
            (Some(&admin), Some("a"), "a", Proof::Admin),
            (Some(&admin), None, "a", Proof::Admin),
            (None, Some("u"), "u", Proof::Claimed),
            (None, None, "default", Proof::Claimed),
        ] {
            let found = Owner::of(login, named.map(name));
            assert_eq!((found.name.as_str(), found.proof), (owner, proof));
        }
    }
}

//! Which account a job runs as: the agent's, `--job-user`, or its owner's.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use plimsoll_protocol::OwnerName;
use plimsoll_wire::Owner;
use tokio::sync::watch;

use crate::{Error, user::User};

/// After this, a change to an account or to its groups reaches new processes.
const REMEMBERED: Duration = Duration::from_secs(30);
/// A job waits no longer for a directory service, and is then tried elsewhere.
const PATIENCE: Duration = Duration::from_secs(20);
/// Accounts below `UID_MIN` are the system's. This is it, where `/etc/login.defs` does not say.
const USUAL_UID_MIN: u32 = 1000;
/// `nobody`, and what stands for no user in 16 bits and in 32.
const NO_ONES: [u32; 4] = [65_534, 65_535, u32::MAX - 1, u32::MAX];

/// `None` is the agent's own.
pub(crate) type Account = Option<Arc<User>>;

/// Empty while it is under way. Then its answer, and when that came.
type Lookup = watch::Receiver<Option<(Result<Arc<User>, String>, Instant)>>;

pub(crate) struct Accounts {
    job_user: Account,
    from_login: bool,
    lookups: Mutex<HashMap<OwnerName, Lookup>>,
}

impl Accounts {
    pub(crate) fn new(job_user: Option<&str>, from_login: bool) -> Result<Self, Error> {
        let find = |text: &str| User::find(text).ok_or_else(|| Error::UnknownUser(text.into()));
        let job_user = job_user.map(find).transpose()?.map(Arc::new);
        match (rustix::process::geteuid().is_root(), &job_user) {
            (false, Some(_)) => Err(Error::NotRoot("--job-user")),
            (false, None) if from_login => Err(Error::NotRoot("--job-user-from-login")),
            _ => Ok(Self {
                job_user,
                from_login,
                lookups: Mutex::default(),
            }),
        }
    }

    pub(crate) fn takes_only_logins(&self) -> bool {
        self.from_login && self.job_user.is_none()
    }

    /// All that decides whose a job's files are, apart from its owner.
    pub(crate) fn policy(&self) -> (Option<u32>, bool) {
        (self.job_user.as_ref().map(|user| user.uid), self.from_login)
    }

    /// The account, if it is known without asking.
    pub(crate) fn at_hand(&self, owner: &Owner) -> Option<Account> {
        if !(self.from_login && owner.is_vouched()) {
            return (!self.takes_only_logins()).then(|| self.job_user.clone());
        }
        let (answer, _) = self.lookup(&owner.name).borrow().clone()?;
        answer.ok().map(Some)
    }

    /// The error is for the job's owner.
    pub(crate) async fn find(&self, owner: &Owner) -> Result<Account, String> {
        let name = &owner.name;
        if !(self.from_login && owner.is_vouched()) {
            let why = || {
                format!(
                    "this node runs a job only as the account of the login that sent it, and this one did not come by the login {name}"
                )
            };
            return self.at_hand(owner).ok_or_else(why);
        }
        let mut lookup = self.lookup(name);
        match tokio::time::timeout(PATIENCE, lookup.wait_for(Option::is_some)).await {
            Ok(Ok(ref answer)) if let Some((answer, _)) = &**answer => answer.clone().map(Some),
            _ => Err(format!(
                "this node's lookup of the account {name} gets no answer"
            )),
        }
    }

    /// One name has one lookup at a time, so a directory that hangs costs one thread for each.
    fn lookup(&self, name: &OwnerName) -> Lookup {
        let is_current = |lookup: &Lookup| match &*lookup.borrow() {
            Some((answer, at)) => answer.is_ok() && at.elapsed() < REMEMBERED,
            None => lookup.has_changed().is_ok(),
        };
        let mut lookups = self.lookups.lock().expect("no holder panics");
        if let Some(lookup) = lookups.get(name).filter(|lookup| is_current(lookup)) {
            return lookup.clone();
        }
        lookups.retain(|_, lookup| is_current(lookup));
        let (tell, lookup) = watch::channel(None);
        lookups.insert(name.clone(), lookup.clone());
        let name = name.clone();
        // Not one of the runtime's threads, for which the agent would wait when it leaves.
        let _ = std::thread::Builder::new().spawn(move || {
            tell.send_replace(Some((person(name.as_str()), Instant::now())));
        });
        lookup
    }
}

fn person(name: &str) -> Result<Arc<User>, String> {
    let user = User::named(name)
        .map_err(|cause| format!("this node cannot look up the account {name}: {cause}"))?
        .ok_or_else(|| {
            format!("this node runs each job as its owner, and has no account {name}")
        })?;
    let definitions = std::fs::read("/etc/login.defs").unwrap_or_default();
    let lowest = uid_min(&String::from_utf8_lossy(&definitions)).max(1);
    if user.uid < lowest || NO_ONES.contains(&user.uid) || name == "nobody" {
        return Err(format!(
            "this node runs each job as its owner, but never as root or a system account, which {name} (user {}) is",
            user.uid
        ));
    }
    Ok(user.into())
}

fn uid_min(definitions: &str) -> u32 {
    let value = |line: &str| {
        let mut words = line.split_whitespace();
        (words.next()? == "UID_MIN").then(|| words.next()?.trim_matches('"').parse().ok())?
    };
    let mut lines = definitions.trim_start_matches('\u{feff}').lines();
    (lines.by_ref().rev().find_map(value)).unwrap_or(USUAL_UID_MIN)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_lowest_uid_of_a_person_is_read_as_people_write_it() {
        for (text, lowest) in [
            ("", 1000),
            ("#UID_MIN 1\nSYS_UID_MIN 100\n", 1000),
            ("\u{feff} UID_MIN\t\t 500\r\n", 500),
        ] {
            assert_eq!(super::uid_min(text), lowest);
        }
    }
}

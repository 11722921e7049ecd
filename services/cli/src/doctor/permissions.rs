//! Whether the server requires a login, and what this login may do.

use std::net::IpAddr;

use plimsoll_bus::{Bus, Store};
use plimsoll_wire::Login;
use serde::Deserialize;

use super::{Finding, ask};
use crate::nats_config::{Holder, accounts};

#[derive(Deserialize)]
struct Reply {
    data: User,
}

#[derive(Deserialize)]
struct User {
    #[serde(default)]
    account: String,
    #[serde(default)]
    permissions: Permissions,
}

#[derive(Default, Deserialize)]
struct Permissions {
    publish: Option<Rules>,
    subscribe: Option<Rules>,
}

#[derive(Deserialize)]
struct Rules {
    allow: Option<Vec<String>>,
    #[serde(default)]
    deny: Vec<String>,
}

fn permits(rules: Option<&Rules>, subject: &str) -> bool {
    let any = |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, subject));
    rules.is_none_or(|rules| rules.allow.as_deref().is_none_or(any) && !any(&rules.deny))
}

fn matches(pattern: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    for wanted in pattern.split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == "*" || wanted == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

async fn who_am_i(bus: &Bus) -> Option<User> {
    let reply: Reply = ask(bus, "$SYS.REQ.USER.INFO".into()).await?;
    Some(reply.data)
}

fn may_write_the_queue(bus: &Bus, publish: Option<&Rules>) -> bool {
    permits(
        publish,
        &bus.route(Store::Queue.key(bus.namespace(), "key")),
    )
}

pub(super) async fn is_service(bus: &Bus) -> bool {
    let may = |user: User| may_write_the_queue(bus, user.permissions.publish.as_ref());
    !bus.client().server_info().auth_required || who_am_i(bus).await.is_some_and(may)
}

pub(super) async fn check(bus: &Bus, holder: Option<Holder>) -> Finding {
    const ADVICE: &str = "`plimsoll nats-config` writes a configuration with a role for each part";
    let (info, namespace) = (bus.client().server_info(), bus.namespace());
    if !info.auth_required {
        return match info.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback()) {
            true => Finding::ok("NATS needs no login, and listens on loopback only"),
            false => Finding::warn("whoever can reach NATS can run code on the nodes", ADVICE),
        };
    }
    let Some(user) = who_am_i(bus).await else {
        let advice = "let it publish to $SYS.REQ.USER.INFO and subscribe to _INBOX.>";
        return Finding::warn("NATS does not say what this login may do", advice);
    };
    let Permissions { publish, subscribe } = user.permissions;
    // It is the account that confines a person, and not the name.
    let holder = holder.filter(|h| accounts::own_account(namespace, h) == Some(user.account));
    let read = bus.api_subject(&format!("STREAM.MSG.GET.{}", namespace.job_events_stream()));
    let to_publish = [namespace.submit(), namespace.api("job.get"), read];
    let to_publish = to_publish.iter().map(|subject| (publish.as_ref(), subject));
    let events = namespace.job_events();
    let needs = to_publish.chain([(subscribe.as_ref(), &events)]);
    let lacking = needs.filter(|(rules, subject)| !permits(*rules, subject));
    let lacking: Vec<_> = lacking.map(|(_, subject)| subject.as_str()).collect();
    if !lacking.is_empty() {
        Finding::fail(
            format!("this login may not use {}", lacking.join(", ")),
            ADVICE,
        )
    } else if may_write_the_queue(bus, publish.as_ref()) {
        Finding::ok("this login may do all that a service does: keep it from clients and nodes")
    } else if let Some(Holder::Person(login)) = holder {
        Finding::ok(match login {
            Login::User(name) => format!(
                "the user {name} may submit and follow jobs, and change only their own jobs and files"
            ),
            Login::Admin(name) => format!(
                "the admin {name} may change anyone's jobs and files, drain nodes and set limits"
            ),
        })
    } else {
        Finding::ok("this login may submit and follow jobs, and may not write to the queue")
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn wildcards_match_as_in_nats() {
        for pattern in ["a.b.c", "a.*.c", "a.>", ">"] {
            assert!(matches(pattern, "a.b.c"), "{pattern}");
        }
        for pattern in ["a.b", "a.*", "a.b.c.>", "a.b.c.d", "x.>"] {
            assert!(!matches(pattern, "a.b.c"), "{pattern}");
        }
    }
}

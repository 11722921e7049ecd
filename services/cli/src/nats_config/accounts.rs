//! What each role may do, in NATS's configuration language.
//!
//! Clients are in an account of their own. Permissions alone would not confine them: NATS does not
//! check a request's reply subject, so a client could have JetStream's own answer published as an
//! event or into the bucket. Between accounts, an answer can only go back to the asker's account.
//!
//! Each person has an account too. Its imports put the person's name into every subject, and only
//! that account may import those subjects.

use std::collections::BTreeMap;

use plimsoll_bus::{Role, Store};
use plimsoll_protocol::Namespace;
use plimsoll_wire::{Login, subjects::Channel};
use serde_json::{Map, Value, json};

use super::Holder;

/// Lets `plimsoll doctor` ask what its login may do. Nodes may not: they share the services'
/// account, so whatever answers a node could be made to publish there.
const WHO_AM_I: &str = "$SYS.REQ.USER.INFO";
/// How long the way back to a client stays open. It bounds the timeout of one `job.wait`.
const LONGEST_ANSWER: &str = "1h";

/// A subject that a client sends to, and where that arrives in the services' account.
struct Route {
    sent: String,
    arrives: String,
}

/// The `accounts` block, given each login's password.
pub(crate) fn describe(namespace: &Namespace, passwords: &BTreeMap<Holder, String>) -> Value {
    let (cluster, events) = (namespace.store("CLUSTER"), events(namespace));
    let (mut accounts, mut own_users) = (Map::new(), Vec::new());
    let mut importers = BTreeMap::<String, Vec<String>>::new();
    for (holder, password) in passwords {
        let mut user = json!({"user": holder.to_string(), "password": password});
        if let Some(permissions) = permissions(namespace, holder) {
            user["permissions"] = permissions;
        }
        let Some(account) = own_account(namespace, holder) else {
            own_users.push(user);
            continue;
        };
        let mut imports = vec![json!({"stream": {"account": cluster, "subject": events}})];
        for Route { sent, arrives } in routes(namespace, holder.person()) {
            let mut import = json!({"service": {"account": cluster, "subject": arrives}});
            if sent != arrives {
                import["to"] = sent.into();
            }
            imports.push(import);
            importers.entry(arrives).or_default().push(account.clone());
        }
        accounts.insert(account, json!({"users": [user], "imports": imports}));
    }
    let export =
        |(s, to)| json!({"service": s, "accounts": to, "response_threshold": LONGEST_ANSWER});
    let mut exports: Vec<_> = importers.into_iter().map(export).collect();
    exports.push(json!({"stream": events, "accounts": Vec::from_iter(accounts.keys())}));
    let own = json!({"jetstream": "enabled", "users": own_users, "exports": exports});
    accounts.insert(cluster, own);
    accounts.into()
}

/// `None` for those who are in the services' account.
pub(crate) fn own_account(namespace: &Namespace, holder: &Holder) -> Option<String> {
    match holder {
        Holder::Service | Holder::Node(_) => None,
        Holder::Client => Some(namespace.store("CLIENTS")),
        // NATS puts an account's name into subjects, as one token.
        Holder::Person(_) => Some(namespace.store(&holder.to_string().replace('.', "~"))),
    }
}

fn events(namespace: &Namespace) -> String {
    format!("{namespace}.events.>")
}

/// Submitting, queries, reading events, and files. No consumers: NATS would deliver to any subject that
/// a consumer's creator names.
fn routes(namespace: &Namespace, person: Option<&Login>) -> Vec<Route> {
    let route = |sent: String, by: Option<&Login>, rest| Route {
        arrives: by.map_or_else(|| sent.clone(), |login| login.subject(namespace, rest)),
        sent,
    };
    let api = |call, store: Store| format!("$JS.API.STREAM.{call}.{}", store.stream(namespace));
    let (job_events, node_events) = (Store::JobEvents, Store::NodeEvents);
    let (logs, files) = (Store::Logs, Store::Files);
    // A user changes the file store only through the distributor.
    let user = person.filter(|login| login.confined_to().is_some());
    let objects = format!("$O.{}.>", files.name(namespace));
    let mut routes = vec![
        route(namespace.submit(), person, "jobs.submit"),
        route(namespace.api(">"), person, "api.>"),
        route(objects, user, "files.put.>"),
        route(api("PURGE", files), user, "files.purge"),
    ];
    // Without an import of the first, NATS itself would answer every call, that JetStream is off.
    let mut reads = vec!["$JS.API.INFO".into()];
    reads.extend([Store::Jobs, job_events, node_events, logs, files].map(|s| api("INFO", s)));
    reads.extend([job_events, node_events, files].map(|store| api("MSG.GET", store)));
    let direct = format!("$JS.API.DIRECT.GET.{}", files.stream(namespace));
    reads.extend([format!("{direct}.>"), direct]);
    routes.extend(reads.into_iter().map(|subject| route(subject, None, "")));
    routes
}

/// `None` allows everything.
fn permissions(namespace: &Namespace, holder: &Holder) -> Option<Value> {
    let (role, publish, mut subscribe): (_, Vec<_>, _) = match holder {
        Holder::Service => return None,
        Holder::Client | Holder::Person(_) => {
            let sent = routes(namespace, None).into_iter().map(|route| route.sent);
            let publish = sent.chain([WHO_AM_I.into()]).collect();
            (Role::Client, publish, vec![events(namespace)])
        }
        Holder::Node(node) => {
            let own =
                |channels: &[Channel]| channels.iter().map(|c| c.of(namespace, node)).collect();
            let speaks = [
                Channel::Heartbeat,
                Channel::Load,
                Channel::Reports,
                Channel::Depot,
            ];
            let hears = [Channel::Orders, Channel::Refusal];
            (Role::Node(node.clone()), own(&speaks), own(&hears))
        }
    };
    subscribe.push(role.inbox_prefix(namespace) + ".>");
    Some(json!({"publish": publish, "subscribe": subscribe}))
}

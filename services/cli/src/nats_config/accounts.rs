//! What each role may do, in NATS's configuration language.
//!
//! Clients are in an account of their own. Permissions alone would not confine them: NATS does not
//! check a request's reply subject, so a client could have JetStream's own answer published as an
//! event or into the bucket. Between accounts, an answer can only go back to the asker's account.

use plimsoll_bus::{Role, Store};
use plimsoll_protocol::Namespace;
use plimsoll_wire::subjects::Channel;
use serde_json::{Value, json};

use super::{Login, user};

/// Lets `plimsoll doctor` ask what its login may do. Nodes may not: they share the services'
/// account, so whatever answers a node could be made to publish there.
const WHO_AM_I: &str = "$SYS.REQ.USER.INFO";
/// How long the way back to a client stays open. It bounds the timeout of one `job.wait`.
const LONGEST_ANSWER: &str = "1h";

pub(super) fn render(namespace: &Namespace, logins: &[Login]) -> String {
    let (cluster, clients) = (namespace.store("CLUSTER"), namespace.store("CLIENTS"));
    let (requests, events) = (client_requests(namespace), events(namespace));
    let users = |of_clients: bool| -> Vec<Value> {
        let logins = logins
            .iter()
            .filter(|l| (l.role == Role::Client) == of_clients);
        logins.map(|login| describe(namespace, login)).collect()
    };
    let export =
        |s| json!({"service": s, "accounts": [clients], "response_threshold": LONGEST_ANSWER});
    let mut exports: Vec<_> = requests.iter().map(export).collect();
    exports.push(json!({"stream": events, "accounts": [clients]}));
    let import = |subject| json!({"service": {"account": cluster, "subject": subject}});
    let mut imports: Vec<_> = requests.iter().map(import).collect();
    imports.push(json!({"stream": {"account": cluster, "subject": events}}));
    let accounts = json!({
        &cluster: {"jetstream": "enabled", "users": users(false), "exports": exports},
        &clients: {"users": users(true), "imports": imports},
    });
    format!("# `plimsoll nats-config` rewrites this file.\naccounts: {accounts:#}\n")
}

fn events(namespace: &Namespace) -> String {
    format!("{namespace}.events.>")
}

/// Submitting, queries, reading events, and files. No consumers: NATS would deliver to any subject that
/// a consumer's creator names.
fn client_requests(namespace: &Namespace) -> Vec<String> {
    let mut subjects = vec![
        namespace.submit(),
        namespace.api(">"),
        "$JS.API.INFO".into(),
    ];
    let api = |call, store: Store| format!("$JS.API.STREAM.{call}.{}", store.stream(namespace));
    let (job_events, node_events) = (Store::JobEvents, Store::NodeEvents);
    let (logs, files) = (Store::Logs, Store::Files);
    subjects.extend([Store::Jobs, job_events, node_events, logs, files].map(|s| api("INFO", s)));
    subjects.extend([job_events, node_events, files].map(|store| api("MSG.GET", store)));
    let direct = format!("$JS.API.DIRECT.GET.{}", files.stream(namespace));
    let objects = format!("$O.{}.>", files.name(namespace));
    subjects.extend([objects, api("PURGE", files), format!("{direct}.>"), direct]);
    subjects
}

fn describe(namespace: &Namespace, Login { role, password }: &Login) -> Value {
    let mut described = json!({"user": user(role), "password": password});
    let (mut publish, mut subscribe) = match role {
        Role::Service => return described,
        Role::Client => (client_requests(namespace), vec![events(namespace)]),
        Role::Node(node) => {
            let own =
                |channels: &[Channel]| channels.iter().map(|c| c.of(namespace, node)).collect();
            let speaks = [
                Channel::Heartbeat,
                Channel::Load,
                Channel::Reports,
                Channel::Depot,
            ];
            (own(&speaks), own(&[Channel::Orders, Channel::Refusal]))
        }
    };
    if *role == Role::Client {
        publish.push(WHO_AM_I.into());
    }
    subscribe.push(role.inbox_prefix(namespace) + ".>");
    described["permissions"] = json!({"publish": publish, "subscribe": subscribe});
    described
}

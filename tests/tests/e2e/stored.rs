//! What an earlier release left in NATS is read, and acted on.

use plimsoll_bus::{Bus, Object, Role, Settings, lease::logic::Claim};
use plimsoll_distributor::logic::{self, Action, Distributor, Drain, Entry, Input, KindRecord};
use plimsoll_flow::Moment;
use plimsoll_protocol::{JobEvent, JobSpec, NodeEvent, Timestamp, api::Cap};
use plimsoll_tests::{Cluster, until};
use plimsoll_wire::Epoch;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::garble;

const PROMISE: &str = "Users upgrade with jobs in the queue, so every release must read what \
    earlier ones stored. Leave tests/fixtures/stored-v1.txt as it is, and mend the code: give a new \
    field #[serde(default)], and a renamed one #[serde(alias)]. A change that earlier releases \
    would misread also needs a higher STORE_FORMAT, and a fixture of its own";

fn records() -> impl Iterator<Item = (&'static str, Value)> {
    let lines = include_str!("../../fixtures/stored-v1.txt").lines();
    let lines = lines.filter(|line| !line.starts_with('#'));
    let pairs = lines.filter_map(|line| line.split_once(' '));
    pairs.map(|(subject, json)| (subject, serde_json::from_str(json).unwrap()))
}

/// Reads a record as its subject's type, and writes it again.
fn rewrite(subject: &str, stored: &Value) -> serde_json::Result<Value> {
    fn through<T: Serialize + DeserializeOwned>(stored: &Value) -> serde_json::Result<Value> {
        serde_json::to_value(serde_json::from_str::<T>(&stored.to_string())?)
    }
    match subject.split('.').collect::<Vec<_>>()[1..] {
        ["events", "node", ..] => through::<NodeEvent>(stored),
        ["events", "job", ..] => through::<JobEvent>(stored),
        ["jobs", "submit"] => through::<JobSpec>(stored),
        ["logs", ..] | [_, "C", _] => through::<String>(stored),
        [_, "M", _] => through::<Object>(stored).map(|mut object| {
            // These are for other NATS clients.
            for field in ["bucket", "mtime"] {
                object[field] = stored[field].clone();
            }
            object
        }),
        // Only its revision is ever used.
        ["PLIMSOLL_QUEUE", "epoch"] => through::<Value>(stored),
        ["PLIMSOLL_QUEUE", ..] => through::<logic::Record>(stored),
        [_, "lease", _] => through::<Claim>(stored),
        // It only takes the place of a drain.
        [_, "drain", _] if stored["undone"] == true => through::<Value>(stored),
        [_, "drain", _] => through::<Drain>(stored),
        [_, "kind", _] => through::<KindRecord>(stored),
        [_, "cap", _] => through::<Cap>(stored).map(|mut cap| {
            cap["v"] = stored["v"].clone();
            cap
        }),
        _ => panic!("name the type of {subject} here"),
    }
}

#[test]
fn every_record_is_read_and_loses_nothing() {
    for (subject, stored) in records() {
        let rewritten = rewrite(subject, &stored);
        let rewritten = rewritten.unwrap_or_else(|e| panic!("{subject}: {e}. {PROMISE}"));
        for place in garble::places(&stored) {
            let value = stored.pointer(&place).filter(|value| !value.is_object());
            let is_kept = value.is_none() || value == rewritten.pointer(&place);
            assert!(is_kept, "{subject} loses {place}: {rewritten}. {PROMISE}");
        }
    }
}

#[tokio::test]
async fn a_cluster_takes_over_every_record() {
    let cluster = Cluster::builder().without("monitor").without("distributor");
    let cluster = cluster.start().await;
    let settings = Settings::new(cluster.url(), cluster.namespace());
    let bus = Bus::connect(&settings, Role::Service).await.unwrap();
    bus.ensure_stores(&Default::default()).await.unwrap();
    for (subject, stored) in records() {
        let payload = stored.as_str().map_or(stored.to_string(), String::from);
        let written = cluster.nats().request(subject, payload.into());
        written.await.unwrap();
    }
    cluster.restart("monitor");
    cluster.restart("distributor");
    cluster.add_node("n1", &["--label", "gpu=no"]).await;
    cluster.add_node("n2", &[]).await;

    for (id, state, attempts) in [
        ("done", "succeeded", 2),
        ("submitted", "succeeded", 1),
        ("waiting", "succeeded", 1),
        ("dependent", "failed", 0),
        ("running", "succeeded", 4),
        ("cancelled", "cancelled", 1),
        ("late", "timed_out", 1),
        ("settled", "succeeded", 1),
        ("reader", "succeeded", 1),
    ] {
        let job = cluster.finished(&id.parse().unwrap()).await;
        let outcome = (job.state.to_string(), job.attempts);
        assert_eq!(outcome, (state.into(), attempts), "{id}. {PROMISE}");
    }
    for (id, text) in [
        ("waiting", "ab\n"),
        ("reader", "filefile"),
        ("kept", "start, middle, end"),
    ] {
        let log = cluster.query("job.logs", json!({"id": id})).await;
        assert_eq!(log["text"], text, "{log}. {PROMISE}");
    }
    let kinds = cluster.query("kinds", json!({})).await;
    let mut kinds = kinds["kinds"].as_array().unwrap().iter();
    let echo = kinds.find(|kind| kind["kind"] == "echo").unwrap();
    assert!(echo["finished"].as_u64() >= Some(1000), "{PROMISE}");
    assert_eq!(echo["max_running"], 3, "{PROMISE}");
    until("n2 to be draining", async || {
        cluster.query("nodes", json!({})).await["nodes"][1]["state"] == "draining"
    })
    .await;
}

#[tokio::test]
async fn stores_of_a_later_format_are_refused() {
    let cluster = Cluster::builder().without("distributor").start().await;
    let jetstream = async_nats::jetstream::new(cluster.nats().clone());
    let stream = jetstream.get_stream("PLIMSOLL_JOBS").await.unwrap();
    let mut config = stream.cached_info().config.clone();
    config.metadata.insert("plimsoll.format".into(), "2".into());
    jetstream.update_stream(config).await.unwrap();
    let refused = cluster.cli(&["distributor"]).await.code(1);
    refused.says("format 2").says("upgrade Plimsoll");
}

/// Takes office with one record in the bucket, and lets every write succeed.
fn take_over(record: &[u8]) {
    let wall = Timestamp::from_unix_millis(1 << 41);
    let mut distributor = Distributor::new(Default::default(), Epoch(1), Moment::ZERO, wall);
    let entry = Entry::decode(1, Some(9012), record);
    use logic::RecoveryInput::{self, CaughtUp, EpochWritten, Room};
    for input in [
        EpochWritten(1),
        CaughtUp,
        CaughtUp,
        RecoveryInput::Entry(entry.clone()),
        EpochWritten(2),
        Room(None),
    ] {
        distributor.handle(Moment::ZERO, Input::Recovery(input));
    }
    for step in 3..9 {
        let now = Moment::ZERO + std::time::Duration::from_secs(30 * step);
        distributor.flush(now);
        assert_eq!(distributor.check_invariants(), Ok(()));
        let actions: Vec<_> = std::iter::from_fn(|| distributor.poll_action()).collect();
        for action in actions {
            let input = match action {
                Action::Write { seq, .. } => Input::Written {
                    seq,
                    result: Ok(step),
                },
                Action::Read { seq } => Input::Read {
                    seq,
                    result: Ok(Some(entry.clone())),
                },
                Action::ReadEvent(query) => Input::EventRead {
                    query,
                    result: Ok(None),
                },
                _ => continue,
            };
            distributor.handle(now, input);
        }
    }
}

#[test]
fn a_record_with_any_one_absurd_value_is_refused_or_is_harmless_and_can_be_stored_again() {
    for (subject, stored) in records() {
        for absurd in garble::variants(&stored) {
            if let Ok(rewritten) = rewrite(subject, &absurd) {
                let again = rewrite(subject, &rewritten);
                assert!(again.is_ok(), "{absurd} became {rewritten}: {again:?}");
            }
            if subject.contains("QUEUE") {
                take_over(absurd.to_string().as_bytes());
            }
        }
    }
}

#[tokio::test]
async fn a_copy_of_the_store_restores_the_queue_and_the_results() {
    let cluster = Cluster::start(1).await;
    let done = cluster.submit(json!({"command": "echo kept"})).await;
    cluster.finished(&done).await;
    let job = json!({"command": "true", "requires": {"late": "yes"}});
    let waiting = cluster.submit(job).await;
    cluster.terminate("nats").await;
    let mut copy = std::process::Command::new("cp");
    copy.arg("-a")
        .args(["nats", "copy"].map(|name| cluster.path(name)));
    assert!(copy.status().unwrap().success());
    cluster.restart("nats");
    cluster.query("job.cancel", json!({"id": waiting})).await;

    let parts = ["n1", "distributor", "monitor", "nats"];
    for part in parts {
        cluster.terminate(part).await;
    }
    std::fs::remove_dir_all(cluster.path("nats")).unwrap();
    std::fs::rename(cluster.path("copy"), cluster.path("nats")).unwrap();
    parts.iter().for_each(|part| cluster.restart(part));
    cluster.add_node("n2", &["--label", "late=yes"]).await;
    assert_eq!(cluster.finished(&waiting).await.exit_code, Some(0));
    let job = cluster.query("job.get", json!({"id": done})).await;
    assert_eq!(job["stdout"]["text"], "kept\n");
}

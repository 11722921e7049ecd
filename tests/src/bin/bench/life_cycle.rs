//! Pretend jobs through the distributor, against the same writes to JetStream and nothing else.

use async_nats::{
    HeaderMap, Request,
    header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE,
    jetstream::{self, consumer::pull},
};
use futures_util::{StreamExt, future, stream};
use plimsoll_bus::{Bus, Role, Settings, Store, StoreSettings};
use plimsoll_protocol::JobId;
use plimsoll_tests::Cluster;
use serde_json::json;

use crate::{
    figures::{Spread, at_least},
    swarm::{Background, pretend_job, swarm},
    traffic::Results,
};

const ROUNDS: usize = 3;
const JOBS: usize = 50_000;
const NODES: usize = 10;
/// As in the distributor.
const UNDER_WAY: usize = 1024;
const BLOCK: u64 = 4096;

pub(crate) async fn run(replicas: u8) -> bool {
    let (mut bare, mut ours) = (Spread::default(), Spread::default());
    for _ in 0..ROUNDS {
        bare.add(measure(replicas, false).await);
        ours.add(measure(replicas, true).await);
    }
    println!("jobs a second with {replicas} replicas: JetStream alone {bare}, Plimsoll {ours}");
    let ratio = ours.median() / bare.median();
    replicas > 1 || at_least("Plimsoll over JetStream alone", ratio, 0.5)
}

async fn measure(replicas: u8, through_plimsoll: bool) -> f64 {
    let builder = Cluster::builder().without("monitor").without("distributor");
    let cluster = match replicas {
        1 => builder.start().await,
        _ => builder.three_servers().start().await,
    };
    let connect = Settings::new(cluster.url(), cluster.namespace());
    let bus = Bus::connect(&connect, Role::Service).await.unwrap();
    let stores = StoreSettings {
        replicas: Some(replicas),
        ..StoreSettings::default()
    };
    bus.ensure_stores(&stores).await.unwrap();
    let _workers = if through_plimsoll {
        cluster.restart("monitor");
        cluster.restart("distributor");
        cluster.query("status", json!({})).await;
        swarm(&cluster, NODES).await
    } else {
        Background::run(async move || carry_jobs(connect).await)
    };
    let (mut results, job) = (Results::listen(&cluster).await, pretend_job(0.0));
    results.rate(&cluster, &job, 1).await;
    results.rate(&cluster, &job, JOBS).await
}

/// After the submit, five operations a job: record it with its assignment, acknowledge it,
/// publish `started`, record its outcome, publish `finished`.
async fn carry_jobs(connect: Settings) {
    let bus = &Bus::connect(&connect, Role::Service).await.unwrap();
    let (jetstream, namespace) = (
        &async_nats::jetstream::new(bus.client().clone()),
        bus.namespace(),
    );
    let config = pull::Config {
        durable_name: Some("bare".into()),
        max_ack_pending: 8192,
        memory_storage: true,
        ..pull::Config::default()
    };
    let consumer = jetstream.create_consumer_on_stream(config, Store::Jobs.stream(namespace));
    let consumer = consumer.await.unwrap();
    // A pull can find nobody until this server has heard from the consumer's leader. The client
    // would then wait for it to expire, so it is made anew.
    let answered = |message: &Result<_, pull::MessagesError>| {
        let error = message.as_ref().err().map(pull::MessagesError::kind);
        future::ready(error != Some(pull::MessagesErrorKind::NoResponders))
    };
    let pull = async |()| {
        let messages = consumer.stream().max_messages_per_batch(512).messages();
        messages.await.unwrap().take_while(answered)
    };
    let messages = stream::repeat(()).then(pull).flatten();
    let carry = async |message: Result<jetstream::Message, _>| {
        let message = message.unwrap();
        let seq = message.info().unwrap().stream_sequence;
        let key = Store::Queue.key(namespace, &format!("{}.{seq}", seq / BLOCK));
        let event = |name| namespace.job_event(&JobId::from_seq(seq), name);
        // Padded to the sizes of the real messages.
        let outcome = format!(
            r#"{{"seq":{seq},"state":"succeeded","node":"bare"}}{:340}"#,
            ""
        );
        let revision = write(bus, key.clone(), Some(0), &outcome[..310]).await;
        message.ack().await.unwrap();
        let started = write(bus, event("started"), None, &outcome[..100]);
        tokio::join!(started, write(bus, key, Some(revision), &outcome));
        write(bus, event("finished"), Some(0), &outcome).await;
        if seq % BLOCK == 2 * UNDER_WAY as u64 && seq > BLOCK {
            let block = Store::Queue.key(namespace, &format!("{}.*", seq / BLOCK - 1));
            let purge = format!("STREAM.PURGE.{}", Store::Queue.stream(namespace));
            let purged = bus.api::<serde_json::Value>(&purge, json!({"filter": block}));
            purged.await.unwrap();
        }
    };
    messages.for_each_concurrent(UNDER_WAY, carry).await;
}

async fn write(bus: &Bus, subject: String, after: Option<u64>, payload: &str) -> u64 {
    #[derive(serde::Deserialize)]
    struct Ack {
        seq: u64,
    }
    let mut request = Request::new().payload(payload.to_owned().into());
    if let Some(seq) = after {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, seq.to_string());
        request = request.headers(headers);
    }
    let reply = bus.client().send_request(subject, request).await.unwrap();
    let Ack { seq } = serde_json::from_slice(&reply.payload).unwrap();
    assert!(seq > 0, "refused: {:?}", reply.payload);
    seq
}

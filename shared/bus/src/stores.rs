//! The settings of the streams and buckets.

mod account;
mod loss;
mod setup;

use std::time::Duration;

use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy};
use plimsoll_client::internal::{FILES_AGE_KEY, LARGEST_FILE_KEY};
use plimsoll_protocol::{Namespace, Seconds, Size};
use serde_json::Value;

pub use account::{Account, AccountLimits};
pub(crate) use loss::Sighting;

use crate::{STORE_FORMAT, Store};

const FORMAT_KEY: &str = "plimsoll.format";
/// Tells a stream from an earlier one of its name. The first release's streams have none.
const ID_KEY: &str = "plimsoll.id";

/// A small file is two messages. Each costs the server memory, and a sweep some time.
const MAX_FILE_MESSAGES: i64 = 2_000_000;

const MIB: i64 = 1 << 20;
const DAY: Duration = Duration::from_secs(24 * 3600);
/// Room for the largest message.
const SMALLEST: i64 = 2 * MIB;
/// The distributor keeps a quarter of the queue free for outcomes, and the largest must fit there.
const SMALLEST_QUEUE: i64 = 4 * SMALLEST;

/// The least room that a store is given.
fn smallest(store: Store) -> i64 {
    match store {
        Store::Queue => SMALLEST_QUEUE,
        _ => SMALLEST,
    }
}

/// A store's size where NATS has the room. That of the state counts only where it must have one.
fn default_size(store: Store) -> i64 {
    MIB * match store {
        Store::Jobs | Store::Batches => 256,
        Store::JobEvents => 1024,
        Store::NodeEvents => 32,
        Store::Queue | Store::Logs => 2048,
        Store::State => 64,
        Store::Files => 4096,
    }
}

/// A batch is remembered for as long as its jobs should be, and an open one's log is renewed only
/// every hour. An age of 0 means for ever.
fn batches_age(of_events: Duration) -> Duration {
    match of_events.is_zero() {
        true => of_events,
        false => of_events.max(DAY),
    }
}

/// Where the jobs stream listens: for any client, and for people's own logins.
pub fn submit_subjects(namespace: &Namespace) -> [String; 2] {
    let by_login = plimsoll_wire::Login::any_subject(namespace, "jobs.submit");
    [namespace.submit(), by_login]
}

/// All but the size, which depends on the account.
fn defaults(store: Store, namespace: &Namespace) -> Config {
    let base = Config {
        name: store.stream(namespace),
        max_bytes: -1,
        metadata: [(FORMAT_KEY.into(), STORE_FORMAT.to_string())].into(),
        ..Config::default()
    };
    let events = |subject, max_age| Config {
        subjects: vec![subject],
        max_age,
        ..base.clone()
    };
    match store {
        Store::Jobs => Config {
            subjects: submit_subjects(namespace).into(),
            retention: RetentionPolicy::WorkQueue,
            discard: DiscardPolicy::New,
            ..base
        },
        Store::JobEvents => events(namespace.job_events(), 7 * DAY),
        Store::NodeEvents => events(namespace.node_events(), 30 * DAY),
        Store::Batches => events(format!("{namespace}.batches.*"), 7 * DAY),
        Store::Logs => Config {
            allow_rollup: true,
            allow_direct: true,
            ..events(format!("{namespace}.logs.>"), 7 * DAY)
        },
        Store::Files => Config {
            subjects: ["C", "M"]
                .map(|part| format!("$O.{}.{part}.>", store.name(namespace)))
                .into(),
            max_messages: MAX_FILE_MESSAGES,
            discard: DiscardPolicy::New,
            allow_rollup: true,
            allow_direct: true,
            ..base
        },
        Store::Queue | Store::State => Config {
            subjects: vec![store.key(namespace, ">")],
            max_messages_per_subject: 1,
            discard: DiscardPolicy::New,
            allow_rollup: true,
            allow_direct: true,
            deny_delete: true,
            ..base
        },
    }
}

/// What is set here is applied to existing stores too. What is not is left as it is, so that
/// services with different flags do not undo each other.
#[derive(Debug, Clone, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[cfg_attr(feature = "clap", command(about = None))]
#[rustfmt::skip]
pub struct StoreSettings {
    /// Copies of each stream and bucket; 3 survives the loss of a NATS server [at first: 1]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=5)))]
    pub replicas: Option<u8>,
    /// Room for jobs that the distributor has yet to take; then submits fail [at first: 256MiB]
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE", value_parser = at_least(1 << 10)))]
    pub submit_buffer: Option<Size>,
    /// Room for unfinished jobs; their messages may take up half of it [at first: 2GiB]
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE", value_parser = at_least(SMALLEST_QUEUE)))]
    pub queue_size: Option<Size>,
    /// Room for job events, results included; the oldest make way [at first: 1GiB]
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE", value_parser = at_least(SMALLEST)))]
    pub job_events_size: Option<Size>,
    /// How long finished jobs are remembered [at first: 7d]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION", value_parser = age))]
    pub job_events_age: Option<Seconds>,
    /// Room for node events; the oldest make way [at first: 32MiB]
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE", value_parser = at_least(SMALLEST)))]
    pub node_events_size: Option<Size>,
    /// How long node events are remembered [at first: 30d]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION", value_parser = age))]
    pub node_events_age: Option<Seconds>,
    /// Room for jobs' whole output; the oldest makes way [at first: 2GiB]
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE", value_parser = at_least(SMALLEST)))]
    pub logs_size: Option<Size>,
    /// How long jobs' whole output is kept [at first: 7d]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION", value_parser = age))]
    pub logs_age: Option<Seconds>,
    /// Room for jobs' input and output files; then new ones are refused [at first: 4GiB]
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE", value_parser = at_least(SMALLEST)))]
    pub files_size: Option<Size>,
    /// How long a file is kept, unless an unfinished job names it [at first: 7d]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DURATION"))]
    pub files_age: Option<Seconds>,
    /// The largest input or output file [at first: whatever fits --files-size]
    #[cfg_attr(feature = "clap", arg(long, value_name = "SIZE"))]
    pub max_file_size: Option<Size>,
}

#[cfg(feature = "clap")]
fn at_least(bytes: i64) -> impl Fn(&str) -> Result<Size, String> + Clone {
    move |text| match text.parse::<Size>().map_err(|error| error.to_string())? {
        size if size.0 >= bytes.unsigned_abs() => Ok(size),
        _ => Err(format!("give at least {}", Size(bytes.unsigned_abs()))),
    }
}

/// A `finished` must outlast a failover, or the successor would publish it again. And to NATS an
/// age of 0 means for ever.
#[cfg(feature = "clap")]
fn age(text: &str) -> Result<Seconds, String> {
    match text.parse::<Seconds>().map_err(|error| error.to_string())? {
        age if (Duration::from_secs(60)..=36_500 * DAY).contains(&age.0) => Ok(age),
        _ => Err("give from a minute to a hundred years".into()),
    }
}

impl StoreSettings {
    fn limits(&self, store: Store) -> (Option<Size>, Option<Seconds>) {
        match store {
            Store::Jobs => (self.submit_buffer, None),
            Store::JobEvents => (self.job_events_size, self.job_events_age),
            Store::NodeEvents => (self.node_events_size, self.node_events_age),
            Store::Batches => (
                None,
                self.job_events_age.map(|age| batches_age(age.0).into()),
            ),
            Store::Queue => (self.queue_size, None),
            Store::State => (None, None),
            Store::Logs => (self.logs_size, self.logs_age),
            Store::Files => (self.files_size, None),
        }
    }

    /// Works on JSON, so that an update keeps the settings that our client does not know.
    fn apply(&self, store: Store, config: &mut Value) {
        let (size, age) = self.limits(store);
        if let Some(replicas) = self.replicas {
            config["num_replicas"] = replicas.into();
        }
        if let Some(size) = size {
            config["max_bytes"] = size.0.into();
        }
        let seconds = self.files_age.map(|age| age.0.as_secs());
        let largest = self.max_file_size.map(|size| size.0);
        for (key, value) in [(FILES_AGE_KEY, seconds), (LARGEST_FILE_KEY, largest)] {
            if let Some(value) = value.filter(|_| store == Store::Files) {
                config["metadata"][key] = value.to_string().into();
            }
        }
        if let Some(age) = age {
            let nanos = age.0.as_nanos() as u64;
            config["max_age"] = nanos.into();
            if let Some(window) = config["duplicate_window"].as_u64() {
                config["duplicate_window"] = window.min(nanos).into();
            }
        }
    }
}

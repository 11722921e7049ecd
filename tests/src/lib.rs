//! The harness of the end-to-end tests, the benchmarks and the demo: real processes on loopback.
//!
//! ```no_run
//! # async fn example() {
//! let cluster = plimsoll_tests::Cluster::start(2).await;
//! let done = cluster.run(serde_json::json!({"command": "echo hi"})).await;
//! assert_eq!(done.stdout.text(), Some("hi\n"));
//! # }
//! ```
//!
//! Whatever goes wrong panics, and a cluster that is dropped by a panic prints its logs, and
//! then the panic again.

mod binary;
mod browser;
mod builds;
mod calls;
mod cluster;
mod history;
mod hostile;
mod jobs;
mod last_panic;
mod latch;
mod logins;
mod port;
mod process;
mod procfs;
mod proxy;
mod servers;
mod tools;
mod until;
mod web;

pub use binary::{plimsoll, plimsoll_path};
pub use browser::Browser;
pub use builds::Build;
pub use cluster::{Builder, Cluster};
pub use hostile::Hostility;
pub use jobs::LARGE_PAYLOADS;
pub use latch::Latch;
pub use port::Port;
pub use process::{Ended, Process, is_alive};
pub use procfs::{cpu_seconds_of, descendants, is_frozen, status_of, warden_of};
pub use proxy::{Dropped, Line};
pub use rustix::process::Signal;
pub use servers::{FORMING, SERVERS, until_formed};
pub use tools::{has_packages, has_tool, is_allowed};
pub use until::{PATIENCE, until, until_some, within};
pub use web::{Answer, Web};

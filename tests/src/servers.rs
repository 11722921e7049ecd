//! Three NATS servers as one cluster. One of version 2.10 may start mute: see docs/nats.md.

use std::time::Duration;

use async_nats::jetstream::{self, stream::Config};

use crate::{Cluster, Port, until};

/// The parts that they are.
pub const SERVERS: [&str; 3] = ["nats", "nats1", "nats2"];
/// Far longer than servers take to find each other and elect a leader.
pub const FORMING: Duration = Duration::from_secs(25);
/// On a busy machine, a few starts in a hundred have a mute server.
const STARTS: usize = 5;

/// Waits for three servers to join JetStream. After [`FORMING`], only a restart helps.
pub async fn until_formed(nats: async_nats::Client) {
    let jetstream = jetstream::new(nats);
    let probe = Config {
        name: "PROBE".into(),
        num_replicas: SERVERS.len(),
        ..Config::default()
    };
    let placed = async || jetstream.create_stream(probe.clone()).await.is_ok();
    until("every server to join JetStream", placed).await;
}

/// The flags by which a server finds the others, each of which has one of these ports.
pub(crate) fn cluster_flags(index: usize, routes: &[Port]) -> [String; 4] {
    let urls: Vec<_> = routes.iter().map(Port::url).collect();
    [
        format!("--name={}", SERVERS[index]),
        "--cluster_name=plimsoll".into(),
        format!("--cluster={}", urls[index]),
        format!("--routes={}", urls.join(",")),
    ]
}

/// Starts them afresh until none is mute.
pub(crate) async fn form(cluster: &Cluster) {
    for _ in 0..STARTS {
        let formed = until_formed(cluster.nats().clone());
        if tokio::time::timeout(FORMING, formed).await.is_ok() {
            return;
        }
        eprintln!("a NATS server is mute: starting all three again");
        SERVERS.iter().for_each(|name| cluster.kill(name));
        for name in SERVERS {
            std::fs::remove_dir_all(cluster.path(name)).unwrap();
            cluster.restart(name);
            cluster.process(name).until_it_says("is ready").await;
        }
    }
    panic!("the NATS servers formed no cluster in {STARTS} starts");
}

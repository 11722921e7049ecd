//! Three NATS servers, which reach each other on a network of their own.

use plimsoll_tests::{FORMING, until, until_formed};
use tokio::time::timeout;

use crate::site::Site;

pub(crate) const SERVERS: [&str; 3] = ["nats1", "nats2", "nats3"];

/// What a server tells its clients of the other two.
#[derive(Clone, Copy)]
pub(crate) enum Advertise {
    /// They are known only inside the containers.
    Names,
    Nothing,
}

/// Returns their URLs, for `--server`.
pub(crate) async fn start(site: &mut Site, advertise: Advertise) -> String {
    let routes = SERVERS.map(|name| format!("nats://{}:6222", site.peer(name)));
    for name in SERVERS {
        let advertise = match advertise {
            Advertise::Names => format!("--client_advertise={}:4222", site.host(name)),
            Advertise::Nothing => "--no_advertise".into(),
        };
        let command = format!(
            "env GOMAXPROCS=1 nats-server --jetstream --store_dir=/data --server_name={name} \
             {advertise} --cluster_name=plimsoll --cluster=nats://0.0.0.0:6222 --routes={}",
            routes.join(",")
        );
        site.start(name, &command, |_| {}).await;
        site.join_peers(name).await;
    }
    let formed = async |site: &Site| until_formed(site.connect(&SERVERS).await).await;
    // A starting server may never answer its peers: see docs/nats.md. One thread makes that rare.
    if timeout(FORMING, formed(site)).await.is_err() {
        for name in SERVERS {
            site.signal(name, "KILL").await;
            until("a server to die", async || !site.is_running(name).await).await;
            site.restart(name).await;
        }
        formed(site).await;
    }
    let urls = SERVERS.map(|name| format!("nats://{}:4222", site.host(name)));
    urls.join(",")
}

//! The web servers that people use today.

use std::net::TcpStream;

use plimsoll_tests::{Cluster, Port, Web, until};

use super::{install, model_folder};
use crate::tether::Tethered;

/// It runs until it is dropped.
pub(super) struct Peer {
    pub(super) web: Web,
    server: Tethered,
}

impl Peer {
    /// Serves `echo` and `copy`.
    pub(super) async fn fastapi(cluster: &Cluster) -> Self {
        Self::start(cluster, include_str!("fastapi_peer.py"), &[]).await
    }

    /// Serves `embed`, with the `embed.py` that is in the cluster's folder.
    pub(super) async fn fastapi_with_model(cluster: &Cluster) -> Self {
        Self::start(cluster, include_str!("fastapi_peer.py"), &[model_folder()]).await
    }

    /// Serves `echo`, with its usual queue or its `fast` one.
    pub(super) async fn litserve(cluster: &Cluster, queue: &str) -> Self {
        Self::start(cluster, include_str!("litserve_peer.py"), &[queue.into()]).await
    }

    async fn start(cluster: &Cluster, script: &str, arguments: &[String]) -> Self {
        let web = Web::on(Port::free());
        let script = install(cluster, &format!("peer_{}.py", web.port), script);
        let server = Tethered::python(|command| {
            command.args([script, web.port.to_string()]).args(arguments);
        });
        let process = &server.process;
        until("a peer to listen", async || {
            assert!(process.status().is_none(), "{}", process.stderr());
            TcpStream::connect(web.address()).is_ok()
        })
        .await;
        Self { web, server }
    }

    pub(super) fn pid(&self) -> u32 {
        self.server.process.pid()
    }
}

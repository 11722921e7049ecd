//! The web servers that people use today.

use std::{
    io::{self, PipeWriter},
    net::TcpStream,
};

use plimsoll_tests::{Cluster, Port, Process, Web, until};

use super::{install, model_folder};
use crate::peers::{in_small_environment, python};

/// Kills its own process group once stdin ends, so that a server's children go however we end.
const TETHER: &str = r#"exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@" </dev/null 3<&-"#;

/// It runs until it is dropped.
pub(super) struct Peer {
    pub(super) web: Web,
    _tether: PipeWriter,
    _server: Process,
}

impl Peer {
    /// Serves `echo`.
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
        let mut command = in_small_environment("sh");
        command.args(["-c", TETHER, "sh", &python(), &script]);
        command.arg(web.port.to_string()).args(arguments);
        let (stdin, _tether) = io::pipe().unwrap();
        let server = Process::spawn_with_stdin(command, stdin);
        until("a peer to listen", async || {
            assert!(server.status().is_none(), "{}", server.stderr());
            TcpStream::connect(web.address()).is_ok()
        })
        .await;
        Self {
            web,
            _tether,
            _server: server,
        }
    }
}

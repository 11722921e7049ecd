//! A private network of containers, which a test can kill, suspend and cut off by name.

use std::{collections::BTreeMap, path::Path, process::Command};

use plimsoll_tests::{plimsoll_path, status_of, until_some};
use tempfile::TempDir;
use testcontainers::{
    ContainerAsync, GenericImage, ImageExt,
    bollard::{
        Docker,
        models::{
            EndpointSettings, HostConfig, NetworkConnectRequest, NetworkCreateRequest,
            NetworkDisconnectRequest,
        },
        query_parameters::KillContainerOptionsBuilder,
    },
    core::{Mount, client::docker_client_instance},
    runners::AsyncRunner,
};
use tokio::sync::{Mutex, MutexGuard};

const IMAGE: &str = "plimsoll-test";
const PEERS: &str = "peers";
/// How much of each log a failed test shows.
const LOG_LINES: &str = "150";

/// No port is published: the test reaches the containers at their own addresses.
pub(crate) struct Site {
    containers: BTreeMap<String, ContainerAsync<GenericImage>>,
    docker: Docker,
    /// Names the network, tags the image, and starts each container's name.
    id: String,
    /// Mounted at `/shared` in every container.
    shared: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Site {
    pub(crate) async fn new() -> Self {
        // One site is a dozen containers, and a small machine cannot start two dozen in time.
        static TURNS: Mutex<()> = Mutex::const_new(());
        let _turn = TURNS.lock().await;
        let id = format!("plimsoll-test-{:08x}", fastrand::u32(..));
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/image.sh");
        let server = plimsoll_nats_server::locate().unwrap_or_else(|e| panic!("{e}"));
        let mut build = Command::new(script);
        build
            .arg(format!("{IMAGE}:{id}"))
            .arg(plimsoll_path())
            .arg(server);
        let built = build.output().unwrap();
        assert!(built.status.success(), "cannot build the image: {built:?}");

        let shared = TempDir::with_prefix("plimsoll-test-").unwrap();
        let for_everyone = std::os::unix::fs::PermissionsExt::from_mode(0o777);
        std::fs::set_permissions(shared.path(), for_everyone).unwrap();
        let docker = docker_client_instance().await.unwrap();
        let peers = NetworkCreateRequest {
            name: format!("{id}-{PEERS}"),
            internal: Some(true),
            ..Default::default()
        };
        docker.create_network(peers).await.unwrap();
        Self {
            containers: BTreeMap::new(),
            docker,
            id,
            shared,
            _turn,
        }
    }

    pub(crate) fn image(&self) -> String {
        format!("{IMAGE}:{}", self.id)
    }

    pub(crate) fn shared(&self) -> &Path {
        self.shared.path()
    }

    /// The name under which other containers reach a part.
    pub(crate) fn host(&self, name: &str) -> String {
        format!("{}-{name}", self.id)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.containers.keys().map(String::as_str)
    }

    /// Starts a command, split at spaces, as the first process of a host of this name.
    pub(crate) async fn start(&mut self, name: &str, command: &str, limit: fn(&mut HostConfig)) {
        let mut words = command.split(' ');
        let container = GenericImage::new(IMAGE, &self.id)
            .with_entrypoint(words.next().unwrap())
            .with_cmd(words)
            .with_container_name(self.host(name))
            .with_hostname(name)
            .with_network(&self.id)
            .with_mount(Mount::bind_mount(
                self.shared().to_string_lossy(),
                "/shared",
            ))
            .with_host_config_modifier(move |host| {
                // The name of a part that is down is not to be looked for outside.
                host.dns = Some(vec!["127.0.0.1".into()]);
                limit(host);
            });
        let container = container.start().await.unwrap();
        self.containers.insert(name.into(), container);
    }

    /// The servers' URLs, for a client outside the containers.
    pub(crate) async fn addresses(&self, servers: &[&str]) -> Vec<String> {
        let mut addresses = Vec::new();
        for server in servers {
            let address = self.containers[*server].get_bridge_ip_address().await;
            addresses.push(format!("nats://{}:4222", address.unwrap()));
        }
        addresses
    }

    pub(crate) async fn connect(&self, servers: &[&str]) -> async_nats::Client {
        let addresses = self.addresses(servers).await;
        let second = std::time::Duration::from_secs(1);
        let connect = async || {
            let options = async_nats::ConnectOptions::new().ping_interval(second);
            let options = options
                .connection_timeout(second)
                .request_timeout(Some(2 * second));
            let options = options.ignore_discovered_servers();
            options.connect(&addresses).await.ok()
        };
        until_some("NATS to start", connect).await
    }

    /// Signals the part's own process, and none of its children.
    pub(crate) async fn signal(&self, name: &str, signal: &str) {
        let options = KillContainerOptionsBuilder::new().signal(signal).build();
        let sent = self
            .docker
            .kill_container(&self.host(name), Some(options))
            .await;
        sent.unwrap_or_else(|cause| panic!("cannot signal {name}: {cause}"));
    }

    pub(crate) async fn restart(&self, name: &str) {
        self.docker
            .start_container(&self.host(name), None)
            .await
            .unwrap();
    }

    /// Changes a running part's limits, with the flags of `docker update`.
    pub(crate) fn resize(&self, name: &str, flags: &str) {
        let mut update = Command::new("docker");
        update.arg("update").args(flags.split(' '));
        let updated = update.arg(self.host(name)).output().unwrap();
        assert!(updated.status.success(), "{updated:?}");
    }

    /// Packets vanish, and nobody is told.
    pub(crate) async fn cut_off(&self, name: &str) {
        self.unplug(name, &self.id).await;
    }

    pub(crate) async fn reconnect(&self, name: &str) {
        self.plug(name, &self.id, self.host(name)).await;
    }

    /// A part's name on the second network, which is for the traffic between servers.
    pub(crate) fn peer(&self, name: &str) -> String {
        self.host(name) + "-peer"
    }

    pub(crate) async fn join_peers(&self, name: &str) {
        self.plug(name, &self.host(PEERS), self.peer(name)).await;
    }

    pub(crate) async fn leave_peers(&self, name: &str) {
        self.unplug(name, &self.host(PEERS)).await;
    }

    async fn plug(&self, name: &str, network: &str, alias: String) {
        let request = NetworkConnectRequest {
            container: self.host(name),
            endpoint_config: Some(EndpointSettings {
                aliases: Some(vec![alias]),
                ..Default::default()
            }),
        };
        self.docker.connect_network(network, request).await.unwrap();
    }

    async fn unplug(&self, name: &str, network: &str) {
        let request = NetworkDisconnectRequest {
            container: self.host(name),
            force: None,
        };
        let unplugged = self.docker.disconnect_network(network, request);
        unplugged.await.unwrap();
    }

    pub(crate) fn log(&self, name: &str) -> String {
        let log = Command::new("docker")
            .args(["logs", &self.host(name)])
            .output();
        String::from_utf8_lossy(&log.unwrap().stderr).into()
    }

    pub(crate) async fn is_running(&self, name: &str) -> bool {
        self.containers[name].is_running().await.unwrap()
    }

    /// The memory that a part has allocated, its warden included, in KiB, if Docker is on this machine.
    pub(crate) async fn memory(&self, name: &str) -> Option<u64> {
        let details = self.docker.inspect_container(&self.host(name), None).await;
        let pid = details.ok()?.state?.pid? as u32;
        let children = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        let children = children.unwrap_or_default();
        let children = children.split_whitespace().flat_map(str::parse);
        let allocated = |pid| status_of(pid, "RssAnon:");
        Some(allocated(pid)? + children.filter_map(allocated).sum::<u64>())
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // Through the command, since a drop cannot await. A failure leaves nothing to be done.
        let docker = |arguments: &[&str]| Command::new("docker").args(arguments).output();
        for name in self.names().filter(|_| std::thread::panicking()) {
            if let Ok(log) = docker(&["logs", "--tail", LOG_LINES, &self.host(name)]) {
                eprintln!("---- {name}\n{}", String::from_utf8_lossy(&log.stderr));
            }
        }
        self.containers.clear();
        let _ = docker(&["network", "rm", &self.host(PEERS)]);
        let _ = docker(&["rmi", &self.image()]);
    }
}

/// Asks a query once.
pub(crate) async fn ask(nats: &async_nats::Client, query: &str) -> Option<serde_json::Value> {
    let reply = nats.request(format!("plimsoll.api.{query}"), "{}".into());
    serde_json::from_slice(&reply.await.ok()?.payload).ok()
}

//! A cluster of real processes, whose parts a test can kill, suspend and restart by name.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use futures_util::StreamExt;
use plimsoll_client::{Client, Options};
use plimsoll_protocol::Namespace;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    Build, Ended, Port, Process, SERVERS, Signal, history::History, last_panic, plimsoll,
    plimsoll_path, servers, until, until_some, within,
};

/// Each node's budget unless a test gives its own, so that other tests' load is not its concern.
const BUDGET: [(&str, &str); 3] = [("--cpus", "2"), ("--memory", "1GiB"), ("--disk", "1GiB")];
/// How much of each log a failed test shows.
const LOG_LINES: usize = 60;

/// The parts are `nats`, `monitor`, `distributor`, `n1`, `n2`…, and whatever a test adds.
pub struct Cluster {
    parts: Mutex<Vec<Part>>,
    pub(crate) history: tokio::sync::Mutex<History>,
    nats: Option<async_nats::Client>,
    client: Option<Client>,
    port: Port,
    /// Those of further servers, and of the routes between them.
    other_ports: Vec<Port>,
    env: Vec<(String, OsString)>,
    has_logins: bool,
    folder: TempDir,
}

struct Part {
    name: String,
    command: Box<dyn Fn() -> Command + Send>,
    /// Set if its `plimsoll` is not the usual one.
    build: Option<&'static Build>,
    /// The last is the current one; the others are kept for their logs.
    runs: Vec<Arc<Process>>,
}

/// Describes a cluster other than the usual one.
#[derive(Debug, Default)]
pub struct Builder {
    nodes: usize,
    flags: Vec<(String, Vec<String>)>,
    without: Vec<String>,
    nats_conf: Option<String>,
    has_three_servers: bool,
    people: Option<Vec<String>>,
    env: Vec<(String, OsString)>,
}

impl Builder {
    pub fn nodes(mut self, nodes: usize) -> Self {
        self.nodes = nodes;
        self
    }

    /// Gives a part further flags. `agent` stands for every node.
    pub fn flags(mut self, part: &str, flags: &[&str]) -> Self {
        self.flags.push((part.into(), owned(flags)));
        self
    }

    /// Gives NATS a configuration file, which is `path("nats.conf")`.
    pub fn nats_conf(mut self, text: impl Into<String>) -> Self {
        self.nats_conf = Some(text.into());
        self
    }

    /// Runs NATS as the three [`SERVERS`], with the same flags and configuration. Every part first
    /// connects to `nats`. Not with [`Builder::logins`].
    pub fn three_servers(mut self) -> Self {
        self.has_three_servers = true;
        self
    }

    /// Has NATS require the logins of `nats-config`, with these people's: `user-NAME` or
    /// `admin-NAME`. Each part uses its own. Commands and [`Cluster::client`] use `client`, and
    /// [`Cluster::nats`] uses `service`. For the others see [`Cluster::client_as`].
    pub fn logins(mut self, people: &[&str]) -> Self {
        self.people = Some(owned(people));
        self
    }

    /// Sets a variable for every part and command. The harness logs in with `NATS_CREDS` too.
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Leaves a part other than `nats` stopped, until [`Cluster::restart`] starts it.
    pub fn without(mut self, part: &str) -> Self {
        self.without.push(part.into());
        self
    }

    /// Returns once every part that was started answers, and every node can be given jobs.
    pub async fn start(self) -> Cluster {
        plimsoll_path();
        last_panic::remember();
        let flags_of = |names: &[&str]| -> Vec<&str> {
            let given = self.flags.iter().filter(|(n, _)| names.contains(&&**n));
            given.flat_map(|(_, f)| f).map(String::as_str).collect()
        };
        let mut cluster = Cluster {
            parts: Mutex::default(),
            history: Default::default(),
            nats: None,
            client: None,
            port: Port::free(),
            other_ports: Vec::new(),
            env: self.env.clone(),
            has_logins: self.people.is_some(),
            folder: TempDir::with_prefix("plimsoll-test-").expect("a temporary folder"),
        };
        let mut flags = owned(&flags_of(&["nats"]));
        let nodes: Vec<_> = (1..=self.nodes).map(|n| format!("n{n}")).collect();
        let mut conf = self.nats_conf.clone();
        if let Some(people) = &self.people {
            let people = people
                .iter()
                .map(|p| format!("--{}", p.replacen('-', "s=", 1)));
            let nodes = nodes.iter().map(|node| format!("--nodes={node}"));
            let flags: Vec<_> = people.chain(nodes).collect();
            let flags: Vec<_> = flags.iter().map(String::as_str).collect();
            cluster.write_logins(&flags).await;
            let store = cluster.path("nats");
            // A reload would turn off a JetStream that only flags had turned on.
            *conf.get_or_insert_default() += &format!(
                "\njetstream {{ store_dir: {store:?} }}\ninclude \"logins/accounts.conf\"\n"
            );
        }
        if let Some(text) = conf {
            std::fs::write(cluster.path("nats.conf"), text).unwrap();
            flags.push(format!("--config={}", cluster.path("nats.conf").display()));
        }
        if self.has_three_servers {
            let routes = SERVERS.map(|_| Port::free());
            for (index, name) in SERVERS.into_iter().enumerate() {
                let own = (index > 0).then(Port::free);
                let flags = [&flags[..], &servers::cluster_flags(index, &routes)].concat();
                cluster
                    .add_server(name, own.as_ref().unwrap_or(&cluster.port), flags)
                    .await;
                cluster.other_ports.extend(own);
            }
            cluster.other_ports.extend(routes);
        } else {
            cluster.add_server("nats", &cluster.port, flags).await;
        }
        let options = async_nats::ConnectOptions::new().request_timeout(Some(ANSWER));
        let mut plain = options.reconnect_delay_callback(|_| Duration::from_millis(50));
        let mut options = Options::new(cluster.url()).patience(crate::PATIENCE);
        if let Some((_, creds)) = self.env.iter().find(|(name, _)| name == "NATS_CREDS") {
            plain = plain.credentials_file(creds).await.unwrap();
            options = options.creds_file(creds);
        }
        if cluster.has_logins {
            plain = plain.user_and_password("service".into(), cluster.password_of("service"));
            options = (options.user("client")).password(cluster.password_of("client"));
        }
        cluster.nats = Some(plain.connect(cluster.url()).await.unwrap());
        if self.has_three_servers {
            servers::form(&cluster).await;
        }
        cluster.client = Some(Client::connect(options).await.unwrap());

        let wanted = |name: &str| !self.without.iter().any(|part| part == name);
        for service in ["monitor", "distributor"] {
            let arguments = [&[service], &flags_of(&[service])[..]].concat();
            cluster.define(service, cluster.service(&arguments));
        }
        for name in &nodes {
            cluster.define(name, cluster.agent(name, &flags_of(&["agent", name])));
        }
        let nodes = || nodes.iter().map(String::as_str).filter(|name| wanted(name));
        let services = ["monitor", "distributor"].into_iter();
        let parts = services.filter(|name| wanted(name)).chain(nodes());
        parts.for_each(|name| cluster.restart(name));

        let joined = nodes().count() * usize::from(wanted("monitor"));
        until("the cluster to start", async || {
            cluster.assert_none_exited();
            let listed = async || {
                cluster.ask("nodes").await?["nodes"]
                    .as_array()
                    .map(Vec::len)
            };
            let known = async || cluster.ask("status").await?["nodes"].as_u64();
            (!wanted("monitor") || listed().await == Some(joined))
                && (!wanted("distributor") || known().await == Some(joined as u64))
        })
        .await;
        cluster
    }
}

/// How long the harness waits for one reply before it asks again.
const ANSWER: Duration = Duration::from_secs(5);

fn owned(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| word.to_string()).collect()
}

impl Cluster {
    /// NATS, a monitor, a distributor and some nodes.
    pub async fn start(nodes: usize) -> Self {
        Self::builder().nodes(nodes).start().await
    }

    pub fn builder() -> Builder {
        Builder::default()
    }

    pub fn url(&self) -> String {
        self.port.url()
    }

    pub fn namespace(&self) -> Namespace {
        Namespace::default()
    }

    /// A place for a test's files. A node's work folder is `path(name)`.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn client(&self) -> &Client {
        self.client.as_ref().expect("connected at the start")
    }

    /// A plain connection, for speaking the protocol as any NATS client would.
    pub fn nats(&self) -> &async_nats::Client {
        self.nats.as_ref().expect("connected at the start")
    }

    /// Returns once the server has the subscription. A `flush` only gets it as far as the socket.
    pub async fn subscribe(&self, subject: String) -> async_nats::Subscriber {
        let nats = self.nats();
        let (messages, inbox) = (nats.subscribe(subject).await.unwrap(), nats.new_inbox());
        let mut echo = nats.subscribe(inbox.clone()).await.unwrap();
        nats.publish(inbox, "".into()).await.unwrap();
        within("the server's echo", echo.next()).await;
        messages
    }

    /// `plimsoll` with these arguments, pointed at this cluster. See [`Process::spawn`].
    pub fn command(&self, arguments: &[&str]) -> Command {
        self.service(arguments)()
    }

    /// Runs `plimsoll` to its end.
    pub async fn cli(&self, arguments: &[&str]) -> Ended {
        Process::spawn(self.command(arguments)).wait().await
    }

    /// Starts an agent, and waits until the monitor lists it.
    pub async fn add_node(&self, name: &str, flags: &[&str]) {
        if self.has_logins {
            self.change_logins(&["--nodes", name]).await;
        }
        self.add_command(name, self.agent(name, flags));
        until_some(&format!("{name} to join"), async || {
            let status = self.process(name).status();
            assert!(status.is_none(), "{name} exited");
            let nodes = self.ask("nodes").await?;
            let mut nodes = nodes["nodes"].as_array()?.iter();
            nodes.any(|node| node["name"] == name).then_some(())
        })
        .await;
    }

    /// Starts `plimsoll` with these arguments as a part: a standby, say.
    pub fn add(&self, name: &str, arguments: &[&str]) {
        self.add_command(name, self.service(arguments));
    }

    /// Starts any program as a part. If the name is in use, that part is killed and replaced.
    pub fn add_command(&self, name: &str, command: impl Fn() -> Command + Send + 'static) {
        self.define(name, command);
        self.restart(name);
    }

    /// The latest run of a part.
    pub fn process(&self, name: &str) -> Arc<Process> {
        let run = self.with_part(name, |part| part.runs.last().cloned());
        run.unwrap_or_else(|| panic!("{name} was never started"))
    }

    /// `kill -9`.
    pub fn kill(&self, name: &str) {
        self.process(name).kill();
    }

    /// SIGTERM, and waits for the end.
    pub async fn terminate(&self, name: &str) -> Ended {
        let process = self.process(name);
        process.signal(Signal::TERM);
        process.wait().await
    }

    pub fn suspend(&self, name: &str) {
        self.process(name).signal(Signal::STOP);
    }

    pub fn resume(&self, name: &str) {
        self.process(name).signal(Signal::CONT);
    }

    /// Starts a part, after a `kill -9` if it runs. Does not wait for it to be ready.
    pub fn restart(&self, name: &str) {
        self.with_part(name, |part| {
            part.runs.iter().for_each(|run| run.kill());
            let mut command = (part.command)();
            if let Some(build) = part.build {
                command = build.command_like(&command);
            }
            part.runs.push(Arc::new(Process::spawn(command)));
        });
    }

    /// As [`Cluster::restart`], and the part runs this build from now on.
    pub fn restart_as(&self, name: &str, build: &'static Build) {
        self.with_part(name, |part| part.build = Some(build));
        self.restart(name);
    }

    /// What a part has logged, over all its runs.
    pub fn log(&self, name: &str) -> String {
        self.with_part(name, |part| part.runs.iter().map(|r| r.stderr()).collect())
    }

    async fn add_server(&self, name: &str, port: &Port, mut flags: Vec<String>) {
        static SERVER: LazyLock<PathBuf> =
            LazyLock::new(|| plimsoll_nats_server::locate().unwrap_or_else(|e| panic!("{e}")));
        flags.push(format!("--port={port}"));
        if !self.has_logins {
            flags.push(format!("--store_dir={}", self.path(name).display()));
        }
        self.add_command(name, move || {
            let mut nats = Command::new(&*SERVER);
            nats.args(["--addr", "127.0.0.1", "--jetstream"])
                .args(&flags);
            nats
        });
        self.process(name).until_it_says("is ready").await;
    }

    async fn ask(&self, query: &str) -> Option<serde_json::Value> {
        self.try_request(&self.namespace().api(query), json!({}).to_string().into())
            .await
    }

    fn service(&self, arguments: &[&str]) -> impl Fn() -> Command + Send + use<> {
        let login = match arguments.first() {
            Some(&"monitor" | &"distributor") => "service",
            _ => "client",
        };
        self.logged_in(login, arguments)
    }

    /// The login counts only in a cluster that has logins.
    fn logged_in(&self, login: &str, arguments: &[&str]) -> impl Fn() -> Command + Send + use<> {
        let (url, mut env, arguments) = (self.url(), self.env.clone(), owned(arguments));
        if self.has_logins {
            env.extend(self.env_as(login).into_iter().map(|(n, v)| (n, v.into())));
        }
        move || {
            let mut command = plimsoll();
            command
                .env("NATS_URL", &url)
                .envs(env.clone())
                .args(&arguments);
            command
        }
    }

    /// Makes the command of a node's agent, for a test that has to change it.
    pub fn agent(&self, name: &str, flags: &[&str]) -> impl Fn() -> Command + Send + use<> {
        let work = self.path(name).display().to_string();
        let mut arguments = [&["agent"], flags].concat();
        for (flag, value) in [&BUDGET[..], &[("--name", name), ("--work-dir", &work)]].concat() {
            if !flags.iter().any(|f| f.split('=').next() == Some(flag)) {
                arguments.extend([flag, value]);
            }
        }
        self.logged_in(&format!("node-{name}"), &arguments)
    }

    fn define(&self, name: &str, command: impl Fn() -> Command + Send + 'static) {
        let (mut parts, command) = (self.parts.lock().unwrap(), Box::new(command));
        match parts.iter_mut().find(|part| part.name == name) {
            Some(part) => part.command = command,
            None => parts.push(Part {
                name: name.into(),
                command,
                build: None,
                runs: Vec::new(),
            }),
        }
    }

    fn with_part<T>(&self, name: &str, act: impl FnOnce(&mut Part) -> T) -> T {
        let mut parts = self.parts.lock().unwrap();
        let part = parts.iter_mut().find(|part| part.name == name);
        act(part.unwrap_or_else(|| panic!("the cluster has no part named {name}")))
    }

    fn assert_none_exited(&self) {
        for part in self.parts.lock().unwrap().iter() {
            let status = part.runs.last().and_then(|run| run.status());
            assert!(status.is_none(), "{} exited", part.name);
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let parts = self.parts.get_mut().unwrap_or_else(|e| e.into_inner());
        for part in parts.iter().rev() {
            for (number, run) in part.runs.iter().enumerate() {
                if std::thread::panicking() {
                    let state = run.status().map_or("running".into(), |s| s.to_string());
                    eprintln!("---- {}, run {} ({state})", part.name, number + 1);
                    let log = run.stderr();
                    let skipped = log.lines().count().saturating_sub(LOG_LINES);
                    log.lines().skip(skipped).for_each(|l| eprintln!("{l}"));
                }
                run.kill();
            }
        }
        if std::thread::panicking() {
            last_panic::repeat();
        }
    }
}

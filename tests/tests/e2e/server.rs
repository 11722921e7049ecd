//! `server`, `invite`, `--join` and `login`.

use std::{
    fs,
    io::{Seek, Write},
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::PathBuf,
    process::Command,
};

use futures_util::future::join_all;
use plimsoll_bus::Token;
use plimsoll_client::{Client, Options};
use plimsoll_tests::{Ended, Port, Process, Signal, Web, descendants, is_alive, plimsoll, until};
use rustix::process::{Pid, geteuid, kill_process};
use tempfile::TempDir;

/// A machine with a home folder of its own, on which a server may run.
struct Head {
    port: Port,
    home: TempDir,
}

impl Head {
    fn new() -> Self {
        let home = TempDir::with_prefix("plimsoll \"$é'").unwrap();
        let port = Port::free();
        Self { port, home }
    }

    fn data(&self) -> PathBuf {
        self.home.path().join("plimsoll/server")
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = plimsoll();
        command.env("XDG_DATA_HOME", self.home.path());
        command.env("XDG_CONFIG_HOME", self.home.path());
        command.current_dir(&self.home).args(arguments);
        command
    }

    fn spawn(&self, arguments: &[&str]) -> Process {
        Process::spawn(self.command(arguments))
    }

    async fn cli(&self, arguments: &[&str]) -> Ended {
        self.spawn(arguments).wait().await
    }

    fn listen(&self) -> String {
        format!("--listen=127.0.0.1:{}", self.port)
    }

    async fn serve(&self, flags: &[&str]) -> Process {
        let server = self.spawn(&[&["server"], flags].concat());
        server.until_it_says("add a machine").await;
        server
    }

    async fn invite(&self, role: &str, name: &str) -> String {
        let printed = self.cli(&["invite", role, name]).await.code(0).stdout;
        assert_eq!(printed.lines().count(), 1);
        printed.trim_end().into()
    }
}

/// With no second try, since a token is to work at once.
async fn assert_works(token: &str) {
    let options = Options::join(token).unwrap().patience(Default::default());
    let client = Client::connect(options).await.unwrap();
    client.status().await.unwrap();
}

fn arguments_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default()
}

#[tokio::test]
async fn logins_come_and_go_while_jobs_run() {
    let (head, web) = (Head::new(), Web::on(Port::free()));
    let http = format!("--http-listen={}", web.address());
    let server = head.serve(&[&head.listen(), &http]).await;
    let (node, ann) = tokio::join!(head.invite("node", "n1"), head.invite("user", "ann"));
    let budget = ["--cpus=2", "--memory=1GiB", "--disk=1GiB", "--work-dir=w"];
    let agent = head.spawn(&[&["agent", "--join", &node], &budget[..]].concat());
    let as_ann = |arguments: &[&str]| head.spawn(&[&["--join", &ann], arguments].concat());
    let variables = as_ann(&["run", "--", "env"]).wait().await.code(0).stdout;
    assert!(variables.contains("PLIMSOLL_NODE=n1") && !variables.contains("plimsoll1_"));

    // Invitations at once lose nothing, and disturb neither a job nor those who wait for it.
    let gate = fs::File::create(head.home.path().join("gate")).unwrap();
    gate.lock().unwrap();
    let script = "echo begun; flock --shared gate echo ended";
    let (events, waiting) = (
        as_ann(&["events", "--json"]),
        as_ann(&["run", "--here", "--id=held", "--", "sh", "-c", script]),
    );
    until("the job", async || waiting.stdout() == "begun\n").await;
    let people = [("user", "b.c@d"), ("user", "Ann"), ("admin", "cy")];
    for token in join_all(people.map(|(role, name)| head.invite(role, name))).await {
        assert_works(&token).await;
    }
    assert_eq!(head.invite("user", "ann").await, ann);
    let everyone = [&server, &agent, &waiting].map(Process::pid);
    for pid in everyone.into_iter().flat_map(descendants).chain(everyone) {
        assert!(!arguments_of(pid).contains("plimsoll1_"));
    }
    gate.unlock().unwrap();
    assert_eq!(waiting.wait().await.code(0).stdout, "begun\nended\n");
    until("its end", async || events.stdout().contains("nended")).await;

    // A token does only what it is for.
    let refused = async |arguments: &[&str], why| head.cli(arguments).await.code(1).says(why);
    refused(&["agent", "--join", &ann], "invite node").await;
    refused(&["agent", "--join", &node, "--name=n2"], "the node n1").await;
    refused(&["nodes", "--join", &node], "invite user").await;
    refused(&["nodes", "--join", &ann[..300]], "cut off").await;
    refused(&["invite", "user", "a b"], "owner").await;
    refused(&["invite", "user", "n1", "--revoke"], "no login for").await;
    refused(&["invite", "admin", "ann"], "invite user ann --revoke").await;
    refused(&["invite", "user", "cy"], "invite admin cy --revoke").await;
    refused(&["invite", "user", "default"], "is kept for").await;
    refused(&["invite", "admin", "_other"], "is kept for").await;
    refused(&["login", &node], "agent --join").await;
    refused(&["login"], "no token was given").await;
    refused(&["nodes", "--token", &ann], "goes in --join").await;
    let twin = ["agent", "--join", &node, "--work-dir=twin"];
    refused(&twin, "a token of its own").await;
    refused(&["server"], "another `plimsoll server`").await;

    web.get("/ui/api/overview").await.is(401);
    let key = fs::read_to_string(head.data().join("http-token")).unwrap();
    let bearer = [("authorization", &*format!("Bearer {}", key.trim()))];
    let overview = web
        .send("GET", "/ui/api/overview", &bearer, String::new())
        .await;
    overview.is(200).says("n1");
    for entry in fs::read_dir(head.data()).unwrap().flatten() {
        assert_eq!(entry.metadata().unwrap().mode() & 0o077, 0, "{entry:?}");
    }

    // An outage is no revocation.
    let _long = as_ann(&["submit", "sleep", "600"]).wait().await.code(0);
    let is_job = |pid: &u32| arguments_of(*pid).starts_with("sleep");
    let find_job = async || descendants(agent.pid()).into_iter().find(is_job);
    let job = plimsoll_tests::until_some("the job", find_job).await;
    let mut parts = descendants(server.pid()).into_iter();
    let nats = parts.find(|pid| arguments_of(*pid).contains("nats.conf"));
    kill_process(Pid::from_raw(nats.unwrap() as i32).unwrap(), Signal::KILL).unwrap();
    server.until_it_says("nats ended").await;
    head.cli(&["invite", "user", "ann", "--revoke"])
        .await
        .code(0)
        .says("their jobs stay");
    events.wait().await.code(1).says("revoked");
    refused(&["nodes", "--join", &ann], "revoked").await;
    assert_ne!(head.invite("user", "ann").await, ann);
    assert!(agent.status().is_none() && is_alive(job));

    head.cli(&["invite", "node", "n1", "--revoke"])
        .await
        .code(0);
    agent.wait().await.code(77).says("revoked");
    until("its job to end", async || !is_alive(job)).await;
    head.cli(&twin).await.code(77).says("revoked");

    let parts = descendants(server.pid());
    server.signal(Signal::TERM);
    let log = server.wait().await.code(0).stderr;
    assert!(!parts.into_iter().any(is_alive));
    assert!(!log.contains("plimsoll1_") && !log.contains(key.trim()));
}

#[tokio::test]
async fn a_token_outlasts_certificates_restarts_and_a_change_of_name() {
    let head = Head::new();
    let flags = [&head.listen(), "--advertise=localhost", "--namespace=lab"];
    // An invitation may come before the server is ready.
    let (server, early) = tokio::join!(head.serve(&flags), head.invite("user", "ann"));
    let url = |token: &str| token.parse::<Token>().unwrap().url;
    assert_eq!(url(&early), format!("tls://localhost:{}", head.port));
    server.signal(Signal::TERM);
    server.wait().await.code(0);
    let offline = head.cli(&["invite", "user", "bob"]).await.code(0);
    let offline = offline.says("not running").stdout;

    let server = head.serve(&["--advertise=", "--certificate-life=6s"]).await;
    assert!(
        server
            .stderr()
            .contains("earlier tokens name tls://localhost")
    );
    let late = head.invite("user", "ann").await;
    assert_eq!(url(&late), format!("tls://127.0.0.1:{}", head.port));
    let mut roundabout: Token = late.parse().unwrap();
    roundabout.url = format!("tls://127.0.0.1:{},{}", Port::free(), roundabout.url);
    // Each renewal waits for a third of the life, so the first certificate has expired by then.
    let renewals = || server.stderr().matches("certificate is renewed").count();
    until("four renewals", async || renewals() >= 4).await;
    for token in [&early, &offline, &late, &roundabout.encode()] {
        assert_works(token).await;
    }
    assert!(!server.stderr().contains("lost the connection"));
}

#[tokio::test]
async fn login_remembers_a_token_until_something_more_explicit_is_given() {
    let (head, other) = (Head::new(), Head::new());
    let flags = [&head, &other].map(Head::listen);
    let flags = flags.each_ref().map(|flag| [flag.as_str()]);
    let _servers = tokio::join!(head.serve(&flags[0]), other.serve(&flags[1]));
    let (ann, root) = tokio::join!(head.invite("user", "ann"), head.invite("admin", "root"));
    let mut pasted = tempfile::tempfile().unwrap();
    write!(pasted, "\u{feff}{}\r\n  {}\r\n", &ann[..70], &ann[70..]).unwrap();
    pasted.rewind().unwrap();
    let login = Process::spawn_with_stdin(head.command(&["login"]), pasted);
    login.wait().await.code(0).says("the user ann");
    let file = head.home.path().join("plimsoll/login");
    assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o600);

    // A server that another authority vouches for is not trusted, and its token not remembered.
    let mut misled: Token = other.invite("user", "ann").await.parse().unwrap();
    misled.url = ann.parse::<Token>().unwrap().url;
    let ended = head.cli(&["login", &misled.encode()]).await;
    ended.code(1).says("TLS");
    assert_eq!(fs::read_to_string(&file).unwrap(), format!("{ann}\n"));

    let nobody = Port::free().url();
    let check = async |variables: &[(&str, &str)], expected: &str| {
        let mut doctor = head.command(&["doctor", "permissions"]);
        doctor.envs(variables.iter().copied());
        let ended = Process::spawn(doctor).wait().await;
        assert!(
            (ended.stdout.clone() + &ended.stderr).contains(expected),
            "{ended:?}"
        );
    };
    check(&[("PLIMSOLL_JOIN", "")], "the user ann may").await;
    check(&[("NATS_URL", &nobody)], &nobody).await;
    check(
        &[("NATS_URL", &nobody), ("PLIMSOLL_JOIN", &root)],
        "the admin root",
    )
    .await;
    check(&[("PLIMSOLL_NAMESPACE", "lab")], "not lab").await;
    head.cli(&["login", "--forget"]).await.code(0);
    assert!(!file.exists());
}

/// As under systemd, where `sudo plimsoll invite` meets a server that has a user of its own.
#[tokio::test]
async fn root_invites_to_the_server_of_another_user() {
    if !geteuid().is_root() {
        return eprintln!("skipped: this test needs root");
    }
    const NOBODY: u32 = 65534;
    let head = Head::new();
    let [program, nats] = ["bin", "nats-server"].map(|name| head.home.path().join(name));
    let lend = |from: &_, to| fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop));
    lend(plimsoll_tests::plimsoll_path(), &program).unwrap();
    lend(&plimsoll_nats_server::locate().unwrap(), &nats).unwrap();
    chown(&head.home, Some(NOBODY), Some(NOBODY)).unwrap();
    let mut command = Command::new(program);
    command.env_clear().env("PLIMSOLL_NATS_SERVER", nats);
    command
        .args(["server", &head.listen(), "--data-dir"])
        .arg(head.data());
    command.uid(NOBODY).gid(NOBODY);
    let server = Process::spawn(command);
    server.until_it_says("add a machine").await;
    assert_works(&head.invite("admin", "root").await).await;
    for entry in fs::read_dir(head.data()).unwrap().flatten() {
        assert_eq!(entry.metadata().unwrap().uid(), NOBODY, "{entry:?}");
    }
}

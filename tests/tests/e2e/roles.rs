//! Under the configuration that `nats-config` writes, each role can do its work and nothing else.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use async_nats::{Client, ConnectOptions, Event};
use futures_util::StreamExt;
use plimsoll_tests::{Ended, Port, Process, Signal, Web, plimsoll, until, within};
use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::credentials::Server;

struct Site {
    server: Server,
    folder: TempDir,
}

async fn configure(folder: &TempDir, flags: &[&str]) -> Ended {
    let mut command = plimsoll();
    command.arg("nats-config").arg(folder.path()).args(flags);
    Process::spawn(command).wait().await
}

impl Site {
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        configure(&folder, &["--nodes", "n1,n2"]).await.code(0);
        let path = folder.path().join("nats.conf");
        let conf = fs::read_to_string(&path).unwrap();
        fs::write(&path, conf.replace("\"/var/lib/nats\"", "$STORE")).unwrap();
        Self {
            server: Server::start(&path).await,
            folder,
        }
    }

    fn login(&self, user: &str) -> Vec<(String, String)> {
        let text = fs::read_to_string(self.folder.path().join(format!("{user}.env"))).unwrap();
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        pairs
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    fn password(&self, user: &str) -> String {
        self.login(user)
            .into_iter()
            .find(|(name, _)| name == "NATS_PASSWORD")
            .unwrap()
            .1
    }

    fn command(&self, user: &str, arguments: &[&str]) -> Command {
        let mut command = plimsoll();
        command
            .envs(self.login(user))
            .env("NATS_URL", self.server.port.url());
        command.current_dir(&self.folder).args(arguments);
        command
    }

    fn spawn(&self, user: &str, arguments: &[&str]) -> Process {
        Process::spawn(self.command(user, arguments))
    }

    /// A plain connection, and the server's complaints about it.
    async fn connect(&self, user: &str) -> (Client, mpsc::UnboundedReceiver<String>) {
        let (tell, complaints) = mpsc::unbounded_channel();
        let options = ConnectOptions::with_user_and_password(user.into(), self.password(user));
        let options = options.event_callback(move |event| {
            if let Event::ServerError(error) = event {
                tell.send(error.to_string().to_lowercase()).ok();
            }
            async {}
        });
        (
            options.connect(self.server.port.url()).await.unwrap(),
            complaints,
        )
    }

    async fn assert_denied(&self, user: &str, publish: &[&str], subscribe: &[&str]) {
        let (nats, mut complaints) = self.connect(user).await;
        let mut expect = async |subject: &str| {
            let complaint = within(subject, complaints.recv()).await.unwrap();
            let names_it = complaint.contains(&subject.to_lowercase());
            assert!(
                complaint.contains("permissions violation") && names_it,
                "{complaint}"
            );
        };
        for &subject in publish {
            nats.publish(subject.to_owned(), "{}".into()).await.unwrap();
            expect(subject).await;
        }
        for &subject in subscribe {
            let _subscription = nats.subscribe(subject.to_owned()).await.unwrap();
            expect(subject).await;
        }
    }
}

#[tokio::test]
async fn a_cluster_works_with_a_login_for_each_part() {
    let site = Site::start().await;
    let parts = [
        site.spawn("service", &["monitor"]),
        site.spawn("service", &["distributor"]),
        site.spawn("node-n1", &["agent", "--name", "n1", "--work-dir", "work"]),
    ];
    let client = async |arguments: &[&str]| site.spawn("client", arguments).wait().await;
    until("the cluster to start", async || {
        client(&["doctor", "--node", "n1"]).await.status.success()
    })
    .await;
    let report = client(&["doctor", "permissions"]).await.code(0).stdout;
    assert!(report.contains("may not write to the queue"), "{report}");

    let events = site.spawn("client", &["events", "--json"]);
    let environment = client(&["run", "--id", "a", "--", "env"])
        .await
        .code(0)
        .stdout;
    assert!(environment.contains("PLIMSOLL_NODE=n1") && !environment.contains("NATS_"));
    client(&["wait", "a"]).await.code(0);
    fs::write(site.folder.path().join("in"), "x".repeat(600_000)).unwrap();
    let copied = client(&[
        "run",
        "-i",
        "in",
        "-o",
        "out",
        "--",
        "sh",
        "-c",
        "tee out <in",
    ])
    .await;
    let (copied, kept) = (copied.code(0), fs::read(site.folder.path().join("out")));
    assert!(copied.stdout.len() == 600_000 && kept.unwrap() == copied.stdout.as_bytes());
    assert_eq!(copied.stderr, "");
    until("a client to see events", async || {
        client(&["run", "--", "true"]).await.code(0);
        events.stdout().contains("finished")
    })
    .await;
    let web = Web::on(Port::free());
    fs::write(site.folder.path().join("s.toml"), crate::gateway::EXAMPLES).unwrap();
    let flags = ["gateway", "--services=s.toml", "--listen", &web.address()];
    let gateway = site.spawn("client", &flags);
    gateway.until_it_says("listening").await;
    web.until_healthy().await;
    let file = serde_json::json!({"data": "aGk="});
    web.call("gzip", file).await.is(200).says("<archive>");
    web.get("/jobs").await.is(200).says("successful");
    web.get("/ui/api/overview").await.is(200).says("joined");
    for log in parts.iter().chain([&events, &gateway]).map(Process::stderr) {
        assert!(!log.contains("ermissions"), "{log}");
        assert!(
            ["service", "node-n1"]
                .iter()
                .all(|user| !log.contains(&site.password(user)))
        );
    }
}

#[tokio::test]
async fn an_agent_whose_login_is_for_another_name_says_so_once() {
    let site = Site::start().await;
    let agent = site.spawn("node-n1", &["agent", "--name", "n2", "--work-dir", "work"]);
    until("the agent to end, or to repeat itself", async || {
        agent.status().is_some() || agent.stderr().matches("Violation").count() > 9
    })
    .await;
    assert_eq!(agent.stderr().matches("Violation").count(), 1);
    let ended = agent.wait().await.code(1);
    ended.says("not for the node n2").says("--name");
}

const BUCKET: [&str; 4] = [
    "$KV.PLIMSOLL_QUEUE.key",
    "$JS.API.STREAM.MSG.GET.KV_PLIMSOLL_QUEUE",
    "$JS.API.DIRECT.GET.KV_PLIMSOLL_QUEUE",
    "$JS.API.STREAM.PURGE.KV_PLIMSOLL_QUEUE",
];

#[tokio::test]
async fn a_node_cannot_submit_read_anothers_jobs_or_speak_for_another() {
    let publish = [
        "plimsoll.jobs.submit",
        "plimsoll.api.job.get",
        "plimsoll.nodes.n2.heartbeat",
        "plimsoll.nodes.n2.reports",
        "plimsoll.nodes.n2.orders",
        "plimsoll.events.node.n2.left",
    ];
    let subscribe = [
        "plimsoll.jobs.submit",
        "plimsoll.nodes.n2.orders",
        "plimsoll.nodes.*.reports",
        "plimsoll.events.job.>",
        "_INBOX_plimsoll.service.>",
    ];
    let publish = [&publish[..], &BUCKET].concat();
    Site::start()
        .await
        .assert_denied("node-n1", &publish, &subscribe)
        .await;
}

#[tokio::test]
async fn a_client_cannot_forge_an_event_or_touch_the_bucket() {
    let site = Site::start().await;
    let forged = ["plimsoll.events.job.a.finished", "$KV.PLIMSOLL_QUEUE.key"];
    let publish = [
        forged[0],
        "plimsoll.nodes.n1.orders",
        "plimsoll.monitor.roster",
        "$JS.API.STREAM.DELETE.PLIMSOLL_JOB_EVENTS",
        "$JS.API.CONSUMER.CREATE.PLIMSOLL_NODE_EVENTS",
    ];
    let subscribe = [
        "plimsoll.nodes.n1.orders",
        "$KV.>",
        "_INBOX_plimsoll.service.>",
    ];
    site.assert_denied("client", &[&publish[..], &BUCKET].concat(), &subscribe)
        .await;

    // Nor by naming them as the place for an answer.
    let monitor = site.spawn("service", &["monitor"]);
    monitor.until_it_says("now the active").await;
    let ((service, _), (client, _)) = (site.connect("service").await, site.connect("client").await);
    let jetstream = async_nats::jetstream::new(service);
    let mut answers = client.subscribe(forged[0]).await.unwrap();
    for reply in [forged[1], forged[0]] {
        client
            .publish_with_reply("plimsoll.jobs.submit", reply, "{}".into())
            .await
            .unwrap();
    }
    within("the answers", answers.next()).await;
    for name in ["PLIMSOLL_JOB_EVENTS", "KV_PLIMSOLL_QUEUE"] {
        let stream = jetstream.get_stream(name).await.unwrap();
        assert_eq!(stream.cached_info().state.messages, 0, "{name}");
    }
}

#[tokio::test]
async fn running_it_again_keeps_the_logins_and_can_revoke_one() {
    let site = Site::start().await;
    let (kept, revoked) = (
        site.password("node-n1"),
        site.command("node-n2", &["doctor"]),
    );
    configure(&site.folder, &["--revoke", "n7"])
        .await
        .says("n7");
    configure(&site.folder, &["--nodes", "n3", "--revoke", "n2"])
        .await
        .code(0);
    site.server.process.signal(Signal::HUP);
    site.server.process.until_it_says("Reloaded server").await;

    assert_eq!(site.password("node-n1"), kept);
    site.spawn("node-n3", &["doctor"]).wait().await.code(0);
    let report = Process::spawn(revoked).wait().await.code(1).stdout;
    assert!(report.contains("refused the credentials"), "{report}");
    let file = fs::metadata(site.folder.path().join("node-n3.env")).unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn new_logins_get_the_address_and_the_authority_that_were_last_given() {
    let folder = tempfile::tempdir().unwrap();
    let read = |name: &str| fs::read_to_string(folder.path().join(name));
    let first = ["--server=tls://head:1", "--tlsca=/my ca.pem", "--users=ann"];
    configure(&folder, &first).await.code(0);
    let second = ["--nodes=n1", "--admins=ann", "--revoke-users=ann"];
    configure(&folder, &second).await.code(0);
    let third = ["--server=tls://moved:2", "--users=bob"];
    configure(&folder, &third).await.code(0);
    configure(&folder, &["--users=eve"]).await.code(0);
    for (login, host) in [
        ("node-n1", "head:1"),
        ("admin-ann", "head:1"),
        ("user-eve", "moved:2"),
    ] {
        let text = read(&format!("{login}.env")).unwrap();
        assert!(text.contains(&format!("NATS_URL=tls://{host}\n")), "{text}");
        assert!(text.contains("NATS_CA='/my ca.pem'\n"), "{text}");
    }
    assert!(read("user-ann.env").is_err() && !read("accounts.conf").unwrap().contains("user-ann"));
    let unknown = configure(&folder, &["--revoke-admins=bob"]).await;
    unknown.code(1).says("the admin bob");
}

#[tokio::test]
async fn a_person_has_one_login_and_none_is_dropped_in_silence() {
    let folder = tempfile::tempdir().unwrap();
    configure(&folder, &["--users=ann,bob"]).await.code(0);
    for (flag, why) in [
        ("--admins=ann", "already has a login"),
        ("--users=default", "is kept for"),
    ] {
        configure(&folder, &[flag]).await.code(1).says(why);
    }
    fs::remove_file(folder.path().join("user-ann.env")).unwrap();
    let again = configure(&folder, &["--revoke-users=bob"]).await.code(0);
    assert!(!again.says("the user ann is revoked").stderr.contains("bob"));
}

//! Every way of logging in works, a wrong one fails at once, and no secret is shown.

use std::{fs, io::Write, path::Path, process::Command};

use nkeys::KeyPair;
use plimsoll_tests::{Port, Process, plimsoll};
use serde_json::json;
use tempfile::TempDir;

use crate::operator::{operator_conf, write_creds};

/// A NATS server on loopback with a configuration of the test's own.
pub(crate) struct Server {
    pub(crate) process: Process,
    pub(crate) port: Port,
    _store: TempDir,
}

impl Server {
    pub(crate) async fn start(conf: &Path) -> Self {
        let (port, store) = (Port::free(), tempfile::tempdir().unwrap());
        let mut command = Command::new(plimsoll_nats_server::locate().unwrap());
        command.args([
            "--addr",
            "127.0.0.1",
            "--port",
            &port.to_string(),
            "--jetstream",
        ]);
        command.arg("--config").arg(conf).env("STORE", store.path());
        let process = Process::spawn(command);
        process.until_it_says("is ready").await;
        Self {
            process,
            port,
            _store: store,
        }
    }
}

/// A server, and a folder in which commands find their files.
struct Secured {
    server: Server,
    folder: TempDir,
}

impl Secured {
    async fn new(folder: TempDir, conf: &str) -> Self {
        let path = folder.path().join("nats.conf");
        fs::write(&path, format!("jetstream {{ store_dir: $STORE }}\n{conf}")).unwrap();
        Self {
            server: Server::start(&path).await,
            folder,
        }
    }

    /// Starts a monitor with every log on. `NAME=value` is a variable, and any other word a flag.
    fn monitor(&self, words: &str) -> Process {
        let mut command = plimsoll();
        command.arg("monitor").current_dir(&self.folder);
        command
            .env("NATS_URL", self.server.port.url())
            .env("RUST_LOG", "debug");
        for word in words.split_whitespace() {
            match word.split_once('=') {
                Some((name, value)) => command.env(name, value),
                None => command.arg(word),
            };
        }
        Process::spawn(command)
    }

    async fn admits(&self, words: &str) {
        let monitor = self.monitor(words);
        monitor.until_it_says("now the active monitor").await;
        monitor.signal(plimsoll_tests::Signal::TERM);
        assert!(!monitor.wait().await.code(0).stderr.contains("s3cret"));
    }

    /// A service waits for NATS for ever, so that it ends at all shows that it did not retry.
    async fn refuses(&self, words: &str, complaint: &str) {
        let ended = self.monitor(words).wait().await.says(complaint);
        assert!(
            !ended.status.success() && !ended.stderr.contains("s3cret"),
            "{ended:?}"
        );
    }
}

fn folder() -> TempDir {
    tempfile::tempdir().unwrap()
}

const REFUSED: &str = "refused the credentials";

#[tokio::test]
async fn a_user_and_password() {
    let secured = Secured::new(
        folder(),
        r#"authorization { user: ann, password: "s3cret/1" }"#,
    )
    .await;
    secured.admits("--user ann --password s3cret/1").await;
    secured.admits("NATS_USER=ann NATS_PASSWORD=s3cret/1").await;
    let url = |password| {
        format!(
            "NATS_URL=nats://ann:{password}@127.0.0.1:{}",
            secured.server.port
        )
    };
    secured.admits(&url("s3cret%2F1")).await;
    secured.refuses(&url("s3cret/1"), "percent-encode").await;
    secured.refuses(&url("s3cret2"), REFUSED).await;
    secured.refuses("", REFUSED).await;

    let help = format!(
        "--help NATS_PASSWORD=s3cret NATS_TOKEN=s3cret {}",
        url("s3cret")
    );
    let help = secured.monitor(&help).wait().await.stdout;
    assert!(help.contains("NATS_PASSWORD") && !help.contains("s3cret"));
}

#[tokio::test]
async fn a_token() {
    let secured = Secured::new(folder(), "authorization { token: s3cret }").await;
    secured.admits("NATS_TOKEN=s3cret").await;
    secured.refuses("--token s3cret2", REFUSED).await;
}

#[tokio::test]
async fn an_nkey() {
    let (folder, key) = (folder(), KeyPair::new_user());
    fs::write(folder.path().join("good.nk"), key.seed().unwrap() + "\n").unwrap();
    fs::write(
        folder.path().join("bad.nk"),
        KeyPair::new_user().seed().unwrap(),
    )
    .unwrap();
    let conf = format!(
        "authorization {{ users: [{{nkey: {}}}] }}",
        key.public_key()
    );
    let secured = Secured::new(folder, &conf).await;
    secured.admits("--nkey good.nk").await;
    secured.refuses("NATS_NKEY=bad.nk", REFUSED).await;
    secured.refuses("--nkey missing.nk", "missing.nk").await;
}

#[tokio::test]
async fn a_creds_file() {
    let folder = folder();
    let limits = json!({"disk_storage": -1, "streams": -1, "consumer": -1});
    let conf = operator_conf(&folder.path().join("good.creds"), limits);
    write_creds(&folder.path().join("bad.creds"), &KeyPair::new_account());
    let secured = Secured::new(folder, &conf).await;
    secured.admits("--creds good.creds").await;
    secured.refuses("NATS_CREDS=bad.creds", REFUSED).await;
    secured.refuses("--creds nats.conf", "no JWT").await;
}

/// A server with TLS, and further settings for it.
async fn with_tls(settings: &str) -> Secured {
    let folder = folder();
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
                  -addext subjectAltName=IP:127.0.0.1";
    for (name, signing) in [
        ("ca", ""),
        ("other", ""),
        ("server", signed),
        ("client", signed),
    ] {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {signing}"
        );
        let mut openssl = Command::new("openssl");
        openssl
            .args(arguments.split_whitespace())
            .current_dir(&folder);
        Process::spawn(openssl).wait().await.code(0);
    }
    let [cert, key, ca] = ["server.pem", "server.key", "ca.pem"].map(|f| folder.path().join(f));
    let conf =
        format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {ca:?}, {settings} }}");
    Secured::new(folder, &conf).await
}

#[tokio::test]
async fn tls_before_the_servers_greeting() {
    let secured = with_tls("handshake_first: true").await;
    let waiting = secured.monitor("--tlsca ca.pem");
    waiting.until_it_says("give --tlsfirst").await;
    secured.admits("--tlsca ca.pem --tlsfirst").await;
}

#[tokio::test]
async fn tls_with_a_private_authority_and_a_client_certificate() {
    let secured = with_tls("verify: true").await;
    let own = "NATS_CERT=client.pem NATS_KEY=client.key";
    secured.admits(&format!("--tlsca ca.pem {own}")).await;
    secured
        .refuses(&format!("--tlsca other.pem {own}"), "TLS")
        .await;
    secured.refuses("NATS_CA=ca.pem", "TLS").await;
}

/// Debian 12's own server.
#[tokio::test]
async fn a_server_of_version_2_9_is_refused_by_name() {
    let old = match plimsoll_nats_server::from_debian("bookworm") {
        Ok(path) => path,
        Err(error) if std::env::var_os("CI").is_some() => panic!("{error}"),
        Err(_) => return writeln!(std::io::stderr(), "skipped: this test needs Debian").unwrap(),
    };
    let port = Port::free();
    let mut server = Command::new(&old);
    server.args(["--addr", "127.0.0.1", "--port", &port.to_string()]);
    let server = Process::spawn(server);
    server.until_it_says("is ready").await;
    let data = folder();
    for command in ["monitor", "distributor", "agent", "nodes", "doctor", "dev"] {
        let mut refusing = plimsoll();
        refusing.arg(command).env("NATS_URL", port.url());
        refusing
            .env("PLIMSOLL_NATS_SERVER", &old)
            .env("TMPDIR", data.path());
        if command == "dev" {
            refusing
                .args(["--port", &Port::free().to_string(), "--data-dir"])
                .arg(data.path());
        }
        let ended = Process::spawn(refusing).wait().await.code(1);
        let said = ended.stdout + &ended.stderr;
        assert!(said.contains(" 2.9.") && said.contains("2.10.23"), "{said}");
    }
}

//! Three machines go from nothing to a job's output, as `operations.md` begins.

use std::time::{Duration, Instant};

use plimsoll_tests::{Ended, Process, until};
use tokio::{io::AsyncReadExt, net::TcpStream};

use crate::site::Site;

/// "Within seconds", on a machine that may be busy.
const PROMPTLY: Duration = Duration::from_secs(20);

async fn plimsoll(site: &Site, machine: &str, arguments: &[&str]) -> Ended {
    let mut exec = std::process::Command::new("docker");
    exec.args(["exec", &site.host(machine), "plimsoll"]);
    exec.args(arguments);
    Process::spawn(exec).wait().await
}

#[tokio::test]
async fn a_server_two_invitations_an_agent_and_a_job() {
    let mut site = Site::new().await;
    site.start("head", "plimsoll server", |_| {}).await;
    let node = plimsoll(&site, "head", &["invite", "node", "n1"]).await;
    let user = plimsoll(&site, "head", &["invite", "user", "ann"]).await;
    let (node, user) = (node.code(0).stdout, user.code(0).stdout);
    let agent = format!("plimsoll agent --join {}", node.trim());
    site.start("worker", &agent, |_| {}).await;
    site.start("laptop", "sleep 3600", |_| {}).await;
    let as_ann = async |arguments: &[&str]| {
        let arguments = [&arguments[..1], &["--join", user.trim()], &arguments[1..]].concat();
        plimsoll(&site, "laptop", &arguments).await.code(0)
    };
    let output = as_ann(&["run", "--", "uname", "-n"]).await.stdout;
    assert_eq!(output, "worker\n");

    let address = site.addresses(&["head"]).await.remove(0);
    let server = TcpStream::connect(address.trim_start_matches("nats://"));
    let (mut server, mut greeting) = (server.await.unwrap(), Vec::new());
    while !greeting.ends_with(b"\n") {
        greeting.push(server.read_u8().await.unwrap());
    }
    let greeting = String::from_utf8_lossy(&greeting);
    for demand in [r#""tls_required":true"#, r#""auth_required":true"#] {
        assert!(greeting.contains(demand), "{greeting}");
    }

    let is_listed = async || as_ann(&["nodes", "--json"]).await.stdout.contains("\"n1\"");
    assert!(is_listed().await);
    let began = Instant::now();
    let revoked = plimsoll(&site, "head", &["invite", "node", "n1", "--revoke"]);
    revoked.await.code(0);
    until("the node to be off", async || {
        !site.is_running("worker").await && !is_listed().await
    })
    .await;
    assert!(began.elapsed() < PROMPTLY, "{:?}", began.elapsed());
    assert!(site.log("worker").contains("revoked"));
    site.signal("head", "TERM").await;
    until("the server to stop", async || {
        !site.is_running("head").await
    })
    .await;
    let alone = plimsoll(&site, "laptop", &["nodes", "--join", user.trim()]).await;
    assert!(
        !alone
            .code(1)
            .says("`plimsoll server`")
            .stderr
            .contains("lookup")
    );
}

//! A large file goes up in a form and comes down again, through a gateway and through FastAPI.

use std::{fs, process::Command, time::Instant};

use base64::{Engine, engine::general_purpose::STANDARD};
use plimsoll_tests::{Cluster, Web};
use serde_json::json;

use super::peer::Peer;
use crate::{
    figures::{Spread, at_most},
    gateway::with_key,
    meters::peak_mib,
    peers::default_node,
};

pub(crate) const ROUNDS: usize = 3;
const IN_FORM: usize = 500_000_000;
const IN_JSON: usize = 100_000_000;
const SERVICE: &str = "
[services.copy]
command = ['cp', 'data', 'copy']
inputs.data = { type = 'binary', file = 'data' }
outputs.copy = { file = 'copy' }
";

pub(crate) async fn run(rounds: usize) -> bool {
    let cluster = default_node().await;
    let flags = ["--free-results", "--max-body=200MiB", "--max-upload=1GiB"];
    let gateway = with_key(&cluster, SERVICE, &flags).await;
    let (fastapi, pid) = (
        Peer::fastapi(&cluster).await,
        cluster.process("gateway").pid(),
    );
    let mut data = vec![0; IN_FORM];
    fastrand::Rng::with_seed(1).fill(&mut data);
    fs::write(cluster.path("data"), &data).unwrap();

    let form = ["-Fdata=@data", r#"-F.request={"outputs": {"copy": {}}}"#];
    let [mut ours, mut theirs] = [(); 2].map(|()| Spread::default());
    for _ in 0..rounds {
        ours.add(copy(&cluster, &gateway, &form, &data).await);
        theirs.add(copy(&cluster, &fastapi.web, &form, &data).await);
    }
    let (our_peak, their_peak) = (peak_mib(pid), peak_mib(fastapi.pid()));
    println!("Plimsoll: {ours:.1} s, and {our_peak:.0} MiB in the gateway");
    println!("FastAPI: {theirs:.1} s, and {their_peak:.0} MiB");
    println!(
        "Plimsoll over FastAPI: {:.2} in time, {:.2} in memory",
        ours.median() / theirs.median(),
        our_peak / their_peak
    );

    let data = &data[..IN_JSON];
    let request = json!({"inputs": {"data": STANDARD.encode(data)}, "outputs": {"copy": {}}});
    fs::write(cluster.path("request"), request.to_string()).unwrap();
    copy(&cluster, &gateway, &["--json", "@request"], data).await;
    at_most("the gateway's MiB with forms", our_peak, 100.0)
        & at_most("and with 100 MB in base64", peak_mib(pid), 100.0)
}

/// The seconds until `curl` has saved the copy.
async fn copy(cluster: &Cluster, web: &Web, body: &[&str], expected: &[u8]) -> f64 {
    let mut curl = Command::new("curl");
    curl.current_dir(cluster.path(""))
        .args(["-sS", "--noproxy", "*", "--fail", "-o", "copy"])
        .args(
            web.authorization
                .iter()
                .map(|it| format!("-HAuthorization: {it}")),
        )
        .args(body)
        .arg(web.url("/processes/copy/execution"));
    let began = Instant::now();
    let status = tokio::task::spawn_blocking(move || curl.status()).await;
    let seconds = began.elapsed().as_secs_f64();
    assert!(status.unwrap().expect("it needs curl").success());
    assert!(fs::read(cluster.path("copy")).unwrap() == expected);
    seconds
}

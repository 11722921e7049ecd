//! Warm workers, calls and urgent jobs. This file sets up the programs that the benchmarks share.

pub(crate) mod beside_batch;
pub(crate) mod durable;
pub(crate) mod from_cold;
pub(crate) mod large_file;
pub(crate) mod many_services;
mod peer;
pub(crate) mod serving;
pub(crate) mod wrk;

use plimsoll_tests::{Cluster, Web};
use serde_json::{Value, json};

use crate::{gateway::with_key, peers::python};

const SENTENCE: &str = "A worker loads its model once, and then answers one call after another.";

/// What every service is called with.
fn inputs() -> Value {
    json!({"text": SENTENCE})
}

/// Writes a program into the cluster's folder, and gives its path.
fn install(cluster: &Cluster, name: &str, text: &str) -> String {
    let path = cluster.path(name);
    std::fs::write(&path, text).unwrap();
    path.display().to_string()
}

fn model_folder() -> String {
    std::env::var("PEERS_MODEL").expect("`make bench` downloads the model, and sets PEERS_MODEL")
}

/// A gateway with the service `embed`, as the example has it but for the paths.
async fn embedding_gateway(cluster: &Cluster) -> Web {
    let worker = include_str!("../../../../../examples/embed.py");
    let services = include_str!("../../../../../examples/embed.toml")
        .replace("python3", &python())
        .replace("/opt/embed.py", &install(cluster, "embed.py", worker))
        .replace("/opt/minilm", &model_folder());
    with_key(cluster, &services, &[]).await
}

/// The lines of a services file that serve `echo_worker.py`, with these flags, under this name.
fn echo_service(cluster: &Cluster, name: &str, flags: &[&str]) -> String {
    let worker = install(cluster, "echo_worker.py", include_str!("echo_worker.py"));
    let command = json!([&[python().as_str(), &worker], flags].concat());
    format!(
        "[services.{name}]\n\
         command = {command}\n\
         warm = true\n\
         inputs.text = {{ type = 'string' }}\n\
         outputs.stdout = {{ media_type = 'application/json' }}\n"
    )
}

/// Calls such a service, and says whether the text came back.
async fn echoes(web: &Web, service: &str) -> bool {
    let answer = web.call(service, inputs()).await;
    let is_right = answer.status == 200 && answer.json() == inputs();
    if !is_right {
        eprintln!("{service} answered {}: {}", answer.status, answer.text());
    }
    is_right
}

//! Every file that a user writes may be saved as an editor on Windows saves it.

use std::fs;

use plimsoll_tests::{Cluster, Port, Process, Web, plimsoll};
use serde_json::json;

fn savings(text: &str) -> [Vec<u8>; 3] {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let wide = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    [wide(u16::to_le_bytes), wide(u16::to_be_bytes), text.into()]
}

#[tokio::test]
async fn a_services_file_and_a_token_may_have_a_byte_order_mark_or_be_utf16() {
    let (cluster, token) = (Cluster::start(1).await, "0123456789abcdef0123456789abcdef");
    let services = savings("[services.s]\ncommand = ['echo', 'é']\n");
    for (number, (services, saved)) in services.iter().zip(savings(token)).enumerate() {
        let (name, web) = (format!("gateway{number}"), Web::on(Port::free()));
        let files = ["toml", "token"].map(|ending| cluster.path(format!("{name}.{ending}")));
        fs::write(&files[0], services).unwrap();
        fs::write(&files[1], saved).unwrap();
        let [services, saved] = files.each_ref().map(|file| file.to_str().unwrap());
        let files = ["--services", services, "--http-token-file", saved];
        cluster.add(
            &name,
            &[&["gateway", "--listen", &web.address()], &files[..]].concat(),
        );
        cluster.process(&name).until_it_says("listening").await;
        web.until_healthy().await;
        let login = [("authorization", &*format!("Bearer {token}"))];
        assert_eq!(
            web.execute("s", json!({}), &login).await.is(200).text(),
            "é\n"
        );
    }
}

#[tokio::test]
async fn so_may_a_context_and_the_key_that_it_names() {
    let (home, nobody) = (tempfile::tempdir().unwrap(), Port::free());
    let nats = home.path().join("nats");
    fs::create_dir_all(nats.join("context")).unwrap();
    let files = [
        ("context.txt", "work\n".into()),
        (
            "context/work.json",
            json!({"url": nobody.url(), "nkey": nats.join("user.nk")}).to_string(),
        ),
        ("user.nk", nkeys::KeyPair::new_user().seed().unwrap()),
    ];
    for saving in 0..3 {
        for (name, text) in &files {
            fs::write(nats.join(name), &savings(text)[saving]).unwrap();
        }
        let mut nodes = plimsoll();
        nodes.arg("nodes").env("XDG_CONFIG_HOME", home.path());
        let ended = Process::spawn(nodes).wait().await;
        ended.code(1).says(&nobody.to_string());
    }
    let shouted = home.path().join("WORK.JSON");
    fs::rename(nats.join("context/work.json"), &shouted).unwrap();
    let mut nodes = plimsoll();
    nodes.args(["nodes", "--context"]).arg(shouted);
    let ended = Process::spawn(nodes).wait().await;
    ended.code(1).says(&nobody.to_string());
}

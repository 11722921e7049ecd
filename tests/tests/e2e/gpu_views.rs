//! Counted resources and GPUs, as the command line, the metrics and the dashboard show them.

use plimsoll_tests::{Browser, has_tool, until, until_some};
use serde_json::json;

use crate::resources::nvml::StandIn;

const GIB: u64 = 1 << 30;
const MODEL: &str = "Acme \"<b>\" 9000";
const SERVICES: &str = r#"
[services.kept]
command = ["sh", "-c", "echo '{\"ready\": true}' >&4; cat <&3"]
warm = true
keep_warm = 1
resources.slots = 3
"#;

#[tokio::test]
async fn each_view_has_what_is_held_and_what_each_gpu_does() {
    let gpus = |used, busy| [(MODEL, 16 * GIB, used, busy), (MODEL, 16 * GIB, 0, 0)];
    let nvml = StandIn::new(&gpus(0, 0));
    let flags = [
        "--resource=gpu",
        "--resource=slots=4",
        "--reserved=gpu",
        "--reserved=slots",
    ];
    let cluster = nvml.cluster().nodes(1).flags("n1", &flags).start().await;
    let web = cluster.add_gateway("gateway", SERVICES, &[]).await;
    let words = async |arguments: &[&str]| {
        let text = cluster.cli(arguments).await.code(0).stdout;
        Vec::from_iter(text.split_whitespace()).join(" ")
    };
    until("the kept worker", async || {
        words(&["workers"]).await.contains("idle")
    })
    .await;

    let latch = cluster.latch("latch");
    let submit = [
        "submit",
        "--id=train",
        "--gpus=1",
        "--owner=lab",
        "--",
        "sh",
        "-c",
    ];
    (cluster
        .cli(&[&submit[..], &[&latch.command()]].concat())
        .await)
        .code(0);
    latch.reached(1).await;
    nvml.set(&gpus(3 * GIB, 50));

    let nodes = until_some("the figures", async || {
        let nodes = words(&["nodes"]).await;
        nodes.contains("50%").then_some(nodes)
    });
    let expected = format!(
        "gpu 1 / 2, slots 3 / 4 gpu slots NODE GPU BUSY MEMORY MODEL \
         n1 0 50% 3.0 GiB / 16.0 GiB {MODEL} n1 1 0% 0 B / 16.0 GiB {MODEL}"
    );
    let nodes = nodes.await;
    assert!(nodes.ends_with(&expected), "{nodes}");

    let metrics = web.get("/metrics").await.is(200);
    let gpu = r#"{node="n1",gpu="0",model="Acme \"<b>\" 9000"}"#;
    metrics
        .says(r#"plimsoll_node_resources{node="n1",resource="gpu"} 2"#)
        .says(r#"plimsoll_node_resources_used{node="n1",resource="slots"} 3"#)
        .says(&format!("plimsoll_node_gpu_busy_ratio{gpu} 0.5"))
        .says(&format!(
            "plimsoll_node_gpu_memory_used_bytes{gpu} {}",
            3 * GIB
        ));

    cluster
        .cli(&["cap", "--resource", "licence", "3"])
        .await
        .code(0);
    assert_eq!(words(&["cap"]).await, "POOL HELD RESOURCE 3 0 licence");
    for (name, is_remarked) in [("slots", true), ("gpu", false), ("seat", false)] {
        let said = cluster.cli(&["cap", "--resource", name, "9"]).await.code(0);
        assert_eq!(said.stderr.contains("do not offer"), is_remarked, "{name}");
        words(&["cap", "--resource", name, "--undo"]).await;
    }
    for (name, is_remarked) in [("lab", false), ("lba", true)] {
        let said = cluster.cli(&["owners", name, "--weight=2"]).await.code(0);
        assert_eq!(said.stderr.contains("no jobs"), is_remarked, "{name}");
    }
    for weight in ["--weight=nan", "--weight=inf"] {
        let refused = cluster.cli(&["owners", "lab", weight]).await;
        refused.code(2).says("give a number");
    }
    cluster
        .cli(&["cap", "--resource", "licence", "--undo"])
        .await
        .code(0);
    assert_eq!(
        cluster.cli(&["cap", "--json"]).await.json(),
        json!({"caps": []})
    );

    cluster
        .submit(json!({"command": "true", "owner": "other"}))
        .await;
    until("both owners", async || {
        words(&["top"]).await.contains("other 0 1")
    })
    .await;
    assert!(words(&["jobs"]).await.contains("train lab running"));

    let mut browser = None;
    if has_tool("chromium") {
        let browser = browser.insert(Browser::start().await);
        browser.open(&web.url("/ui/")).await;
        let held = ["gpu 1 of 2, slots 3 of 4", "Reserved for: gpu, slots"];
        browser.until_it_shows("#nodes article", &held).await;
        browser
            .until_it_shows("#nodes tr", &[MODEL, "50%", "3.0 GiB of 16 GiB"])
            .await;
        browser
            .until_it_shows("#running tr", &["train", "lab"])
            .await;
        browser.eval("location.hash = 'train'").await;
    }
    latch.open();
    cluster.finished(&"train".parse().unwrap()).await;
    let job = words(&["job", "train"]).await;
    assert!(
        job.contains("owner lab") && job.contains("of GPU, 3.0 GiB of GPU memory"),
        "{job}"
    );
    if let Some(mut browser) = browser {
        let facts = ["Ownerlab", "GPU time", "Peak GPU memory3.0 GiB"];
        browser.until_it_shows("#job dl", &facts).await;
        assert!(browser.faults.is_empty(), "{:?}", browser.faults);
    }
}
